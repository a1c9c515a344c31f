"""Sizes the edits that could be made, without making them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from cacheplan.planner.decide.horizon import summary_cost
from cacheplan.planner.protocols import Fee
from cacheplan.planner.request.prompt import PromptView
from cacheplan.planner.settings import Settings
from cacheplan.planner.state.records import Action, Layout
from cacheplan.providers.blocks import Kind
from cacheplan.providers.cache import Hit, expected_usage

Route = Literal["", "stubs", "blank", "cached", "fresh", "local", "native", "ready"]
"""Compress: `stubs`, `blank` placeholders or `native` clearing. Summarize: on the `cached` prefix, in a `fresh`
request, with the `local` summarizer, by `native` compaction, or with one that is `ready` from earlier."""

SUMMARY_FRAME_TOKENS = 80
SUMMARY_TOKENS_PER_SECOND = 100
_MIN_REMOVED_TOKENS = 2000
PLACEHOLDER_TOKENS = 5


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
    ready: Layout | None = None
    """A summary that was written between calls."""

    def edits(self) -> list[Edit]:
        """The optional edits worth pricing. Each cuts at the floor."""
        view, prompt = self.view, self.view.prompt
        if self.floor <= view.layout.cut:
            return []
        edits = []
        thinking = prompt.model.binds_thinking and self._thinking(self.floor, len(prompt.history.blocks)) > 0
        if not view.layout.cleared:
            edits.append(self.compress(self.floor))
        if prompt.clears and (thinking or view.layout.cleared) and not self._pinned_by_tag(self.floor):
            edits.append(self.compress(self.floor, "native"))
        if self.ready:
            edits.append(self.summarize(self.ready.cut, "ready"))
        elif self.can_summarize:
            edits.append(self.summarize(self.floor))
            if prompt.compacts and prompt.shares_prefix and self.summary_fee is None and not view.layout.cleared:
                edits.append(self.summarize(self.floor, "native"))
        size = view.size
        return [edit for edit in edits if edit.size <= size - _MIN_REMOVED_TOKENS and edit.intact < size]

    def stubs_would_remove(self, cut: int) -> float:
        view, layout = self.view, self.view.layout
        if cut <= layout.frontier:
            return 0.0
        sums = view.prompt.history.sums
        shrunk = layout.stubs_save(cut) - layout.stubs_save(layout.frontier) if layout.stubs else 0.0
        return max(sums[cut].gain - sums[layout.frontier].gain - shrunk, 0.0) * view.scale

    def compress(self, cut: int, route: Route = "") -> Edit:
        """By default with stubs, unless the provider is clearing results already."""
        route = route or ("native" if self.view.layout.cleared else "stubs")
        view, frontier = self.view, self.view.layout.frontier
        removed = self.stubs_would_remove(cut)
        if route != "stubs":
            results = (block for block in view.sent_blocks(frontier, cut) if block.kind == Kind.RESULT)
            removed = sum(max(block.tokens - PLACEHOLDER_TOKENS, 0) for block in results) * view.scale
        size = view.size
        if not removed:
            return Edit("compress", size, size, cut, route)
        start, fee = max(frontier, view.anchor), self.compress_fee if route == "stubs" else Fee()
        # A placeholder keeps none of the facts that a stub would, so nothing in it counts as easy to get back.
        lost = self._weighted(removed, frontier, cut) if route == "stubs" else removed * self.settings.unrepeatable_loss
        if view.prompt.model.binds_thinking and route != "native":
            removed += (older := self._thinking(0, cut)) + (
                recent := self._thinking(cut, len(view.prompt.history.blocks))
            )
            lost += older * self.settings.unrepeatable_loss + self._recent_thinking_lost(recent)
            start = start if self._thinking(0, start) == 0 else view.anchor
        return Edit(
            "compress",
            size - removed,
            view.tokens(start) if route == "native" else view.cached_after_stubs(start, cut),
            cut,
            route,
            lost,
            removed * fee.input_mtok / 1e6,
            fee.seconds,
        )

    def summarize(self, cut: int, route: Route = "", copied: tuple[int, ...] | None = None) -> Edit:
        """By default on the cheaper of the cached and the fresh route."""
        view, history, written = self.view, self.view.prompt.history, self.settings.summary_tokens
        start = 0 if route == "native" else view.anchor
        kept = history.sums[cut].copied - history.sums[start].copied
        if copied is not None:
            kept = sum(history.blocks[index].tokens for index in copied)
        read = view.tokens(cut) - view.tokens(start)
        removed = read - kept * view.scale - written - SUMMARY_FRAME_TOKENS
        lost = self._weighted(removed, view.layout.frontier, cut)
        if view.prompt.model.binds_thinking and route != "native":
            removed += (recent := self._thinking(cut, len(history.blocks)))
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
        return Edit(
            "summarize", view.size - removed, view.tokens(start), cut, chosen, lost, costs[best], seconds, copied
        )

    def _cost_on_prefix(self, end: int) -> float:
        model, tokens, written = self.view.prompt.model, self.view.tokens(end), self.settings.summary_tokens
        if tokens + 3 * written > min(model.window, self.view.prompt.limit + 3 * written):
            return float("inf")
        hits = [hit for hit in self.hits if hit.tokens <= tokens]
        return float(model.prices.cost(expected_usage(hits, 0, 0, tokens + SUMMARY_FRAME_TOKENS, written)))

    def _weighted(self, removed: float, start: int, cut: int) -> float:
        sums = self.view.prompt.history.sums
        repeatable = min(max(sums[cut].repeatable_gain - sums[start].repeatable_gain, 0) * self.view.scale, removed)
        return repeatable + (removed - repeatable) * self.settings.unrepeatable_loss

    def _thinking(self, start: int, end: int) -> float:
        """Tokens of thinking still sent in a range."""
        view, sums = self.view, self.view.prompt.history.sums
        start = max(start, view.thinking_from, view.layout.cut)
        return max(sums[end].thinking - sums[start].thinking, 0.0) * view.scale

    def _recent_thinking_lost(self, tokens: float) -> float:
        """Reasoning in mid-task is worth twice as much, which moves edits to where the user has just spoken."""
        at_user_turn = self.view.prompt.history.blocks[-1].kind == Kind.USER
        return tokens * self.settings.unrepeatable_loss * (1 if at_user_turn else 2)

    def _pinned_by_tag(self, cut: int) -> bool:
        """Native clearing spares whole tools only."""
        history, spared = self.view.prompt.history, self.settings.pinned_tools
        indexes = range(self.view.layout.frontier, cut)
        return any(history.is_copied(i) and (call := history.callers[i]) and call.tool not in spared for i in indexes)
