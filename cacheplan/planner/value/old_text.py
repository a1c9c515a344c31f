"""Reads the old text that an appraisal needs. The history keeps what is found, so that each block is read once."""

from bisect import bisect_right
from collections.abc import Collection, Iterator
from functools import partial

from cacheplan.planner.effects import GiveWay, Routine, paced
from cacheplan.planner.request.estimates import SizeEstimates
from cacheplan.planner.request.history import History
from cacheplan.planner.request.prompt import PromptView
from cacheplan.planner.state.quotations import Position
from cacheplan.planner.value.essentials import essentials, findings_in
from cacheplan.planner.value.features import OldPassages, describe
from cacheplan.planner.value.scan import NOT_SCANNED, scans_of

_APPRAISED_TOKENS, _APPRAISED_BLOCKS = 250_000, 3000
"""Anything older has next to no chance, and would only cost time."""
_TOKENS_AT_A_TIME, _BLOCKS_AT_A_TIME = 16_000, 100


def read_old_text(view: PromptView, floor: int) -> Routine[tuple[OldPassages, list[Position]]]:
    """The passages before the floor, and where the essential text is."""
    history = view.prompt.history
    known = history.findings
    history.findings = known + (yield from paced(partial(findings_in, history), range(len(known), floor)))
    essential = list(essentials(history, floor, view.prompt.head.offers_recall))
    old = yield from old_passages(history, floor, view.scale, view.prompt.sizes, {one[0] for one in essential})
    return old, essential


def old_passages(
    history: History, floor: int, scale: float, sizes: SizeEstimates, also: Collection[int] = ()
) -> Routine[OldPassages]:
    """Of the latest blocks, and `also` of these, however old."""
    recent = bisect_right(history.ends, history.ends[floor] - _APPRAISED_TOKENS / scale) - 1
    recent = max(recent, floor - _APPRAISED_BLOCKS, 0)
    wanted = [*sorted(index for index in also if index < recent), *range(recent, len(history.blocks))]
    scans = {index: history.scans[index] for index in wanted if index in history.scans}
    for batch in _batches(history, [index for index in wanted if index not in scans]):
        scans.update(zip(batch, scans_of([history.blocks[index] for index in batch], sizes.per_estimate), strict=True))
        yield GiveWay()
    history.scans, history.scan_bytes = scans, sum([one.bytes_held for one in scans.values()])
    in_order = [scans.get(index, NOT_SCANNED) for index in range(wanted[0], len(history.blocks))]
    return describe(history, in_order, wanted[0], floor, scale)


def _batches(history: History, indexes: list[int]) -> Iterator[list[int]]:
    batch, tokens = [], 0.0
    for index in indexes:
        batch.append(index)
        tokens += history.blocks[index].tokens
        if tokens >= _TOKENS_AT_A_TIME or len(batch) == _BLOCKS_AT_A_TIME or index == indexes[-1]:
            yield batch
            batch, tokens = [], 0.0
