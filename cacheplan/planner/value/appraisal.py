"""Ranks a conversation's old passages by what each is worth for its tokens, and picks those that fit a budget."""

from bisect import bisect_right
from collections.abc import Callable, Collection, Iterable
from itertools import chain, groupby, repeat
from typing import NamedTuple

import numpy as np

from cacheplan.cost_models.need import NeedModel
from cacheplan.planner.request.estimates import SizeEstimates
from cacheplan.planner.request.history import History
from cacheplan.planner.request.prompt import PromptView
from cacheplan.planner.state.quotations import Position
from cacheplan.planner.value.essentials import essentials
from cacheplan.planner.value.features import OldPassages, describe
from cacheplan.planner.value.passages import GAP_TOKENS, Span
from cacheplan.planner.value.scan import Array, scan
from cacheplan.providers.blocks import Kind, text_block

_EDIT_WEIGHT = 6
"""An edit that is aimed blind can spoil a file, while a name can often be guessed."""
_APPRAISED_TOKENS, _APPRAISED_BLOCKS = 250_000, 3000
"""Anything older has next to no chance, and would only cost time."""
_NEIGHBOURS, _LONGEST_BRIDGE = 6, 60
_LEAST_WORTH = 5e-6
"""Misses saved by a token. Under this, no price of a miss repays keeping it."""
_NOT_SCANNED = scan(text_block(Kind.RESULT, "", 0.0), 1.0)


class Selection(NamedTuple):
    """The passages that an edit keeps, as `rows` of `old`, and the misses to be expected for the rest."""

    old: OldPassages
    rows: Array
    tokens_by_block: Array
    misses: float

    def spans(self) -> dict[int, list[Span]]:
        """By block, in order."""
        columns = (column[self.rows].tolist() for column in self.old[:3])
        by_block = groupby(zip(*columns, strict=True), lambda row: row[0])
        return {index: [(start, end) for _, start, end in rows] for index, rows in by_block}


class _Ranking(NamedTuple):
    """By passage, the misses that removing it would cause. And the passages that are worth anything, best first."""

    misses: Array
    best_first: Array


class Appraisal:
    """What the old passages of one prompt are worth."""

    def __init__(self, view: PromptView, floor: int, model: NeedModel, correction: Callable[[str], float]) -> None:
        """`correction` gives, for a tool, how much more often than expected its results have been fetched again."""
        history = self._history = view.prompt.history
        essential = list(essentials(history, floor, view.prompt.head.offers_recall))
        old = self._old = old_passages(history, floor, view.scale, view.prompt.sizes, {one[0] for one in essential})
        indexes, block = np.unique(old.blocks, return_inverse=True)
        factors = np.array([correction(call.tool) if (call := history.callers[i]) else 1.0 for i in indexes.tolist()])
        chances = model.chances(old.features).T * factors[block]
        self._essential = self._touched(essential)
        self._gone, self._costs = ~self._sent(view), old.tokens + GAP_TOKENS
        self._for_summary, self._for_stubs = self._ranked(*chances[:2]), self._ranked(*chances[2:])

    def _ranked(self, of_edits: Array, of_others: Array) -> _Ranking:
        misses = _EDIT_WEIGHT * _spread(of_edits, self._old) + of_others
        worth = np.where(self._essential, np.inf, misses / self._costs)
        return _Ranking(misses, np.argsort(-worth, kind="stable")[: np.count_nonzero(worth >= _LEAST_WORTH)])

    def for_summary(self, start: int, end: int, budget: float) -> Selection:
        """Of the blocks in a range: the essential passages, and `budget` tokens of the best others."""
        return self._select(self._for_summary, (start <= self._old.blocks) & (self._old.blocks < end), budget)

    def for_stubs(self, blocks: Array, budget: float) -> Selection:
        """The same of these blocks, when the small ones around them stay."""
        return self._select(self._for_stubs, np.isin(self._old.blocks, blocks, kind="table"), budget)

    def _select(self, ranking: _Ranking, eligible: Array, budget: float) -> Selection:
        rows = ranking.best_first[eligible[ranking.best_first]]
        rows = np.sort(rows[np.cumsum(self._costs[rows] * ~self._essential[rows]) <= budget])
        # A gap of one passage saves little, and makes the text around it hard to read and to edit.
        before, after = rows[:-1], rows[1:]
        is_bridged = (after - before == 2) & (self._old.blocks[before] == self._old.blocks[after])
        rows = np.union1d(rows, before[is_bridged & (self._costs[after - 1] < _LONGEST_BRIDGE)] + 1)
        # What earlier edits removed is lost already, and a new one gains by bringing it back.
        misses = ranking.misses[eligible & ~self._gone].sum() - ranking.misses[rows].sum()
        by_block = np.bincount(self._old.blocks[rows], self._costs[rows], len(self._history.blocks))
        return Selection(self._old, rows, by_block, max(float(misses), 0.0))

    def _sent(self, view: PromptView) -> Array:
        layout, blocks = view.layout, self._old.blocks
        quotations = (
            layout.excerpts,
            *(one for one, _ in layout.stubs.values()),
            *(one for _, one in layout.turn_notes.values()),
        )
        quoted = (one for quotation in quotations if not isinstance(quotation, str) for one in quotation)
        whole = ~np.isin(blocks, list(layout.stubs)) & ((blocks < layout.start) | (blocks >= layout.cut))
        return np.asarray(whole | self._touched(one for one in quoted if not isinstance(one, str)))

    def _touched(self, positions: Iterable[Position]) -> Array:
        """By passage, whether one of these overlaps it."""
        old, (blocks, starts, ends) = self._old, np.array(list(positions), np.int64).reshape(-1, 3).T
        first = np.searchsorted((old.blocks << 32) + old.ends, (blocks << 32) + starts, "right")
        last = np.searchsorted((old.blocks << 32) + old.starts, (blocks << 32) + ends)
        steps = np.bincount(first, None, len(old.blocks) + 1) - np.bincount(
            np.maximum(last, first), None, len(old.blocks) + 1
        )
        return np.asarray(np.cumsum(steps)[:-1] > 0)


def old_passages(
    history: History, floor: int, scale: float, sizes: SizeEstimates, also: Collection[int] = ()
) -> OldPassages:
    """Of the latest blocks, and `also` of these, however old. The history keeps their scans for later calls."""
    recent = bisect_right(history.ends, history.ends[floor] - _APPRAISED_TOKENS / scale) - 1
    recent = max(recent, floor - _APPRAISED_BLOCKS, 0)
    first, known = min([recent, *also]), chain(history.scans, repeat(None))
    history.scans = [
        (one or scan(block, sizes.per_estimate(block))) if index >= recent or index in also else None
        for index, (block, one) in enumerate(zip(history.blocks, known, strict=False))
    ]
    history.scan_bytes = sum(one.bytes_held for one in history.scans if one)
    return describe(history, [one or _NOT_SCANNED for one in history.scans[first:]], first, floor, scale)


def _spread(chances: Array, old: OldPassages) -> Array:
    """Over each passage's neighbours: an edit needs all its lines, so a range is worth more than scattered pieces."""
    at = np.arange(len(chances))
    low = np.maximum(at - _NEIGHBOURS, np.searchsorted(old.blocks, old.blocks))
    high = np.minimum(at + _NEIGHBOURS + 1, np.searchsorted(old.blocks, old.blocks, "right"))
    chance, tokens = (np.concatenate([[0], np.cumsum(one, dtype=float)]) for one in (chances, old.tokens + 1))
    return np.asarray((chance[high] - chance[low]) / (tokens[high] - tokens[low]) * (old.tokens + 1))
