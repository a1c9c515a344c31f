"""Shrinks old tool results to what a later call is most likely to need."""

from collections.abc import Sequence
from math import sqrt
from operator import mul

from cacheplan.planner.protocols import Excerpt
from cacheplan.providers.tokens import estimate_tokens
from cacheplan.specialists.facts import Known, clip, count_terms, ends, error_lines, worth

_SCAN_CHARS = 60_000
_KEPT_CHARS = 50_000
_ERROR_SHARE = 0.35


def stubs(excerpts: Sequence[Excerpt], kept: Sequence[str] = ()) -> list[str]:
    known = Known("\n".join(kept)[-_KEPT_CHARS:])
    for excerpt in excerpts:
        known.read(ends(excerpt.arguments, _SCAN_CHARS))
    return [_stub(excerpt, known) for excerpt in excerpts]


def _stub(excerpt: Excerpt, known: Known) -> str:
    if estimate_tokens(excerpt.text) <= excerpt.max_tokens:
        return excerpt.text
    text = ends(excerpt.text, _SCAN_CHARS)
    errors = clip("\n".join(error_lines(text, 3)), excerpt.max_tokens * _ERROR_SHARE)
    start = "[fragments only] "
    if errors:
        known.read(errors)
        start += errors + "\n"
    counts = count_terms(text)
    scores = dict(zip(counts, map(mul, map(sqrt, counts.values()), map(worth, counts)), strict=True))
    ranked = sorted(scores, key=scores.__getitem__, reverse=True)
    terms = known.take(ranked, excerpt.max_tokens - estimate_tokens(start))
    body = " ".join(terms) if terms or errors else text
    return clip((start + body).rstrip(), excerpt.max_tokens)
