"""Finds the summarization threshold, tokens kept and cache lifetime that would have made some logs cheapest."""

import heapq
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from math import inf
from random import Random

import numpy as np

from cacheplan.cost_models.loss import HARSH, SCENARIOS, STANDARD, Loss
from cacheplan.planner.settings import SettingsSource
from cacheplan.simulations.parallel import WorkerPool, shards
from cacheplan.simulations.readers import Paths
from cacheplan.simulations.readers.logs import LogFiles, Progress
from cacheplan.simulations.replay.baselines import policy_named
from cacheplan.simulations.replay.corpus import Coverage, conversations
from cacheplan.simulations.replay.replayer import Scenario, replay
from cacheplan.simulations.replay.sizes import Array, TraceSizes, sizes_of
from cacheplan.simulations.replay.sweep import Sweep, SweepResult, ThresholdSetting
from cacheplan.simulations.replay.what_if import scenario_for
from cacheplan.simulations.trace import Trace
from cacheplan.simulations.tune.fit_forecast import fit_forecast
from cacheplan.simulations.tune.results import Advice, Curve, LossTradeoff, PlannerGain, Tuning, TuningVerdict
from cacheplan.simulations.tune.tool_settings import for_other_tools, planner_toml
from cacheplan.simulations.tune.validation import FOLDS, Estimate, best_by_fold, held_out, resampled_totals

MIN_CONVERSATIONS = 10
MIN_SAVING = 0.01
PLANNER_SAMPLE_CALLS = 10_000
"""The planner is replayed call by call, so on large logs it gets a random sample of conversations."""
_PLANNER_SHARD_CALLS = 5000
_SWEEP_SHARD_CALLS = 1000
_TINY_CALLS = 3000
_GROUPS = 400 * FOLDS
"""Conversations are dealt into at most this many groups, which bounds the table of costs."""
_MORE_KEPT = (0, 5000, 10_000, 15_000, 20_000, 30_000, 40_000, 60_000, 80_000, 100_000)
_ROOM = np.geomspace(900_000, 15_000, 60).round(-3)


def loss_at(refetched_share: float) -> Loss:
    """The loss on the line through the scenarios."""
    low, high = (SCENARIOS["none"], STANDARD) if refetched_share < STANDARD.refetched_share else (STANDARD, HARSH)
    along = (refetched_share - low.refetched_share) / (high.refetched_share - low.refetched_share)
    return Loss(refetched_share, low.extra_calls_per_1k + along * (high.extra_calls_per_1k - low.extra_calls_per_1k))


_LOSSES = [loss_at(step / 100) for step in range(101)]


def grid_above(floor: int) -> list[ThresholdSetting]:
    """The settings to try. The first is `cache-only`, and gentler ones come first so that they win ties."""
    return [
        ThresholdSetting(floor + 2 * more + float(room), floor + more, long)
        for long in (False, True)
        for room in (inf, *_ROOM)
        for more in _MORE_KEPT
    ]


def tune(
    paths: Paths,
    *,
    settings: SettingsSource = None,
    model: str | None = None,
    keep_tokens: int | None = None,
    loss: str | None = None,
    workers: int | None = None,
    dask: str | None = None,
    progress: Progress | None = None,
) -> Tuning:
    """Finds the threshold, tokens kept and cache lifetime that would have made the logs cheapest.

    `keep_tokens` is the floor: no setting keeps fewer of the latest tokens verbatim.
    """
    planners = scenario_for(settings, model, loss=loss, keep_tokens=keep_tokens)
    scenario = planners.for_rules
    grid, report = grid_above(scenario.settings.keep_tokens), progress or (lambda done, total: None)
    with WorkerPool(workers, dask) as pool:
        corpus, coverage = _Corpus(), Coverage()
        logged = conversations(LogFiles(paths, pool), scenario, {}, coverage)
        forecast = fit_forecast(corpus.gather(logged, lambda done: report(0.3 * done, 1)), scenario.settings.forecast)
        count = len(corpus.sizes)

        costs, summaries = np.zeros((min(count, _GROUPS), len(grid))), np.zeros(len(grid))
        for number, swept in enumerate(corpus.swept(Sweep(grid, scenario), pool)):
            costs[number % _GROUPS] += swept.cost_usd
            summaries += swept.summaries
            report(0.3 + 0.3 * number / count, 1)
        totals = costs.sum(axis=0)
        best = int(totals.argmin())
        (summarizing,) = (np.isfinite([one.threshold for one in grid]) & (summaries > 0)).nonzero()
        contender = grid[summarizing[totals[summarizing].argmin()]] if len(summarizing) else None
        uncached_usd, flip = _stress(grid[best], contender, corpus, scenario, pool)
        report(0.7, 1)

        choices = best_by_fold(costs)
        sample = [(trace, grid[choices[number % FOLDS]]) for number, trace in corpus.sample().items()]
        sharded = shards(sample, lambda item: len(item[0].calls), _PLANNER_SHARD_CALLS)
        planned, fixed = np.concatenate(list(pool.map(partial(_planned_and_fixed, planners), sharded, corpus.tiny))).T

    saving = _saving(held_out(costs), costs[:, 0])
    verdict: TuningVerdict = "gain" if saving.low > 0 and saving.value >= MIN_SAVING else "no-gain"
    if count < MIN_CONVERSATIONS:
        verdict = "too-little-data"
    resampled = np.array([grid[each].threshold for each in resampled_totals(costs).argmin(axis=1)])
    low, high = np.quantile(resampled, [0.025, 0.975], method="inverted_cdf")
    advice = Advice(
        _tokens(grid[best].threshold),
        grid[best].keep_tokens,
        "long" if grid[best].long else "short",
        float(totals[best]),
        float(summaries[best] / count),
        (_tokens(low), _tokens(high)),
        uncached_usd,
    )
    others = for_other_tools(advice) if best and verdict != "no-gain" else {}
    models = [scenario.model_for(name) for name in {uncut.model for uncut in corpus.sizes}]
    lifetimes = {"short": False} | ({"long": True} if any(map(scenario.offers_long_lifetime, models)) else {})
    return Tuning(
        verdict=verdict,
        advice=advice,
        held_out_saving=saving,
        cache_only_usd=float(totals[0]),
        flip=flip,
        planner=PlannerGain(_saving(planned, fixed), len(sample)),
        ready_settings={"cacheplan": planner_toml(planners.settings, forecast), **others},
        curves={name: _curve(grid, totals, advice.keep_tokens, long) for name, long in lifetimes.items()},
        loss=scenario.loss,
        settings_swept=len(grid),
        conversations=count,
        calls=corpus.calls,
        models=sorted({each.name for each in models}),
        coverage=coverage,
    )


