"""Tables and JSON rows that hold the token counts of one call or of a sum of calls, and no content."""

import re
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cacheplan.cost_models.models import Usage
from cacheplan.cost_models.terms import Terms
from cacheplan.providers.usage import Pass
from cacheplan.simulations.readers.count_table import COUNTS, CountCollector
from cacheplan.simulations.readers.fields import is_number, logged_receipt
from cacheplan.simulations.readers.files import Cells, parse_json
from cacheplan.simulations.readers.formats import Reader
from cacheplan.simulations.readers.input_counts import doubts, settle
from cacheplan.simulations.readers.row_batch import RowBatch
from cacheplan.simulations.readers.textless import CountedTraces
from cacheplan.simulations.readers.usage_columns import Columns, NamedColumns, columns_of, flattened, has_paths
from cacheplan.simulations.trace import identity_of

_BATCH_ROWS = 1024
_RECEIPT = "receipt"
# Usage objects with no other fields mean the same as columns do, which are read in a fraction of the time.
_ANTHROPIC_FIELDS = frozenset(
    {"input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens"}
    | {"ephemeral_5m_input_tokens", "ephemeral_1h_input_tokens", "service_tier", "speed", "inference_geo"}
    | {"web_search_requests", "web_fetch_requests"}
)
_OPENAI_FIELDS = frozenset(
    {"prompt_tokens", "completion_tokens", "input_tokens", "output_tokens", "total_tokens", "cached_tokens"}
    | {"reasoning_tokens", "audio_tokens", "accepted_prediction_tokens", "rejected_prediction_tokens"}
)


