"""The bill that logs record, and what each cache miss added to it."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from cacheplan.cost_models.catalog import find_model
from cacheplan.cost_models.models import Bill, Usage
from cacheplan.planner.settings import Settings, SettingsSource, load_settings
from cacheplan.simulations.audit.calls import CallTable, Labels, Mask, utc_times
from cacheplan.simulations.audit.count_pricing import priced_counts
from cacheplan.simulations.audit.deferral import ToolDeferral, deferrals
from cacheplan.simulations.audit.export import CallRow, call_rows
from cacheplan.simulations.audit.fixes import Fix, ranked_fixes
from cacheplan.simulations.audit.gaps import gaps, gaps_before
from cacheplan.simulations.audit.layout import unread_text
from cacheplan.simulations.audit.lazy_list import LazyList
from cacheplan.simulations.audit.limits import Check, check_cost_per_call, check_hit_rate
from cacheplan.simulations.audit.pricing import Pricer
from cacheplan.simulations.audit.spend import Spend, spend_by, total_spend
from cacheplan.simulations.audit.timelines import timelines
from cacheplan.simulations.parallel import WorkerPool
from cacheplan.simulations.period import Period, When, is_date
from cacheplan.simulations.readers import Log, Paths
from cacheplan.simulations.readers.logs import LogFiles, Progress
from cacheplan.simulations.readers.textless import CountedTraces
from cacheplan.simulations.reports.charts import Timeline
from cacheplan.simulations.reports.display import counted

_LongList: TypeAlias = Callable[[Iterator[dict[str, Any]]], Iterable[dict[str, Any]]]


class ModelBill(NamedTuple):
    """One model's calls, tokens and cost in an audit."""

    calls: int
    tokens: Usage
    usd: Bill | None
    """None for a model without a known price."""


class Miss(NamedTuple):
    """One call that read less from the cache than it could have, with the cause and the extra cost."""

    cost_usd: float
    tokens: int
    """Sent before, and not read from the cache."""
    cause: str
    detail: str
    model: str
    file: str
    conversation: str
    call: int
    """Counted from 1."""
    time: str
    fix: str
    timeline: int | None = None
    """The place of its conversation in `Audit.timelines`, where it is `calls[call - 1]`. The dearest 100 have one."""


MISS_FIELDS = Miss._fields[:-1]
"""Those in JSON and CSV, which have no timelines."""


class CauseTotal(NamedTuple):
    """The misses that have one cause, added up."""

    misses: int
    tokens: int
    cost_usd: float
    fix: str


