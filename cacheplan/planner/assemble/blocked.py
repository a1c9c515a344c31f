"""Finds text that repeats but cannot be cached, because of how it was written. Only its author can fix that."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from cacheplan.planner.assemble.lines import Lines, common_start
from cacheplan.planner.assemble.splits import RecentTexts
from cacheplan.planner.assemble.system import UNDECLARED
from cacheplan.planner.call import Decision
from cacheplan.planner.decide.markers import RESTLESS_CALLS, first_changed
from cacheplan.planner.request.reader import ParsedRequest
from cacheplan.planner.state.stats import AccountStats
from cacheplan.providers.blocks import Block, Kind

CALLS_TO_BE_SURE = 3
MOST_BLOCKS = 64
_ASSEMBLE_SYSTEM = (
    "write the system prompt as `cacheplan.assemble(changing=..., fixed=...)`, with `cacheplan.data(...)` around any "
    "retrieved text"
)
_ASSEMBLE_MESSAGE = "write the message as `cacheplan.assemble(question=question, document=document)`"
_OWN_PART = "give the text that changes a part of its own"
_SAME_TOOLS = "send the same `tools` on every call"
_UNSTORED = "pass `store=False`, or send the text as a developer message in `input`"


class Blocked(NamedTuple):
    """Repeated text that one call pays for in full."""

    place: str
    """Such as "the system prompt"."""
    problem: str
    tokens: float
    remedy: str


class Difference(NamedTuple):
    """Where a request's text first differs from that of an earlier one, and the estimated tokens that they share."""

    block: int
    offset: int
    line: int
    tokens_before: float
    tokens_behind: float
    """Repeated, but after the difference."""
    shared: range
    """The characters, counted through all blocks, of the longest run that is known to repeat."""


def note_blocked(decision: Decision, source: ParsedRequest, stats: AccountStats) -> tuple[str, str] | None:
    """Adds up what is lost. Once that is no accident: the place, and a warning that has none of the prompt's text."""
    view, model = decision.view, source.prompt.model
    if decision.retry or decision.unmarked or view.size - decision.predicted.read < model.cache.min_tokens:
        return None
    if decision.step.restless >= RESTLESS_CALLS:
        found = _behind_restless_head(decision, source)
    else:
        found = _in_first_call(decision, source, stats) if decision.step.opening else None
    if found is None or found.tokens < model.cache.min_tokens:
        return None
    prices = model.prices.at(view.size)
    usd = found.tokens * (prices.uncached - prices.read)
    calls, total = stats.lost_usd.get(found.place, (0, 0.0))
    calls, total = stats.lost_usd[found.place] = calls + 1, total + usd
    if calls < CALLS_TO_BE_SURE:
        return None
    cost = f": ${usd:.4f} a call, ${total:.2f} so far" if model.priced else ""
    repeated = f"about {round(found.tokens, -2):,.0f} repeated tokens miss the cache{cost}"
    return found.place, f"{found.place} {found.problem}, so {repeated}. To fix it, {found.remedy}"


def _behind_restless_head(decision: Decision, source: ParsedRequest) -> Blocked | None:
    last, view, head = decision.previous, decision.view, source.prompt.head
    position = first_changed(source.prompt, last) if last else None
    if last is None or position is None or not head.blocks:
        return None
    if not source.prompt.model.cache.hit_chance(decision.step.at - last.at):
        return None
    index = min(position, -1) + len(head.blocks)
    tokens = view.tokens(min(last.end, decision.step.end)) - view.tokens(min(position + 1, 0))
    if (block := head.blocks[index]).kind == Kind.TOOLS:
        return Blocked("the list of tools", "changes on every call", tokens, _SAME_TOOLS)
    if _is_part(block, source):
        return None  # a part stays in the head only where that is cheaper
    problem = "changes on every call"
    if (earlier := source.earlier_head) and index < len(earlier.blocks):
        found = changed_block(head.blocks, index, earlier.blocks[index].text)
        problem += f", at line {found.line}"
        tokens += view.scale * found.tokens_behind
    return Blocked("the system prompt", problem, tokens, _remedy(block, source))


