"""Reads blocks once into what the estimate of need works on: passages, and hashes of their lines and names."""

import re
from collections.abc import Callable, Sequence
from itertools import chain, pairwise
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from cacheplan.planner.value.passages import arguments_of, passages_of, quotable
from cacheplan.planner.value.words import WordCache, word_splitter
from cacheplan.providers.blocks import Block, Kind
from cacheplan.providers.tokens import estimate_tokens

Array: TypeAlias = NDArray[Any]

# Passages are searched all at once, which is far quicker than one by one, with this as a line and a word between them.
_BREAK = "\0"
_BETWEEN = f"\n{_BREAK}\n"
_HASH_BITS = 40
"""The rest of an integer has room for a passage's number."""
_HASH_MASK = (1 << _HASH_BITS) - 1
_BREAK_AS_NAME = -1
_LINE = re.compile(rf"\n(?: *+\d++[\t→|]|(?:[^\s:]{{1,200}}+:)?\d++[:-]|[+-])?[ \t]*+(\S.{{19,}}+|{_BREAK})")
_NUMBERED = re.compile(r"(?m)^ *\d+[\t→|]")
_words_of = word_splitter(f"_./-{_BREAK}")
_NAME = re.compile(rb"_|[a-z][A-Z]|[A-Za-z]\d|\d[A-Za-z]|\d{5}|\d-\d")
_FILE = re.compile(r"(?<![\w.-])[\w-][\w.-]{0,80}\.[a-z]{1,4}(?![\w/(.-])")
_FILE_IN_PATH = re.compile(r"(?<=/)" + _FILE.pattern)
_FILE_BYTES = re.compile(_FILE.pattern.encode())
# A pattern for each, with the check of what precedes it last, since a search for fixed letters is the quickest.
_DEFINITIONS = [
    re.compile(rf"{word} (?<!\w{word} )")
    for word in ("func", "def", "class", "type", "struct", "interface", "fn", "function", "const")
]
_MOST_FILES = 6


class Hashes(NamedTuple):
    """Hashes of lines or of names, and the passage that each stands in. They mean nothing outside this process."""

    values: Array
    passages: Array


class Scan(NamedTuple):
    """One block, as numbers."""

    bounds: Array
    """Where its passages start, and where the last one ends."""
    tokens: float
    """Of its text, without attachments."""
    lines: Hashes
    names: Hashes
    """Identifiers, paths and long numbers. The hash of a path or a file's name is odd."""
    definitions: Array
    """By passage, how many things it defines."""
    numbered: bool
    """Its lines have numbers, as a file's do."""
    files: tuple[int, ...]
    """For a call, the files that it names."""
    writes: bool
    """It is a call with an argument of several lines."""

    @property
    def bytes_held(self) -> int:
        return 1000 + 12 * (len(self.bounds) + len(self.lines.values) + len(self.names.values))


_NO_HASHES = Hashes(np.zeros(0, np.int64), np.zeros(0, np.int32))
NOT_SCANNED = Scan(np.zeros(1, np.int32), 0.0, _NO_HASHES, _NO_HASHES, np.zeros(0, np.int16), False, (), False)


def scans_of(blocks: Sequence[Block], per_estimate: Callable[[Block], float]) -> list[Scan]:
    texts = [quotable(block).replace(_BREAK, "\1") for block in blocks]
    by_block = [passages_of(text) for text in texts]
    passages = list(chain.from_iterable(by_block))
    joined, lengths = "\n" + _BETWEEN.join(passages), np.fromiter(map(len, passages), np.int32, len(passages))
    firsts = np.cumsum([0, *map(len, by_block)])
    starts, definitions = np.cumsum([0, *map(len, passages)], dtype=np.int32), _definitions(joined, lengths)
    lines, names = _by_block(_lines(joined), firsts), _by_block(_names(joined), firsts)
    bounds = firsts.tolist()
    return [
        Scan(
            starts[bounds[at] : bounds[at + 1] + 1] - starts[bounds[at]],
            estimate_tokens(texts[at]) * per_estimate(block),
            lines[at],
            names[at],
            definitions[bounds[at] : bounds[at + 1]],
            bool(_NUMBERED.search(texts[at], 0, 500)),
            *_of_call(block),
        )
        for at, block in enumerate(blocks)
    ]


def _lines(joined: str) -> Hashes:
    return _numbered(np.fromiter(map(hash, map(str.rstrip, _LINE.findall(joined))), np.int64), hash(_BREAK))


def _names(joined: str) -> Hashes:
    """Each once in a passage."""
    found = chain.from_iterable(filter(None, map(_NAMES_BY_WORD.__getitem__, _words_of(joined))))
    values, passages = _numbered(np.fromiter(found, np.int64), _BREAK_AS_NAME)
    pairs = np.sort(passages << _HASH_BITS | values)
    pairs = pairs[np.diff(pairs, prepend=-1) > 0]
    return Hashes(pairs & _HASH_MASK, pairs >> _HASH_BITS)


def _numbered(values: Array, of_break: int) -> Hashes:
    is_break = values == of_break
    return Hashes(values[~is_break], np.cumsum(is_break)[~is_break])


def _definitions(joined: str, lengths: Array) -> Array:
    places = [found.start() for pattern in _DEFINITIONS for found in pattern.finditer(joined)]
    passages = np.searchsorted(np.cumsum(lengths + len(_BETWEEN)), places)
    return np.bincount(passages, minlength=len(lengths)).astype(np.int16)


def _by_block(hashes: Hashes, firsts: Array) -> list[Hashes]:
    """`firsts` has the number of each block's first passage. Each block's are numbered from 0 again."""
    cuts = np.searchsorted(hashes.passages, firsts)
    passages = (hashes.passages - firsts[:-1].repeat(np.diff(cuts))).astype(np.int32)
    return [Hashes(hashes.values[start:end], passages[start:end]) for start, end in pairwise(cuts.tolist())]


def _of_call(block: Block) -> tuple[tuple[int, ...], bool]:
    """A scan's `files` and `writes`."""
    if block.kind != Kind.CALL:
        return (), False
    values = [value for _, value in arguments_of(block)]
    files = chain.from_iterable((_FILE_IN_PATH if "\n" in value else _FILE).findall(value[:2000]) for value in values)
    hashes = tuple(_path_hash(name.encode(errors="replace")) for name in list(dict.fromkeys(files))[:_MOST_FILES])
    return hashes, any("\n" in value for value in values)


def _names_in(word: bytes) -> tuple[int, ...]:
    """None for an ordinary word. A path also gives its last part."""
    if word == _BREAK.encode():
        return (_BREAK_AS_NAME,)
    word = word.removeprefix(b"./").strip(b"-").rstrip(b"./")
    if b"/" in word or (b"." in word and _FILE_BYTES.fullmatch(word)):
        return _path_hash(word), _path_hash(word.rpartition(b"/")[2])
    return tuple([hash(part) & _HASH_MASK & ~1 for part in word.split(b".") if len(part) > 2 and _NAME.search(part)])


def _path_hash(path: bytes) -> int:
    return hash(path) & _HASH_MASK | 1


_NAMES_BY_WORD = WordCache(_names_in, 1 << 16)
