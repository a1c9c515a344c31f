"""Prices the advice under worse assumptions: summaries that read no cache, and a higher loss."""

from math import inf

import numpy as np

from cacheplan.cost_models.loss import HARSH, SCENARIOS, STANDARD, Loss
from cacheplan.simulations.parallel import WorkerPool
from cacheplan.simulations.replay.sweep import Sweep, ThresholdSetting
from cacheplan.simulations.tune.corpus import Corpus
from cacheplan.simulations.tune.grid import GridCosts
from cacheplan.simulations.tune.results import LossTradeoff


def loss_at(refetched_share: float) -> Loss:
    """The loss on the line through the scenarios."""
    low, high = (SCENARIOS["none"], STANDARD) if refetched_share < STANDARD.refetched_share else (STANDARD, HARSH)
    along = (refetched_share - low.refetched_share) / (high.refetched_share - low.refetched_share)
    return Loss(refetched_share, low.extra_calls_per_1k + along * (high.extra_calls_per_1k - low.extra_calls_per_1k))


_LOSSES = [loss_at(step / 100) for step in range(101)]


def stress(costs: GridCosts, corpus: Corpus, pool: WorkerPool) -> tuple[float, LossTradeoff | None]:
    """What uncached summaries add to the best setting's cost, and the loss at which summarizing stops paying."""
    grid, contender = [costs.grid[costs.best]._replace(fresh_only=True)], costs.cheapest_that_summarizes()
    if contender:
        never = ThresholdSetting(inf, corpus.scenario.settings.keep_tokens)
        grid += [one._replace(loss=loss) for loss in _LOSSES for one in (contender, never, never._replace(long=True))]
    totals, rates = np.zeros(len(grid)), costs.misses.rates(grid)
    for swept in corpus.swept(Sweep(grid, corpus.scenario), pool):
        totals += swept.cost_usd + swept.removed_tokens * rates
    added_usd = float(totals[0] - costs.totals.min())
    if contender is None:
        return added_usd, None
    by_loss = zip(_LOSSES, totals[1:].reshape(-1, 3), strict=True)
    flips_at = next((loss for loss, usd in by_loss if usd[0] >= usd[1:].min()), (None, None))
    return added_usd, LossTradeoff(int(contender.threshold), *flips_at)
