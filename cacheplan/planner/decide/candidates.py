"""Sizes the edits that could be made, without making them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from math import inf, sqrt
from typing import Literal, NamedTuple

from cacheplan.planner.decide.horizon import summary_cost
from cacheplan.planner.decide.long_chats import has_outgrown, thinned
from cacheplan.planner.decide.stub_batch import StubBatch
from cacheplan.planner.effects import GiveWay, Routine
from cacheplan.planner.protocols import Fee
from cacheplan.planner.request.prompt import PromptView
from cacheplan.planner.settings import Settings
from cacheplan.planner.state.records import Action, Layout, TypicalEdit
from cacheplan.planner.state.value_stats import ValueStats
from cacheplan.planner.value.appraisal import Appraisal, Selection
from cacheplan.planner.value.old_text import read_old_text
from cacheplan.providers.blocks import Kind
from cacheplan.providers.cache import Hit, expected_usage

Route = Literal["", "stubs", "blank", "cached", "fresh", "local", "native", "ready"]
"""Compress: `stubs`, `blank` placeholders or `native` clearing. Summarize: on the `cached` prefix, in a `fresh`
request, with the `local` summarizer, by `native` compaction, or with one that is `ready` from earlier."""

SUMMARY_FRAME_TOKENS = 80
SUMMARY_TOKENS_PER_SECOND = 100
_MIN_REMOVED_TOKENS = 2000
PLACEHOLDER_TOKENS = 5
_BUDGETS = (0.0, 3000.0, 6000.0, 10_000.0, 16_000.0, 26_000.0, 44_000.0)
_BUDGETS_AT_EARLIER_CUTS = (0.0, 6000.0, 16_000.0)
MOST_KEPT_SHARE = 0.3
"""Of what a typical edit could remove."""
_APPRAISAL_WEIGHT = 0.3
_ROUNDED_DOWN_BY = 1.15
"""The most that a horizon takes off a risk."""
_WITH_ORIGINS = 1.2
"""Beside a summary, each block's excerpt also says where it comes from."""


class Edit(NamedTuple):
    """An edit that could be made, sized and with its fee."""

    action: Action
    size: float
    """The prompt afterwards."""
    intact: float
    """Tokens before the first change."""
    cut: int = 0
    route: Route = ""
    lost: float = 0.0
    """Tokens removed, weighted by how hard they are to get back."""
    fee_usd: float = 0.0
    seconds: float = 0.0
    copied: tuple[int, ...] | None = None
    """What a summary keeps verbatim, where that is not all the user's messages and pinned content."""
    budget: float | None = None
    """Tokens of the best passages that it keeps, beside the essential ones. None: it keeps no passage for its value."""
    kept: float = 0.0
    misses: float = 0.0
    """The tokens of the passages that it keeps, and how often what it removes is expected to be needed."""
    start: int = 0
    """Where stubs begin: after the last batch, or before it if its stubs are made again."""
    only: frozenset[int] | None = None
    """On the `blank` route: clear exactly these blocks, wherever they stand after the summary's cut."""

    @property
    def is_paid_summary(self) -> bool:
        return self.action == "summarize" and self.route not in ("local", "ready")