def _in_first_call(decision: Decision, source: ParsedRequest, stats: AccountStats) -> Blocked | None:
    prompt, view = source.prompt, decision.view
    blocks = [*prompt.head.blocks, *prompt.history.blocks]
    if len(blocks) > MOST_BLOCKS:
        return None
    blocks = [block for block in blocks if block.kind != Kind.TOOLS]
    if not blocks or (found := first_difference(blocks, Lines.of(block.text for block in blocks), stats.texts)) is None:
        return None
    block = blocks[found.block]
    place = place_of(block)
    if _is_part(block, source):
        if found.shared.start >= _starts(blocks)[found.block + 1]:
            return None  # the order of parts is ours, and may still be being learned
        place = f"the part `{block.label}`"
    if found.tokens_behind:
        problem = f"changes from call to call at line {found.line}"
        return Blocked(place, problem, view.scale * found.tokens_behind, _remedy(block, source))
    was_split = block.whole and "\n" in block.text[: found.offset]
    if prompt.model.cache.kind == "automatic" or (block.markable and (block.label or was_split)):
        return None
    remedy = _remedy(block, source) if block.markable or block.kind != Kind.SYSTEM else _UNSTORED
    problem = f"cannot be split where it changes, at line {found.line}"
    marked = max((at + 1 for at, one in enumerate(blocks[: found.block]) if one.markable), default=0)
    cached = sum(one.tokens for one in blocks[:marked])
    return Blocked(place, problem, view.scale * (found.tokens_before - cached), remedy)


def first_difference(blocks: Sequence[Block], lines: Lines, recent: RecentTexts) -> Difference | None:
    """From an earlier request that has the same line near its middle. `lines` are those of `blocks`."""
    if (match := recent.alike(lines)) is None:
        return None
    same, run_start, run_end = (lines.offset(count) for count in match)
    starts = _starts(blocks)
    if same == starts[-1]:
        return None
    index = bisect_right(starts, same) - 1
    tokens = np.interp([same, run_start, run_end], starts, [0, *accumulate(block.tokens for block in blocks)])
    offset, behind = same - starts[index], float(tokens[2] - tokens[1]) if run_start > same else 0.0
    line = _line_number(blocks, index, offset)
    return Difference(index, offset, line, float(tokens[0]), behind, range(run_start, run_end))


def changed_block(blocks: Sequence[Block], index: int, earlier_text: str) -> Difference:
    """Compares one block with the text that it had. Only that block's tokens and characters are counted."""
    ours, theirs = Lines.of([blocks[index].text]), Lines.of([earlier_text])
    same, same_end = (common_start(ours.hashes[::way], theirs.hashes[::way]) for way in (1, -1))
    offset, shared = ours.offset(same), range(ours.offset(len(ours.ends) - same_end), ours.offset(len(ours.ends)))
    per_char = blocks[index].tokens / shared.stop
    line = _line_number(blocks, index, offset)
    return Difference(index, offset, line, offset * per_char, len(shared) * per_char, shared)


def place_of(block: Block) -> str:
    return "the system prompt" if block.kind == Kind.SYSTEM else "the message"


def how_to_assemble(block: Block, is_stored: bool) -> str:
    """The line to write. `is_stored` says that the server stores the history but not the system prompt."""
    if block.kind != Kind.SYSTEM:
        return _ASSEMBLE_MESSAGE
    return _ASSEMBLE_SYSTEM + (", and pass `store=False`" if is_stored else "")


def _starts(blocks: Sequence[Block]) -> list[int]:
    return [0, *accumulate(len(block.text) + 1 for block in blocks)]


def _is_part(block: Block, source: ParsedRequest) -> bool:
    return block.label in source.variation and not block.label.startswith(UNDECLARED)


def _remedy(block: Block, source: ParsedRequest) -> str:
    if _is_part(block, source):
        return _OWN_PART
    return how_to_assemble(block, bool(source.dialect.unstored_opening(source.request)))


def _line_number(blocks: Sequence[Block], index: int, offset: int) -> int:
    """In the caller's own text, which may have been split since."""
    block = blocks[index]
    before = (one.text for one in blocks[:index] if one.whole and one.whole == block.whole)
    return 1 + sum(text.count("\n") for text in (*before, block.text[:offset]))
