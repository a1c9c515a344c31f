"""The hits and misses that a replay cannot work out, as the log has them. Every policy gets the same luck."""

from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from cacheplan.cost_models.models import CacheRules, Usage
from cacheplan.providers.cache import billed_as
from cacheplan.simulations.trace import Trace

_NEARLY_ALL = 0.9


class LoggedHit(NamedTuple):
    """What one call read, as a share of the last prompt and of what the last call had cached."""

    of_prompt: float
    of_cached: float
    idle_seconds: float
    long: bool


@dataclass(frozen=True, slots=True)
class _AsItFell(CacheRules):
    share: float = 0.0

    def hit_chance(self, idle_seconds: float, long: bool = False) -> float:
        return self.share


def logged_hits(trace: Trace) -> list[LoggedHit | None]:
    """By call. None where the log does not show it."""
    hits: list[LoggedHit | None] = [None] * len(trace.calls)
    long = False
    for number, (last, call) in enumerate(pairwise(trace.calls if trace.cache_recorded else ()), 1):
        before, usage = last.usage, call.usage
        long = before.write_long > before.write_short if before and before.written else long
        if before and usage and before.prompt and usage.prompt and not call.compacted and call.rewound_to is None:
            cached = min(before.read + before.written, usage.prompt)
            of_prompt = min(usage.read / min(before.prompt, usage.prompt), 1.0)
            hits[number] = LoggedHit(
                of_prompt, usage.read / cached if cached else 1.0, call.started - last.started, long
            )
    return hits


def as_logged(rules: CacheRules, hit: LoggedHit | None) -> CacheRules:
    """An automatic cache is all luck. With markers, only a miss that no pause explains is, such as a changed prompt."""
    if hit is None:
        return rules
    was_due = rules.hit_chance(hit.idle_seconds, hit.long and rules.long_seconds > 0) > 0.5
    if rules.kind == "automatic" or (was_due and hit.of_cached < _NEARLY_ALL):
        as_it_fell = rules.kind, rules.min_tokens, rules.hit_rates, rules.long_seconds
        return _AsItFell(*as_it_fell, max_tokens=rules.max_tokens, share=hit.of_prompt)
    return rules


def with_warm_start(first: Usage, read: float) -> Usage:
    """A conversation's first call, when others have already cached `read` tokens of it."""
    return billed_as(read, max(first.write_long, read), max(first.written, read), first.prompt, first.output)
