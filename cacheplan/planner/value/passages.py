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
KEY = r'"[^"\\\n]{1,80}": ?'
RECORD_END = re.compile(r'[}\]], ?(?=[{\[]+")')
FIELD_END = re.compile(rf", ?(?={KEY})")
ESCAPED_LINE_END = re.compile(r"\\n(?<!\\\\n)")
# Not after an initial, "e.g.", a common abbreviation or an ordinal number.
SENTENCE_END = re.compile(
    r"[.!?](?<!\b[A-Za-z]\.)(?<!\b(?:Mr|Ms|Dr|St|No|Nr|vs|cf|ca)\.)(?<!\b(?:Mrs|etc|bzw|Inc|Ltd|Sec|Art)\.)"
    r"(?<!\b\d\.)(?<!\b\d\d\.)[\"')*”]* ++(?![a-z])|[。\uff01\uff1f।]",
    re.MULTILINE,
)
_LINE_END = r"\n(?!(?<=[a-z,;]\n)[a-z]+[,.;]?(?: \w|\Z))"  # not where prose is wrapped
_OF_LINES = (
    r".{60,240}?\n[^\n\w]*+\d*+[^\n\w]*+\n",  # up to a line that is blank or closes a bracket
    rf".{{130,240}}?{_LINE_END}|.{{0,130}}{_LINE_END}|.{{1,130}}\Z",
)
_OF_RECORDS = (  # in JSON, also inside a string, in Python's spelling or in XML
    rf"[^\n]{{60,600}}?(?:{RECORD_END.pattern}|\}}, (?=\{{')|\], ?(?=\[)|</\w{{1,60}}>(?=<\w))",
    rf"[^\n]{{60,2400}}?(?:{FIELD_END.pattern}|, ?(?='\w{{1,80}}': |\\\x22\w{{1,80}}\\\x22:))",
)
_OF_SENTENCES = (
    rf"(?:[^\n]|(?!{_LINE_END})\n){{30,1500}}?(?:{SENTENCE_END.pattern}|{ESCAPED_LINE_END.pattern}|{_LINE_END})",
    r"[^\n]{0,1500}\n|[^\n]{1,1500}\Z|[^\n]{500,1500}[,; ]|[^\n]+",  # words, if a line has no sentences
)
_PROSE, _RECORDS = (
    re.compile("|".join((*_OF_LINES, *inside, *_OF_SENTENCES)), re.DOTALL | re.MULTILINE)
    for inside in ((), _OF_RECORDS)
)


def passages_of(text: str) -> list[str]:
    """Together they are the whole text."""
    return (_RECORDS if any(sign in text for sign in ('":', "': ", "],", "></")) else _PROSE).findall(text)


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
    """Each value, with the names above it."""
    try:
        pending = [("", orjson.loads(call.text))]
    except orjson.JSONDecodeError:  # Free-form tools take plain text.
        pending = [("", call.text)]
    while pending:
        key, value = pending.pop()
        if value and isinstance(value, dict):
            pending += reversed([(f"{key}.{name}" if key else name, item) for name, item in value.items()])
        elif value and isinstance(value, list):
            pending += ((key, item) for item in reversed(value))
        else:
            yield key or "input", value if isinstance(value, str) else orjson.dumps(value).decode()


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
