"""The calls of a log without text, as columns: a million of them are too many to keep as objects."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import count
from math import isnan, nan
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cacheplan.cost_models.models import Usage
from cacheplan.cost_models.terms import Terms
from cacheplan.providers.usage import Pass, Receipt
from cacheplan.simulations.period import DAY_SECONDS
from cacheplan.simulations.readers.joining import first_calls, outside_their_ids

_LARGEST_PROMPT = 2**21
"""A row with more input than this is a sum, whether or not it says so."""
_SUMS_SHARE = 0.05
"""With this share of such rows, the smaller ones are sums too."""
_BATCH_ROWS = 4096
COUNTS = np.dtype(
    [("time", "f8"), ("tokens", "f8", len(Usage._fields)), ("reported_usd", "f8"), ("requests", "i8")]
    + [(name, "i4") for name in ("web_searches", "model", "terms", "project", "user", "trace", "number")]
    + [("calls_tool", "?"), ("long_context", "?"), ("doubt", "i1")]
)


@dataclass(slots=True)
class CallCounts:
    """One call of a log that has token counts but no text, or a sum of such calls."""

    time: float | None
    model: str
    usage: Usage | None
    prompt: float
    calls_tool: bool = True
    id: str = ""
    head: float | None = None
    results: float | None = None
    """How much of what this call added is tool results, where the log says."""
    receipt: Receipt | None = None
    project: str = ""
    user: str = ""
    conversation: str = ""
    """Its id, where the log has one."""
    requests: int = 1
    long_context: bool = False
    """As in `LoggedCall`, like the one before."""


@dataclass(slots=True)
class CountTable:
    """A row for each call or sum. Those of one trace are together, in order of time."""

    rows: NDArray[np.void]
    """A time or a cost that is not stated is NaN. Models, terms, projects and users are places in the lists below."""
    ids: NDArray[np.object_]
    models: list[str]
    terms: list[Terms]
    projects: list[str]
    users: list[str]
    irregular: dict[int, Receipt | CallCounts]
    """By a row's `number`, its place in the log: what the columns cannot hold, such as several model passes."""
    names: list[str]
    """Of the traces. The conversations come first, then for each model the rows that are in none."""
    conversations: int
    bounds: NDArray[np.intp]
    """The first row of each trace, and then the number of rows."""
    inferred_calls: int
    """Those that were put in a conversation without its id."""

    def calls_of(self, trace: int) -> list[CallCounts]:
        start, end = self.bounds[trace : trace + 2].tolist()
        return [self._call(at, *row) for at, row in enumerate(self.rows[start:end].tolist(), start)]

    def without(self, traces: NDArray[np.intp]) -> "CountTable":
        """`traces` must be those with irregular rows."""
        kept = np.setdiff1d(np.arange(len(self.names)), traces)
        is_kept = np.isin(self.rows["trace"], kept)
        rows = self.rows[is_kept]
        rows["trace"] = np.searchsorted(kept, rows["trace"])
        return replace(
            self,
            rows=rows,
            ids=self.ids[is_kept],
            irregular={},
            names=[self.names[at] for at in kept],
            conversations=int((kept < self.conversations).sum()),
            bounds=np.append(0, np.cumsum(np.diff(self.bounds)[kept])),
        )

    def _call(
        self, at: int, time: float, tokens: Any, usd: float, requests: int, searches: int, *rest: Any
    ) -> CallCounts:
        model, terms, project, user, _, number, calls_tool, long_context, _ = rest
        started = None if isnan(time) else time
        if isinstance(irregular := self.irregular.get(number), CallCounts):
            return replace(irregular, time=started, requests=requests)
        usage = Usage._make(map(int, tokens))
        call = CallCounts(started, self.models[model], usage, usage.prompt, calls_tool, self.ids[at])
        call.project, call.user = self.projects[project], self.users[user]
        call.requests, call.long_context = requests, long_context
        if irregular:
            call.receipt = irregular
        elif any(self.terms[terms]) or searches or not isnan(usd):
            call.receipt = Receipt((Pass(usage),), self.terms[terms], searches, None if isnan(usd) else usd)
        return call


class CountCollector:
    """Packs rows as they are read, then sorts them into traces."""

    def __init__(self) -> None:
        self.irregular: dict[int, Receipt | CallCounts] = {}
        """As in `CountTable`."""
        self._packed = bytearray()
        self._ids: list[str] = []
        self._models, self._terms, self._projects, self._users = (_numbering() for _ in range(4))
        self._conversations = _numbering()
        self._conversations[""] = -1

    def extend(
        self,
        rows: NDArray[np.void],
        ids: list[str],
        models: list[str],
        terms: list[Terms],
        projects: list[str],
        users: list[str],
        conversations: list[str],
    ) -> None:
        """`rows` are `COUNTS`, of which this fills in the fields that stand for text."""
        for name, numbering, labels in (
            ("model", self._models, models),
            ("terms", self._terms, terms),
            ("project", self._projects, projects),
            ("user", self._users, users),
            ("trace", self._conversations, conversations),
        ):
            rows[name] = list(map(numbering.__getitem__, labels))
        self._packed += rows.tobytes()
        self._ids += ids

    @property
    def rows(self) -> NDArray[np.void]:
        """Those so far, which may be changed in place. None can be added while this is held."""
        return np.frombuffer(self._packed, COUNTS)

    @property
    def models(self) -> list[str]:
        return list(self._models)

    def table(self, name: str) -> CountTable:
        """Traces are named after `name`. The collector is of no use afterwards."""
        rows, models = self.rows, self.models
        names = [f"{name}:{key}" for key in self._conversations if key]
        self._conversations.clear()
        traces = rows["trace"]
        _mark_sums(rows)
        traces[rows["requests"] != 1] = -1
        traces[_outside_their_ids(rows)] = -1

        if len(rows) == 1 and traces[0] < 0 and rows["requests"][0] == 1:  # it has nothing to be unrelated to
            traces[0], names = 0, [f"{name}:{models[0]}"]
        inferred, firsts, conversation = _inferred_conversations(rows)
        traces[inferred] = len(names) + conversation
        found: Counter[str] = Counter()
        for model in map(models.__getitem__, rows["model"][firsts].tolist()):
            found[model] += 1
            names.append(f"{name}:{model}#{found[model]}" if found[model] > 1 else f"{name}:{model}")
        conversations = len(names)
        traces[traces < 0] = conversations + rows["model"][traces < 0]
        names += [f"{name}:{model} (no conversation)" for model in models]
        used, traces[:], sizes = np.unique(traces, return_inverse=True, return_counts=True)

        _fill_times(rows)
        order = np.lexsort((rows["number"], rows["time"], traces))
        return CountTable(
            rows[order],
            np.array(self._ids, object)[order],
            models,
            list(self._terms),
            list(self._projects),
            list(self._users),
            self.irregular,
            [names[at] for at in used],
            int((used < conversations).sum()),
            np.append(0, np.cumsum(sizes)),
            len(inferred),
        )


