"""Shrinks old tool results to what a later call is most likely to need."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import filterfalse
from math import sqrt
from operator import mul

from cacheplan.planner.protocols import Excerpt
from cacheplan.providers.tokens import estimate_tokens
from cacheplan.specialists.failures import error_lines
from cacheplan.specialists.pieces import clip
from cacheplan.specialists.terms import count_terms, implied, prior

_SCAN_CHARS = 60_000
_KEPT_CHARS = 50_000
_ERROR_SHARE = 0.35


def ends(text: str, chars: int) -> str:
    """At most about `chars` from the start and the end, without half words."""
    if len(text) <= chars:
        return text
    head, tail = text[: chars * 3 // 4], text[-chars // 4 :]
    return head[: max(head.rfind(" "), head.rfind("\n"), 0)] + "\n" + tail.partition("\n" if "\n" in tail else " ")[2]


@lru_cache(maxsize=1 << 14)
def cost(term: str) -> float:
    return estimate_tokens(term + " ")


@lru_cache(maxsize=1 << 14)
def worth(term: str) -> float:
    """How likely a term is to be needed, per token that it costs."""
    return prior(term) / (cost(term) + 1)


class Known:
    """The terms that are already in the prompt, and so need no repeating."""

    def __init__(self, text: str = "") -> None:
        self._terms: set[str] = set()
        self.read(text)

    def read(self, text: str) -> None:
        self._terms.update(*map(implied, count_terms(text)))

    def take(self, ranked: Iterable[str], max_tokens: float) -> list[str]:
        """The first unknown terms that fit, which become known."""
        taken = []
        for term in filterfalse(self._terms.__contains__, ranked):
            if max_tokens < 3:
                break
            if cost(term) <= max_tokens:
                max_tokens -= cost(term)
                taken.append(term)
                self._terms.update(implied(term))
        return taken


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
