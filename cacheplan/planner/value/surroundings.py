"""Finds what must be shown with a kept passage so that it is not misread: its headings, or the records it is in."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from math import inf
from typing import TypeAlias

from cacheplan.planner.value.passages import KEY, Span

Frames: TypeAlias = dict[int, list[list[Span]]]
"""By position in JSON, the records and lists around it: how each opens and how it closes."""

_DEEPEST = 8
_JSON_START = re.compile(r'[\s\[]*+\{\s*+"')
_STRING = r'"(?:[^"\\\n]++|\\.)*+"?'
_BRACKET = re.compile(rf"(?m)(?:^ ++)?(?:(?P<opens>(?:{KEY})?[{{\[]\n?)|(?P<closes>[}}\]],?[ \n]?)|{_STRING})")
_FIRST_FIELD = re.compile(rf'\s*+{KEY}(?:"[^"\\\n]{{0,80}}"|[\w.+-]++),?[ \n]?')
_HEADINGS = (
    re.compile(r"(?m)^(?:\*\*\* \w+ File: |diff --git |==> |=== |--- [^ab/]).{1,200}\n"),
    re.compile(r"(?m)^(?:#{1,6} |\+?(?:(?:pub|export|async) )*(?:func|def|class|fn|function|type|impl) ).{1,200}\n"),
)


def with_surroundings(text: str, spans: Sequence[Span]) -> list[Span]:
    """The spans in order, with the records around each, or the lines that name its file and its section."""
    if spans and is_record(text):
        return in_records(spans, frames_at(text, chain(*spans)))
    found = set(spans)
    for pattern in _HEADINGS if spans else ():
        headings = [heading.span() for heading in pattern.finditer(text, 0, max(spans)[1])]
        found.update(headings[at - 1] for start, _ in spans if (at := bisect_right(headings, (start, inf))))
    return sorted(found)


def is_record(text: str) -> bool:
    """Whether it starts as JSON's records do."""
    return bool(_JSON_START.match(text))


def in_records(spans: Sequence[Span], frames: Frames) -> list[Span]:
    """A field comes inside its own records, or it would be read as one of the record before the gap."""
    last = max((end for _, end in spans), default=0)
    around = (part for position in chain(*spans) for frame in frames.get(position, ()) for part in frame)
    return sorted({*spans, *(part for part in around if part[0] < last)})


def frames_at(text: str, positions: Iterable[int]) -> Frames:
    waiting, frames, around = sorted(set(positions), reverse=True), {}, list[list[Span]]()
    for opens, span in _brackets(text):
        while waiting and waiting[-1] <= span[0]:
            frames[waiting.pop()] = around[-_DEEPEST:]
        if opens:
            around.append([span])
        elif around:
            around.pop().append(span)
    return frames | dict.fromkeys(waiting, around[-_DEEPEST:])


def _brackets(text: str) -> Iterator[tuple[bool, Span]]:
    """One that opens comes with its key, and with the first field, which tends to say what the record is."""
    for found in _BRACKET.finditer(text):
        if found["opens"]:
            yield True, (found.start(), (_FIRST_FIELD.match(text, found.end()) or found).end())
        elif found["closes"]:
            yield False, found.span()
