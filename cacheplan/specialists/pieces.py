"""Cuts text only where what is left stays true: between lines, records, fields and sentences."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

from cacheplan.planner.value.passages import ESCAPED_LINE_END, FIELD_END, KEY, RECORD_END, SENTENCE_END, Span
from cacheplan.providers.tokens import estimate_tokens

_LINE_END = re.compile(r"\n")
_WORD_END = re.compile(r"\s+|[,;](?!\d{3}\b)\s*|[\u0e00-\u0eff\u3001-\u9fff\uff0c]")  # some scripts have no spaces
_INSIDE_A_LINE = (RECORD_END, FIELD_END, ESCAPED_LINE_END, SENTENCE_END)
_OPENS_TEXT = re.compile(rf'[\s{{\[]*{KEY}"')
_REST_OF_TEXT = re.compile(r'(?:[^"\\]++|\\.)*+"')
_MARK = " …"


def split(text: str, width: float, max_tokens: float) -> list[str]:
    """Pieces that add up to `text`: its lines, with those over `width` tokens divided further.

    Only a sentence or a value over `max_tokens` is divided into runs of words.
    """
    if len(text) <= width / 2 and "\n" not in text[:-1]:
        return [text]
    return list(_divided(text, (_LINE_END, *_INSIDE_A_LINE), width, max_tokens))


def _divided(text: str, ends: Sequence[re.Pattern[str]], width: float, max_tokens: float) -> Iterator[str]:
    if not ends:
        yield from _word_runs(text, width) if estimate_tokens(text) > max_tokens else [text]
        return
    for piece in _cut(text, ends[0]):
        key = _OPENS_TEXT.match(piece) if ends[0] is FIELD_END else None
        if len(piece) <= width / 2 or estimate_tokens(piece) <= (max_tokens if key else width):
            yield piece
            continue
        if key:
            yield key[0]
        yield from _divided(piece[key.end() if key else 0 :], ends[1:], width, max_tokens)


def _cut(text: str, end: re.Pattern[str]) -> list[str]:
    cuts = [0, *(match.end() for match in end.finditer(text)), len(text)]
    return [text[start:stop] for start, stop in pairwise(cuts) if start < stop]


def _word_runs(text: str, width: float) -> Iterator[str]:
    run, chars = "", len(text) * width / max(estimate_tokens(text), 1) / 2
    for word in _cut(text, _WORD_END):
        if run and len(run) + len(word) > chars:
            yield run
            run = ""
        run += word
    yield run


def keys_of(pieces: Sequence[str]) -> dict[int, int]:
    """For each piece of a value that `split` divided, the piece with its key, which must be kept with it."""
    keys, key = {}, None
    for index, piece in enumerate(pieces):
        if key is not None:
            keys[index] = key
            key = None if _REST_OF_TEXT.match(piece) else key
        elif piece.endswith('"') and _OPENS_TEXT.fullmatch(piece):
            key = index
    return keys


def piece_at(text: str, position: int, chars: int, reach: int = 700) -> Span | None:
    """The line at `position`, or if that is over `chars` its record, field or sentence.

    None if an end of it is more than `reach` characters away.
    """
    low, high = max(position - reach, 0), min(position + reach, len(text))
    start = text.rfind("\n", low, position) + 1 or low
    stop = high if (found := text.find("\n", position, high)) < 0 else found
    for end in _INSIDE_A_LINE:
        if stop - start <= chars:
            break
        for match in end.finditer(text, start, stop):
            if match.end() > position:
                stop = match.end()
                break
            start = match.end()
    if 0 < start == low or stop == high < len(text):
        return None
    piece = text[start:stop]
    return stop - len(piece.lstrip()), start + len(piece.rstrip())


def clip(text: str, max_tokens: float) -> str:
    """The first lines and sentences that fit, with the cut marked. Whole words, if not even one sentence fits."""
    if estimate_tokens(text) <= max_tokens:
        return text
    start = text[: max(int(max_tokens * 10), 0)]
    for ends in ((_LINE_END, SENTENCE_END), (FIELD_END,), (_WORD_END,)):
        for cut in sorted((match.end() for end in ends for match in end.finditer(start)), reverse=True):
            if (kept := start[:cut].rstrip()) and estimate_tokens(kept + _MARK) <= max_tokens:
                return kept + _MARK
    return "…" if estimate_tokens("…") <= max_tokens else ""
