"""Shortens an old tool result to whole passages: those that the planner wants, then those that say what it was."""

import re
from itertools import chain

from cacheplan.planner.protocols import Excerpt
from cacheplan.planner.value.file_contents import shows_file_contents
from cacheplan.planner.value.passages import GAP_TOKENS, Span, bounds_of, excerpt, passages_of
from cacheplan.planner.value.surroundings import Frames, frames_at, in_records, is_record
from cacheplan.providers.tokens import estimate_tokens
from cacheplan.specialists.failures import reports_error
from cacheplan.specialists.ranking import question_terms, relevance, share_found

_RANKED_PASSAGES = 400
_PASSAGES_TRIED = 60
_ENOUGH_TERMS = 0.5
_IDENTIFIER = re.compile(r'"((?=[\w-]*?[A-Za-z])(?=[\w-]*?\d)[\w-]{4,40})"')


def stub(old: Excerpt) -> str:
    """Over its budget only by what the planner wants kept, or by the one mark that stands for everything."""
    text, spans = old.text, list(old.keep)
    if estimate_tokens(text) <= old.max_tokens:
        return text
    is_file = shows_file_contents(old.tool, old.arguments)
    if is_file and spans:
        return excerpt(text, sorted(spans))
    passages = passages_of(text)
    bounds = bounds_of(passages)
    is_json = not is_file and is_record(text)
    frames = frames_at(text, chain(bounds, *spans)) if is_json else {}
    written = _written(text, spans, frames)
    room = old.max_tokens - estimate_tokens(written)
    if room <= GAP_TOKENS:
        return written
    for at, stands_alone in [(0, True)] if is_file else _best_first(passages, old, is_json)[:_PASSAGES_TRIED]:
        span = bounds[at], bounds[at + 1]
        # A sentence that is picked only because it fits would seem to go on from the wrong one.
        reads_on = stands_alone or not spans or any(end == span[0] for _, end in spans)
        if reads_on and estimate_tokens(passages[at]) <= room + GAP_TOKENS:
            longer = _written(text, [*spans, span], frames)
            if (left := old.max_tokens - estimate_tokens(longer)) >= 0:
                spans, written, room = [*spans, span], longer, left
    return written


def _best_first(passages: list[str], old: Excerpt, is_json: bool) -> list[tuple[int, bool]]:
    """Errors, what bears on the call, records' ids, and how the result starts and ends.

    With each, whether it can be read without the passage before it.
    """
    last = len(passages) - 1
    ranked = [*range(min(last, _RANKED_PASSAGES)), last]
    texts, terms = [passages[at] for at in ranked], question_terms(f"{old.arguments} {old.question}")
    scores = relevance(texts, terms)
    # Where few of the terms occur at all, the best match is one by chance.
    weight, has_lines = min(share_found(texts, terms) / _ENOUGH_TERMS, 1) / (max(scores) or 1.0), "\n" in passages[0]
    worths = {}
    for at, passage, score in zip(ranked, texts, scores, strict=True):
        is_error = any(map(reports_error, passage.split("\n")))
        has_id = is_json and any(one not in old.arguments for one in _IDENTIFIER.findall(passage))
        worth = 2 * is_error + weight * score + has_id + 1 / (1 + at) + 0.6 * (at == last and has_lines)
        worths[at, is_error or score > 0 or is_json or at == 0 or passages[at - 1].endswith("\n")] = worth
    return sorted(worths, key=worths.__getitem__, reverse=True)


def _written(text: str, spans: list[Span], frames: Frames) -> str:
    return excerpt(text, in_records(spans, frames))
