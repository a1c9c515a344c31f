"""The settings that `tune` tries, and what the logs cost under each."""

from collections.abc import Callable
from dataclasses import dataclass, field
from math import inf
from typing import Self

import numpy as np

from cacheplan.simulations.parallel import WorkerPool
from cacheplan.simulations.replay.sizes import Array
from cacheplan.simulations.replay.sweep import Sweep, ThresholdSetting
from cacheplan.simulations.tune.corpus import Corpus
from cacheplan.simulations.tune.results import Curve
from cacheplan.simulations.tune.trials import MissCosts, measure_misses
from cacheplan.simulations.tune.validation import FOLDS, resampled_totals

_GROUPS = 400 * FOLDS
"""Conversations are dealt into at most this many groups, which bounds the table of costs."""
_MORE_KEPT = (0, 5000, 10_000, 15_000, 20_000, 30_000, 40_000, 60_000, 80_000, 100_000)
_PROBED_MORE_KEPT = (0, 30_000, 100_000)
_ROOM = np.geomspace(900_000, 15_000, 60).round(-3)


def grid_above(floor: int) -> list[ThresholdSetting]:
    """The settings to try. The first never summarizes, and gentler ones come first so that they win ties."""
    return [
        ThresholdSetting(floor + 2 * more + float(room), floor + more, long)
        for long in (False, True)
        for room in (inf, *_ROOM)
        for more in _MORE_KEPT
    ]


@dataclass
class GridCosts:
    """The cost of every setting, from the conversations' sizes, with a charge for misses."""

    grid: list[ThresholdSetting]
    usd: Array
    """By group of conversations, and by setting."""
    summaries: Array
    misses: MissCosts = field(default_factory=MissCosts)

    @classmethod
    def of(cls, corpus: Corpus, pool: WorkerPool, report: Callable[[float], None]) -> Self:
        """`report` gets the share of the conversations that is done."""
        floor, count = corpus.scenario.settings.keep_tokens, len(corpus.sizes)
        grid = grid_above(floor)
        usd, removed = np.zeros((2, min(count, _GROUPS), len(grid)))
        costs = cls(grid, usd, np.zeros(len(grid)))
        for number, swept in enumerate(corpus.swept(Sweep(grid, corpus.scenario), pool)):
            costs.usd[number % _GROUPS] += swept.cost_usd
            removed[number % _GROUPS] += swept.removed_tokens
            costs.summaries += swept.summaries
            report(number / count)
        if contender := costs.cheapest_that_summarizes():
            costs.misses = measure_misses(_probes(contender, floor), corpus, pool)
        costs.usd += removed * costs.misses.rates(grid)
        return costs

    @property
    def totals(self) -> Array:
        return np.asarray(self.usd.sum(axis=0))

    @property
    def best(self) -> int:
        """The place of the cheapest setting."""
        return int(self.totals.argmin())

    def cheapest_that_summarizes(self) -> ThresholdSetting | None:
        (summarizing,) = (np.isfinite([one.threshold for one in self.grid]) & (self.summaries > 0)).nonzero()
        return self.grid[summarizing[self.totals[summarizing].argmin()]] if len(summarizing) else None

    def threshold_interval(self) -> tuple[float, float]:
        """Where the best threshold lies in 95% of resamples."""
        resampled = np.array([self.grid[each].threshold for each in resampled_totals(self.usd).argmin(axis=1)])
        low, high = np.quantile(resampled, [0.025, 0.975], method="inverted_cdf")
        return low, high

    def curve(self, long: bool, best_usd: float) -> Curve:
        """For the settings that keep as much as the best does, shifted so that the best costs `best_usd`."""
        totals, keep_tokens = self.totals, self.grid[self.best].keep_tokens
        points = sorted(
            (int(one.threshold), float(cost))
            for one, cost in zip(self.grid, totals + (best_usd - totals.min()), strict=True)
            if (one.keep_tokens, one.long) == (keep_tokens, long) and one.threshold < inf
        )
        return Curve([threshold for threshold, _ in points], [cost for _, cost in points])


def _probes(contender: ThresholdSetting, floor: int) -> list[ThresholdSetting]:
    """Settings that keep more and more, and remove as much at a time as the contender."""
    room = contender.threshold - contender.keep_tokens
    return [ThresholdSetting(floor + more + room, floor + more, contender.long) for more in _PROBED_MORE_KEPT]
