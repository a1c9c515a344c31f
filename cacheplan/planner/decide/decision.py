"""The decision: of all edits and lifetimes, the one with the least expected cost. It sees sizes, never text.

`LeastExpectedCost` rules options out and prices the rest. `next_option` picks the one to carry out, and is asked again
if that fails.
"""

import math
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Literal, NamedTuple, Protocol, TypeAlias

from cacheplan.cost_models.forecast import GAP_EDGES, Forecast
from cacheplan.cost_models.loss import Loss, refetch_cost
from cacheplan.cost_models.models import CacheRules, Model
from cacheplan.cost_models.need import CALLS_AHEAD
from cacheplan.planner.decide.candidates import MOST_KEPT_SHARE, SUMMARY_TOKENS_PER_SECOND, Candidates, Edit
from cacheplan.planner.decide.horizon import Horizon, HorizonInputs, Lifetime, Pause, horizon_for, loss_cost
from cacheplan.planner.log import PlanLog
from cacheplan.planner.settings import Settings
from cacheplan.providers.cache import Hit, expected_usage

SURE_REUSE = 0.6
"""Above this chance of a read, writing nothing is not worth pricing."""
_SURE_HIT = 0.9
# A horizon's terms are rounded to powers of this, so that few need solving. Finer steps choose little better.
_STEP = 1.6
_RAREST_PAUSE = 2e-3
_LEAST_HEAD = 1000  # a smaller one is not worth a lifetime of its own
_TYPICAL_GENERATION = 3
# The long lifetime's premium is certain and its return is a forecast, so it must be repaid with this much to spare.
_DOUBT = 0.1
# On a first call that bet gains little on average, and makes every short conversation dearer than plain caching.
_FIRST_CALLS_DOUBT = 0.8
_MISS_SHARE_WITH_RECALL = 0.5
_MOST_PUT_OFF = 2

Continuity: TypeAlias = Literal["found", "unknown", "rewritten", "other workers"]
"""What became of the last call's state. An edit is repaid only if later calls find it."""
CONTINUITY_NOTES: dict[Continuity, str] = {
    "unknown": "there is no record of this conversation's last call, so optional edits wait for the next one",
    "rewritten": "earlier turns change on every call, so nothing is edited or written for the next one",
    "other workers": (
        "other workers seem to serve these conversations too; until they share a `store`, no optional edit is made"
    ),
}


@dataclass(slots=True)
class DecisionInput:
    """The facts on which one call is decided. Sizes are in the model's tokens."""

    model: Model
    settings: Settings
    now: float
    idle_seconds: float
    call: int
    size: float
    """Of the prompt if it is preserved."""
    limit: float
    head: float
    kept: float
    """The latest tokens, and the older ones that every edit keeps."""
    old_results: float
    """What stubs could remove now."""
    volatile: float
    """The tail, which is never written."""
    hits: Sequence[Hit]
    trust: float
    """How far the cache can be relied on later: 0 when the head changes on every call."""
    reuse: float
    """The chance that a later call reads this prompt within the short lifetime."""
    long_reads: float
    """How often a long-lived write of it would be read. Worked out only where `reuse` is low."""
    long_lifetime: bool
    outlook: Forecast
    loss: Loss
    generation: int
    """How many summaries the conversation has had."""
    may_edit: bool
    """False when the history cannot be edited now, or edits are backing off."""
    candidates: Candidates
    appraisal_is_due: bool = True
    """False soon after one that led to no edit, since it takes time."""
    put_off: int = 0
    """How many appraisals in a row have led to no edit."""
    continuity: Continuity = "found"
    plain_caching: bool = False
    caller_wants_long: bool = False
    """The caller has marked the latest turns with the long lifetime."""


class Option(NamedTuple):
    """A choice, with its expected costs in USD where a policy has worked them out."""

    edit: Edit
    lifetime: Lifetime
    call_usd: float = 0.0
    specialist_usd: float = 0.0
    loss_usd: float = 0.0
    later_usd: float = 0.0

    @property
    def total_usd(self) -> float:
        return self.call_usd + self.specialist_usd + self.loss_usd + self.later_usd


APPRAISE_FIRST: Sequence[Option] = ()
"""A policy's answer when it cannot choose until the old text has been appraised."""


class Policy(Protocol):
    """A rule that ranks options: the planner's own, or another tool's in a replay."""

    def options(self, inputs: DecisionInput) -> Sequence[Option]:
        """Best first. The first that fits the window is taken."""


def preserving(inputs: DecisionInput) -> Edit:
    return Edit("preserve", inputs.size, inputs.size)


