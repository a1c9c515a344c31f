"""Finds the summarization threshold, tokens kept and cache lifetime that would have made some logs cheapest."""

from collections.abc import Mapping
from math import inf

from cacheplan.errors import LogError
from cacheplan.planner.settings import SettingsSource
from cacheplan.simulations.parallel import WorkerPool
from cacheplan.simulations.period import Period, When
from cacheplan.simulations.readers import Paths
from cacheplan.simulations.readers.logs import LogFiles, Progress
from cacheplan.simulations.replay.corpus import Coverage, conversations
from cacheplan.simulations.replay.recorded import Recorded
from cacheplan.simulations.replay.what_if import scenario_for
from cacheplan.simulations.reports.recorded_bill import bill_sentence
from cacheplan.simulations.tune.against_bill import against_bill
from cacheplan.simulations.tune.corpus import MIN_CONVERSATIONS, Corpus
from cacheplan.simulations.tune.fit_forecast import fit_forecast
from cacheplan.simulations.tune.grid import GridCosts
from cacheplan.simulations.tune.results import Advice, BillSaving, Tuning, TuningVerdict
from cacheplan.simulations.tune.sample import Sample
from cacheplan.simulations.tune.stress import stress
from cacheplan.simulations.tune.tool_settings import for_other_tools, planner_toml, tools_that_wrote
from cacheplan.simulations.tune.validation import Estimate

MIN_SAVING = 0.01


def tune(
    paths: Paths,
    *,
    settings: SettingsSource = None,
    model: str | None = None,
    keep_tokens: int | None = None,
    loss: str | None = None,
    since: When = None,
    until: When = None,
    timezone: str = "UTC",
    columns: Mapping[str, str] | None = None,
    workers: int | None = None,
    dask: str | None = None,
    progress: Progress | None = None,
) -> Tuning:
    """Finds the threshold, tokens kept and cache lifetime that would have made the logs cheapest.

    `keep_tokens` is the floor: no setting keeps fewer of the latest tokens verbatim.
    `since`, `until`, `timezone` and `columns` are as in `audit`.
    """
    planners = scenario_for(
        settings, model, period=Period.parse(since, until, timezone), loss=loss, keep_tokens=keep_tokens
    )
    scenario = planners.for_rules
    corpus, coverage, report = Corpus(scenario), Coverage(), progress or (lambda done, total: None)
    with WorkerPool(workers, dask) as pool:
        logged = conversations(LogFiles(paths, pool, columns=columns), scenario, {}, coverage)
        forecast = fit_forecast(corpus.gather(logged, lambda done: report(0.3 * done, 1)), scenario.settings.forecast)
        if not corpus.sizes:
            raise LogError(_nothing_to_tune(corpus))
        costs = GridCosts.of(corpus, pool, lambda done: report(0.3 + 0.2 * done, 1))
        report(0.6, 1)
        uncached_summaries_usd, flip = stress(costs, corpus, pool)
        report(0.7, 1)
        sample = Sample.replayed(costs, corpus, planners, pool)

    recorded, bill_saving = against_bill(corpus, sample.trials)
    if model:  # the distance from the bill would be the other model's doing
        bill_saving = None
    advice = _advice(costs, sample, len(corpus.sizes), uncached_summaries_usd)
    held_out_saving = sample.held_out_saving()
    verdict = _verdict(len(corpus.sizes), held_out_saving, bill_saving)
    models = corpus.models()
    others = for_other_tools(advice, models[0].window) if costs.best and verdict != "no-gain" else {}
    lifetimes = {"short": False} | ({"long": True} if any(map(scenario.offers_long_lifetime, models)) else {})
    return Tuning(
        verdict=verdict,
        advice=advice,
        held_out_saving=held_out_saving,
        cache_only_usd=sample.whole_usd("cache_only"),
        recorded=recorded,
        bill_saving=bill_saving,
        flip=flip,
        planner=sample.planner_gain(),
        ready_settings={"cacheplan": planner_toml(planners.settings, forecast), **others},
        logged_tools=tools_that_wrote(coverage.formats),
        curves={name: costs.curve(long, advice.cost_usd) for name, long in lifetimes.items()},
        loss=scenario.loss,
        settings_swept=len(costs.grid),
        conversations=len(corpus.sizes),
        calls=corpus.calls + sum(result.calls for result in corpus.unrelated),
        models=sorted({each.name for each in models}),
        window=models[0].window,
        timezone=str(scenario.period.zone),
        coverage=coverage,
    )


def _nothing_to_tune(corpus: Corpus) -> str:
    recorded = Recorded.of(corpus.unrelated_as_run)
    bill = f" {bill_sentence(recorded, recorded.calls)}" if recorded else ""
    return (
        f"nothing to tune: the logs hold sums or separate calls, and no conversation.{bill} Tuning needs a row for "
        "each call, with the conversation that it belongs to. `cacheplan audit` breaks the bill down."
    )


def _advice(costs: GridCosts, sample: Sample, conversations: int, uncached_summaries_usd: float) -> Advice:
    best, cost_usd = costs.grid[costs.best], sample.whole_usd("advised")
    low, high = costs.threshold_interval()
    return Advice(
        threshold=_tokens(best.threshold),
        keep_tokens=best.keep_tokens,
        lifetime="long" if best.long else "short",
        cost_usd=cost_usd,
        summaries_per_conversation=float(costs.summaries[costs.best] / conversations),
        threshold_interval=(_tokens(low), _tokens(high)),
        uncached_summaries_cost_usd=cost_usd + uncached_summaries_usd,
        misses=sample.advised_misses(),
    )


def _verdict(conversations: int, held_out: Estimate, bill: BillSaving | None) -> TuningVerdict:
    if conversations < MIN_CONVERSATIONS:
        return "too-little-data"
    # Against the replay of what ran as well, so that the replay's error is not taken for a gain.
    savings = [bill.held_out, bill.held_out_against_replay] if bill else [held_out]
    return "gain" if all(one.low > 0 and one.value >= MIN_SAVING for one in savings) else "no-gain"


def _tokens(threshold: float) -> int | None:
    return None if threshold == inf else int(threshold)
