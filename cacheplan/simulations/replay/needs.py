"""What a recorded agent took from its history and used in a tool call.

A need is one of:
- the lines that an exact-match edit or a patch replaces;
- a value that a record gave under a key;
- a path: a word with a slash, or a file name with an extension;
- an identifier: a word with an underscore, a capital after a small letter, or both letters and digits;
- a number that serves as an id: five digits or more, and not round. A shorter one, such as the line to read from, is
  the agent's own choice, and matches something in the history by chance;
- an error string: the first four words after `error:`, `exception:`, `fatal:` or `panic:` in a tool result.

This definition shares no code with the planner and the specialists that it judges.
"""

import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import starmap
from typing import NamedTuple

import orjson

from cacheplan.providers.blocks import Block, Kind
from cacheplan.simulations.trace import Trace

_WORD = re.compile(r"[\w./-]{3,}")
_WORD_BYTES = bytes(byte if byte > 127 or _WORD.match(chr(byte) * 3) else 32 for byte in range(256))
_LONGEST_WORD = 300
_FILE_OR_VERSION = re.compile(r"[\w-]{2,}(?:\.[\w-]+)*\.[a-z]{1,4}|\d+\.\d+\.[\d.]+")
_IDENTIFIER = re.compile(r"[^\W_]_|_[^\W_]|[a-z][A-Z]|[A-Za-z]\d|\d[A-Za-z]|\d{2}(?!000)\d{3}(?!\d)|\d-\d\d-\d")
_ERROR = re.compile(r": (?:(?<=[Ee]rror: )|(?<=ERROR: )|(?<=xception: )|(?<=fatal: )|(?<=panic: ))((?:\S+ ){3}\S+)")
_ERROR_WORDS = 4
_RECORD_VALUE = re.compile(r'": ?(?:"([^"\\]{3,80})"|(-?\d[\d.]{2,20}))')
_REPLACED_KEY = re.compile(r"(?i)old(?:_?(?:str|string|text|content|code))?|search_?(?:text|block)|original\w*")
_HUNK = re.compile(r"(?m)^@@.*\n((?:[ +-].*\n|\n)+)")
# What a tool puts before a file's line: its number, perhaps after its path, or a diff's sign.
_LINE_PREFIX = re.compile(r"(?m)^(?: *\d+[\t→|]|(?:\S{1,200}?[:-])?\d+[:-]|[+-])")
_SHORTEST_LINE = 20
_SHARE_OF_LINES_SEEN = 0.8


@dataclass(frozen=True, slots=True)
class Fact:
    """A line, value, path, identifier, number or error string that a tool call took from the history."""

    text: str
    # Uses of one fact share a growing list, because a copy for each would take quadratic time.
    _holders: list[int]
    _count: int

    @property
    def holders(self) -> list[int]:
        """Sorted indexes of the history blocks that held the fact when the call was made. Never empty."""
        return self._holders[: self._count]


class Need(NamedTuple):
    """All the lines that one edit replaces, or one other fact."""

    facts: list[Fact]
    is_edit: bool = False


def facts_in(text: str) -> list[str]:
    """The paths, identifiers and numbers of `text`, once each."""
    return list(dict.fromkeys(fact for word in dict.fromkeys(_WORD.findall(text)) for fact in _facts_of(word)))


def needs_of(trace: Trace) -> list[list[Need]]:
    """For each call, what its tool calls used that the history held and the head did not. Edits come first.

    The history is each call's `added` and `reply` in order, cut back wherever `rewound_to` says.
    """
    if trace.needs is not None:
        return trace.needs
    head = "\n".join(block.text for block in trace.head)
    uses = [_Use.of(call.reply) for call in trace.calls]
    in_head, history, needs = _held(head), _History(uses), []
    for call, use, inherited in zip(trace.calls, uses, inherited_blocks(trace), strict=True):
        history.cut(inherited)
        history.extend(call.added)
        others = {text: history.fact(text) for text in (*use.facts, *history.errors_quoted("\n".join(use.values)))}
        others |= {v: history.record_value(v) for v in use.values if not others.get(v) and v not in head}
        edits = map(history.edit, use.replaced)
        needs.append([*filter(None, edits), *(Need([f]) for f in others.values() if f and f.text not in in_head)])
        history.extend(call.reply)
    trace.needs = needs
    return needs


def inherited_blocks(trace: Trace) -> Iterator[int]:
    """For each call, how many blocks of the history come before its `added`."""
    ends = [0]
    for call in trace.calls:
        if call.rewound_to is not None:
            del ends[call.rewound_to + 1 :]
        yield ends[-1]
        ends.append(ends[-1] + len(call.added) + len(call.reply))


def readable(block: Block) -> str:
    """A block's text. For a call, its values without their names and JSON escapes."""
    return "\n".join(value for _, value in _arguments(block)) if block.kind == Kind.CALL else block.text


def without_prefixes(text: str) -> str:
    return _LINE_PREFIX.sub("", text)


