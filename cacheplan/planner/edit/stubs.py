"""Makes stubs: runs a compressor over blocks, checks its answer, and writes the label that starts each stub."""

from collections.abc import Mapping, Sequence
from typing import Literal

from cacheplan.errors import SpecialistError
from cacheplan.planner.effects import Compress, Routine, paced
from cacheplan.planner.log import PlanLog, SpecialistRun
from cacheplan.planner.protocols import RECALL_TOOL, CompressJob, Excerpt
from cacheplan.planner.request.history import STUB_LABEL_TOKENS
from cacheplan.planner.request.prompt import PromptView
from cacheplan.planner.state.quotations import Quotation, as_quotation
from cacheplan.planner.value.essentials import is_repeatable
from cacheplan.planner.value.passages import Span, excerpt
from cacheplan.planner.value.surroundings import with_surroundings
from cacheplan.providers.blocks import Block, Kind

_QUESTION_CHARS, _QUESTION_BLOCKS = 2000, 6


def shorten(
    view: PromptView,
    budgets: Mapping[int, float],
    mode: Literal["old", "lossless", "relevant"],
    log: PlanLog,
    question: str = "",
    must_fit: bool = False,
    keep: Mapping[int, Sequence[Span]] = {},
) -> Routine[dict[int, tuple[Quotation, float]]]:
    """By block, a labelled replacement of about its budget in tokens, with the spans to `keep`, and what it saves."""
    history, sizes = view.prompt.history, view.prompt.sizes

    def excerpt_of(index: int) -> Excerpt:
        block, call = history.blocks[index], history.callers[index]
        # Data may stand before the question that it was retrieved for.
        around = history.blocks[max(index - _QUESTION_BLOCKS, 0) : index + _QUESTION_BLOCKS * block.is_data]
        asked = latest_question([one for one in around if one.message <= block.message]) if mode == "old" else ""
        origin = (call.tool, call.text) if call else ("", "")
        kept = with_surroundings(block.text, keep.get(index, ()))
        return Excerpt(block.text, budgets[index] / sizes.per_estimate(block), *origin, asked, kept)

    def stub_of(index: int) -> tuple[Quotation, float] | None:
        block, text = history.blocks[index], texts[index]
        if text == block.text and not block.media_bytes and mode != "old":
            return None
        if lacking := [(start, end) for start, end in keep.get(index, ()) if block.text[start:end] not in text]:
            text += "\n" + excerpt(block.text, lacking)
        tokens = sizes.of_stub(text, block, budgets[index]) + STUB_LABEL_TOKENS
        if tokens >= block.tokens and not block.media_bytes:
            return None
        label = "" if mode == "lossless" else _label(view, index)
        before, after = _margins(history.blocks, index)
        return (before + label, *as_quotation(text, {index: block}), *after), block.tokens - tokens

    if not budgets:
        return {}
    job = CompressJob(mode, (yield from paced(excerpt_of, budgets)), question, must_fit)
    texts = dict(zip(budgets, (yield from run_compressor(job, log)), strict=True))
    stubs = yield from paced(stub_of, budgets)
    return {index: stub for index, stub in zip(budgets, stubs, strict=True) if stub}


def run_compressor(job: CompressJob, log: PlanLog) -> Routine[Sequence[str]]:
    """The local compressor stands in for one that fails."""
    if not log.local_only:
        try:
            done = yield Compress(job, local=False)
            if problem := _unusable(job, done.texts):
                raise SpecialistError(problem, done.cost_usd)
            log.runs.append(SpecialistRun("compress", done.cost_usd))
            return list(done.texts)
        except Exception as error:
            log.failed("compress", error)
    return list((yield Compress(job, local=True)).texts)


def latest_question(blocks: Sequence[Block]) -> str:
    return next((block.text[-_QUESTION_CHARS:] for block in reversed(blocks) if block.kind == Kind.USER), "")


def _unusable(job: CompressJob, texts: Sequence[str]) -> str:
    if len(texts) != len(job.excerpts) or not all(isinstance(text, str) for text in texts):
        return "it did not return one text for each excerpt"
    pairs = [(excerpt.text, text) for excerpt, text in zip(job.excerpts, texts, strict=True) if excerpt.text.strip()]
    if any(len(text) > len(original) + 200 for original, text in pairs):
        return "its result was larger than its input"
    # One old result may hold nothing worth keeping, but not a whole batch of them.
    empty = [not text.strip() for _, text in pairs]
    return "its result was empty" if any(empty) and (job.mode != "old" or all(empty)) else ""


def _margins(blocks: Sequence[Block], index: int) -> tuple[str, list[str]]:
    """What sets a stub of data apart from the user's words in the same message."""
    block = blocks[index]
    first, last = (
        not any(one.message == block.message for one in blocks[at : at + 1]) for at in (index - 1, index + 1)
    )
    return "\n\n" * (block.is_data and not first), ["\n[End of the data.]\n"] * (block.is_data and not last)


def _label(view: PromptView, index: int) -> str:
    """What was there, and how to get it back."""
    history = view.prompt.history
    block, call = history.blocks[index], history.callers[index]
    is_result = block.kind == Kind.RESULT
    if view.prompt.head.offers_recall and is_result:
        rest = f"Whole text: {RECALL_TOOL} id {block.handle}."
    elif call and is_repeatable(call, history):
        rest = "Repeat the call to see all of it."
    elif block.is_data:
        rest = "Ask or look it up again if you need the rest."
    else:
        rest = "To see all of it, repeat the call only if that is safe." if is_result else "Ask if you need it."
    what = "Attachment removed"
    if is_result:
        what = f"{'Data' if block.is_data else 'Result'} shortened from {block.tokens * view.scale:,.0f} tokens"
    return f"[{what} to save context. {rest}]\n"
