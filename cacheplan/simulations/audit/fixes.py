"""Ranks what could be changed by the dollars that it would save. No dollar is counted for two fixes."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cacheplan.planner.assemble.blocked import CALLS_TO_BE_SURE
from cacheplan.planner.miss_causes import Cause
from cacheplan.simulations.audit.calls import CallTable, Mask
from cacheplan.simulations.audit.deferral import DeferredCalls
from cacheplan.simulations.audit.layout import Advice
from cacheplan.simulations.audit.misses import AFTER_A_LONG_PAUSE, TOLERANCE

# The other causes have no fix, or none that is known.
_PROBLEMS: dict[str, str] = {
    Cause.EXPIRED: "The cache expired between calls",
    Cause.SYSTEM: "The system prompt changed",
    Cause.TOOLS: "The tools changed",
    Cause.HISTORY: "Earlier messages were changed or removed",
    Cause.PARAMETER: "The model or a parameter changed",
    Cause.MAXIMUM: "The prompt is longer than the model caches",
    Cause.LOOKBACK: "Too many blocks were added at once for the cache to be found",
    "never marked": "Repeated text was not marked for caching",
}
_LONG_PAUSE = "The cache expired in a pause that no known lifetime covers"


class Fix(NamedTuple):
    """One thing to change, and the most that it would have saved. Simulated."""

    saving_usd: float
    kind: Literal["miss", "layout", "tools"]
    problem: str
    fix: str
    calls: int
    file: str
    conversation: str
    call: int
    """The last three are where to look: the call that it would have helped most."""


def ranked_fixes(table: CallTable, picked: Mask, deferred: list[DeferredCalls]) -> list[Fix]:
    """The largest saving first. Together they never save more than the prompts cost."""
    claimed, prompt_usd = np.zeros(len(picked)), table.prompt_usd
    fixes = [*_of_layouts(table, picked, claimed, prompt_usd), *_of_misses(table, picked, claimed)]
    for deferral, rows, unread_usd in deferred:
        # Once the other fixes are made, these calls read their tools from the cache, where they cost less.
        usd = deferral.saving_usd - np.minimum(claimed[rows], unread_usd).sum()
        left = prompt_usd[rows] - claimed[rows]
        problem = (
            f"{deferral.deferred} of {deferral.tools} tools for {deferral.model} are seldom used, "
            f"and take {deferral.saved_tokens:,} tokens of each prompt"
        )
        fix = 'Send them only when needed: `cacheplan.Planner(settings={"defer_tools": True})`.'
        place = _place(table, rows[left.argmax()])
        fixes.append(Fix(float(min(usd, left.sum())), "tools", problem, fix, len(rows), *place))
    return sorted((fix for fix in fixes if fix.saving_usd > 0), key=lambda fix: -fix.saving_usd)


def _of_layouts(
    table: CallTable, picked: Mask, claimed: NDArray[np.float64], prompt_usd: NDArray[np.float64]
) -> Iterator[Fix]:
    """Notes in `claimed` what each call would have saved."""
    found: dict[Advice, dict[int, float]] = defaultdict(dict)
    for row, unread in table.unread.items():
        lost, miss_usd = table.misses.get(row), table.miss_usd[row]
        usd = min(unread.cost_usd, prompt_usd[row])
        # A miss is the plainer account of the same dollars, unless the layout is its cause.
        if picked[row] and (not lost or lost.cause == Cause.SYSTEM or usd > (1 + TOLERANCE) * miss_usd):
            found[unread.advice][row] = max(usd, miss_usd)
    for (problem, remedy), savings in found.items():
        if len(rows := list(savings)) >= CALLS_TO_BE_SURE:
            claimed[rows] = list(savings.values())
            dearest = max(rows, key=savings.__getitem__)
            problem = f"{_sentence(problem)}, as at {table.unread[dearest].line!r}"
            fix = f"{_sentence(remedy)}."
            yield Fix(float(claimed[rows].sum()), "layout", problem, fix, len(rows), *_place(table, dearest))


def _of_misses(table: CallTable, picked: Mask, claimed: NDArray[np.float64]) -> Iterator[Fix]:
    """Of the calls that are not `claimed` yet, which they then are."""
    alike = defaultdict(list)
    for row in np.flatnonzero(picked & table.is_miss & (claimed == 0)).tolist():
        alike[table.misses[row].cause, table.misses[row].fix].append(row)
    for (cause, fix), rows in alike.items():
        if problem := _LONG_PAUSE if fix == AFTER_A_LONG_PAUSE else _PROBLEMS.get(cause):
            usd = claimed[rows] = np.maximum(table.miss_usd[rows], 0)
            yield Fix(float(usd.sum()), "miss", problem, fix, len(rows), *_place(table, rows[usd.argmax()]))


def _place(table: CallTable, row: int) -> tuple[str, str, int]:
    trace = table.trace[row]
    return table.files.at([trace])[0], table.trace_names[trace], table.call_numbers(np.array([row])).item()


def _sentence(text: str) -> str:
    return text[0].upper() + text[1:]
