"""Judges a rule by predicted and reported usage."""

from typing import Literal, NamedTuple

from cacheplan.cost_models.models import CacheRules, PriceList, Usage
from cacheplan.simulations.audit.misses import TOLERANCE
from cacheplan.simulations.check.trials import Trial

Verdict = Literal["agrees", "disagrees", "tried again", "not tested", "set-up"]


class Outcome(NamedTuple):
    """What came of one request. A refused one has no usage."""

    rule: str
    verdict: Verdict
    note: str = ""
    predicted: Usage | None = None
    reported: Usage | None = None
    usd: float = 0.0


def as_charged(reported: Usage, usd: float, prices: PriceList) -> Usage:
    """With its writes as long ones if that fits the charge better. OpenRouter states a charge, but no lifetime."""
    as_long = reported._replace(write_short=0, write_long=reported.written)
    return min(reported, as_long, key=lambda usage: abs(prices.cost(usage) - usd))


def judge(
    trial: Trial, attempt: int, predicted: Usage, reported: Usage, rules: CacheRules, has_read: bool
) -> tuple[Verdict, str]:
    """With the reason. `attempt` counts from 1, and `has_read` is whether any earlier request read the cache."""
    if trial.prepares:
        return "set-up", ""
    if (predicted.read >= 1, predicted.written >= 1) != (bool(trial.reads), trial.writes):
        return "not tested", "the request's size or timing, or an earlier refusal, took it outside this rule"
    allowed = TOLERANCE * reported.prompt + rules.step_tokens - 1
    if reported.read < predicted.read - allowed and len(trial.requests) > 1:
        if attempt < len(trial.requests):
            return "tried again", ""
        return "disagrees", f"read less than predicted in all {attempt} tries"
    pairs = {
        "read": (predicted.read, reported.read),
        "written": (predicted.written, reported.written),
        "written for the long lifetime": (predicted.write_long, reported.write_long),
    }
    for name, (ours, theirs) in pairs.items():
        if abs(ours - theirs) > allowed:
            return "disagrees", f"{theirs:,.0f} tokens were {name}, and {ours:,.0f} predicted"
    if trial.reads is False and not has_read:
        return "not tested", "nothing was ever read, so a miss shows nothing"
    return "agrees", ""
