"""Ranks a conversation's old passages by what each is worth for its tokens, and picks those that fit a budget."""

from collections.abc import Callable, Hashable, Iterable
from itertools import chain, groupby
from typing import NamedTuple

import numpy as np

from cacheplan.cost_models.need import NeedModel
from cacheplan.planner.request.prompt import PromptView
from cacheplan.planner.state.quotations import Position
from cacheplan.planner.value.features import OldPassages
from cacheplan.planner.value.passages import GAP_TOKENS, Span
from cacheplan.planner.value.scan import Array

_EDIT_WEIGHT = 6
"""An edit that is aimed blind can spoil a file, while a name can often be guessed."""
_NEIGHBOURS, _LONGEST_BRIDGE = 6, 60
_LEAST_WORTH = 5e-6
"""Misses saved by a token. Under this, no price of a miss repays keeping it."""


class Selection(NamedTuple):
    """The passages that an edit keeps, as `rows` of `old`, and the misses to be expected for the rest."""

    old: OldPassages
    rows: Array
    tokens_by_block: Array
    misses: float

    def spans(self) -> dict[int, list[Span]]:
        """By block, in order."""
        columns = (column[np.sort(self.rows)].tolist() for column in self.old[:3])
        by_block = groupby(zip(*columns, strict=True), lambda row: row[0])
        return {index: [(start, end) for _, start, end in rows] for index, rows in by_block}


class _Ranking(NamedTuple):
    """By passage, the misses that removing it would cause. And the passages that are worth anything, best first."""

    misses: Array
    best_first: Array


class _Queue(NamedTuple):
    """Those of some blocks' passages that are worth anything, best first. Each budget takes a start of them."""

    rows: Array
    spent: Array
    misses: Array
    """By passage."""
    all_misses: float
    """If none is kept. What earlier edits removed is lost already, and a new one gains by bringing it back."""


class Appraisal:
    """What the old passages of one prompt are worth."""

    def __init__(
        self,
        view: PromptView,
        old: OldPassages,
        essential: Iterable[Position],
        model: NeedModel,
        correction: Callable[[str], float],
    ) -> None:
        """`correction` gives, for a tool, how much more often than expected its results have been fetched again."""
        callers = view.prompt.history.callers
        self._old, self._block_count, self._queues = old, len(callers), dict[Hashable, _Queue]()
        starts_block = np.diff(old.blocks, prepend=-1) > 0
        firsts, block = np.flatnonzero(starts_block), np.cumsum(starts_block) - 1
        factors = np.array(
            [correction(call.tool) if (call := callers[i]) else 1.0 for i in old.blocks[firsts].tolist()]
        )
        chances = model.chances(old.features).T * factors[block]
        at = np.arange(len(block))
        self._neighbours = (
            np.maximum(at - _NEIGHBOURS, firsts[block]),
            np.minimum(at + _NEIGHBOURS + 1, np.append(firsts[1:], len(block))[block]),
        )
        self._essential = self._touched(essential)
        self._is_sent, self._costs = self._sent(view), old.tokens + GAP_TOKENS
        self._for_summary, self._for_stubs = self._ranked(*chances[:2]), self._ranked(*chances[2:])

    def _ranked(self, of_edits: Array, of_others: Array) -> _Ranking:
        misses = _EDIT_WEIGHT * self._spread(of_edits) + of_others
        worth = np.where(self._essential, np.inf, misses / self._costs)
        worthy = np.flatnonzero(worth >= _LEAST_WORTH)
        return _Ranking(misses, worthy[np.argsort(-worth[worthy], kind="stable")])

    def _spread(self, chances: Array) -> Array:
        """Over each passage's neighbours: an edit needs all its lines, so a range is worth more than its pieces."""
        (low, high), weights = self._neighbours, self._old.tokens + 1
        chance, tokens = (np.concatenate([[0], np.cumsum(one, dtype=float)]) for one in (chances, weights))
        return np.asarray((chance[high] - chance[low]) / (tokens[high] - tokens[low]) * weights)

    def for_summary(self, start: int, end: int, budget: float) -> Selection:
        """Of the blocks in a range: the essential passages, and `budget` tokens of the best others."""
        return self._select(self._queue((start, end), self._for_summary, slice(start, end)), budget)

    def for_stubs(self, blocks: Array, budget: float) -> Selection:
        """The same of these blocks, when the small ones around them stay."""
        return self._select(self._queue(blocks.tobytes(), self._for_stubs, blocks), budget)

    def _queue(self, key: Hashable, ranking: _Ranking, blocks: Array | slice) -> _Queue:
        if key not in self._queues:
            is_among = np.zeros(self._block_count, bool)
            is_among[blocks] = True
            eligible = is_among[self._old.blocks]
            rows = ranking.best_first[eligible[ranking.best_first]]
            spent = np.cumsum(self._costs[rows] * ~self._essential[rows])
            self._queues[key] = _Queue(rows, spent, ranking.misses, ranking.misses[eligible & self._is_sent].sum())
        return self._queues[key]

    def _select(self, queue: _Queue, budget: float) -> Selection:
        rows, blocks = np.sort(queue.rows[: queue.spent.searchsorted(budget, "right")]), self._old.blocks
        # A gap of one passage saves little, and makes the text around it hard to read and to edit.
        gaps = rows[:-1][rows[1:] - rows[:-1] == 2] + 1
        rows = np.concatenate(
            [rows, gaps[(blocks[gaps - 1] == blocks[gaps + 1]) & (self._costs[gaps] < _LONGEST_BRIDGE)]]
        )
        by_block = np.bincount(blocks[rows], self._costs[rows], self._block_count)
        return Selection(self._old, rows, by_block, max(float(queue.all_misses - queue.misses[rows].sum()), 0.0))

    def _sent(self, view: PromptView) -> Array:
        layout, blocks = view.layout, self._old.blocks
        quotations = (
            layout.excerpts,
            *(one for one, _ in layout.stubs.values()),
            *(one for _, one in layout.turn_notes.values()),
        )
        quoted = [
            one for quotation in quotations if type(quotation) is tuple for one in quotation if type(one) is tuple
        ]
        is_whole = np.ones(self._block_count, bool)
        is_whole[list(layout.stubs)] = is_whole[layout.start : layout.cut] = False
        return np.asarray(is_whole[blocks] | self._touched(quoted))

    def _touched(self, positions: Iterable[Position]) -> Array:
        """By passage, whether one of these overlaps it."""
        old, (blocks, starts, ends) = self._old, np.fromiter(chain.from_iterable(positions), np.int64).reshape(-1, 3).T
        first = np.searchsorted((old.blocks << 32) + old.ends, (blocks << 32) + starts, "right")
        last = np.searchsorted((old.blocks << 32) + old.starts, (blocks << 32) + ends)
        steps = np.bincount(first, None, len(old.blocks) + 1) - np.bincount(
            np.maximum(last, first), None, len(old.blocks) + 1
        )
        return np.asarray(np.cumsum(steps)[:-1] > 0)
