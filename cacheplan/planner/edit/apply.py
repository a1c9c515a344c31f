"""Makes an edit: picks what it covers and runs its specialist."""

from dataclasses import replace
from typing import Any

from cacheplan.errors import LateError, SpecialistError
from cacheplan.planner.decide.candidates import PLACEHOLDER_TOKENS, Candidates, Edit
from cacheplan.planner.edit import native
from cacheplan.planner.edit.excerpts import excerpts_of, note_for
from cacheplan.planner.edit.layouts import batch, with_stubs, with_summary, without_bound_thinking
from cacheplan.planner.edit.stubs import shorten
from cacheplan.planner.effects import NativeSummary, Routine, Summarize
from cacheplan.planner.log import PlanLog, SpecialistRun
from cacheplan.planner.protocols import RECALL_TOOL, SummaryJob
from cacheplan.planner.request.prompt import PromptView
from cacheplan.planner.state.quotations import Quotation, as_quotation, spelled_out
from cacheplan.planner.state.records import Layout
from cacheplan.providers.blocks import Block, Kind, text_block

_MIN_SHRUNK_TOKENS = 1000
_RELEVANT_SHARE = 0.25
_QUOTED_BLOCKS = 2000


def apply(edit: Edit, candidates: Candidates, log: PlanLog) -> Routine[PromptView | None]:
    """None when the summarizer failed or is late."""
    view = candidates.view
    if edit.budget is not None:
        yield from candidates.appraise()
    if edit.action == "compress":
        return (yield from _compress(edit, candidates, log))
    excerpts, tokens = excerpts_of(view, {} if edit.budget is None else candidates.for_summary(edit).spans())
    kept = spelled_out(excerpts, view.prompt.history.blocks)
    written = candidates.ready if edit.route == "ready" else (yield from write_summary(edit, candidates, log, kept))
    if written is None:
        return None
    written = replace(written, excerpts=excerpts, summary_saves=written.summary_saves - tokens)
    if written.native_summary:
        return native.with_compaction(view, written, edit.copied, log)
    return without_bound_thinking(with_summary(view, written, edit.copied, log, view.anchor))


def _compress(edit: Edit, candidates: Candidates, log: PlanLog) -> Routine[PromptView]:
    view = candidates.view
    history, layout = view.prompt.history, view.layout
    if edit.route == "stubs":
        return (yield from _stub(edit, candidates, log))
    results = (i for i in range(layout.frontier, edit.cut) if history.blocks[i].kind == Kind.RESULT)
    indexes = [i for i in results if not (history.is_copied(i) or history.blocks[i].is_data)]
    if edit.route == "native":
        return native.clear_results(view, indexes, edit.cut, log)
    indexes = indexes if edit.only is None else sorted(edit.only)
    stubs = {i: ("[cleared]", max(history.blocks[i].tokens - PLACEHOLDER_TOKENS, 0)) for i in indexes}
    return with_stubs(view, stubs, edit.cut, **batch(view, edit.cut, log, sum(saved for _, saved in stubs.values())))


def _stub(edit: Edit, candidates: Candidates, log: PlanLog) -> Routine[PromptView]:
    view, stub_batch = candidates.view, candidates.stub_batch(edit)
    taken = stub_batch.taken(None if edit.budget is None else candidates.appraisal, edit.budget or 0.0)
    keep, notes, blocks = (
        taken.selection.spans() if taken.selection else {},
        dict(view.layout.turn_notes),
        view.prompt.history.blocks,
    )
    stubs = yield from shorten(view, taken.stubs, "old", log, keep=keep)
    thinking_from = len(blocks) if view.prompt.model.binds_thinking else max(view.thinking_from, stub_batch.thinking_to)
    for turn in taken.turns:
        note, tokens = note_for(view, turn, keep)
        notes[turn.start] = turn.stop, note
        for index in turn:
            is_dropped_anyway = blocks[index].kind == Kind.THINKING and index < thinking_from
            stubs[index] = "", blocks[index].tokens * (not is_dropped_anyway) - tokens * (index == turn.start)
    record = batch(view, edit.cut, log, taken.removed / view.scale)
    edited = with_stubs(view, stubs, edit.cut, turn_notes=notes, thinking_to=stub_batch.thinking_to, **record)
    return replace(edited, thinking_from=max(edited.thinking_from, stub_batch.thinking_to))


