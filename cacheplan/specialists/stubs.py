"""Shortens an old tool result to whole passages: those that the planner wants, then those that say what it was."""

from cacheplan.planner.protocols import Excerpt
from cacheplan.planner.value.file_contents import shows_file_contents
from cacheplan.planner.value.passages import GAP_TOKENS, bounds_of, excerpt, passages_of
from cacheplan.providers.tokens import estimate_tokens
from cacheplan.specialists.failures import reports_error
from cacheplan.specialists.ranking import question_terms, relevance

_RANKED_PASSAGES = 400
_PASSAGES_TRIED = 60


def stub(old: Excerpt) -> str:
    text, spans = old.text, list(old.keep)
    if estimate_tokens(text) <= old.max_tokens:
        return text
    room = old.max_tokens - GAP_TOKENS - sum(estimate_tokens(text[start:end]) + GAP_TOKENS for start, end in spans)
    is_file = shows_file_contents(old.tool, old.arguments)
    if room > GAP_TOKENS and not (is_file and spans):
        passages = passages_of(text)
        bounds = bounds_of(passages)
        for at in [0] if is_file else _best_first(passages, old)[:_PASSAGES_TRIED]:
            span, tokens = (bounds[at], bounds[at + 1]), estimate_tokens(passages[at]) + GAP_TOKENS
            if tokens <= room and span not in spans:
                spans.append(span)
                room -= tokens
    return excerpt(text, sorted(spans))


def _best_first(passages: list[str], old: Excerpt) -> list[int]:
    """Errors, what bears on the call, and how the result starts and ends."""
    last = len(passages) - 1
    ranked = [*range(min(last, _RANKED_PASSAGES)), last]
    scores = relevance([passages[at] for at in ranked], question_terms(f"{old.arguments} {old.question}"))
    best, has_lines = max(scores) or 1.0, "\n" in passages[0]

    def worth(at: int, score: float) -> float:
        is_error = any(map(reports_error, passages[at].split("\n")))
        return 2 * is_error + score / best + 1 / (1 + at) + 0.6 * (at == last and has_lines)

    return sorted(ranked, key=dict(zip(ranked, map(worth, ranked, scores), strict=True)).__getitem__, reverse=True)
