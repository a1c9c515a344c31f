"""Makes an edit: runs its specialist and derives the next layout."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

from cacheplan.errors import SpecialistError
from cacheplan.planner.edits import SUMMARY_FRAME_TOKENS, Edit, Editor
from cacheplan.planner.effects import Compress, NativeSummary, Steps, Summarize
from cacheplan.planner.history import STUB_LABEL_TOKENS
from cacheplan.planner.prompt import short_hash
from cacheplan.planner.protocols import RECALL_TOOL, CompressJob, Excerpt, SummaryJob
from cacheplan.planner.state import Layout
from cacheplan.planner.view import View
from cacheplan.providers.blocks import Block, Kind
from cacheplan.providers.tokens import estimate_tokens

_MIN_SHRUNK_TOKENS = 1000
_RELEVANT_SHARE = 0.25
_QUESTION_CHARS = 2000


class SpecialistRun(NamedTuple):
    task: str
    cost_usd: float
    error: str = ""


@dataclass(slots=True)
class Ledger:
    """What happened on the way to a plan."""

    call: int = 0
    notes: list[str] = field(default_factory=list)
    runs: list[SpecialistRun] = field(default_factory=list)
    local_only: bool = False
    """Paid specialists are backing off."""

    def failed(self, task: str, error: Exception) -> None:
        # Our own errors hold no prompt text; another library's might.
        cause = str(error) if isinstance(error, SpecialistError) else type(error).__name__
        self.runs.append(SpecialistRun(task, getattr(error, "cost_usd", 0.0), cause))
        self.notes.append(f"{task} failed ({cause}); the call goes on, and the specialist backs off")
        self.local_only = True


def apply(edit: Edit, editor: Editor, ledger: Ledger) -> Steps[View | None]:
    """None when the summarizer failed."""
    view = editor.view
    if edit.action == "compress":
        return (yield from _compress(edit, view, ledger))
    written = editor.ready if edit.route == "ready" else (yield from write_summary(edit, editor, ledger))
    return None if written is None else with_summary(view, written, edit.copied, ledger)


def _compress(edit: Edit, view: View, ledger: Ledger) -> Steps[View]:
    history, layout = view.prompt.history, view.layout
    indexes = [
        i
        for i in range(layout.frontier, edit.cut)
        if history.blocks[i].kind == Kind.RESULT and not history.is_copied(i)
    ]
    if edit.route == "stubs":
        spared = _still_needed(view, edit.cut)
        worth = [i for i in indexes if history.sums[i + 1].gain > history.sums[i].gain and i not in spared]
        stubs = yield from shorten(
            view, {i: history.stub_tokens(history.blocks[i].tokens) for i in worth}, "old", ledger
        )
    else:
        # The provider clears what it is sent, and that must stay as it was for thinking to stay valid.
        texts = {i: layout.stubs.get(i, ("",))[0] if edit.route == "native" else "[cleared]" for i in indexes}
        stubs = {i: (text, max(history.blocks[i].tokens - 5, 0)) for i, text in texts.items()}
    batch = _batch(view, edit.cut, ledger, sum(saved for _, saved in stubs.values()))
    if edit.route == "native":
        return _derived(
            view, min(stubs, default=edit.cut), edit.cut, stubs=layout.stubs | stubs, cleared=edit.cut, **batch
        )
    return with_stubs(view, stubs, edit.cut, **batch)


def shrink_new_results(view: View, ledger: Ledger) -> Steps[View]:
    """Edits to results that have never been sent, which cost no cache."""
    prompt, history = view.prompt, view.prompt.history
    if not history.turns or not (prompt.queries or history.referents or history.settings.shrink_on_entry):
        return view
    stubs: dict[int, tuple[str, float]] = {}
    for index in range(history.turns[-1], len(history.blocks)):
        block = history.blocks[index]
        if block.kind != Kind.RESULT or not block.replaceable or block.media_bytes or index in view.layout.stubs:
            continue
        if (referent := history.referents.get(index)) is not None and view.layout.hides(referent):
            original = history.blocks[referent]
            stubs[index] = (
                _storable(f"{block.text}\n[The earlier result was removed, so here it is again.]\n{original.text}"),
                -original.tokens,
            )
        elif block.tokens < _MIN_SHRUNK_TOKENS or history.is_copied(index) or _was_removed(view, block):
            continue
        elif query := prompt.queries.get(block.call_id):
            stubs |= yield from shorten(view, {index: block.tokens * _RELEVANT_SHARE}, "relevant", ledger, query)
        elif history.settings.shrink_on_entry:
            stubs |= yield from shorten(view, {index: block.tokens}, "lossless", ledger)
    return with_stubs(view, stubs, max(stubs) + 1) if stubs else view


def shorten(
    view: View,
    budgets: Mapping[int, float],
    mode: Literal["old", "lossless", "relevant"],
    ledger: Ledger,
    question: str = "",
    must_fit: bool = False,
) -> Steps[dict[int, tuple[str, float]]]:
    """By block, a labelled replacement of about its budget in tokens, and what that saves."""
    history = view.prompt.history
    pairs = [(history.blocks[index], history.callers[index]) for index in budgets]
    # A block's size can be exact, while compressors count in estimates.
    ratios = [
        block.tokens / max(estimate_tokens(block.text), 1) if view.prompt.sizes_are_exact else 1.0 for block, _ in pairs
    ]
    excerpts = [
        Excerpt(block.text, budget / ratio, *((call.tool, call.text) if call else ()))
        for (block, call), budget, ratio in zip(pairs, budgets.values(), ratios, strict=True)
    ]
    texts = (yield from run_compressor(CompressJob(mode, excerpts, question, must_fit), ledger)) if excerpts else ()
    stubs = {}
    for index, (block, _), text, ratio in zip(budgets, pairs, texts, ratios, strict=True):
        if text == block.text and not block.media_bytes and mode != "old":
            continue
        # A replay charges a stub its whole budget, so that it need not write the text.
        by_budget = not block.text or (view.prompt.sizes_are_exact and mode == "old")
        tokens = (budgets[index] if by_budget else estimate_tokens(text) * ratio) + STUB_LABEL_TOKENS
        if tokens < block.tokens or block.media_bytes:
            label = "" if mode == "lossless" else _label(view, block)
            stubs[index] = _storable(label + text), block.tokens - tokens
    return stubs


def run_compressor(job: CompressJob, ledger: Ledger) -> Steps[Sequence[str]]:
    """The local compressor stands in for one that fails."""
    if not ledger.local_only:
        try:
            done = yield Compress(job, local=False)
            if problem := _unusable(job, done.texts):
                raise SpecialistError(problem, done.cost_usd)
            ledger.runs.append(SpecialistRun("compress", done.cost_usd))
            return list(done.texts)
        except Exception as error:
            ledger.failed("compress", error)
    return list((yield Compress(job, local=True)).texts)


def _unusable(job: CompressJob, texts: Sequence[str]) -> str:
    if len(texts) != len(job.excerpts) or not all(isinstance(text, str) for text in texts):
        return "it did not return one text for each excerpt"
    pairs = [(excerpt.text, text) for excerpt, text in zip(job.excerpts, texts, strict=True) if excerpt.text.strip()]
    if any(len(text) > len(original) + 200 for original, text in pairs):
        return "its result was larger than its input"
    # One old result may hold nothing worth keeping, but not a whole batch of them.
    empty = [not text.strip() for _, text in pairs]
    return "its result was empty" if any(empty) and (job.mode != "old" or all(empty)) else ""


def write_summary(edit: Edit, editor: Editor, ledger: Ledger) -> Steps[Layout | None]:
    """A layout that holds only the summary and what its writer saw."""
    view, cut, route = editor.view, edit.cut, edit.route
    history, layout = view.prompt.history, view.layout
    covered = 0 if layout.native_summary else layout.cut  # a native summary is opaque to any other writer
    unread = [*history.blocks[covered : layout.cut], *view.sent_blocks(layout.cut, cut)]
    seen, max_tokens = max(cut, editor.sent_to), int(editor.settings.summary_tokens / view.scale)
    job = SummaryJob(history.blocks[:cut], covered, layout.summary, max_tokens, unread, [*view.sent_blocks(cut, seen)])
    on_prefix = route in ("cached", "native")
    end = editor.sent_to if route == "cached" else cut
    read = view.tokens(end) - (0 if on_prefix else view.tokens(view.anchor))
    replaced = view.tokens(cut) - view.tokens(view.anchor)
    reads = [at for at in editor.cached_at if at <= end][-1:]
    try:
        done = yield Summarize(job, route, view, end, reads, read, editor.notes)
        native = isinstance(done, NativeSummary)
        if not (done.messages if native else done.text.strip()):
            raise SpecialistError("the summary was empty", done.cost_usd)
        tokens = done.tokens / view.scale if native else estimate_tokens(done.text)
        if view.prompt.sizes_are_exact:
            tokens = editor.settings.summary_tokens
        if tokens * view.scale >= max(replaced, editor.settings.summary_tokens * 1.5):
            raise SpecialistError("the summary was larger than what it replaces", done.cost_usd)
    except Exception as error:
        ledger.failed("summarize", error)
        return None
    ledger.runs.append(SpecialistRun("summarize", done.cost_usd))
    return Layout(
        seen=seen,
        seen_chain=history.chain[seen],
        seen_head=view.prompt.head.digest if on_prefix else "",
        cut=cut,
        summary="" if native else _storable(done.text),
        native_summary=tuple(done.messages) if native else (),
        summary_saves=-tokens,
        generation=layout.generation + 1,
    )


def with_summary(view: View, written: Layout, copied: tuple[int, ...] | None, ledger: Ledger) -> View:
    history, layout, cut = view.prompt.history, view.layout, written.cut
    start = 0 if written.native_summary else view.anchor
    if copied is None:
        referents = {referent for at, referent in history.referents.items() if referent < cut <= at}
        dropped = {i for i in range(start, cut) if history.blocks[i].media_bytes and layout.hides(i)}
        copied = tuple(i for i in range(start, cut) if (history.is_copied(i) and i not in dropped) or i in referents)
    kept = sum(history.blocks[index].tokens for index in copied) + SUMMARY_FRAME_TOKENS
    saves = history.ends[cut] - history.ends[start] - kept + written.summary_saves
    removed = (view.tokens(cut) - view.tokens(start)) / view.scale - kept + written.summary_saves
    # Only a native summary keeps later thinking valid, and only if the last one's copies are not taken from before it.
    edited = view if written.native_summary and layout.copied_at <= cut else _without_bound_thinking(view)
    return _derived(
        edited,
        start,
        len(history.blocks) if written.native_summary else written.seen,
        seen_head=written.seen_head or layout.seen_head,
        start=start,
        cut=cut,
        summary=written.summary,
        native_summary=written.native_summary,
        copied=copied,
        copied_at=(
            history.turn_ends[-1]
            if history.blocks[history.turn_ends[-1] - 1].kind == Kind.ASSISTANT
            else len(history.blocks)
        )
        if written.native_summary
        else 0,
        live_from=_live_from(history.blocks, cut),
        summary_saves=saves,
        generation=written.generation,
        stubs={index: stub for index, stub in layout.stubs.items() if index >= cut or index < start},
        cleared=layout.cleared if layout.cleared > cut else 0,
        **_batch(view, cut, ledger, removed) | {"removed_from": layout.cut},
    )


def with_stubs(view: View, stubs: Mapping[int, tuple[str, float]], seen: int, **changes: Any) -> View:
    history = view.prompt.history
    first = min(stubs, default=len(history.blocks))
    if history.sums[-1].thinking > history.sums[first].thinking:
        view = _without_bound_thinking(view)
    return _derived(view, first, seen, stubs={**view.layout.stubs, **stubs}, **changes)


def latest_question(blocks: Sequence[Block]) -> str:
    return next((block.text[-_QUESTION_CHARS:] for block in reversed(blocks) if block.kind == Kind.USER), "")


def _derived(view: View, first_changed: int, seen: int, **changes: Any) -> View:
    layout, chain = view.layout, view.prompt.history.chain
    seen = max(seen, layout.seen)
    new_stubs = [text for index, (text, _) in changes["stubs"].items() if index >= first_changed]
    content = (changes.get("summary", ""), str(changes.get("native_summary")), str(changes.get("copied")), *new_stubs)
    layout_id = short_hash(layout.id, chain[seen], changes.get("seen_head", ""), str(first_changed), *content)
    epochs = (*(epoch for epoch in layout.epochs if epoch[0] < first_changed), (first_changed, layout_id))
    return replace(
        view, layout=replace(layout, id=layout_id, seen=seen, seen_chain=chain[seen], epochs=epochs, **changes)
    )


def _batch(view: View, cut: int, ledger: Ledger, removed: float) -> dict[str, Any]:
    return {
        "frontier": max(cut, view.layout.frontier),
        "made_at": len(view.prompt.history.blocks),
        "made_on_call": ledger.call,
        "removed_from": view.layout.frontier,
        "removed": removed,
    }


def _without_bound_thinking(view: View) -> View:
    """All of it: the blocks that are sent must form one unbroken run."""
    return replace(view, thinking_from=len(view.prompt.history.blocks)) if view.prompt.model.binds_thinking else view


def _still_needed(view: View, cut: int) -> set[int]:
    """Results that a kept one points at, and the latest copy of each that the agent fetched again."""
    history, layout = view.prompt.history, view.layout
    needed = {referent for at, referent in history.referents.items() if at >= cut}
    gone = {history.blocks[index].text for index in (*layout.stubs, *range(layout.start, layout.cut))} - {""}
    later = enumerate(history.blocks[layout.made_at :], layout.made_at)
    return needed | set({block.text: index for index, block in later if block.text in gone}.values())


def _was_removed(view: View, block: Block) -> bool:
    blocks, layout = view.prompt.history.blocks, view.layout
    return any(blocks[index].text == block.text for index in (*layout.stubs, *range(layout.start, layout.cut)))


def _live_from(blocks: Sequence[Block], cut: int) -> int:
    """The start of the last user turn, if the summary covers it."""
    last = next((index for index in range(len(blocks) - 1, -1, -1) if blocks[index].kind == Kind.USER), cut)
    if last >= cut:
        return cut
    while last and blocks[last - 1].kind == Kind.USER:
        last -= 1
    return last


def _label(view: View, block: Block) -> str:
    what = (
        "Attachment removed"
        if block.kind != Kind.RESULT
        else f"Result shortened from {block.tokens * view.scale:,.0f} tokens"
    )
    recall = f" Whole text: {RECALL_TOOL} id {block.handle}." if view.prompt.head.offers_recall else ""
    return f"[{what} to save context; not the full content.{recall}]\n"


def _storable(text: str) -> str:
    """Tool output can hold lone surrogates, which JSON stores refuse."""
    return text if text.isascii() else text.encode(errors="replace").decode()