def table_of(name: str, calls: list[CallCounts]) -> CountTable:
    collector, rows = CountCollector(), np.zeros(len(calls), COUNTS)
    receipts = [call.receipt or Receipt((Pass(call.usage or Usage()),)) for call in calls]
    rows["number"] = range(len(calls))
    rows["tokens"] = np.reshape([call.usage or Usage(call.prompt) for call in calls], rows["tokens"].shape)
    for field in ("time", "requests", "calls_tool", "long_context"):
        rows[field] = [getattr(call, field) for call in calls]
    for field in ("reported_usd", "web_searches"):
        rows[field] = [getattr(receipt, field) for receipt in receipts]
    for number, (call, receipt) in enumerate(zip(calls, receipts, strict=True)):
        is_sized = call.head is not None or call.results is not None
        if is_sized or not call.usage or call.prompt != call.usage.prompt or receipt.passes != (Pass(call.usage),):
            collector.irregular[number] = call
    ids, models, projects, users, conversations = (
        [getattr(call, field) for call in calls] for field in ("id", "model", "project", "user", "conversation")
    )
    collector.extend(rows, ids, models, [receipt.terms for receipt in receipts], projects, users, conversations)
    return collector.table(name)


def as_lists(*columns: NDArray[Any], where: NDArray[np.bool_] | None = None) -> Iterator[tuple[Any, ...]]:
    """The rows of the columns as Python's own values, made a batch at a time to save memory."""
    for start in range(0, len(columns[0]), _BATCH_ROWS):
        batch = slice(start, start + _BATCH_ROWS)
        picked = slice(None) if where is None else where[batch]
        yield from zip(*(column[batch][picked].tolist() for column in columns), strict=True)


def _numbering() -> defaultdict[Any, int]:
    return defaultdict(count().__next__)


def _mark_sums(rows: NDArray[np.void]) -> None:
    too_large = (Usage(*rows["tokens"].T).prompt > _LARGEST_PROMPT) & (rows["requests"] == 1)
    if too_large.sum() > _SUMS_SHARE * len(rows):
        too_large = rows["requests"] == 1
    rows["requests"][too_large] = 0


def _outside_their_ids(rows: NDArray[np.void]) -> NDArray[np.intp]:
    named = np.flatnonzero(rows["trace"] >= 0)
    if not len(named):
        return named
    times = rows["time"][named]
    named = named[np.lexsort((rows["number"][named], *[times] * (not np.isnan(times).any()), rows["trace"][named]))]
    ids = np.append(0, np.cumsum(np.diff(rows["trace"][named]) != 0))
    return named[outside_their_ids(ids, rows["model"][named], Usage(*rows["tokens"][named].T))]


def _inferred_conversations(rows: NDArray[np.void]) -> tuple[Any, Any, Any]:
    """The rows that are joined without an id, the first row of each such conversation, and each row's conversation."""
    loose = np.flatnonzero((rows["trace"] < 0) & (rows["requests"] == 1))
    times = rows["time"][loose]
    # Beside sums, a lone call is a quiet hour. And days without a time of day show no order.
    if (rows["requests"] != 1).sum() > _SUMS_SHARE * len(rows) or (times % DAY_SECONDS == 0).all():
        return loose[:0], loose[:0], loose[:0]
    times = np.zeros(len(loose)) if np.isnan(times).all() else times
    labels = np.stack([rows[name][loose] for name in ("user", "project", "model")])
    order = np.lexsort((rows["number"][loose], times, *labels))
    senders = np.append(0, np.cumsum(np.diff(labels[:, order]).any(axis=0)))
    loose = loose[order]
    first = first_calls(senders, times[order], Usage(*rows["tokens"][loose].T))
    firsts, conversation = np.unique(first[first >= 0], return_inverse=True)
    return loose[first >= 0], loose[firsts], conversation


def _fill_times(rows: NDArray[np.void]) -> None:
    """A row without a time takes that of its trace's row before, or else the trace's earliest."""
    if not np.isnan(rows["time"]).any():
        return
    order = np.lexsort((rows["number"], rows["trace"]))
    times, traces = rows["time"][order], rows["trace"][order]
    earliest = np.full(traces[-1] + 1, nan)
    np.fmin.at(earliest, traces, times)
    known = np.maximum.accumulate(np.where(np.isnan(times), 0, np.arange(len(times))))
    rows["time"][order] = np.where((traces[known] == traces) & ~np.isnan(times[known]), times[known], earliest[traces])
