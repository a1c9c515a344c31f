"""Text that is stored as positions in the caller's history, so that what it quotes never reaches the store."""

import re
from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate, islice
from typing import TypeAlias

from cacheplan.planner.value.passages import quotable
from cacheplan.providers.blocks import Block, Kind

Position: TypeAlias = tuple[int, int, int]
"""A block's index, and where a piece of its quotable text starts and ends. With `~index`, of a call's raw JSON."""
Quotation: TypeAlias = str | tuple[str | Position, ...]
"""Our own words or a specialist's, between pieces of the history."""

_PIECE = re.compile(r"(\n| ?\[…[^\]\n]*\]| ?… ?| [>|] )")  # what separates quotations in stubs and summaries
_WORD = re.compile(r"""([^\s"'`,;()\[\]{}|]{4,})""")
_BEFORE_A_VALUE = re.compile(r"""[:=] ?["'`]?$|["'`]$""")
_SHORTEST, _LONGEST_PLAIN_WORD, _LEADING_WORDS = 8, 13, 4


def spelled_out(quotation: Quotation, blocks: Sequence[Block]) -> str:
    if isinstance(quotation, str):
        return quotation
    pieces, index, text = [], None, ""
    for piece in quotation:
        if not isinstance(piece, str) and piece[0] != index:
            index = piece[0]
            text = quotable(blocks[index]) if index >= 0 else blocks[~index].text
        pieces.append(piece if isinstance(piece, str) else text[piece[1] : piece[2]])
    return "".join(pieces)


def as_quotation(text: str, sources: Mapping[int, Block]) -> Quotation:
    """`text`, with each line that one of these blocks has as a position. In other lines, each word like a key."""
    texts = {index: quotable(block) for index, block in sources.items()}
    texts |= {~index: block.text for index, block in sources.items() if block.kind == Kind.CALL}
    pieces: list[str | Position] = []
    everything = _Joined(texts)
    for part in filter(None, _PIECE.split(text)):
        last = pieces[-1] if pieces else ""
        if not isinstance(last, str) and texts[last[0]].startswith(part, last[2]):
            pieces[-1] = last[0], last[1], last[2] + len(part)
            continue
        for piece in [part] if _PIECE.fullmatch(part) else _located(part, everything):
            if isinstance(piece, str) and pieces and isinstance(pieces[-1], str):
                pieces[-1] += piece
            elif piece:
                pieces.append(piece)
    return tuple(storable(one) if isinstance(one, str) else one for one in pieces)


class _Joined:
    """Many texts, searched as one."""

    def __init__(self, texts: Mapping[int, str]) -> None:
        self.text, self._indexes = "\n".join(texts.values()), list(texts)  # no piece that is looked for spans lines
        self._starts = list(accumulate((len(text) + 1 for text in texts.values()), initial=0))

    def position(self, start: int, length: int) -> Position:
        number = bisect_right(self._starts, start) - 1
        start -= self._starts[number]
        return self._indexes[number], start, start + length


def _located(line: str, texts: _Joined) -> Iterator[str | Position]:
    """A summary puts a mark and a name before what it quotes."""
    spaces = (space.end() for space in islice(re.finditer(" ", line), _LEADING_WORDS))
    starts, found = [0, *(start for start in spaces if len(line) - start >= _SHORTEST)], None
    # The shortest ending first: a search that fails reads everything, and after one the longer would fail too.
    for start in reversed(starts):
        if (at := texts.text.find(line[start:], max(found[1] - len(line), 0) if found else 0)) < 0:
            break
        found = start, at
    if found:
        yield from (line[: found[0]], texts.position(found[1], len(line) - found[0]))
        return
    pieces = _WORD.split(line)
    for before, word in zip(pieces[::2], pieces[1::2], strict=False):
        is_plain = word.isalpha() and len(word) <= _LONGEST_PLAIN_WORD and not _BEFORE_A_VALUE.search(before)
        at = -1 if is_plain else texts.text.find(word)
        yield from (before, word if at < 0 else texts.position(at, len(word)))
    yield pieces[-1]


def storable(text: str) -> str:
    """Tool output can hold lone surrogates, which JSON stores refuse."""
    return text if text.isascii() else text.encode(errors="replace").decode()
