"""The expected cost of the rest of a conversation when later calls are also planned well.

A Markov decision process, solved by value iteration. Its state is the cache's lifetime and the tokens older than the
floor: those that stubs could remove, and the others (negative until the floor has filled). Between calls the
conversation grows, pauses or ends.
"""

from bisect import bisect_right
from enum import IntEnum
from functools import lru_cache
from math import ceil
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cacheplan.cost_models.loss import Loss
from cacheplan.cost_models.models import Amount, PriceList, Usage
from cacheplan.planner.protocols import Fee
from cacheplan.providers.cache import Hit, billed_as, expected_usage

Array = NDArray[np.floating]

_RESULTS_GRID = (0, 8, 16, 25, 35, 47, 62, 80, 105, 140, 200, 400)
_OTHERS_GRID = (0, 8, 18, 32, 50, 75, 110, 170, 280, 500)
_GROWTH_MULTIPLES = (0.2, 0.55, 2.25)  # equally likely; most calls add little and a few add a lot
_IMPOSSIBLE = 1e9
_SWEEPS_PER_CALL_LEFT, _MAX_SWEEPS = 4, 64


class Lifetime(IntEnum):
    """How long a call asks the provider to keep what it writes."""

    SHORT = 0
    HEAD_LONG = 1
    """Tools and system text long-lived, the history short-lived."""
    LONG = 2
    NONE = 3
    """Read what is cached and write nothing."""


class Pause(NamedTuple):
    """A class of idle gaps, and the chance that an entry of each lifetime outlasts it."""

    chance: float
    short_hit: float
    long_hit: float


class HorizonInputs(NamedTuple):
    """The prices, sizes and forecast that a horizon is solved for. They are rounded, so that solutions are reused."""

    prices: PriceList
    lifetimes: int
    limit: float
    head: float
    kept: float
    calls_left: float
    growth: float
    result_share: float
    pauses: tuple[Pause, ...]
    loss: Loss
    loss_factor: float
    stub_misses_usd: float
    summary_misses_usd: float
    """Each multiplies the square root of the tokens removed."""
    compress_fee: Fee
    summary_tokens: float
    summary_fee: Fee | None
    """None for the conversation's own model."""
    summary_surcharge: float
    """For its generation and its wait; infinite where there is no summarizer."""