@dataclass(slots=True)
class Candidates:
    """The edits that could be made to one prompt. `edits` chooses where they cut."""

    view: PromptView
    settings: Settings
    cached_at: Sequence[int]
    hits: Sequence[Hit]
    """The positions that the cache may hold, and what it holds there."""
    sent_to: int
    """Where the last request's stable part ended."""
    floor: int
    """The last cut that keeps the latest tokens verbatim."""
    compress_fee: Fee
    summary_fee: Fee | None
    can_summarize: bool
    notes: Mapping[int, str]
    """Volatile notes that the cached prefix holds, by position."""
    values: ValueStats
    typical: dict[str, TypicalEdit]
    """By action, in this conversation."""
    ready: Layout | None = None
    """A summary that was written between calls."""
    appraisal: Appraisal | None = None
    """Reading the old text takes time, so until an edit is in sight, what it keeps and loses is taken to be typical."""
    _batches: dict[tuple[str, int, int, bool], StubBatch] = field(default_factory=dict, init=False)
    _copied: dict[tuple[str, int | None], tuple[int, ...] | None] = field(default_factory=dict, init=False)

    def edits(self) -> list[Edit]:
        """The optional edits worth pricing. After `appraise`, each comes with several cuts and budgets."""
        view, prompt, floor = self.view, self.view.prompt, self.floor
        if floor <= view.layout.cut:
            return []
        edits = []
        thinking = prompt.model.binds_thinking and view.thinking_in(floor, len(prompt.history.blocks)) > 0
        if prompt.clears and (thinking or view.layout.cleared) and not self._pinned_by_tag(floor):
            edits.append(self.compress(floor, "native"))
        compacts = prompt.compacts and prompt.shares_prefix and self.summary_fee is None and not view.layout.cleared
        for cut in self._cuts():
            for budget in (_BUDGETS if cut == floor else _BUDGETS_AT_EARLIER_CUTS) if self.appraisal else (inf,):
                if not view.layout.cleared:
                    edits.append(self.compress(cut, budget=budget))
                    if self.appraisal and view.layout.frontier > view.layout.cut:
                        edits.append(self.compress(cut, budget=budget, start=max(view.layout.cut, view.anchor)))
                if self.ready and cut == floor:
                    edits.append(self.summarize(self.ready.cut, "ready", budget=budget))
                elif self.can_summarize and not self.ready:
                    edits.append(self.summarize(cut, budget=budget))
                    if compacts and cut == floor:
                        edits.append(self.summarize(cut, "native", budget=budget))
        size = view.size
        return [edit for edit in edits if edit.size <= size - _MIN_REMOVED_TOKENS and edit.intact < size]

    def _cuts(self) -> list[int]:
        """The floor, and before it the start of the task that it falls in and a floor twice as deep."""
        view, history, floor = self.view, self.view.prompt.history, self.floor
        if self.appraisal is None:
            return [floor]
        asked = next((at for at in range(floor, view.layout.cut, -1) if history.blocks[at - 1].kind == Kind.USER), 0)
        cuts = {floor, history.cut_before(asked), view.floor_cut(2 * self.settings.keep_tokens)}
        return sorted(cut for cut in cuts if max(view.layout.cut, view.anchor) < cut <= floor)

    def appraise(self, floor: int | None = None) -> Routine[Appraisal]:
        """Of what is before the floor. Where the window forces a later cut, that becomes the floor."""
        if self.appraisal is None or floor not in (None, self.floor):
            self.floor = self.floor if floor is None else floor
            old, essential = yield from read_old_text(self.view, self.floor)
            yield GiveWay()
            self.appraisal = Appraisal(self.view, old, essential, self.values.need_model, self.values.correction)
            yield GiveWay()
        return self.appraisal

    def take_as_typical(self, edit: Edit, is_overdue: bool) -> None:
        """If later edits always looked better than the one at hand, none would ever be made."""
        found = TypicalEdit(edit.kept, edit.misses / sqrt(self.view.size - edit.size))
        typical = self.typical[edit.action].toward(found, _APPRAISAL_WEIGHT)
        # Where the risk keeps rising, an average stays below it.
        self.typical[edit.action] = typical._replace(risk=max(typical.risk, is_overdue * found.risk * _ROUNDED_DOWN_BY))
        self.values.appraised(edit.action, found)

    def for_summary(self, edit: Edit) -> Selection:
        assert self.appraisal is not None
        return self.appraisal.for_summary(self.view.anchor, edit.cut, edit.budget or 0.0)

    def stub_batch(self, edit: Edit) -> StubBatch:
        if (key := (self.view.layout.id, edit.start, edit.cut, edit.budget is None)) not in self._batches:
            self._batches[key] = StubBatch(self.view, *key[1:])
        return self._batches[key]

    def _typical(self, action: Action, removable: float, budget: float | None) -> tuple[float, float]:
        """The tokens that an edit which has not been appraised keeps for their value, and its misses."""
        if budget is None or removable <= 0:
            return 0.0, 0.0
        typical = self.typical[action]
        kept = min(budget, typical.kept, MOST_KEPT_SHARE * removable)
        return kept, sqrt(removable - kept) * typical.risk

    def stubs_would_remove(self, cut: int, results_only: bool = False) -> float:
        view, layout = self.view, self.view.layout
        if cut <= layout.frontier:
            return 0.0
        sums = view.prompt.history.sums
        shrunk = layout.stubs_save(cut) - layout.stubs_save(layout.frontier) if layout.stubs else 0.0
        gain = (
            sums[cut].gain - sums[layout.frontier].gain
            if results_only
            else view.prompt.batch_gain(layout.frontier, cut)
        )
        return max(gain - shrunk, 0.0) * view.scale

    def compress(self, cut: int, route: Route = "", budget: float | None = None, start: int | None = None) -> Edit:
        """By default with stubs, unless the provider is clearing results already."""
        route = route or ("native" if self.view.layout.cleared else "stubs")
        view, frontier = self.view, self.view.layout.frontier
        size, start = view.size, max(frontier if start is None else start, view.anchor)
        shape = Edit("compress", size, size, cut, route, budget=budget if route == "stubs" else None, start=start)
        kept = misses = 0.0
        if route != "stubs":
            results = (block for block in view.sent_blocks(frontier, cut) if block.kind == Kind.RESULT)
            removed = sum(max(block.tokens - PLACEHOLDER_TOKENS, 0) for block in results) * view.scale
        elif self.appraisal is None or budget is None:
            kept, misses = self._typical("compress", removed := self.stubs_would_remove(cut, budget is None), budget)
            removed -= kept
        else:
            _, _, selection, removed = self.stub_batch(shape).taken(self.appraisal, budget)
            assert selection is not None
            kept, misses = float(selection.tokens_by_block.sum()), selection.misses
        if removed <= 0:
            return shape
        fee = self.compress_fee if route == "stubs" else Fee()
        # A placeholder keeps none of the facts that a stub would, so nothing in it counts as easy to get back.
        lost = self._weighted(removed, frontier, cut) if route == "stubs" else removed * self.settings.unrepeatable_loss
        if view.prompt.model.binds_thinking and route != "native":
            older, recent = view.thinking_in(0, cut), view.thinking_in(cut, len(view.prompt.history.blocks))
            removed += older + recent
            lost += older * self.settings.unrepeatable_loss + self._recent_thinking_lost(recent)
            start = start if view.thinking_in(0, start) == 0 else view.anchor
        return shape._replace(
            size=size - removed,
            intact=view.tokens(start) if route == "native" else view.cached_after_stubs(start, cut),
            lost=lost,
            fee_usd=removed * fee.input_mtok / 1e6,
            seconds=fee.seconds,
            kept=kept,
            misses=misses,
        )

    def summarize(
        self, cut: int, route: Route = "", copied: tuple[int, ...] | None = None, budget: float | None = None
    ) -> Edit:
        """By default on the cheaper of the cached and the fresh route."""
        view, history, written = self.view, self.view.prompt.history, self.settings.summary_tokens
        start = 0 if route == "native" else view.anchor
        kept = history.sums[cut].copied - history.sums[start].copied
        if copied is None and route != "native":
            copied = self._copied_in_long_chat(None if budget == inf else cut)
        if copied is not None:
            kept = sum(history.blocks[index].tokens for index in copied)
        read = view.tokens(cut) - view.tokens(start)
        removed = read - kept * view.scale - written - SUMMARY_FRAME_TOKENS
        shape = Edit("summarize", 0, view.tokens(start), cut, copied=copied, budget=budget)
        excerpts, misses = self._typical("summarize", removed, budget)
        if self.appraisal and budget is not None:
            selection = self.for_summary(shape)
            excerpts, misses = float(selection.tokens_by_block.sum()) * _WITH_ORIGINS, selection.misses
        removed -= excerpts
        lost = self._weighted(max(removed, 0), view.layout.frontier, cut)
        if view.prompt.model.binds_thinking and route != "native":
            removed += (recent := view.thinking_in(cut, len(history.blocks)))
            lost += self._recent_thinking_lost(recent)

        own_model = self.summary_fee is None
        fee = Fee() if route in ("local", "ready") else self.summary_fee
        costs: dict[Route, float] = {"fresh": summary_cost(view.prompt.model.prices, fee, read, written)}
        if route == "native":
            costs = {"native": self._cost_on_prefix(cut)}
        elif route in ("", "cached") and own_model and view.prompt.shares_prefix and self.sent_to >= cut:
            costs["cached"] = self._cost_on_prefix(self.sent_to)
        best = route if route in costs else min(costs, key=costs.__getitem__)
        seconds = written / SUMMARY_TOKENS_PER_SECOND if fee is None else fee.seconds
        chosen = route if route in ("local", "ready") else best
        return shape._replace(
            size=view.size - removed,
            route=chosen,
            lost=lost,
            fee_usd=costs[best],
            seconds=seconds,
            kept=excerpts,
            misses=misses,
        )

    def copied_tokens(self) -> float:
        """What a summary at the floor would keep verbatim."""
        view, history = self.view, self.view.prompt.history
        if (copied := self._copied_in_long_chat(None)) is not None:
            return sum([history.blocks[index].tokens for index in copied]) * view.scale
        return max(history.sums[self.floor].copied - history.sums[view.anchor].copied, 0) * view.scale

    def _copied_in_long_chat(self, cut: int | None) -> tuple[int, ...] | None:
        """Without a cut, what the last summary copied, which is as much as a typical one would."""
        view, layout = self.view, self.view.layout
        if layout.forced_window and (layout.id, cut) not in self._copied and has_outgrown(view):
            self._copied[layout.id, cut] = layout.copied if cut is None else thinned(view, cut, layout.forced_window)
        return self._copied.get((layout.id, cut))

    def _cost_on_prefix(self, end: int) -> float:
        model, tokens, written = self.view.prompt.model, self.view.tokens(end), self.settings.summary_tokens
        window = min(model.window, self.view.prompt.learned_window)
        if tokens > min(window - 3 * written, self.view.prompt.limit):
            return float("inf")
        hits = [hit for hit in self.hits if hit.tokens <= tokens]
        return float(model.prices.cost(expected_usage(hits, 0, 0, tokens + SUMMARY_FRAME_TOKENS, written)))

    def _weighted(self, removed: float, start: int, cut: int) -> float:
        if self.view.prompt.head.offers_recall:
            return removed
        sums = self.view.prompt.history.sums
        repeatable = min(max(sums[cut].repeatable_gain - sums[start].repeatable_gain, 0) * self.view.scale, removed)
        return repeatable + (removed - repeatable) * self.settings.unrepeatable_loss

    def _recent_thinking_lost(self, tokens: float) -> float:
        """Reasoning in mid-task is worth twice as much, which moves edits to where the user has just spoken."""
        at_user_turn = self.view.prompt.history.blocks[-1].is_users_turn
        return tokens * self.settings.unrepeatable_loss * (1 if at_user_turn else 2)

    def _pinned_by_tag(self, cut: int) -> bool:
        """Native clearing spares whole tools only."""
        history, spared = self.view.prompt.history, self.settings.pinned_tools
        indexes = range(self.view.layout.frontier, cut)
        return any(history.is_copied(i) and (call := history.callers[i]) and call.tool not in spared for i in indexes)