class UsageRows(Reader):
    """Reads rows of token counts."""

    format = "usage"
    last_resort = True
    is_stream = True

    def __init__(self, name: str, named: NamedColumns = ()) -> None:
        super().__init__(name)
        self._named, self._nested = named, has_paths(named)
        self._batches: dict[tuple[Columns, Columns], tuple[RowBatch, RowBatch, list[int]]] = {}
        """The rows still to be read, what holds their counts (a usage object, or the row itself), and their numbers."""
        self._added = 0
        self._calls = CountCollector()
        self._seen: set[int] = set()
        self._looks: list[NDArray[np.uint64]] = []
        self._earlier_looks = np.zeros(0, np.uint64)
        """Of the rows without an id, in this file and in earlier ones: hashes of their times and counts."""
        self._cache_recorded = False
        self._day_first: bool | None = None
        self._doubted_titles: dict[int, str] = {}

    @staticmethod
    def recognises(record: Any) -> bool:
        if not isinstance(record, dict) or record.keys() & {"messages", "request", "cacheplan"}:
            return False
        return _has_counts(record, columns_of(tuple(record)))

    def add(self, record: Any) -> None:
        row = counts = flattened(record) if self._nested else record
        columns = count_columns = columns_of(tuple(row.keys()), self._named)
        if type(record) is Cells and _is_footer(record, columns):
            raise ValueError("a total or a note")
        if not (columns.output or columns.usage):
            raise ValueError("no counts")
        if columns.usage and (unpacked := self._usage_object(row, row[columns.usage])):
            counts, count_columns = unpacked, columns_of(tuple(unpacked))
        if (batches := self._batches.get(key := (columns, count_columns))) is None:
            lines: list[int] = []
            batches = self._batches[key] = RowBatch(columns, [], lines), RowBatch(count_columns, [], lines), []
        rows, holders, numbers = batches
        rows.rows.append(row)
        rows.lines.append(self.line)
        holders.rows.append(counts)
        numbers.append(self._added)
        self._added += 1
        if self._added % _BATCH_ROWS == 0:
            self._read_batches()

    def end_file(self) -> None:
        self._read_batches()
        self._earlier_looks = np.sort(np.concatenate([self._earlier_looks, *self._looks]), kind="stable")
        self._looks.clear()

    def traces(self) -> CountedTraces:
        self._read_batches()
        self._seen.clear()
        calls, self._calls = self._calls, CountCollector()
        for warning, rows in settle(calls.rows, calls.models, self._doubted_titles).items():
            self.warnings[warning] = rows, 0
        return CountedTraces(calls.table(self.name), self.format, self._cache_recorded)

    def _usage_object(self, row: dict[str, Any], usage: Any) -> dict[str, Any] | None:
        """As columns."""
        if type(usage) is str and usage.startswith("{"):
            usage = parse_json(usage)
        if type(usage) is not dict:
            return None
        self._cache_recorded = self._cache_recorded or any("cache" in key or "details" in key for key in usage)
        counts = _unnested(usage)
        plain = counts.keys() <= _ANTHROPIC_FIELDS or (counts.keys() <= _OPENAI_FIELDS and "total_tokens" in counts)
        if plain and row.get("stop_reason") != "refusal" and "tool_usage" not in row and "timings" not in row:
            return counts
        receipt = logged_receipt(row | {"usage": usage})
        first = receipt.passes[0].usage if receipt.passes else Usage()
        counts = {name: tokens for name, tokens in first._asdict().items() if tokens or name in ("uncached", "output")}
        counts |= receipt.terms._asdict() | {
            "web_search_count": receipt.web_searches,
            "cost_total": receipt.reported_usd,
        }
        return counts if receipt.passes == (Pass(first),) else counts | {_RECEIPT: receipt}

    def _read_batches(self) -> None:
        for batch in self._batches.values():
            self._read_batch(*batch)
        self._batches.clear()

    def _read_batch(self, rows: RowBatch, counts: RowBatch, numbers: list[int]) -> None:
        if self._day_first is None:
            self._day_first = rows.is_day_first()
        columns, table = rows.columns, np.zeros(len(rows.rows), COUNTS)
        table["number"], table["time"], table["requests"] = numbers, rows.times(self._day_first), rows.requests()
        table["tokens"], table["calls_tool"] = counts.tokens(), rows.calls_tool()
        table["doubt"] = doubts(counts)
        if doubt := int(table["doubt"].max()):
            self._doubted_titles[doubt] = str(counts.columns.input)
        table["web_searches"] = counts.counts(counts.columns.web_searches, "the number of searches")
        table["long_context"] = rows.long_context() * (table["requests"] != 1)
        table["reported_usd"], terms = rows.stated_usd(), rows.terms()
        if counts.columns != columns:
            table["reported_usd"] = np.where(np.isnan(usd := counts.stated_usd()), table["reported_usd"], usd)
            terms = list(map(Terms.updated, terms, counts.terms()))
        self._cache_recorded = self._cache_recorded or counts.has_cache_counts()
        ids, models = rows.texts(columns.id), rows.texts(columns.model)
        kept = self._kept(table, ids, models, np.array(rows.lines))
        self._warn_of_gaps(table, kept, columns, counts)
        labels: list[Any] = [ids, models, terms, rows.texts(columns.project), rows.users()]
        labels.append(rows.texts(columns.conversation))
        for at in np.flatnonzero(kept & [_RECEIPT in one for one in counts.rows]):
            self._calls.irregular[numbers[at]] = counts.rows[at][_RECEIPT]._replace(terms=terms[at])
        flags = kept.tolist()
        self._calls.extend(table[kept], *(list(compress(column, flags)) for column in labels))

    def _kept(
        self, table: NDArray[np.void], ids: list[str], models: list[str], lines: NDArray[np.intp]
    ) -> NDArray[np.bool_]:
        usage, requests = Usage(*table["tokens"].T), table["requests"]
        kept: NDArray[np.bool_] = usage.prompt + (usage.output + table["web_searches"]) * (requests != 1) > 0
        # An export of sums has a row for each hour, even one without calls.
        self.warn("the bill leaves out {} whose input count is empty or 0.", lines[~kept & (requests > 0)])
        repeats = []
        for at, identity in enumerate(map(identity_of, ids, usage.prompt.astype(int).tolist()) if any(ids) else ()):
            if identity and (mark := hash(identity)) in self._seen:
                repeats.append(at)
            elif identity:
                self._seen.add(mark)
        self.warn("the bill leaves out {} with the id and the input count of an earlier row.", lines[repeats])
        kept[repeats] = False
        if not self.is_in_parts:
            return kept
        # Rows that look alike within a file are separate calls. Another file's are copies of them.
        (alike,) = (kept & ~np.isnan(table["time"]) & ~np.array(ids, object).astype(bool)).nonzero()
        facts = zip(table["time"][alike].tolist(), map(tuple, table["tokens"][alike].tolist()), strict=True)
        looks = np.fromiter(map(hash, zip(facts, (models[at] for at in alike), strict=True)), np.int64).view(np.uint64)
        self._looks.append(looks)
        if len(earlier := self._earlier_looks):
            copies = alike[earlier[np.minimum(earlier.searchsorted(looks), len(earlier) - 1)] == looks]
            self.warn("the bill leaves out {} with the time, model and counts of a row in another file.", lines[copies])
            kept[copies] = False
        return kept

    def _warn_of_gaps(
        self, table: NDArray[np.void], kept: NDArray[np.bool_], columns: Columns, counts: RowBatch
    ) -> None:
        titles, low = counts.columns, "so the bill may be low."
        gaps = {
            f"the output count is empty in {{}}: it is taken as 0, {low}": ~counts.filled(titles.output),
            f"the input count is empty in {{}}: only the other counts are billed, {low}": ~counts.filled(
                titles.uncached, titles.prompt, titles.input
            ),
            f"audio tokens in {{}} are priced as text, {low}": counts.counts(titles.audio, "the audio count") > 0,
            "the time is empty in {}: it is taken from a row nearby, if there is one.": np.isnan(table["time"])
            & bool(columns.time),
            f"no column is titled {' or '.join(map(repr, columns.missing))} in {{}}.": bool(columns.missing),
            f"{' and '.join(map(repr, columns.unused))} in {{}} went unused. To use a cost in USD or a cache count, "
            "name it, as in --column cost=TITLE or --column cache_read=TITLE.": bool(columns.unused),
        }
        for warning, is_true in gaps.items():
            self.warn(warning, np.array(counts.lines)[kept & is_true])


