"""Keeps a fitted setting honest: it is scored on conversations that it was not fitted on, with an interval."""

from typing import NamedTuple

import numpy as np

from cacheplan.simulations.outline import Array

FOLDS = 5
RESAMPLES = 1000


class Estimate(NamedTuple):
    value: float
    low: float
    high: float
    """A 95% bootstrap interval over conversations."""

    @classmethod
    def of(cls, resampled: Array) -> "Estimate":
        """Of a statistic of `resampled_totals`."""
        return cls(float(resampled[0]), *map(float, np.quantile(resampled[1:], [0.025, 0.975])))


def resampled_totals(values: Array) -> Array:
    """Sums over the first axis, which is by conversation: the real sum, then one for each resample.

    The same number of conversations is always resampled alike, so that totals can be compared in pairs.
    """
    random, count = np.random.default_rng(0), len(values)
    draws = (np.bincount(random.integers(count, size=count), minlength=count) for _ in range(RESAMPLES))
    return np.array([values.sum(axis=0), *(times @ values for times in draws)])


def held_out_choices(costs: Array) -> Array:
    """From costs by conversation and setting: for each conversation, the setting that is best on the other folds."""
    folds = np.arange(len(costs)) % FOLDS
    best = [costs[folds != fold].sum(axis=0).argmin() for fold in range(FOLDS)]
    return np.array(best)[folds]


def held_out(values: Array, costs: Array) -> Array:
    """Each conversation's value under the setting that the other folds' costs chose."""
    return np.asarray(values[np.arange(len(costs)), held_out_choices(costs)])
