"""Watches what an edit does to an agent: whether it fetches again what was removed, or starts to loop."""

from bisect import bisect_right
from collections import Counter
from itertools import accumulate

from cacheplan.cost_models.loss import HARSH, STANDARD
from cacheplan.planner.call import CallInProgress
from cacheplan.planner.effects import Routine, Watch
from cacheplan.planner.log import SpecialistRun
from cacheplan.planner.request.history import History
from cacheplan.planner.state.conversation import BACK_OFF_CALLS
from cacheplan.planner.state.records import Layout
from cacheplan.planner.state.stats import AccountStats
from cacheplan.providers.blocks import Kind

CALLS_WATCHED = 8
_LOOP_WINDOW_CALLS = 12
_SAMPLE_CHARS = 64


def learn_from_last_edit(call: CallInProgress) -> Routine[None]:
    """Raises the price of loss by what was fetched again, and stops edits after a loop."""
    history, layout, step, context, log = call.view.prompt.history, call.view.layout, call.step, call.context, call.log
    since_edit = step.pace.calls - layout.made_on_call if layout.removed > 0 else -1
    if since_edit == CALLS_WATCHED:
        _count_refetches(history, layout, step.scale, context.stats)
    if context.monitored:
        label, cost_usd = yield Watch(history.blocks, step.verdict)
        step.verdict = label or step.verdict
        if cost_usd:
            log.runs.append(SpecialistRun("classify", cost_usd))
        if label == "loop" and 0 < since_edit <= _LOOP_WINDOW_CALLS and step.edits_from_call <= step.pace.calls:
            step.edits_from_call = step.pace.calls + 2 * BACK_OFF_CALLS
            context.stats.refetched(HARSH.refetched_share * layout.removed, 0, layout.removed)


def sample_of(text: str) -> str:
    """The middle of a text, by which it is recognised. Empty for one that is too short."""
    start = (len(text) - _SAMPLE_CHARS) // 2
    return text[start : start + _SAMPLE_CHARS] if start >= 0 else ""


def _count_refetches(history: History, layout: Layout, scale: float, stats: AccountStats) -> None:
    """Results since the last batch that repeat what it removed, less what the agent repeated anyway before it."""
    blocks, callers = history.blocks, history.callers
    removed = [index for index in range(layout.removed_from, layout.frontier) if layout.hides(index)]
    text, ends = "\0".join(blocks[i].text for i in removed), list(accumulate(len(blocks[i].text) + 1 for i in removed))

    def split(start: int, end: int) -> tuple[list[tuple[int, float]], float]:
        """Of each repeat, the block that it repeats and its tokens. And the tokens of the other results."""
        results = [(block, sample_of(block.text)) for block in blocks[start:end] if block.kind == Kind.RESULT]
        places = [(text.find(sample) if sample else -1, block.tokens) for block, sample in results]
        repeats = [(removed[bisect_right(ends, at)], tokens) for at, tokens in places if at >= 0]
        return repeats, sum(tokens for at, tokens in places if at < 0)

    (earlier, new_before), (repeats, new) = split(layout.frontier, layout.made_at), split(layout.made_at, len(blocks))
    habit = new / (new_before + 1)
    tokens = sum(tokens for _, tokens in repeats) - habit * sum(tokens for _, tokens in earlier)
    stats.refetched(max(tokens, 0) * scale, max(len(repeats) - habit * len(earlier), 0), layout.removed * scale)
    again = {index for index, _ in repeats}
    by_tool = [(call.tool, index in again) for index in removed if (call := callers[index])]
    seen = Counter(tool for tool, was_fetched in by_tool if was_fetched)
    for tool, count in Counter(tool for tool, _ in by_tool).items():
        stats.values.refetched(tool, count * STANDARD.refetched_share, seen[tool])
