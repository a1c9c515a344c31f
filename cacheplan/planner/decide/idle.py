"""What to do between calls: keep the cache warm, summarize while it still is, or nothing."""

import math
from dataclasses import replace
from typing import Literal, NamedTuple

from cacheplan.cost_models.forecast import GAP_EDGES
from cacheplan.cost_models.models import Usage
from cacheplan.planner.call import Decision
from cacheplan.planner.decide.candidates import Candidates, Edit
from cacheplan.planner.decide.decision import horizon_of, miss_usd, state_after
from cacheplan.planner.decide.horizon import Lifetime, loss_cost
from cacheplan.planner.edit.apply import write_summary
from cacheplan.planner.effects import Load, Routine, Save
from cacheplan.planner.log import PlanLog
from cacheplan.planner.state.stats import AccountStats
from cacheplan.providers.cache import Entry

_WARM, _COLD = 0, 2
_MARGIN_SECONDS = 20.0
_MAX_PINGS = 48
_LONGEST_GAP_SECONDS = 7 * 86400.0


class IdleAction(NamedTuple):
    """A ping or a summary that is worth sending during a pause, and when."""

    kind: Literal["ping", "summarize"]
    at: float
    """Epoch seconds."""
    cost_usd: float
    expected_gain_usd: float
    """Of the best schedule that starts with this action, net of its costs."""


def next_idle_action(
    decision: Decision, stats: AccountStats, person_next: bool, renewed_at: float, budget_usd: float
) -> IdleAction | None:
    """The first action of the best schedule of pings, perhaps ending in a summary, given that no call has come yet.

    `renewed_at` is when the cache was last used: the request's start, or the last ping.
    """
    inputs, step, view = decision.inputs, decision.step, decision.view
    model, rules = inputs.model, inputs.model.cache
    if not decision.marks or not inputs.trust:
        return None
    long = step.marks[-1].kept_long
    sure = max(limit for limit, chance in rules.hit_rates if chance >= min(0.9, rules.hit_rates[0][1]))
    lifetime_seconds = rules.long_seconds if long else sure
    interval = lifetime_seconds - _MARGIN_SECONDS
    held = Lifetime.LONG if long else Lifetime.HEAD_LONG if step.marks[0].kept_long else Lifetime.SHORT

    horizon, candidates = horizon_of(inputs), _candidates_after(decision, stats, renewed_at + interval)
    held = Lifetime(min(held, horizon.terms.lifetimes - 1))
    now = replace(inputs, size=view.size, old_results=candidates.stubs_would_remove(candidates.floor))
    state = state_after(Edit("preserve", view.size, view.size), now, horizon)
    warm, cold = horizon.on_arrival(*state, held, _WARM), horizon.on_arrival(*state, held, _COLD)
    # On a best-effort cache a ping can miss, and so can the call that it was for.
    holds = rules.hit_chance(interval, long) * inputs.trust
    read = holds * (view.size - inputs.volatile)
    ping_usd = model.prices.cost(Usage(view.size - read, read, 0, 0, 1))
    summary_usd = summary_gain = 0.0
    if candidates.can_summarize and candidates.floor > max(view.layout.cut, view.anchor):
        summary = candidates.summarize(candidates.floor, budget=math.inf)
        lost = loss_cost(model.prices, inputs.loss, summary.lost, summary.size, long)
        lost += inputs.settings.summary_price_usd * (view.layout.generation + 1) + summary.misses * miss_usd(inputs)
        summary_usd = summary.fee_usd
        summary_gain = cold - lost - horizon.on_arrival(*state_after(summary, now, horizon), held, _COLD)

    gaps = stats.forecaster.wait(inputs.outlook, person_next, step.pace)
    never = max(1 - inputs.outlook.next_call, 1 - sum(gaps) / max(inputs.outlook.attended, 1e-9))
    waited = renewed_at - step.at

    def returns_after(seconds: float) -> float:
        return _tail(gaps, waited + seconds)

    def rescued(pings: int) -> float:
        """The chance of a return that only these pings keep warm; a best-effort cache might have lasted anyway."""
        lasts = 0.0 if long else rules.hit_chance(waited + lifetime_seconds + pings * interval / 2)
        covered = returns_after(lifetime_seconds) - returns_after(lifetime_seconds + pings * interval)
        return covered * max(holds - lasts, 0)

    def returns_cold(used_at: float) -> float:
        """The chance of a return that misses the cache, which a summary's own request renews."""
        chance, start = returns_after(used_at), used_at
        for limit, hit in ((rules.long_seconds, 1.0),) if long else rules.hit_rates:
            chance, start = chance - hit * (returns_after(start) - returns_after(used_at + limit)), used_at + limit
        return chance

    still_idle = returns_after(interval) + never
    best, pings_usd = None, 0.0
    for pings in range(_MAX_PINGS + 1):
        if pings:
            pings_usd += ping_usd * (returns_after(pings * interval) + never)
        if pings * ping_usd > budget_usd:
            break
        gain = rescued(pings) * (cold - warm) - pings_usd
        ends_in_summary = 0.0
        if summary_gain > 0 and pings * ping_usd + summary_usd <= budget_usd:
            at = (pings + 1) * interval
            ends_in_summary = returns_cold(at) * summary_gain - (returns_after(at) + never) * summary_usd
        gain = (gain + max(ends_in_summary, 0)) / max(still_idle, 1e-9)
        if gain > (best.expected_gain_usd if best else 0):
            best = IdleAction(
                "ping" if pings else "summarize", renewed_at + interval, ping_usd if pings else summary_usd, gain
            )
    return best


def record_ping(decision: Decision, stats: AccountStats, now: float) -> Routine[None]:
    cache = stats.of(decision.view.prompt.model).cache
    for mark in decision.step.marks:
        cache.remember(mark.key, Entry(now, mark.kept_long))
    (saved,) = yield Load([decision.key])
    if saved is not None:
        yield Save(decision.key, replace(saved, renewed_at=now))


def prepare_summary(decision: Decision, stats: AccountStats, now: float) -> Routine[PlanLog]:
    """Writes a summary on the prefix that `decision`'s call cached. The next plan weighs it at no fee."""
    candidates, log = _candidates_after(decision, stats, now), PlanLog(decision.step.pace.calls)
    if candidates.floor > max(decision.view.layout.cut, decision.view.anchor):
        written = yield from write_summary(candidates.summarize(candidates.floor), candidates, log)
        if written is not None:
            yield Save(f"ready:{decision.step.conversation}", written)
    return log


def _candidates_after(decision: Decision, stats: AccountStats, now: float) -> Candidates:
    hits = stats.of(decision.view.prompt.model).cache.hits([point for _, point in decision.marks], now)
    cached_at = [position for position, _ in decision.marks] if hits else []
    candidates = decision.inputs.candidates
    return replace(
        candidates,
        view=decision.view,
        appraisal=None,
        cached_at=cached_at,
        hits=hits,
        sent_to=decision.step.end,
        can_summarize=candidates.can_summarize and not candidates.ready,
    )


def _tail(gaps: list[float], seconds: float) -> float:
    """The chance of a gap longer than this, taking gaps to be log-uniform within their bins."""
    chance, low = 0.0, 1.0
    for share, edge in zip(gaps, GAP_EDGES, strict=True):
        high = min(edge, _LONGEST_GAP_SECONDS)
        if seconds < high:
            chance += share * min(math.log(high / max(seconds, 1.0)) / math.log(high / low), 1.0)
        low = high
    return chance
