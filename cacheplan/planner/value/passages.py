"""Splits text into passages that can be read alone: whole lines, sentences, records, or keys with their values."""

import re
from collections.abc import Iterable, Iterator
from itertools import accumulate
from typing import TypeAlias

import orjson

from cacheplan.providers.blocks import Block, Kind

Span: TypeAlias = tuple[int, int]
"""Where a piece of a text starts and ends."""

GAP_TOKENS = 3
import os

A, B, C = map(int, os.environ.get("PS", "60,130,240").split(","))
_PASSAGE = re.compile(
    rf"""
      .{{{A},{C}}}?\n[^\n\w]*+\d*+[^\n\w]*+\n              # lines, up to one that is blank or closes a bracket
    | .{{{B},{C}}}?\n | .{{1,{B}}}\n | .{{1,{B}}}\Z       # other lines
    | [^\n]{{60,600}}?[}}\]],\ ?(?=[{{\[])                 # in a long line: records,
    | [^\n]{{60,1200}}?,\ ?(?="[^"\\\n]{{1,80}}":)        # keys with their values,
    | [^\n]{{30,}}?(?:[.!?]["')]?\ +(?=[^\Wa-z\d])|[。！？]|\\n)  # sentences,
    | [^\n]+\n?                                          # or all of it
    """,
    re.VERBOSE | re.DOTALL,
)


def passages_of(text: str) -> list[str]:
    """Together they are the whole text."""
    return _PASSAGE.findall(text)


def bounds_of(passages: Iterable[str]) -> list[int]:
    return list(accumulate(map(len, passages), initial=0))


def quotable(block: Block) -> str:
    """The text that excerpts of a block are taken from. For a call, its arguments without JSON's escapes."""
    if block.kind != Kind.CALL:
        return block.text
    return "".join(f"{key}:\n{value}\n" if "\n" in value else f"{key}: {value}\n" for key, value in arguments_of(block))


def argument_spans(call: Block) -> Iterator[tuple[int, int, int]]:
    """Where each argument's name and its value start in the quotable text, and where it ends."""
    start = 0
    for key, value in arguments_of(call):
        yield start, start + len(key) + 2, (start := start + len(key) + len(value) + 3)


def arguments_of(call: Block) -> Iterator[tuple[str, str]]:
    """Each value, with the nearest name above it."""
    try:
        pending = [("input", orjson.loads(call.text))]
    except orjson.JSONDecodeError:  # Free-form tools take plain text.
        pending = [("input", call.text)]
    while pending:
        key, value = pending.pop()
        if isinstance(value, dict | list):
            pending.extend(reversed(value.items() if isinstance(value, dict) else [(key, item) for item in value]))
        else:
            yield key, value if isinstance(value, str) else orjson.dumps(value).decode()


def with_gaps(text: str, spans: Iterable[Span]) -> Iterator[str | Span]:
    """Ascending spans, joined where they touch, with a mark for each part of the text that they leave out."""
    start = end = 0
    for next_start, next_end in (*spans, (len(text), len(text))):
        if next_start > end:
            if end > start:
                yield start, end
            yield _gap(text, end, next_start)
            start = next_start
        end = max(end, next_end)
    if end > start:
        yield start, end


def excerpt(text: str, spans: Iterable[Span]) -> str:
    return "".join(one if isinstance(one, str) else text[one[0] : one[1]] for one in with_gaps(text, spans))


def _gap(text: str, start: int, end: int) -> str:
    if (start and text[start - 1] != "\n") or (end < len(text) and text[end - 1] != "\n"):
        return "[…]" + ("\n" if text[end - 1] == "\n" else " " * (end < len(text)))
    return "[…]" + "\n" * (end < len(text))
