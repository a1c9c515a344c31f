"""Replays a sample of the conversations under the best setting, and scales what it shows to all of the logs."""

from dataclasses import dataclass
from math import fsum
from typing import Self

import numpy as np

from cacheplan.simulations.parallel import WorkerPool
from cacheplan.simulations.replay.replayer import Scenario
from cacheplan.simulations.replay.sizes import Array
from cacheplan.simulations.replay.sweep import Sweep
from cacheplan.simulations.tune.corpus import Corpus
from cacheplan.simulations.tune.grid import GridCosts
from cacheplan.simulations.tune.results import PlannerGain
from cacheplan.simulations.tune.trials import Trial, run_trials
from cacheplan.simulations.tune.validation import FOLDS, Estimate, best_by_fold, saving


@dataclass(frozen=True)
class Sample:
    """The replayed conversations. Each `way` is a field of `Trial`."""

    trials: list[Trial]
    scale: float
    """How many times the sample's cost all conversations come to."""
    unrelated_usd: float
    """Of the calls that are in no conversation."""

    @classmethod
    def replayed(cls, costs: GridCosts, corpus: Corpus, planners: Scenario, pool: WorkerPool) -> Self:
        best, choices, drawn = costs.grid[costs.best], best_by_fold(costs.usd), corpus.sample()
        held_out = [(trace, costs.grid[choices[number % FOLDS]]) for number, trace in drawn.items()]
        scale = 1.0
        if len(drawn) < len(corpus.sizes):
            # The sweep has every conversation, so it says what share of the whole the sample is.
            swept = map(Sweep([best], corpus.scenario), (corpus.sizes[number] for number in drawn))
            [rate] = costs.misses.rates([best])
            scale = costs.totals.min() / fsum(one.cost_usd[0] + one.removed_tokens[0] * rate for one in swept)
        trials = run_trials(held_out, best, planners, pool, corpus.tiny)
        return cls(trials, scale, fsum(result.cost_usd for result in corpus.unrelated))

    def whole_usd(self, way: str) -> float:
        return float(self._usd(way).sum() * self.scale + self.unrelated_usd)

    def advised_misses(self) -> int:
        return round(self.scale * sum(one.advised.edit_misses + one.advised.other_misses for one in self.trials))

    def held_out_saving(self) -> Estimate:
        """Against caching only."""
        each_unrelated = self.unrelated_usd / self.scale / len(self.trials)
        return saving(self._usd("held_out") + each_unrelated, self._usd("cache_only") + each_unrelated)

    def planner_gain(self) -> PlannerGain:
        return PlannerGain(saving(self._usd("planned"), self._usd("held_out")), len(self.trials))

    def _usd(self, way: str) -> Array:
        return np.array([getattr(trial, way).cost_usd for trial in self.trials])
