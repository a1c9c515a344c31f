"""Keeps the lines or JSON records that answer a question, and counts what is left out in its place."""

from collections import Counter
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from cacheplan.providers.tokens import estimate_tokens
from cacheplan.specialists.failures import reports_error
from cacheplan.specialists.json_tree import Node, minified, parse
from cacheplan.specialists.pieces import clip, keys_of, split
from cacheplan.specialists.ranking import question_terms, relevance

_GAP_TOKENS = 9
_FRAME_SHARE = 0.25
_WEAK_MATCH = 0.1
_NEIGHBOURS = 2


class _Unit(NamedTuple):
    text: str
    noun: str
    size: int = 1
    frame: bool = False
    """Gives the rest its meaning: a heading, a closing total, the fields around an array."""


def select(text: str, question: str, max_tokens: float, *, verbatim: bool, fill: bool) -> str:
    """The parts of `text` that answer `question`, within `max_tokens`.

    `verbatim` keeps JSON as lines of text instead of minified records. `fill` adds what did not match.
    """
    tree = None if verbatim else parse(text)
    budget = max_tokens - _GAP_TOKENS
    room = budget - _GAP_TOKENS
    units = _line_units(text, room) if tree is None else list(_json_units(tree, room))
    keys = keys_of([unit.text for unit in units])
    order = _by_priority(units, question, max_tokens, fill)
    # The estimate of a whole text is sampled, so it can exceed the sum of its parts.
    for share in (1.0, 0.9, 0.75, 0.5, 0.25, 0.0):
        selection = _render(units, _fitting(units, order, budget * share, keys))
        if estimate_tokens(selection) <= max_tokens:
            break
    return clip(selection, max_tokens)


def _line_units(text: str, room: float) -> list[_Unit]:
    units = [unit for line in text.removesuffix("\n").split("\n") for unit in _pieces(line, "line", room)]
    for end in (0, -1):
        units[end] = units[end]._replace(frame=True)
    return units


def _pieces(line: str, noun: str, room: float, frame: bool = False) -> list[_Unit]:
    pieces = split(line + "\n", _width(room), room)
    if len(pieces) == 1:
        return [_Unit(line + "\n", noun, frame=frame)]
    return [_Unit(piece, "character", len(piece)) for piece in pieces]


def _width(room: float) -> float:
    """The tokens above which a line or a record is offered in parts."""
    return min(max(room / 2, 20), room, 1000)


def _json_units(node: Node, room: float, key: str = "", comma: str = "", noun: str = "field") -> Iterator[_Unit]:
    line = key + minified(node) + comma
    if isinstance(node, str) or estimate_tokens(line) <= _width(room):
        yield from _pieces(line, noun, room, frame=noun == "field")
        return
    is_array = isinstance(node, list)
    members = [("", item) for item in node] if isinstance(node, list) else [(f"{k}:", value) for k, value in node]
    yield _Unit(key + ("[\n" if is_array else "{\n"), "bracket", frame=True)
    for position, (name, value) in enumerate(members, 1):
        yield from _json_units(value, room, name, "," * (position < len(members)), "record" if is_array else "field")
    yield _Unit(("]" if is_array else "}") + comma + "\n", "bracket", frame=True)


def _by_priority(units: list[_Unit], question: str, max_tokens: float, fill: bool) -> list[int]:
    scores = relevance([unit.text for unit in units], question_terms(question))
    floor = max(scores) * _WEAK_MATCH
    matches = sorted((index for index, score in enumerate(scores) if score > floor), key=lambda index: -scores[index])
    from_ends = sorted(range(len(units)), key=lambda index: min(index, len(units) - 1 - index))
    frame = _fitting(units, [index for index in from_ends if units[index].frame], max_tokens * _FRAME_SHARE, {})
    errors = [index for index, unit in enumerate(units) if reports_error(unit.text)]
    # The best matches come with their surroundings before the weakest come at all.
    best = _with_neighbours(units, matches[:3])
    rest = _with_neighbours(units, matches + errors) + (from_ends if fill or not matches else [])
    return list(dict.fromkeys([*matches[:1], *sorted(frame), *matches[:3], *best, *matches, *errors, *rest]))


def _with_neighbours(units: list[_Unit], indexes: list[int]) -> list[int]:
    return [
        near
        for index in indexes
        if units[index].noun != "record"
        for near in range(max(index - _NEIGHBOURS, 0), min(index + _NEIGHBOURS + 1, len(units)))
    ]


def _fitting(units: list[_Unit], order: list[int], budget: float, keys: dict[int, int]) -> set[int]:
    kept: set[int] = set()
    for index in order:
        if budget < 1:
            break
        new = {index, keys.get(index, index)} - kept
        gaps = sum(1 - (at - 1 in kept or at == 0) - (at + 1 in kept or at == len(units) - 1) for at in new)
        tokens = sum(estimate_tokens(units[at].text) for at in new) + gaps * _GAP_TOKENS
        if tokens <= budget:
            kept |= new
            budget -= tokens
    return kept


def _render(units: list[_Unit], kept: set[int]) -> str:
    parts = []
    for is_kept, run in groupby(range(len(units)), kept.__contains__):
        if is_kept:
            parts += [units[index].text for index in run]
            continue
        counts: Counter[str] = Counter()
        for index in run:
            counts[units[index].noun] += units[index].size
        omitted = ", ".join(f"{count} {noun}{'s' * (count != 1)}" for noun, count in counts.items())
        parts.append(f"[… {omitted} omitted]\n")
    return "".join(parts).removesuffix("\n")