class LeastExpectedCost:
    """The planner's own policy. It first prices typical edits, and is asked again after an appraisal if one wins."""

    def options(self, inputs: DecisionInput) -> Sequence[Option]:
        if inputs.plain_caching or inputs.continuity != "found":
            inputs = replace(inputs, may_edit=False, long_lifetime=False)
        if inputs.candidates.appraisal:
            options = _cheapest_first(_appraised(inputs), inputs)
        else:
            options = _cheapest_first(inputs.candidates.edits() if inputs.may_edit else (), inputs)
            best = next((one for one in options if one.edit.size <= inputs.limit), None)
            if best and best.edit.action != "preserve":
                kept = [one for one in options if one.edit.action == "preserve"]
                if inputs.appraisal_is_due or all(best.call_usd < one.call_usd for one in kept):
                    return APPRAISE_FIRST
                options = kept
        if inputs.caller_wants_long:  # the caller may know of pauses that no forecast does
            return [option for option in options if option.lifetime == Lifetime.LONG] or options
        return options


def _cheapest_first(edits: Iterable[Edit], inputs: DecisionInput) -> list[Option]:
    horizon = horizon_of(inputs)
    options = [option for edit in (preserving(inputs), *edits) for option in priced(edit, inputs, horizon)]
    return sorted(options, key=lambda option: option.total_usd)


def _appraised(inputs: DecisionInput) -> list[Edit]:
    """For each route, the best cut and budget that fit. The best of each action becomes part of what is typical."""
    candidates, best = inputs.candidates, dict[tuple[str, str], Edit]()
    for option in _cheapest_first(candidates.edits(), inputs):
        if option.edit.action != "preserve" and option.edit.size <= inputs.limit:
            best.setdefault((option.edit.action, option.edit.route), option.edit)
    for edit in {edit.action: edit for edit in reversed(best.values())}.values():
        candidates.take_as_typical(edit, is_overdue=inputs.put_off >= _MOST_PUT_OFF)
    return list(best.values())


def next_option(
    options: Sequence[Option], inputs: DecisionInput, tried: Container[Edit], log: PlanLog, summaries_come_late: bool
) -> Option | None:
    """The best option that fits, has not been tried, and that the specialists can carry out now."""
    view = inputs.candidates.view
    can_wait = inputs.size <= inputs.limit and not view.too_much_media
    is_warm = any(position > view.anchor for position in inputs.candidates.cached_at)
    for option in options:
        edit = option.edit
        if edit.size > inputs.limit or edit in tried:
            continue
        if edit.is_paid_summary and (log.local_only or log.summary_pending or edit.fee_usd == math.inf):
            continue
        # A summary that the call cannot wait for is better started by the next one, on the cache that this one writes.
        if edit.is_paid_summary and summaries_come_late and can_wait and not is_warm:
            continue
        # While a summary is on its way, another edit would discard a warm cache twice.
        if edit.action == "compress" and log.summary_pending and can_wait and is_warm:
            continue
        return option
    return None


def priced(edit: Edit, inputs: DecisionInput, horizon: Horizon) -> list[Option]:
    """An edit under each lifetime: this call, specialists, lost context, and the rest of the conversation."""
    prices, settings, next_call = inputs.model.prices, inputs.settings, inputs.outlook.next_call
    later = horizon.later(*state_after(edit, inputs, horizon))
    hits = [hit for hit in inputs.hits if hit.tokens <= edit.intact]
    stable, per_token = edit.size - inputs.volatile, prices.at(edit.size)
    specialist = edit.fee_usd + edit.seconds * settings.wait_price_usd * (not settings.background_summaries)
    if edit.action == "summarize":
        specialist += settings.summary_price_usd * (inputs.generation + 1)

    options, doubted_share = [], _FIRST_CALLS_DOUBT if inputs.call == 1 and inputs.outlook.attended < 1 else _DOUBT
    for lifetime in _lifetimes(inputs, hits, horizon.terms.lifetimes, stable):
        usage = expected_usage(hits, (0, min(inputs.head, stable), stable)[lifetime], stable, edit.size)
        loss = loss_cost(prices, inputs.loss, edit.lost, edit.size, lifetime == Lifetime.LONG) if edit.lost else 0.0
        loss += edit.misses * miss_usd(inputs) if edit.misses else 0.0
        doubt = doubted_share * usage.write_long * (per_token.write_long - per_token.write_short)
        options.append(
            Option(edit, lifetime, prices.cost(usage), specialist, loss, next_call * later[lifetime] + doubt)
        )

    if inputs.model.cache.kind != "automatic" and inputs.reuse < SURE_REUSE:
        # Writing nothing is cheaper now, and the next call pays for what it could have read.
        usage, short = expected_usage(hits, 0, 0, edit.size), options[0]
        regret = inputs.reuse * max(stable - usage.read, 0) * (per_token.write_short - per_token.read)
        options.append(
            short._replace(lifetime=Lifetime.NONE, call_usd=prices.cost(usage), later_usd=short.later_usd + regret)
        )
        # The horizon takes every later call to write. Where they need not, a long write must also beat writing nothing.
        if inputs.long_reads * (per_token.uncached - per_token.read) < per_token.write_long - per_token.uncached:
            options = [option for option in options if option is short or option.lifetime == Lifetime.NONE]
    return options