@dataclass
class Audit:
    """What `audit` returns: the recorded bill, and the cache misses in it."""

    table: CallTable = field(repr=False, compare=False)
    picked: Mask = field(repr=False, compare=False)
    """The rows of `table` that the figures are about: those in the period, each call once."""
    period: Period
    """As asked for."""
    covered: Period | None = None
    """From the first call in the period to the last. None where no call has a date."""
    calls: int = 0
    """With recorded usage, side calls included, each once. A sum counts as the calls that it says it adds up."""
    cost_usd: float = 0.0
    """As recorded, the next two included. Calls without a known price and calls without usage are left out."""
    specialists_usd: float = 0.0
    tool_fees_usd: float = 0.0
    """For the provider's web searches."""
    unrecorded_output_tokens: int = 0
    """An estimate of the output that the logs under-report. It is not in `cost_usd`."""
    unrecorded_output_usd: float = 0.0
    hit_rate: float | None = None
    """The share of prompt tokens read from the cache, in the logs that say."""
    cost_per_call_usd: float | None = None
    """None unless every call has a known price, and every sum says how many calls it adds up."""
    files: int = 0
    conversations: int = 0
    unrelated_calls: int = 0
    """Logged one by one, with nothing to tie them to a conversation."""
    summed_rows: int = 0
    summed_rows_without_count: int = 0
    """Rows that add up several calls, and those of them that do not say how many."""
    side_calls: int = 0
    duplicate_calls: int = 0
    calls_without_usage: int = 0
    calls_without_cache_counts: int = 0
    """Priced as uncached, which makes `cost_usd` an upper bound."""
    skipped_lines: int = 0
    models: dict[str, ModelBill] = field(default_factory=dict)
    causes: dict[str, CauseTotal] = field(default_factory=dict)
    misses: Sequence[Miss] = field(default_factory=list)
    """Models, causes and misses come dearest first."""
    tool_deferrals: list[ToolDeferral] = field(default_factory=list)
    """Simulated, for each set of tools in the logs that have whole requests."""
    fixes: list[Fix] = field(default_factory=list)
    """The largest saving first. No dollar is in two of them."""
    previous: "Audit | None" = field(default=None, repr=False)
    """With `compare`, the audit of the period before."""
    unreadable_files: int = 0
    warnings: list[str] = field(default_factory=list)
    """Everything that the totals leave out."""
    timelines: list[Timeline] = field(default_factory=list, repr=False)

    @property
    def miss_cost_usd(self) -> float:
        return sum(total.cost_usd for total in self.causes.values())

    @property
    def deferral_saving_usd(self) -> float:
        return sum(one.saving_usd for one in self.tool_deferrals)

    def by(self, grouping: str, top: int | None = None) -> list[Spend]:
        """Spend by "day", in order, or by "project", "user", "model" or "conversation", dearest first.

        `top` keeps only the dearest.
        """
        return list(spend_by(self.table, self.picked, grouping, self.period, top))

    def each_call(self) -> Iterator[CallRow]:
        """The rows that `cost_usd` adds up, oldest first."""
        return call_rows(self.table, self.picked)

    def check(self, *, min_hit_rate: float | None = None, max_cost_per_call: float | None = None) -> list[Check]:
        """One for each limit given: a share from 0 to 1, and USD. A check fails if its figure is unknown."""
        limits = ((check_hit_rate, min_hit_rate), (check_cost_per_call, max_cost_per_call))
        return [
            check(self.table, self.picked, limit, self.unreadable_files) for check, limit in limits if limit is not None
        ]

    def as_dict(self, by: Iterable[str] = (), long_list: _LongList = list) -> dict[str, Any]:
        """Has spend by day and by project, and by whatever else `by` names.

        With `long_list=iter`, the lists that grow with the logs are made only as they are read.
        """
        groupings = list(dict.fromkeys(["day", "project", *by]))
        return self._summary(groupings, long_list) | {
            "warnings": self.warnings,
            "previous": self.previous._summary(groupings, long_list) if self.previous else None,
            "fixes": [fix._asdict() | {"simulated": True} for fix in self.fixes],
            "misses": long_list(dict(zip(MISS_FIELDS, miss, strict=False)) for miss in self.misses),
            "deferral_saving_usd": self.deferral_saving_usd,
            "tool_deferrals": [one._asdict() | {"simulated": True} for one in self.tool_deferrals],
        }

    def _summary(self, groupings: list[str], long_list: _LongList) -> dict[str, Any]:
        totals = {name: value for name, value in vars(self).items() if isinstance(value, int | float)}
        models = {
            name: {
                "calls": calls,
                "cost_usd": usd.total if usd else None,
                "tokens": tokens._asdict(),
                "usd": usd._asdict() if usd else None,
            }
            for name, (calls, tokens, usd) in self.models.items()
        }
        return totals | {
            "hit_rate": self.hit_rate,
            "cost_per_call_usd": self.cost_per_call_usd,
            "miss_cost_usd": self.miss_cost_usd,
            "period": self.period.as_dict(),
            "covered": self.covered.as_dict() if self.covered else None,
            "models": models,
            "by": {
                name: long_list(map(Spend._asdict, spend_by(self.table, self.picked, name, self.period)))
                for name in groupings
            },
            "causes": {cause: total._asdict() for cause, total in self.causes.items()},
        }


def audit(
    paths: Paths,
    *,
    since: When = None,
    until: When = None,
    timezone: str = "UTC",
    compare: bool = False,
    columns: Mapping[str, str] | None = None,
    settings: SettingsSource = None,
    model: str | None = None,
    workers: int | None = None,
    dask: str | None = None,
    progress: Progress | None = None,
) -> Audit:
    """Adds up the bill that logs record, and finds each cache miss's cause and cost.

    Prices each call at its own date. `settings` may add models; `model` prices every call as that one.
    `since` and `until` take a day, a month, a time or a span such as "7d", in `timezone`.
    `compare` also audits the period before. `columns` gives a table's titles by their meaning.
    """
    now = datetime.now(UTC)
    settings, period = load_settings(settings), Period.parse(since, until, timezone, now)
    before = period.previous(now) if compare else None
    if model is not None:
        find_model(model, settings.models)
    with WorkerPool(workers, dask) as pool:
        logs = LogFiles(paths, pool, progress, columns)
        table = CallTable.joined({str(path): one for path, one in logs.map(partial(_table, Pricer(settings, model)))})
    originals = table.originals()
    result = _audit_of(period, table, originals, logs, settings)
    if before:
        result.previous = _audit_of(before, table, originals, logs, settings)
        result.warnings += [
            f"the period before: {one}" for one in result.previous.warnings if one not in result.warnings
        ]
        result.warnings += gaps_before(table, before)
    return result


def _table(pricer: Pricer, log: Log) -> CallTable:
    if isinstance(log.traces, CountedTraces):
        return priced_counts(pricer, log.traces)
    priced = pricer(log)
    return CallTable.of(priced, () if log.is_lazy else unread_text(log.traces, priced, pricer))


