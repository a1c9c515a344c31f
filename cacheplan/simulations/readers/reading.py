"""Reads one log, from one file or from its parts, into traces."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Self

from cacheplan.errors import LogError, MalformedRequestError
from cacheplan.simulations.readers.files import FileRecords, RecordError, WholeFileError, plain_name
from cacheplan.simulations.readers.formats import Reader
from cacheplan.simulations.readers.formats.usage_rows import UsageRows
from cacheplan.simulations.readers.recognition import recognise, why_no_log
from cacheplan.simulations.readers.sources import Source
from cacheplan.simulations.readers.textless import CountedTraces, LazyTraces
from cacheplan.simulations.readers.usage_columns import NamedColumns, columns_of, flattened, has_paths
from cacheplan.simulations.trace import Trace

_MISSHAPEN = (AttributeError, LookupError, TypeError, ValueError, RecursionError)
_INFERRED = "no conversation id in {}: their sizes, cache counts and times were taken to show which continues which."


class Affected(NamedTuple):
    """The rows of a log that a warning is about."""

    rows: int
    first: str = ""
    """Such as "line 5"."""


@dataclass(slots=True)
class Log:
    """The conversations of one log."""

    traces: Sequence[Trace]
    skipped_lines: int = 0
    """Lines that were torn, misshapen or of an unknown kind."""
    warnings: dict[str, Affected] = field(default_factory=dict)
    """Each has `{}` where its rows are to be named."""
    is_stream: bool = False
    """Its format has a row for each call of any conversation, so a conversation may go on in another file."""

    @property
    def is_lazy(self) -> bool:
        """Whether each trace is built when it is asked for. Such traces all have calls, and hold no requests."""
        return isinstance(self.traces, LazyTraces | CountedTraces)

    @property
    def has_conversations(self) -> bool:
        if isinstance(self.traces, CountedTraces):
            table = self.traces.table
            return bool(table.bounds[table.conversations] > table.conversations)
        return any(trace.is_conversation and len(trace.calls) > 1 for trace in self.traces)

    def batches(self) -> Iterable[Sequence[Trace]]:
        """The traces, in groups whose requests must be compared with one another."""
        return ([trace] for trace in self.traces) if self.is_lazy else [self.traces]

    def without_requests(self) -> Self:
        """Drops the requests, in place. Each repeats the whole history, and a replay needs none."""
        for trace in () if self.is_lazy else self.traces:
            for call in trace.calls:
                call.request = None
        return self


def read_source(source: Source, named: NamedColumns = ()) -> Log:
    records = FileRecords(source)
    try:
        reader = _new_reader(_format_of(records, named), source.path, named)
        _add_all(reader, records)
        return _log_of(reader, records)
    except WholeFileError as error:
        raise LogError(f"{source.path}: {error}") from error
    except LogError as error:
        line = error.line if isinstance(error, RecordError) else max(records.line, 1)
        raise LogError(f"{source.path}, {records.unit} {line}: {error}") from error


def read_parts(parts: Sequence[Source], name: Path, named: NamedColumns) -> Log:
    """Reads the files as one log. Raises, with no detail, if any is damaged or unlike the first."""
    reader, first_shape, skipped, warnings = None, None, 0, dict[str, Affected]()
    for source in parts:
        records = FileRecords(source)
        format = _format_of(records, named)
        shape = format, _columns(records, named) if issubclass(format, UsageRows) else None
        if reader is None:
            reader, first_shape = _new_reader(format, name, named), shape
            reader.is_in_parts = True
        if shape != first_shape:
            raise LogError("they are not parts of one log")
        _add_all(reader, records)
        reader.end_file()
        skipped += records.skipped
        for text, (rows, line) in reader.warnings.items():
            before = warnings.get(text, Affected(0, f"{records.unit} {line} of {source.path}"))
            warnings[text] = before._replace(rows=before.rows + rows)
        reader.warnings.clear()
    assert reader is not None
    log = _log_of(reader, records)
    log.skipped_lines, log.warnings = skipped, log.warnings | warnings
    return log


def _format_of(records: FileRecords, named: NamedColumns) -> type[Reader]:
    if format := recognise(records, named):
        return format
    raise WholeFileError(why_no_log(records, named))


def _new_reader(format: type[Reader], path: Path, named: NamedColumns) -> Reader:
    name = Path(plain_name(path)).stem
    return UsageRows(name, named) if format is UsageRows else format(name)


def _columns(records: FileRecords, named: NamedColumns) -> object:
    if not isinstance(row := records.first, dict):
        return None
    return columns_of(tuple(flattened(row) if has_paths(named) else row), named)


def _add_all(reader: Reader, records: FileRecords) -> None:
    for record in records.resumed():
        reader.line = records.line
        try:
            reader.add(record)
        except LogError:
            raise
        except _MISSHAPEN as error:
            place = f"{records.unit} {records.line}"
            records.skip(f"{place} is no {reader.format} record ({type(error).__name__}: {error})")


def _log_of(reader: Reader, records: FileRecords) -> Log:
    try:
        log = Log(reader.traces(), records.skipped, is_stream=reader.is_stream)
    except MalformedRequestError as error:
        raise LogError(f"the messages are not of one API ({error})") from error
    for text, (rows, line) in reader.warnings.items():
        log.warnings[text] = Affected(rows, f"{records.unit} {line}" if line else "")
    if not log.is_lazy:
        log.traces = [trace for trace in log.traces if trace.calls or trace.side_calls]
    if isinstance(log.traces, CountedTraces) and log.traces.table.inferred_calls:
        log.warnings[_INFERRED] = Affected(log.traces.table.inferred_calls)
    if not log.traces and records.problem:
        raise LogError(f"no calls could be read: {records.problem}")
    return log