def has_named_counts(record: Any, named: NamedColumns) -> bool:
    titles = {title for meaning, title in named if meaning in ("input", "uncached", "output", "usage")}
    if not titles or not isinstance(record, dict):
        return False
    row = flattened(record) if has_paths(named) else record
    columns = columns_of(tuple(row), named)
    return titles.isdisjoint(columns.missing) and _has_counts(row, columns)


def _has_counts(row: dict[str, Any], columns: Columns) -> bool:
    usage = row.get(columns.usage)
    if isinstance(usage, dict):
        return bool(usage.keys() & {"input_tokens", "prompt_tokens"})
    if isinstance(usage, str) and re.match(r'\{.*"(input|prompt)_tokens"', usage):
        return True
    # Bare `input` and `output` are also the fields of any data set of examples.
    vague = str(columns.input).lower() == "input" and not is_number(str(row[columns.input]))
    return bool((columns.prompt or columns.uncached or (columns.input and not vague)) and columns.output)


def _is_footer(cells: Cells, columns: Columns) -> bool:
    if cells.get(columns.model) and cells.get(columns.output) and cells[columns.model].lower() != "total":
        return False
    filled = [cell for cell in cells.values() if cell]
    is_note = len(filled) == 1 and not (columns.requests and cells.get(columns.time))
    return is_note or "total" in filled[0].lower() or filled[0].lower() == "sum"


def _unnested(usage: dict[str, Any]) -> dict[str, Any]:
    counts: dict[str, Any] = {}
    for name, value in usage.items():
        if type(value) is dict:
            counts |= value
        elif value is not None:
            counts[name] = value
    return counts