def miss_usd(inputs: DecisionInput) -> float:
    """What one expected miss counts. Few come about in a conversation that is nearly over.

    Recall makes one cheaper, since nothing is run again and nothing has to be guessed.
    """
    calls = 1 + inputs.outlook.next_call * inputs.outlook.calls_left
    share = math.sqrt(min(calls / CALLS_AHEAD, 1.0))  # needs come soon after an edit more often than late
    if inputs.candidates.view.prompt.head.offers_recall:
        share *= _MISS_SHARE_WITH_RECALL
    return share * inputs.settings.miss_price * refetch_cost(inputs.model.prices)


def state_after(edit: Edit, inputs: DecisionInput, horizon: Horizon) -> tuple[float, float]:
    """Where an edit leaves the conversation in the horizon's terms, counting what will be fetched again."""
    kept = inputs.candidates.typical["compress"].kept
    results = (
        max(inputs.old_results - kept, (1 - MOST_KEPT_SHARE) * inputs.old_results) if edit.action == "preserve" else 0.0
    )
    refetched = inputs.loss.refetched_share * (inputs.size - edit.size)
    return results, edit.size + refetched - inputs.head - horizon.terms.kept - results


def _lifetimes(inputs: DecisionInput, hits: Sequence[Hit], offered: int, stable: float) -> tuple[Lifetime, ...]:
    if offered == 1:
        return (Lifetime.SHORT,)
    if hits and hits[-1].tokens >= stable - 1 and not hits[-1].long:
        # All of it is cached already. A long marker there is ignored by Claude, and billed as a new write by OpenAI.
        return (Lifetime.HEAD_LONG if hits[0].long else Lifetime.SHORT,)
    if inputs.head < _LEAST_HEAD:
        return (Lifetime.SHORT, Lifetime.LONG)
    if not (of_head := next((hit for hit in hits if hit.tokens >= inputs.head - 1), None)):
        return (Lifetime.SHORT, Lifetime.HEAD_LONG, Lifetime.LONG)
    # A head that is read is not written, so it keeps the lifetime that it has.
    return (Lifetime.HEAD_LONG if of_head.long else Lifetime.SHORT, Lifetime.LONG)


def horizon_of(inputs: DecisionInput) -> Horizon:
    model, settings, outlook, candidates = inputs.model, inputs.settings, inputs.outlook, inputs.candidates
    fee, typical = candidates.summary_fee, candidates.typical
    seconds = settings.summary_tokens / SUMMARY_TOKENS_PER_SECOND if fee is None else fee.seconds
    surcharge = settings.summary_price_usd * _TYPICAL_GENERATION + seconds * settings.wait_price_usd
    keep = 1.2 * max(settings.keep_tokens, 1000)  # a cut falls between turns, so a little more is kept
    return horizon_for(
        HorizonInputs(
            model.prices,
            3 if inputs.long_lifetime and inputs.trust else 1,
            _rounded(inputs.limit, 1.2),
            _rounded(inputs.head) if inputs.head >= _LEAST_HEAD else 0.0,
            # Rounded up: a future edit that looked cheaper than a present one would be put off for ever.
            keep * 1.3 ** math.ceil(math.log(max((inputs.kept + typical["summarize"].kept) / keep, 1.0), 1.3)),
            max(_rounded(outlook.calls_left), 1.0),
            _rounded(max(outlook.growth, 100)),
            min(max(round(outlook.result_share * 4) / 4, 0.1), 0.9),
            _pauses(model.cache, outlook.gaps, inputs.trust),
            inputs.loss,
            settings.unrepeatable_loss,
            _rounded(typical["compress"].risk * miss_usd(inputs), 1.3),
            _rounded(typical["summarize"].risk * miss_usd(inputs), 1.3),
            candidates.compress_fee,
            settings.summary_tokens,
            fee,
            surcharge if candidates.can_summarize else math.inf,
        )
    )


def _pauses(rules: CacheRules, gaps: Sequence[float], trust: float) -> tuple[Pause, ...]:
    """Three classes of gap: the cache is warm, it depends on the lifetime or on luck, or it is cold."""
    warm_to, cool_to, warm_hit, cool_hit = _classes(rules)
    cool, cold = (_rounded(max(sum(some), _RAREST_PAUSE)) for some in (gaps[warm_to:cool_to], gaps[cool_to:]))
    total = max(cool + cold, 1.0)
    cool, cold = cool / total, cold / total
    return Pause(1 - cool - cold, warm_hit * trust, trust), Pause(cool, cool_hit * trust, trust), Pause(cold, 0.0, 0.0)


@lru_cache(maxsize=64)
def _classes(rules: CacheRules) -> tuple[int, int, float, float]:
    hit = [rules.hit_chance(edge) for edge in GAP_EDGES]
    warm_to = max(sum(chance >= _SURE_HIT for chance in hit), 1)
    cool_to = max(sum(edge <= max(rules.long_seconds, rules.hit_rates[-1][0]) for edge in GAP_EDGES), warm_to)
    return warm_to, cool_to, hit[0], sum(hit[warm_to:cool_to]) / max(cool_to - warm_to, 1)


def _rounded(value: float, ratio: float = _STEP) -> float:
    return float(ratio ** round(math.log(value, ratio))) if value > 0 else 0.0
