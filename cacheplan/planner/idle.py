"""What to do between calls: keep the cache warm, summarize while it still is, or nothing."""

from dataclasses import replace
from math import log
from typing import Literal, NamedTuple

from cacheplan.cost_models.forecast import GAP_EDGES
from cacheplan.cost_models.prices import Usage
from cacheplan.planner.decision import horizon_of, state_after
from cacheplan.planner.edits import Edit, Editor
from cacheplan.planner.effects import Load, Save, Steps
from cacheplan.planner.experience import Experience
from cacheplan.planner.horizon import Lifetime, loss_cost
from cacheplan.planner.ledger import Ledger
from cacheplan.planner.occasion import Outcome
from cacheplan.planner.rewrite import write_summary
from cacheplan.providers.cache import Entry

_WARM, _COLD = 0, 2
_MARGIN_SECONDS = 20.0
_MAX_PINGS = 48
_LONGEST_GAP_SECONDS = 7 * 86400.0


class IdleAction(NamedTuple):
    kind: Literal["ping", "summarize"]
    at: float
    """Epoch seconds."""
    cost_usd: float
    expected_gain_usd: float
    """Of the best schedule that starts with this action, net of its costs."""


def next_idle_action(
    outcome: Outcome, experience: Experience, person_next: bool, renewed_at: float, budget_usd: float
) -> IdleAction | None:
    """The first action of the best schedule of pings, perhaps ending in a summary, given that no call has come yet.

    `renewed_at` is when the cache was last used: the request's start, or the last ping.
    """
    situation, step, view = outcome.situation, outcome.step, outcome.view
    model, rules = situation.model, situation.model.cache
    if not outcome.marks or not situation.trust:
        return None
    long = step.marks[-1].kept_long
    sure = max(limit for limit, chance in rules.hit_rates if chance >= min(0.9, rules.hit_rates[0][1]))
    lifetime_seconds = rules.long_seconds if long else sure
    interval = lifetime_seconds - _MARGIN_SECONDS
    held = Lifetime.LONG if long else Lifetime.HEAD_LONG if step.marks[0].kept_long else Lifetime.SHORT

    horizon, editor = horizon_of(situation), _editor_after(outcome, experience, renewed_at + interval)
    held = Lifetime(min(held, horizon.terms.lifetimes - 1))
    now = replace(situation, size=view.size, old_results=editor.stubs_would_remove(editor.floor))
    state = state_after(Edit("preserve", view.size, view.size), now, horizon)
    warm, cold = horizon.on_arrival(*state, held, _WARM), horizon.on_arrival(*state, held, _COLD)
    # On a best-effort cache a ping can miss, and so can the call that it was for.
    holds = rules.hit_chance(interval, long) * situation.trust
    read = holds * (view.size - situation.volatile)
    ping_usd = model.prices.cost(Usage(view.size - read, read, 0, 0, 1))
    summary_usd = summary_gain = 0.0
    if editor.can_summarize and editor.floor > max(view.layout.cut, view.anchor):
        summary = editor.summarize(editor.floor)
        lost = loss_cost(model.prices, situation.loss, summary.lost, summary.size, long)
        lost += situation.settings.summary_price_usd * (view.layout.generation + 1)
        summary_usd = summary.fee_usd
        summary_gain = cold - lost - horizon.on_arrival(*state_after(summary, now, horizon), held, _COLD)

    gaps = experience.forecaster.wait(situation.outlook, person_next, step.pace)
    never = max(1 - situation.outlook.next_call, 1 - sum(gaps) / max(situation.outlook.attended, 1e-9))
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


def record_ping(outcome: Outcome, experience: Experience, now: float) -> Steps[None]:
    cache = experience.of(outcome.view.prompt.model).cache
    for mark in outcome.step.marks:
        cache.remember(mark.key, Entry(now, mark.kept_long))
    (saved,) = yield Load([outcome.key])
    if saved is not None:
        yield Save(outcome.key, replace(saved, renewed_at=now))


def prepare_summary(outcome: Outcome, experience: Experience, now: float) -> Steps[Ledger]:
    """Writes a summary on the prefix that `outcome`'s call cached. The next plan weighs it at no fee."""
    editor, ledger = _editor_after(outcome, experience, now), Ledger(outcome.step.pace.calls)
    if editor.floor > max(outcome.view.layout.cut, outcome.view.anchor):
        written = yield from write_summary(editor.summarize(editor.floor), editor, ledger)
        if written is not None:
            yield Save(f"ready:{outcome.step.conversation}", written)
    return ledger


def _editor_after(outcome: Outcome, experience: Experience, now: float) -> Editor:
    hits = experience.of(outcome.view.prompt.model).cache.hits([point for _, point in outcome.marks], now)
    cached_at = [position for position, _ in outcome.marks] if hits else []
    editor = outcome.situation.editor
    return replace(
        editor,
        view=outcome.view,
        cached_at=cached_at,
        hits=hits,
        sent_to=outcome.step.end,
        can_summarize=editor.can_summarize and not editor.ready,
    )


def _tail(gaps: list[float], seconds: float) -> float:
    """The chance of a gap longer than this, taking gaps to be log-uniform within their bins."""
    chance, low = 0.0, 1.0
    for share, edge in zip(gaps, GAP_EDGES, strict=True):
        high = min(edge, _LONGEST_GAP_SECONDS)
        if seconds < high:
            chance += share * min(log(high / max(seconds, 1.0)) / log(high / low), 1.0)
        low = high
    return chance
