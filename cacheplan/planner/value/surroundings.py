"""Finds what must be shown with a kept passage so that it is not misread: its headings, or the records it is in."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from math import inf
from typing import TypeAlias

from cacheplan.planner.value.passages import KEY, Span


@dataclass(slots=True)
class Frame:
    """A record or a list: its key and first field, the first field that names it, and its closing bracket."""

    opening: Span
    name: Span | None = None
    closing: Span | None = None


Frames: TypeAlias = dict[int, list[Frame]]
"""By position in JSON, the records and lists around it."""

_DEEPEST = 8
_JSON_START = re.compile(r"""[\s\[]*+\{\s*+["']""")
_STRING = r""""(?:[^"\\\n]++|\\.)*+"?|'(?:[^'\\\n]++|\\.)*+'?"""
_KEY = rf"(?:{KEY}|'\w{{1,80}}': )"  # Python's spelling too
_SHORT_VALUE = r"""(?:"[^"\\\n]{0,80}"|'[^'\\\n]{0,80}'|[\w.+-]++),?[ \n]?"""
_ID_FIELD = rf"""["'](?:\w*_id|\w*Id|id|ID|name|number)["']: ?{_SHORT_VALUE}"""
_BRACKET = re.compile(
    rf"(?m)(?:^ ++)?(?:(?P<opens>{_KEY}?[{{\[]\n?)|(?P<closes>[}}\]],?[ \n]?)|(?P<names>{_ID_FIELD})|{_STRING})"
)
_FIRST_FIELD = re.compile(rf"\s*+{_KEY}{_SHORT_VALUE}")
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
    around = [frame for position in chain(*spans) for frame in frames.get(position, ())]
    kept = {*spans, *(part for frame in around for part in (frame.opening, frame.name) if part)}
    last = max((end for _, end in kept), default=0)
    return sorted(kept | {frame.closing for frame in around if frame.closing and frame.closing[0] < last})


def frames_at(text: str, positions: Iterable[int]) -> Frames:
    waiting, frames, around = sorted(set(positions), reverse=True), {}, list[Frame]()
    for found in _BRACKET.finditer(text):
        while waiting and waiting[-1] <= found.start():
            frames[waiting.pop()] = around[-_DEEPEST:]
        if found["opens"]:
            around.append(Frame((found.start(), (_FIRST_FIELD.match(text, found.end()) or found).end())))
        elif around and found["names"]:
            around[-1].name = around[-1].name or found.span()
        elif around and found["closes"]:
            around.pop().closing = found.span()
    return frames | dict.fromkeys(waiting, around[-_DEEPEST:])