@dataclass
class _Corpus:
    """Every conversation's sizes, and the text of only a sample."""

    sizes: list[TraceSizes] = field(default_factory=list)
    calls: int = 0
    _drawn: list[tuple[float, int, Trace]] = field(default_factory=list)

    @property
    def tiny(self) -> bool:
        return self.calls < _TINY_CALLS

    def gather(self, logged: Iterable[tuple[Trace, float]], report: Callable[[float], None]) -> Iterator[Trace]:
        random, drawn_calls, least = Random(0), 0, 0.0
        for trace, done in logged:
            if (lot := random.random()) > least:
                heapq.heappush(self._drawn, (lot, len(self.sizes), trace))
                drawn_calls += len(trace.calls)
            while drawn_calls > PLANNER_SAMPLE_CALLS and len(self._drawn) > MIN_CONVERSATIONS:
                least, _, dropped = heapq.heappop(self._drawn)
                drawn_calls -= len(dropped.calls)
            self.sizes.append(sizes_of(trace))
            self.calls += len(trace.calls)
            report(done)
            yield trace

    def sample(self) -> dict[int, Trace]:
        """By number, ascending."""
        return dict(sorted((number, trace) for _, number, trace in self._drawn))

    def swept(self, sweep: Sweep, pool: WorkerPool) -> Iterator[SweepResult]:
        sharded = shards(self.sizes, lambda uncut: len(uncut.tokens), _SWEEP_SHARD_CALLS)
        for answers in pool.map(partial(_sweep_all, sweep), sharded, self.tiny):
            yield from answers


def _stress(
    advised: ThresholdSetting, contender: ThresholdSetting | None, corpus: _Corpus, scenario: Scenario, pool: WorkerPool
) -> tuple[float, LossTradeoff | None]:
    """The cost of the advice with uncached summaries, and the loss at which the contender stops paying."""
    grid = [advised._replace(fresh_only=True)]
    if contender:
        never = ThresholdSetting(inf, scenario.settings.keep_tokens)
        grid += [one._replace(loss=loss) for loss in _LOSSES for one in (contender, never, never._replace(long=True))]
    totals = np.zeros(len(grid))
    for swept in corpus.swept(Sweep(grid, scenario), pool):
        totals += swept.cost_usd
    if contender is None:
        return float(totals[0]), None
    by_loss = zip(_LOSSES, totals[1:].reshape(-1, 3), strict=True)
    flips_at = next((loss for loss, costs in by_loss if costs[0] >= costs[1:].min()), (None, None))
    return float(totals[0]), LossTradeoff(int(contender.threshold), *flips_at)


def _sweep_all(sweep: Sweep, sizes: list[TraceSizes]) -> list[SweepResult]:
    return list(map(sweep, sizes))


def _planned_and_fixed(scenario: Scenario, sample: list[tuple[Trace, ThresholdSetting]]) -> list[tuple[float, float]]:
    """The planner starts from the forecast that it was given, not from one fitted on these conversations.

    The fixed rule is replayed too: the sweep makes no emergency edits and charges no misses, and both pay for those.
    """
    costs = []
    for (trace, setting), planned in zip(sample, replay([trace for trace, _ in sample], scenario), strict=True):
        world = replace(scenario, settings=scenario.settings.model_copy(update={"keep_tokens": setting.keep_tokens}))
        [fixed] = replay([trace], world, policy_named("threshold", setting.long, setting.threshold))
        costs.append((planned.cost_usd, fixed.cost_usd))
    return costs


def _saving(costs: Array, without: Array) -> Estimate:
    saved, whole = resampled_totals(without - costs), resampled_totals(without)
    return Estimate.of(np.divide(saved, whole, out=np.zeros_like(saved), where=whole > 0))


def _curve(grid: Sequence[ThresholdSetting], totals: Array, keep_tokens: int, long: bool) -> Curve:
    points = sorted(
        (int(one.threshold), float(cost))
        for one, cost in zip(grid, totals, strict=True)
        if (one.keep_tokens, one.long) == (keep_tokens, long) and one.threshold < inf
    )
    return Curve([threshold for threshold, _ in points], [cost for _, cost in points])


def _tokens(threshold: float) -> int | None:
    return None if threshold == inf else int(threshold)
