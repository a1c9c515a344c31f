"""Derives the next layout from an edit whose text has been written."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from cacheplan.planner.decide.candidates import SUMMARY_FRAME_TOKENS
from cacheplan.planner.log import PlanLog
from cacheplan.planner.request.prompt import PromptView, has_media, short_hash
from cacheplan.planner.state.quotations import Quotation
from cacheplan.planner.state.records import Layout
from cacheplan.providers.blocks import Block, Kind

_IN_ID = ("summary", "excerpts", "native_summary", "copied", "turn_notes", "thinking_to")


def with_summary(
    view: PromptView, written: Layout, copied: tuple[int, ...] | None, log: PlanLog, start: int, **changes: Any
) -> PromptView:
    """The view with `written` in place of the blocks from `start` to its cut. It leaves bound thinking as it is."""
    history, layout, cut = view.prompt.history, view.layout, written.cut
    if copied is None:
        referents = {referent for at, referent in history.referents.items() if referent < cut <= at}
        dropped = {i for i in range(start, cut) if has_media(history.blocks[i]) and layout.hides(i)}
        copied = tuple(i for i in range(start, cut) if (history.is_copied(i) and i not in dropped) or i in referents)
    kept = sum(history.blocks[index].tokens for index in copied) + SUMMARY_FRAME_TOKENS
    saves = history.ends[cut] - history.ends[start] - kept + written.summary_saves
    removed = (view.tokens(cut) - view.tokens(start)) / view.scale - kept + written.summary_saves
    fields = {
        "seen_head": written.seen_head or layout.seen_head,
        "start": start,
        "cut": cut,
        "summary": written.summary,
        "excerpts": written.excerpts,
        "native_summary": written.native_summary,
        "copied": copied,
        "copied_at": 0,
        "live_from": _live_from(history.blocks, cut),
        "summary_saves": saves,
        "generation": written.generation,
        "stubs": {index: stub for index, stub in layout.stubs.items() if index >= cut or index < start},
        "turn_notes": {index: note for index, note in layout.turn_notes.items() if index >= cut},
        "cleared": layout.cleared if layout.cleared > cut else 0,
        **batch(view, cut, log, removed),
        "removed_from": layout.cut,
    }
    return derived(view, start, written.seen, **fields | changes)


def with_stubs(view: PromptView, stubs: Mapping[int, tuple[Quotation, float]], seen: int, **changes: Any) -> PromptView:
    """The view with those blocks replaced. `seen` is how much of the history the compressor saw."""
    history = view.prompt.history
    first = min(stubs, default=len(history.blocks))
    if history.sums[-1].thinking > history.sums[first].thinking:
        view = without_bound_thinking(view)
    return derived(view, first, seen, stubs={**view.layout.stubs, **stubs}, **changes)


def derived(view: PromptView, first_changed: int, seen: int, **changes: Any) -> PromptView:
    """The view under a new layout, whose id stands for all that went into it."""
    layout, chain = view.layout, view.prompt.history.chain
    seen = max(seen, layout.seen)
    new_stubs = [text for index, (text, _) in changes["stubs"].items() if index >= first_changed]
    content = map(str, (*map(changes.get, _IN_ID), *new_stubs))
    layout_id = short_hash(layout.id, chain[seen], changes.get("seen_head", ""), str(first_changed), *content)
    epochs = (*(epoch for epoch in layout.epochs if epoch[0] < first_changed), (first_changed, layout_id))
    return replace(
        view, layout=replace(layout, id=layout_id, seen=seen, seen_chain=chain[seen], epochs=epochs, **changes)
    )


def batch(view: PromptView, cut: int, log: PlanLog, removed: float) -> dict[str, Any]:
    """The fields of a layout by which re-fetches after this edit are counted."""
    return {
        "frontier": max(cut, view.layout.frontier),
        "made_at": len(view.prompt.history.blocks),
        "made_on_call": log.call,
        "removed_from": view.layout.frontier,
        "removed": removed,
    }


def without_bound_thinking(view: PromptView) -> PromptView:
    """All of it: the blocks that are sent must form one unbroken run."""
    return replace(view, thinking_from=len(view.prompt.history.blocks)) if view.prompt.model.binds_thinking else view


def _live_from(blocks: Sequence[Block], cut: int) -> int:
    """The start of the last user turn, if the summary covers it."""
    last = next((index for index in range(len(blocks) - 1, -1, -1) if blocks[index].kind == Kind.USER), cut)
    if last >= cut:
        return cut
    while last and blocks[last - 1].kind == Kind.USER:
        last -= 1
    return last
