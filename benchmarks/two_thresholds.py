"""A yardstick that summarizes at one size while the cache is warm, and at a smaller one once it has expired."""

from dataclasses import dataclass

from cacheplan.planner.decide.candidates import Edit
from cacheplan.planner.decide.decision import DecisionInput
from cacheplan.planner.decide.horizon import Lifetime
from cacheplan.simulations.replay.baselines import Threshold


@dataclass
class TwoThresholds(Threshold):
    cold_threshold: float = 80_000

    def edit(self, inputs: DecisionInput) -> Edit | None:
        is_cold = inputs.model.cache.hit_chance(inputs.idle_seconds, self.lifetime(inputs) == Lifetime.LONG) < 0.5
        return self.summary(inputs) if inputs.size >= (self.cold_threshold if is_cold else self.threshold) else None