class _Use(NamedTuple):
    """What the tool calls of one reply have in their arguments."""

    values: list[str]
    facts: list[str]
    replaced: list[list[str]]
    """For each edit, its lines."""

    @classmethod
    def of(cls, reply: Iterable[Block]) -> "_Use":
        arguments = [pair for block in reply if block.kind == Kind.CALL for pair in _arguments(block)]
        values, replaced = [value for _, value in arguments], starmap(_replaced_lines, arguments)
        return cls(values, facts_in("\n".join(values)), [*filter(None, replaced)])


class _History:
    """By fact, the blocks that hold it. Lines and records' values are filed with a character in front.

    Apart from errors and values, only what some call uses is filed.
    """

    def __init__(self, uses: Sequence[_Use]) -> None:
        self.texts: list[str] = []
        self.facts: list[set[str]] = []
        self.holders: dict[str, list[int]] = {}
        self._used = {fact for use in uses for fact in use.facts}
        self._replaced = {line for use in uses for lines in use.replaced for line in lines}
        self._has_errors = False

    def extend(self, blocks: Iterable[Block]) -> None:
        for block in blocks:
            text = readable(block)
            held = _held(text) & self._used
            errors = _ERROR.findall(text) if block.kind == Kind.RESULT else list(self.errors_quoted(text))
            held.update(errors)
            self._has_errors |= bool(errors)
            if self._replaced:
                lines = map(str.strip, f"{text}\n{without_prefixes(text)}".split("\n"))
                held.update("\n" + line for line in self._replaced.intersection(lines))
            if block.kind == Kind.RESULT:
                held.update('"' + word + number for word, number in _RECORD_VALUE.findall(text))
            for fact in held:
                self.holders.setdefault(fact, []).append(len(self.facts))
            self.facts.append(held)
            self.texts.append(text)

    def cut(self, length: int) -> None:
        for fact in set().union(*self.facts[length:]):
            blocks = self.holders[fact]
            self.holders[fact] = blocks[: bisect_left(blocks, length)]
        del self.facts[length:], self.texts[length:]

    def fact(self, text: str, filed_as: str = "") -> Fact | None:
        blocks = self.holders.get(filed_as + text)
        return Fact(text, blocks, len(blocks)) if blocks else None

    def record_value(self, value: str) -> Fact | None:
        """It may be plain words, which the user's messages can hold too."""
        if not self.fact(value, '"'):
            return None
        blocks = [index for index, text in enumerate(self.texts) if value in text]
        return Fact(value, blocks, len(blocks))

    def edit(self, lines: list[str]) -> Need | None:
        seen = [fact for line in lines if (fact := self.fact(line, "\n"))]
        return Need(seen, is_edit=True) if len(seen) >= _SHARE_OF_LINES_SEEN * len(lines) else None

    def errors_quoted(self, text: str) -> Iterator[str]:
        words = text.split() if self._has_errors else []
        phrases = map(" ".join, zip(*(words[start:] for start in range(_ERROR_WORDS)), strict=False))
        return (bare for phrase in phrases if (bare := phrase.strip("\"'`")) in self.holders)


def _arguments(call: Block) -> list[tuple[str, str]]:
    """Each value, with the nearest name above it."""
    try:
        pending = [("", orjson.loads(call.text))]
    except orjson.JSONDecodeError:  # Free-form tools take plain text.
        return [("", call.text)]
    pairs = []
    while pending:
        key, value = pending.pop()
        if isinstance(value, dict | list):
            pending.extend(reversed(value.items() if isinstance(value, dict) else [(key, item) for item in value]))
        else:
            pairs.append((key, str(value)))
    return pairs


def _replaced_lines(key: str, value: str) -> list[str]:
    """The lines that must match for an edit or a patch to apply."""
    if not _REPLACED_KEY.fullmatch(key):
        hunks = "".join(_HUNK.findall(value + "\n")) if "@@" in value else ""
        value = "\n".join(line[1:] for line in hunks.split("\n") if not line.startswith(("+", "--- ")))
    return _long_lines(value)


def _long_lines(text: str) -> list[str]:
    return [line for line in dict.fromkeys(map(str.strip, text.split("\n"))) if len(line) >= _SHORTEST_LINE]


def _held(text: str) -> set[str]:
    # Splitting bytes is several times quicker than `_WORD`, which then has only each new piece to read.
    pieces = text.encode(errors="replace").translate(_WORD_BYTES).split()
    return set().union(*filter(None, map(_held_by, set(pieces))))


@lru_cache(maxsize=1 << 16)
def _facts_of(word: str) -> tuple[str, ...]:
    word = word.removeprefix("./").lstrip("-").rstrip("./-")
    if not 3 <= len(word) <= _LONGEST_WORD:
        return ()
    if "/" in word or _FILE_OR_VERSION.fullmatch(word):
        return (word,)
    return tuple(name for name in word.split(".") if len(name) >= 3 and _IDENTIFIER.search(name))


@lru_cache(maxsize=1 << 16)
def _held_by(piece: bytes) -> tuple[str, ...]:
    """A path also holds its folders and its endings."""
    facts = [fact for word in _WORD.findall(piece.decode()) for fact in _facts_of(word)]
    held = list(facts)
    for fact in facts:
        for slash in re.finditer("/", fact):
            held += (fact[: slash.start()], fact[slash.end() :])
        if "/" not in fact:
            held += fact.split(".")
    return tuple(held)
