"""Text that is stored as positions in the caller's history, so that what it quotes never reaches the store."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import TypeAlias

from cacheplan.planner.value.passages import quotable
from cacheplan.providers.blocks import Block

Position: TypeAlias = tuple[int, int, int]
"""A block's index, and where a piece of its quotable text starts and ends."""
Quotation: TypeAlias = str | tuple[str | Position, ...]
"""Our own words or a specialist's, between pieces of the history."""

_LINE = re.compile(r"[^\n]*?(?= ?\[…)| ?\[…[^\]\n]*\]\s?|[^\n]+\n?|\n")
_WORD = re.compile(r"([^\s\"'`,;()\[\]{}|]{8,})")
_SHORTEST = 8


def spelled_out(quotation: Quotation, blocks: Sequence[Block]) -> str:
    if isinstance(quotation, str):
        return quotation
    pieces, index, text = [], -1, ""
    for piece in quotation:
        if not isinstance(piece, str) and piece[0] != index:
            index, text = piece[0], quotable(blocks[piece[0]])
        pieces.append(piece if isinstance(piece, str) else text[piece[1] : piece[2]])
    return "".join(pieces)


def as_quotation(text: str, sources: Mapping[int, Block]) -> Quotation:
    """`text`, with each line that one of these blocks has as a position. In other lines, each such long word."""
    texts = {index: quotable(block) for index, block in sources.items()}
    pieces: list[str | Position] = []
    for line in filter(None, _LINE.findall(text)):
        last = pieces[-1] if pieces else ""
        if not isinstance(last, str) and texts[last[0]].startswith(line, last[2]):
            pieces[-1] = last[0], last[1], last[2] + len(line)
            continue
        for piece in _located(line, texts):
            if isinstance(piece, str) and pieces and isinstance(pieces[-1], str):
                pieces[-1] += piece
            elif piece:
                pieces.append(piece)
    return tuple(storable(one) if isinstance(one, str) else one for one in pieces)


def _located(line: str, texts: Mapping[int, str]) -> Iterator[str | Position]:
    if whole := _find(line, texts):
        yield whole
        return
    for number, piece in enumerate(_WORD.split(line)):
        yield (number % 2 and not piece.isalpha() and _find(piece, texts)) or piece


def _find(piece: str, texts: Mapping[int, str]) -> Position | None:
    for index, text in texts.items() if len(piece) >= _SHORTEST or len(texts) == 1 < len(piece) else ():
        if (start := text.find(piece)) >= 0:
            return index, start, start + len(piece)
    return None


def storable(text: str) -> str:
    """Tool output can hold lone surrogates, which JSON stores refuse."""
    return text if text.isascii() else text.encode(errors="replace").decode()