def _audit_of(period: Period, table: CallTable, originals: Mask, logs: LogFiles, settings: Settings) -> Audit:
    in_period = period.contains(table.rows["started"])
    result = Audit(table, originals & in_period, period, files=len(logs.files) - len(logs.unreadable))
    result.skipped_lines, result.unreadable_files = logs.skipped_lines, len(logs.unreadable)
    result.duplicate_calls = int((in_period & ~originals).sum())
    _add_counts(result)
    _add_bills(result)
    _add_misses(result)
    deferred = deferrals(table.tools, result.picked, table.prompt_usd, settings)
    result.tool_deferrals = [one.deferral for one in deferred]
    result.fixes = ranked_fixes(table, result.picked, deferred)
    left_out = gaps(table, originals, result.picked, period, Pricer(settings).has_price)
    result.warnings = [*logs.unreadable, *logs.warnings, *left_out]
    if result.skipped_lines:
        result.warnings.append(f"skipped {counted(result.skipped_lines, 'torn or unknown line')}.")
    return result


def _add_counts(result: Audit) -> None:
    table, picked = result.table, result.picked
    requests, started, traces = table.rows["requests"], table.rows["started"], table.traces
    result.calls = int(requests[picked].sum())
    result.side_calls = int(requests[picked & table.rows["side"]].sum())
    result.calls_without_cache_counts = int(requests[picked & ~table.cache_recorded].sum())
    result.calls_without_usage = int(traces["without_usage"].sum())
    result.unrelated_calls = int((picked & ~table.in_conversation & ~table.is_sum).sum())
    result.summed_rows = int((picked & table.is_sum).sum())
    result.summed_rows_without_count = int((picked & (requests == 0)).sum())
    seen = (traces["rows"] == 0) & (traces["without_usage"] > 0) & result.period.is_everything
    seen[table.trace[picked]] = True
    result.conversations = int((seen & traces["is_conversation"]).sum())
    if len(times := started[picked & is_date(started)]):
        result.covered = result.period.between(times.min(), times.max())


def _add_bills(result: Audit) -> None:
    rows, picked, models = result.table.rows, result.picked, result.table.models
    total = total_spend(result.table, picked)
    result.cost_usd, result.hit_rate = total.cost_usd or 0.0, total.hit_rate
    result.cost_per_call_usd = total.cost_per_call_usd
    result.specialists_usd = float(rows["specialists_usd"][picked].sum())
    result.tool_fees_usd = float(rows["tool_fees_usd"][picked].sum())
    result.unrecorded_output_tokens = round(float(rows["unrecorded_tokens"][picked].sum()))
    result.unrecorded_output_usd = float(rows["unrecorded_usd"][picked].sum())
    bills = {}
    for code in sorted(np.unique(models.codes[picked]).tolist(), key=models.names.__getitem__):
        own = np.flatnonzero(picked & (models.codes == code))
        usd = Bill(*rows["usd"][own].sum(axis=0).tolist()) if rows["priced"][own].any() else None
        tokens = Usage(*map(round, rows["tokens"][own].sum(axis=0).tolist()))
        bills[models.names[code]] = ModelBill(int(rows["requests"][own].sum()), tokens, usd)
    result.models = dict(sorted(bills.items(), key=lambda item: -item[1].usd.total if item[1].usd else 0))


def _add_misses(result: Audit) -> None:
    table = result.table
    rows = np.flatnonzero(result.picked & table.is_miss)
    rows = rows[np.argsort(-table.miss_usd[rows], kind="stable")]
    drawn = timelines(table, result.picked, rows)
    result.timelines, places = list(drawn.values()), {trace: place for place, trace in enumerate(drawn)}
    result.misses = LazyList(rows, partial(_misses, table, places))
    causes, codes = Labels.of(table.causes(rows))
    counts, usd = np.bincount(codes), np.bincount(codes, table.miss_usd[rows])
    tokens = np.bincount(codes, [table.misses[row].tokens for row in rows.tolist()])
    fixes: list[dict[str, None]] = [{} for _ in causes]
    for code, row in zip(codes.tolist(), rows.tolist(), strict=True):
        fixes[code][table.misses[row].fix] = None
    result.causes = {
        causes[at]: CauseTotal(int(counts[at]), int(tokens[at]), float(usd[at]), " ".join(fixes[at]))
        for at in np.argsort(-usd, kind="stable")
    }


def _misses(table: CallTable, timeline_of_trace: dict[int, int], rows: NDArray[np.intp]) -> Iterator[Miss]:
    columns = (
        (table.misses[row] for row in rows.tolist()),
        table.miss_usd[rows].tolist(),
        table.models.at(rows),
        table.files.at(table.trace[rows]),
        table.trace[rows].tolist(),
        table.call_numbers(rows).tolist(),
        utc_times(table.rows["started"][rows]),
    )
    for (cause, detail, tokens, _, fix), usd, model, file, trace, call, time in zip(*columns, strict=True):
        place = model, file, table.trace_names[trace], call, time
        yield Miss(usd, tokens, cause, detail, *place, fix, timeline_of_trace.get(trace))
