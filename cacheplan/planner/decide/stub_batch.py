"""What one batch of stubs could take from a range of the history, and what it takes for a budget."""

from bisect import bisect_left, bisect_right
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np

from cacheplan.planner.request.history import STUB_LABEL_TOKENS
from cacheplan.planner.request.prompt import PromptView, has_media
from cacheplan.planner.value.appraisal import Appraisal, Selection
from cacheplan.providers.blocks import Kind

_MOST_KEPT = 0.8
"""What would keep more than this share of itself stays whole."""
_TURN_NOTE_TOKENS = 110


class Taken(NamedTuple):
    """What a batch shortens, and the passages of it that stay."""

    stubs: dict[int, float]
    """By result, what its stub may keep, in the history's tokens."""
    turns: list[range]
    selection: Selection | None
    removed: float
    """In the model's tokens."""


class StubBatch:
    """The large results of a range, the turns whose calls have large arguments, and the thinking of finished tasks.

    A call is never shortened, since a model would copy the gap into its next one. It goes whole, with its turn.
    """

    def __init__(self, view: PromptView, start: int, cut: int, results_only: bool = False) -> None:
        history, layout = view.prompt.history, view.layout
        self._view, self._referents = view, set(history.referents.values())
        # The provider checks the thinking of the task under way, and takes any user's text for the start of a task.
        finished = min(cut, view.prompt.task_start) if history.sums[-1].thinking else cut
        drops = not results_only and view.prompt.may_drop_thinking and not view.thinking_in(0, start)
        self.thinking_to = max(finished * drops, layout.thinking_to)
        bounds = [] if results_only or not view.prompt.may_drop_turns else history.cuts
        turns, sums = pairwise(bounds[bisect_left(bounds, start) : bisect_right(bounds, finished)]), history.sums
        with_large_call = (range(first, end) for first, end in turns if sums[end].large_calls > sums[first].large_calls)
        self._turns = [turn for turn in with_large_call if self._can_go(turn)]
        inside = {index for turn in (*self._turns, *layout.dropped_turns) for index in turn}
        spared = inside | _still_needed(view, cut)
        self._results = [at for at in range(start, cut) if sums[at + 1].gain > sums[at].gain and at not in spared]
        self._sent = np.array([self._sent_tokens(index) for index in self._results])
        self._least = np.array([history.stub_tokens(history.blocks[index].tokens) for index in self._results])
        large = [[index for index in turn if history.is_shortenable(index)] for turn in self._turns]
        self._turns_sent = [sum(map(self._sent_tokens, indexes)) for indexes in large]
        self.blocks = np.array([*self._results, *chain.from_iterable(large)], int)

    def taken(self, appraisal: Appraisal | None, budget: float) -> Taken:
        """Without an appraisal, no passage is kept for its value."""
        view, selection = self._view, appraisal.for_stubs(self.blocks, budget) if appraisal else None
        kept = selection.tokens_by_block / view.scale if selection else np.zeros(len(view.prompt.history.blocks))
        budgets = np.maximum(self._least, kept[self._results])
        pays = budgets + STUB_LABEL_TOKENS < _MOST_KEPT * self._sent
        removed = float((self._sent - budgets - STUB_LABEL_TOKENS) @ pays)
        turns = []
        for turn, sent in zip(self._turns, self._turns_sent, strict=True):
            if (left := float(kept[turn.start : turn.stop].sum()) + _TURN_NOTE_TOKENS) < _MOST_KEPT * sent:
                turns.append(turn)
                removed += sent - left
        stubs = {index: one for index, one, yes in zip(self._results, budgets.tolist(), pays, strict=True) if yes}
        return Taken(stubs, turns, selection, removed * view.scale + view.thinking_in(0, self.thinking_to))

    def _sent_tokens(self, index: int) -> float:
        block = self._view.prompt.history.blocks[index]
        return 0.0 if block.kind == Kind.THINKING else block.tokens - self._view.layout.stubs.get(index, ("", 0))[1]

    def _can_go(self, turn: range) -> bool:
        """Whether it has nothing that the rest of the history relies on."""
        history = self._view.prompt.history
        blocks = history.blocks[turn.start : turn.stop]
        return (
            history.blocks[turn.start - 1].kind in (Kind.USER, Kind.RESULT)
            and history.sums[turn.stop].copied == history.sums[turn.start].copied
            and self._referents.isdisjoint(turn)
            and all(one.kind.from_model or (one.kind == Kind.RESULT and one.replaceable) for one in blocks)
            and not any(
                one.links or one.unfinished or has_media(one) or (one.call_id and one.kind == Kind.ASSISTANT)
                for one in (history.blocks[turn.start - 1], *blocks)
            )
        )


def _still_needed(view: PromptView, cut: int) -> set[int]:
    """Results that a kept one points at, and the latest copy of each that the agent fetched again."""
    history, layout = view.prompt.history, view.layout
    needed = {referent for at, referent in history.referents.items() if at >= cut}
    gone = {history.blocks[index].text for index in (*layout.stubs, *range(layout.start, layout.cut))} - {""}
    later = enumerate(history.blocks[layout.made_at :], layout.made_at)
    return needed | set({block.text: index for index, block in later if block.text in gone}.values())
