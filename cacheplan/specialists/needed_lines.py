"""Ranks the lines of a history by the paths and identifiers in them that later calls are likely to use."""

from collections.abc import Iterator, Sequence
from heapq import heapify, heappop, heappush, nlargest
from math import sqrt

from cacheplan.planner.value.passages import Span
from cacheplan.providers.tokens import estimate_tokens
from cacheplan.specialists.entries import Entry, Quote
from cacheplan.specialists.terms import count_terms, implied, prior

_BLOCK_CHARS = 24_000
_HISTORY_CHARS = 1_500_000
_HISTORY_TERMS = 30_000
_HALF_WEIGHT_AGE = 40
_TOKENS_PER_TERM = 12
_PLACES_PER_TERM = 2
_MARK_TOKENS = 2
_NEW_CALL_TOKENS = 10
# What the agent has itself written, it tends to write again.
_WEIGHT = {"called": 3.0, "asked": 3.0, "reported": 2.0, "remarked": 2.0}


def needed_lines(
    entries: Sequence[Entry], known: set[str], max_tokens: float
) -> Iterator[tuple[Entry, list[tuple[Quote, Span]]]]:
    """Best first, by the worth for each token of the terms that are not `known`. The caller adds to `known`."""
    worth, holders = _terms(entries)
    lines: dict[tuple[Quote, Span], tuple[Entry, list[Span], list[str], float]] = {}
    for term in nlargest(
        int(max_tokens / _TOKENS_PER_TERM), (t for t in worth if t not in known), key=worth.__getitem__
    ):
        for entry, quote in holders[term]:
            spans = quote.around(max(quote.text.find(term), 0))
            if spans and (quote, spans[-1]) not in lines:
                text = " ".join(quote.text[start:stop] for start, stop in spans)
                lines[quote, spans[-1]] = entry, spans, [*count_terms(text)], estimate_tokens(text) + _MARK_TOKENS
    places = list(lines)

    def rank(number: int) -> tuple[float, int]:
        entry, _, terms, tokens = lines[places[number]]
        tokens += _NEW_CALL_TOKENS * (entry.kind == "called" and not entry.shown)
        return -sum(worth.get(term, 0.0) for term in terms if term not in known) / tokens, number

    queue = [rank(number) for number in range(len(places))]
    heapify(queue)
    while queue:
        score, number = current = rank(heappop(queue)[1])
        if score and queue and current > queue[0]:
            heappush(queue, current)
        elif score:
            entry, spans, *_ = lines[places[number]]
            yield entry, [(places[number][0], span) for span in spans]


def terms_known_from(text: str) -> set[str]:
    return set().union(*map(implied, count_terms(_ends(text))))


def _terms(entries: Sequence[Entry]) -> tuple[dict[str, float], dict[str, list[tuple[Entry, Quote]]]]:
    """Each term's worth, and the latest texts that hold it."""
    uses: dict[str, float] = {}
    holders: dict[str, list[tuple[Entry, Quote]]] = {}
    chars = 0
    for age, entry in enumerate(reversed(entries)):
        if chars > _HISTORY_CHARS or len(uses) > _HISTORY_TERMS:
            break
        for quote in filter(None, (entry.said, entry.result)):
            weight = (_WEIGHT[entry.kind] if quote is entry.said else 1.0) / (1 + age / _HALF_WEIGHT_AGE)
            text, place = _ends(quote.text), (entry, quote)
            chars += len(text) + 1
            counts = count_terms(text)
            if (
                entry.tool and quote is entry.said
            ):  # Parameters' names and numeric options come from the tool's definition.
                for each in quote.fields:
                    counts.pop(each[1].strip('": '), None)
                    counts.pop(each[2][:20], None)
            for term, count in counts.items():
                uses[term] = uses.get(term, 0.0) + weight * sqrt(count)
                if len(held := holders.setdefault(term, [])) < _PLACES_PER_TERM:
                    held.append(place)
    return {term: used * prior(term) for term, used in uses.items()}, holders


def _ends(text: str) -> str:
    return text if len(text) <= _BLOCK_CHARS else f"{text[: _BLOCK_CHARS * 3 // 4]}\n{text[-_BLOCK_CHARS // 4 :]}"
