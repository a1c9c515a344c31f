"""Text that is stored as positions in the caller's history, so that what it quotes never reaches the store."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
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
    for part in filter(None, _PIECE.split(text)):
        last = pieces[-1] if pieces else ""
        if not isinstance(last, str) and texts[last[0]].startswith(part, last[2]):
            pieces[-1] = last[0], last[1], last[2] + len(part)
            continue
        for piece in [part] if _PIECE.fullmatch(part) else _located(part, texts):
            if isinstance(piece, str) and pieces and isinstance(pieces[-1], str):
                pieces[-1] += piece
            elif piece:
                pieces.append(piece)
    return tuple(storable(one) if isinstance(one, str) else one for one in pieces)


def _located(line: str, texts: Mapping[int, str]) -> Iterator[str | Position]:
    """A summary puts a mark and a name before what it quotes."""
    for start in [0, *(space.end() for space in islice(re.finditer(" ", line), _LEADING_WORDS))]:
        if (len(line) - start >= _SHORTEST or not start) and (found := _find(line[start:], texts)):
            yield from (line[:start], found)
            return
    pieces = _WORD.split(line)
    for before, word in zip(pieces[::2], pieces[1::2], strict=False):
        is_plain = word.isalpha() and len(word) <= _LONGEST_PLAIN_WORD and not _BEFORE_A_VALUE.search(before)
        yield from (before, (not is_plain and _find(word, texts)) or word)
    yield pieces[-1]


def _find(piece: str, texts: Mapping[int, str]) -> Position | None:
    for index, text in texts.items():
        if (start := text.find(piece)) >= 0:
            return index, start, start + len(piece)
    return None


def storable(text: str) -> str:
    """Tool output can hold lone surrogates, which JSON stores refuse."""
    return text if text.isascii() else text.encode(errors="replace").decode()
