"""Says what an audit's figures leave out, and what its logs lack."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from cacheplan.simulations.audit.calls import CallTable, Mask
from cacheplan.simulations.audit.pricing import NO_MODEL
from cacheplan.simulations.overlap import overlap_warnings
from cacheplan.simulations.period import DAY_SECONDS, Period, is_date
from cacheplan.simulations.reports.display import counted, first_few

_LATE_SHARE = 0.25
"""Logs that begin after this share of a period has passed probably lack its start."""


def gaps(
    table: CallTable, originals: Mask, picked: Mask, period: Period, has_price: Callable[[str], bool]
) -> Iterator[str]:
    """`originals` are the rows that are no copies, and `picked` those of them in the period."""
    yield from _of_prices(table, picked, has_price)
    if (without := table.traces["without_usage"]).any():
        yield (
            f"the bill leaves out {counted(int(without.sum()), 'call')} without recorded usage, "
            f"in {_files(table, without > 0)}. `cacheplan simulate` estimates their cost."
        )
    if files := _files(table, table.trace[picked & ~table.cache_recorded]):
        yield (
            f"no cache counts in {files}: every prompt token is priced as uncached, "
            "so the bill is an upper bound if a cache was in use, and misses cannot be found."
        )
    yield from _of_unrelated_rows(table, picked)
    if (picked & table.is_sum).any():
        yield from overlap_warnings(*(_days(table, picked & rows) for rows in (table.is_sum, ~table.is_sum)))
    if not period.is_everything:
        yield from _of_period(table, originals, picked, period)
    with_calls = set(table.files.at(slice(None)))
    if empty := [name for name in table.files.names if name not in with_calls]:
        yield f"no calls of a supported API in {first_few(empty)}."


def gaps_before(table: CallTable, before: Period) -> Iterator[str]:
    """Of the period that another is compared with."""
    times = table.rows["started"][is_date(table.rows["started"])]
    if len(times) and before.start and before.end:
        start, end = before.start.timestamp(), before.end.timestamp()
        if start + _LATE_SHARE * (end - start) < times.min() < end:
            yield f"the logs begin on {before.day_of(times.min())}, so the period before ({before}) may be incomplete."


def _of_prices(table: CallTable, picked: Mask, has_price: Callable[[str], bool]) -> Iterator[str]:
    for name, rows in _by_model(table, picked & ~table.rows["priced"]):
        if name == NO_MODEL:
            yield (
                f"the log names no model for {_calls(table, rows)}, which the bill and the misses leave out. "
                "Give --model NAME, or name a table's column with --column model=TITLE."
            )
            continue
        yield (
            f"no price is known for {name}: the bill and the misses leave out its {_calls(table, rows)}. "
            "Add it under `models` in the settings."
        )
    for name, rows in _by_model(table, picked & table.rows["priced"] & table.in_conversation):
        if rows.sum() > 1 and not has_price(name):
            yield f"no price is known for {name}, so its stated cost is in the bill, but its misses are not found."
    for name, rows in _by_model(table, picked & table.rows["read_price_assumed"]):
        yield (
            f"no price is known for a cache read of {name}: one is assumed for {_calls(table, rows)}. "
            "Give its `read_mtok` under `models` in the settings."
        )


def _of_unrelated_rows(table: CallTable, picked: Mask) -> Iterator[str]:
    if files := _files(table, table.trace[picked & table.is_sum]):
        yield (
            f"rows in {files} each add up several calls: they give the bill, but no conversations or misses. "
            "Each counts at its own start time. To find misses, export one row a call."
        )
    if files := _files(table, table.trace[picked & (table.rows["requests"] == 0)]):
        yield f"rows in {files} do not say how many calls they add up, so the calls and the cost per call are unknown."
    if (unrelated := picked & ~table.is_sum & ~table.in_conversation & table.cache_recorded).sum() > 1:
        yield (
            f"nothing ties {_calls(table, unrelated)} in {_files(table, table.trace[unrelated])} to a conversation: "
            "they are in the bill, but their misses cannot be found. Log whole requests, or an id for each history."
        )


def _of_period(table: CallTable, originals: Mask, picked: Mask, period: Period) -> Iterator[str]:
    dated = is_date(table.rows["started"])
    if (undated := originals & ~dated).any():
        files = _files(table, table.trace[undated])
        yield (
            f"the period leaves out {_calls(table, undated)} without a date, in {files}. "
            "If a table has dates, name them with --column time=TITLE."
        )
    if not picked.any() and len(times := table.rows["started"][originals & dated]):
        yield f"no calls from {period}. The logs cover {period.between(times.min(), times.max())}."


def _days(table: CallTable, rows: Mask) -> Iterator[tuple[str, int]]:
    days = np.stack([table.models.codes[rows], table.rows["started"][rows] // DAY_SECONDS]).astype(int)
    return ((table.models.names[code], day) for code, day in np.unique(days, axis=1).T.tolist())


def _by_model(table: CallTable, rows: Mask) -> Iterator[tuple[str, Mask]]:
    for code in np.unique(table.models.codes[rows]).tolist():
        yield table.models.names[code], rows & (table.models.codes == code)


def _calls(table: CallTable, rows: Mask) -> str:
    requests = table.rows["requests"][rows]
    return counted(int(requests.sum()), "call") if requests.all() else counted(len(requests), "row")


def _files(table: CallTable, traces: Any) -> str:
    """The most frequent first."""
    codes, counts = np.unique(table.files.codes[traces], return_counts=True)
    return first_few([table.files.names[code] for code in codes[np.argsort(-counts, kind="stable")].tolist()])