def shrink_new_results(view: PromptView, log: PlanLog) -> Routine[PromptView]:
    """Edits to results that have never been sent, which cost no cache."""
    prompt, history = view.prompt, view.prompt.history
    stubs: dict[int, tuple[Quotation, float]] = {}
    for index in range(history.turns[-1], len(history.blocks)):
        block = history.blocks[index]
        if block.kind != Kind.RESULT or not block.replaceable or block.media_bytes or index in view.layout.stubs:
            continue
        if (referent := history.referents.get(index)) is not None and view.layout.hides(referent):
            original = history.blocks[referent]
            again = "\n[The earlier result was removed, so here it is again.]\n"
            stubs[index] = ((index, 0, len(block.text)), again, (referent, 0, len(original.text))), -original.tokens
        elif block.tokens < _MIN_SHRUNK_TOKENS or history.is_copied(index) or _was_removed(view, block):
            continue
        elif (call := history.callers[index]) and call.tool == RECALL_TOOL:
            continue  # the model asked for it as it is, and its stub would be a copy in the store
        elif query := prompt.queries.get(block.call_id):
            stubs |= yield from shorten(view, {index: block.tokens * _RELEVANT_SHARE}, "relevant", log, query)
        elif history.settings.shrink_on_entry:
            stubs |= yield from shorten(view, {index: block.tokens}, "lossless", log)
    return with_stubs(view, stubs, max(stubs) + 1) if stubs else view


def write_summary(edit: Edit, candidates: Candidates, log: PlanLog, excerpts: str = "") -> Routine[Layout | None]:
    """A layout that holds only the summary and what its writer saw."""
    view, cut, route = candidates.view, edit.cut, edit.route
    if log.summary_pending and route != "local":
        return None
    history, layout = view.prompt.history, view.layout
    covered = 0 if layout.native_summary else layout.cut  # a native summary is opaque to any other writer
    unread = [*history.blocks[covered : layout.cut], *view.sent_blocks(layout.cut, cut)]
    seen, max_tokens = max(cut, candidates.sent_to), int(candidates.settings.summary_tokens / view.scale)
    kept = [*(text_block(Kind.RESULT, one, 0.0) for one in excerpts.split("\n\n[")[1:]), *view.sent_blocks(cut, seen)]
    job = SummaryJob(history.blocks[:cut], covered, view.spelled.summary, max_tokens, unread, kept)
    on_prefix = route in ("cached", "native")
    end = candidates.sent_to if route == "cached" else cut
    read = view.tokens(end) - (0 if on_prefix else view.tokens(view.anchor))
    replaced = view.tokens(cut) - view.tokens(view.anchor)
    reads = [at for at in candidates.cached_at if at <= end][-1:]
    least_replaced = max(replaced, candidates.settings.summary_tokens * 1.5)
    budget = candidates.settings.summary_tokens
    # The history may have grown by the time that a late summary arrives.
    record = Layout(
        seen=seen,
        seen_chain=history.chain[seen],
        seen_head=view.prompt.head.digest if on_prefix else "",
        cut=cut,
        generation=layout.generation + 1,
    )

    def as_layout(done: Any) -> Layout:
        if isinstance(done, NativeSummary):
            written = native.compaction_layout(record, done, view.scale)
        elif done.text.strip():
            tokens = view.prompt.sizes.of_summary(done.text, budget)
            sources = {index: history.blocks[index] for index in range(seen)[::-1][:_QUOTED_BLOCKS]}
            written = replace(record, summary=as_quotation(done.text, sources), summary_saves=-tokens)
        else:
            raise SpecialistError("the summary was empty", done.cost_usd)
        if -written.summary_saves * view.scale >= least_replaced:
            raise SpecialistError("the summary was larger than what it replaces", done.cost_usd)
        return written

    try:
        done = yield Summarize(job, route, view, end, reads, read, candidates.notes, as_layout)
        written = as_layout(done)
    except LateError:
        log.summary_pending = True
        log.notes.append("the summary is not ready; it is finished in the background, for a later call")
        return None
    except Exception as error:
        log.failed("summarize", error)
        return None
    log.runs.append(SpecialistRun("summarize", done.cost_usd))
    return written


def _was_removed(view: PromptView, block: Block) -> bool:
    blocks, layout = view.prompt.history.blocks, view.layout
    return any(blocks[index].text == block.text for index in (*layout.stubs, *range(layout.start, layout.cut)))