class Horizon:
    """The expected cost of a conversation's later calls, from each state that this call could leave."""

    def __init__(self, terms: HorizonInputs) -> None:
        self.terms = terms
        stretch = 1000 * min(1.0, max(terms.limit - terms.head - terms.kept, 10_000) / 400_000)
        self._results = [stretch * step for step in _RESULTS_GRID]
        self._others = [-terms.kept - 1, -terms.kept / 2 - 0.5, *(stretch * step for step in _OTHERS_GRID)]
        before_pause, self._on_arrival = self._solve()
        self._values = [memoryview(row) for row in before_pause.astype(float)]  # these index faster than arrays

    def later(self, results: float, others: float) -> list[float]:
        """By lifetime, the cost of all later calls, given that there is one."""
        (first, w0), (second, w1), (third, w2), (fourth, w3) = self._corners(results, others)
        return [w0 * row[first] + w1 * row[second] + w2 * row[third] + w3 * row[fourth] for row in self._values]

    def on_arrival(self, results: float, others: float, lifetime: int, pause: int) -> float:
        """The same, once it is known which class of pause came first."""
        return float(sum(self._on_arrival[pause, lifetime, at] * w for at, w in self._corners(results, others)))

    def _corners(self, results: float, others: float) -> tuple[tuple[int, float], ...]:
        rows, columns = self._results, self._others
        width = len(columns)
        row = min(max(bisect_right(rows, results), 1), len(rows) - 1) - 1
        column = min(max(bisect_right(columns, others), 1), width - 1) - 1
        down = (results - rows[row]) / (rows[row + 1] - rows[row])
        across = (others - columns[column]) / (columns[column + 1] - columns[column])
        at = row * width + column
        return (
            (at, (1 - down) * (1 - across)),
            (at + 1, (1 - down) * across),
            (at + width, down * (1 - across)),
            (at + width + 1, down * across),
        )

    def _solve(self) -> tuple[Array, Array]:
        terms, width = self.terms, len(self._others)
        results, others = np.repeat(self._results, width), np.tile(self._others, len(self._results))
        costs, edited = self._actions(results, others)
        goes_on = 1 - 1 / terms.calls_left
        # An edit leaves no old results, so it leads to the grid's first row.
        moves = np.ascontiguousarray(goes_on * _hats(self._others, edited).transpose(0, 2, 1))
        growth = self._growth(results, others)
        chances = np.array([pause.chance for pause in terms.pauses], np.float32)
        values, options = np.zeros((terms.lifetimes, len(results)), np.float32), np.empty_like(costs)
        later = np.empty((len(edited) + 1, *values.shape), np.float32)
        preserved, moved, by_option = later[0], later[1:], later.reshape(len(costs), 1, 1, -1)
        for _ in range(min(ceil(_SWEEPS_PER_CALL_LEFT * terms.calls_left), _MAX_SWEEPS)):
            np.multiply(values, goes_on, out=preserved)
            np.matmul(values[:, :width], moves, out=moved)
            best = np.minimum.reduce(np.add(costs, by_option, out=options))
            arrived = (chances @ best.reshape(len(chances), -1)).reshape(len(values), 1, -1)
            before, values = values, (arrived @ growth)[:, 0]  # row by row, which is quicker at this size
        # By now an edit has long been repaid or replaced, so each further sweep would add what the last one did, less
        # the chance of an end. That depends on the lifetime held, and hardly on the sizes.
        rest = np.sort(values - before)[:, [len(results) // 2]] * (terms.calls_left - 1)
        return values + rest, best @ growth + rest

    def _growth(self, results: Array, others: Array) -> Array:
        """The chance of each state at the next call (rows), from each state after this one (columns)."""
        added = np.array(_GROWTH_MULTIPLES) * self.terms.growth
        to_results = np.where(others < 0, 0.0, self.terms.result_share)[:, None] * added
        rows = _hats(self._results, results[:, None] + to_results) / len(added)
        columns = _hats(self._others, others[:, None] + added - to_results)
        return np.ascontiguousarray((rows.transpose(0, 2, 1) @ columns).reshape(len(results), -1).T)

    def _actions(self, results: Array, others: Array) -> tuple[Array, Array]:
        """Costs by (action and next lifetime, pause, lifetime, state), and the other tokens that each edit leaves."""
        terms = self.terms
        prices, loss, head = terms.prices, terms.loss, terms.head
        size = head + terms.kept + results + others
        old = results + np.maximum(others, 0)
        summarized = np.maximum(old - terms.summary_tokens, 0)
        removed = np.stack([0 * size, results, summarized])
        # Stubs rewrite only what came after the last batch, which grew alongside the results that they replace.
        settled = np.maximum(others - 1.5 * results * (1 - terms.result_share) / terms.result_share, 0)
        intact = np.stack([np.maximum(size - head - terms.growth, 0), settled, 0 * size])[:, None, None, None, :]
        after = (size - removed)[:, None, None, None, :]

        head_read, body_read, allowed = _reads(tuple(pause[1:] for pause in terms.pauses), terms.lifetimes)
        read = head_read * head + body_read * intact
        target = np.arange(terms.lifetimes)[:, None, None, None]
        long_to = np.maximum(np.where(target == Lifetime.LONG, after, target * head), read)
        costs = prices.cost(billed_as(read, long_to, after, after)) + np.where(allowed, 0, _IMPOSSIBLE)
        lost = terms.loss_factor * removed[:, None, None, None, :]
        costs += loss_cost(prices, loss, lost, after, target == Lifetime.LONG)

        costs[1] += terms.compress_fee.input_mtok / 1e6 * results + terms.stub_misses_usd * np.sqrt(results)
        fee = summary_cost(prices, terms.summary_fee, old, terms.summary_tokens)
        if terms.summary_fee is None:
            shared = head_read[0] * head + body_read[0] * intact[0, 0]
            fee = np.minimum(fee, prices.cost(billed_as(shared, shared, shared, size, terms.summary_tokens)))
        too_large = size > terms.limit
        # Without a summarizer the window still forces a local summary, so no state is a dead end.
        surcharge = (
            terms.summary_surcharge if terms.summary_surcharge < _IMPOSSIBLE else np.where(too_large, 0, _IMPOSSIBLE)
        )
        costs[2] += fee + surcharge + terms.summary_misses_usd * np.sqrt(summarized)
        costs[:2] += np.where(after[:2] > terms.limit, _IMPOSSIBLE, 0)

        edited = np.stack([others, np.minimum(others, 0) + old - summarized]) + loss.refetched_share * removed[1:]
        return costs.reshape(-1, *costs.shape[2:]).astype(np.float32), edited


horizon_for = lru_cache(maxsize=2048)(Horizon)


def loss_cost(prices: PriceList, loss: Loss, removed: Amount, context: Amount, long: Amount) -> Amount:
    """The extra calls, and the first write of what they fetch."""
    per_token = prices.at(context)
    write = per_token.write_short + long * (per_token.write_long - per_token.write_short)
    return loss.extra_calls_cost(prices, removed, context) + removed * loss.refetched_share * write


def summary_cost(prices: PriceList, fee: Fee | None, read: Amount, written: Amount) -> Amount:
    """Of a summary request that shares no cache."""
    if fee is None:
        return prices.cost(Usage(read, 0, 0, 0, written))
    return (read * fee.input_mtok + written * fee.output_mtok) / 1e6


def _hats(grid: list[float], at: Array) -> Array:
    """Weights on a grid's points that stand for each value between them."""
    points = np.arange(len(grid), dtype=np.float32)
    hats: Array = np.maximum(1 - np.abs(np.interp(at, grid, points).astype(np.float32)[..., None] - points), 0)
    return hats


@lru_cache(maxsize=256)
def _reads(pauses: tuple[tuple[float, ...], ...], lifetimes: int) -> tuple[Array, Array, NDArray[np.bool_]]:
    """By (next lifetime, pause, lifetime): the share of the head and of the history that is read, and whether the
    next lifetime can be had. The billing rule is asked with one token each of head, history and new text."""
    shape = (lifetimes, len(pauses), lifetimes, 1)
    head_read, body_read, allowed = np.zeros(shape), np.zeros(shape), np.ones(shape, bool)
    for target, pause, held in np.ndindex(shape[:3]):
        hit = pauses[pause]
        head_long, body_long = held >= Lifetime.HEAD_LONG, held == Lifetime.LONG
        head, body = Hit(1, hit[head_long], head_long), Hit(2, hit[body_long], body_long)
        long_to = (0, 1, 3)[target]
        head_read[target, pause, held] = alone = expected_usage([head], long_to, 3, 3).read
        body_read[target, pause, held] = expected_usage([head, body], long_to, 3, 3).read - alone
        allowed[target, pause, held] = not (target == Lifetime.HEAD_LONG and head.chance and not head_long)
    return head_read, body_read, allowed
