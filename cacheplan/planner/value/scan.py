"""Reads a block once into what the estimate of need works on: passages, and hashes of their lines and names."""

import re
from functools import lru_cache
from itertools import chain
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from cacheplan.planner.value.passages import arguments_of, bounds_of, passages_of, quotable
from cacheplan.providers.blocks import Block, Kind
from cacheplan.providers.tokens import estimate_tokens

Array: TypeAlias = NDArray[Any]

_LINE = re.compile(r"(?m)^(?: *+\d++[\t→|]|(?:[^\s:]{1,200}+:)?\d++[:-]|[+-])?[ \t]*+(\S.{19,})")
_NUMBERED = re.compile(r"(?m)^ *\d+[\t→|]")
_WORD_BYTES = bytes(byte if byte > 127 or chr(byte).isalnum() or chr(byte) in "_./-" else 32 for byte in range(256))
_NAME = re.compile(rb"_|[a-z][A-Z]|[A-Za-z]\d|\d[A-Za-z]|\d{5}|\d-\d")
_FILE = re.compile(r"(?<![\w.-])[\w-][\w.-]{0,80}\.[a-z]{1,4}(?![\w/(.-])")
_FILE_IN_PATH = re.compile(r"(?<=/)" + _FILE.pattern)
_FILE_BYTES = re.compile(_FILE.pattern.encode())
_DEFINITION = re.compile(r"\b(?:func|def|class|type|struct|interface|fn|function|const) ")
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


def scan(block: Block, per_estimate: float) -> Scan:
    passages = passages_of(text := quotable(block))
    lines = [[hash(line.rstrip()) for line in _LINE.findall(passage)] for passage in passages]
    words = (passage.encode(errors="replace").translate(_WORD_BYTES).split() for passage in passages)
    names = [list(set(chain.from_iterable(map(_names_in, some)))) for some in words]
    values = [value for _, value in arguments_of(block)] if block.kind == Kind.CALL else []
    files = chain.from_iterable((_FILE_IN_PATH if "\n" in value else _FILE).findall(value[:2000]) for value in values)
    return Scan(
        np.array(bounds_of(passages), np.int32),
        estimate_tokens(text) * per_estimate,
        _hashes(lines),
        _hashes(names),
        np.array([len(_DEFINITION.findall(passage)) for passage in passages], np.int16),
        bool(_NUMBERED.search(text, 0, 500)),
        tuple(_path_hash(name.encode(errors="replace")) for name in list(dict.fromkeys(files))[:_MOST_FILES]),
        any("\n" in value for value in values),
    )


def _hashes(by_passage: list[list[int]]) -> Hashes:
    passages = np.arange(len(by_passage), dtype=np.int32).repeat([len(some) for some in by_passage])
    return Hashes(np.fromiter(chain.from_iterable(by_passage), np.int64, len(passages)), passages)


@lru_cache(maxsize=1 << 15)
def _names_in(word: bytes) -> tuple[int, ...]:
    """None for an ordinary word. A path also gives its last part."""
    word = word.removeprefix(b"./").strip(b"-").rstrip(b"./")
    if b"/" in word or _FILE_BYTES.fullmatch(word):
        return _path_hash(word), _path_hash(word.rpartition(b"/")[2])
    return tuple(hash(part) & ~1 for part in word.split(b".") if len(part) > 2 and _NAME.search(part))


def _path_hash(path: bytes) -> int:
    return hash(path) | 1
