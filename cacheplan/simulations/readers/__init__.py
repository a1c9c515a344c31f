"""Turns the logs that people already have into traces."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from cacheplan.errors import LogError
from cacheplan.simulations.readers.parts import grouped, read_group
from cacheplan.simulations.readers.reading import Log, read_source
from cacheplan.simulations.readers.search import FoundLogs
from cacheplan.simulations.readers.sources import PathName, Paths, Source
from cacheplan.simulations.readers.usage_columns import named_columns
from cacheplan.simulations.trace import Trace

__all__ = ["Log", "Paths", "find_logs", "read_log", "read_traces"]


def find_logs(paths: Paths, columns: Mapping[str, str] | None = None) -> list[Path]:
    """The files named, and the logs under the folders named: sorted, each once."""
    return FoundLogs(paths, named_columns(columns)).files


def read_log(path: PathName, columns: Mapping[str, str] | None = None) -> Log:
    """`columns` gives the titles of a table's columns, by meaning."""
    return read_source(Source(Path(path)), named_columns(columns))


def read_traces(paths: Paths, columns: Mapping[str, str] | None = None) -> Iterator[Trace]:
    """The traces of every log. The parts of a log in several files are joined, and an unreadable file raises."""
    found = FoundLogs(paths, named_columns(columns))
    for parts in grouped(found.sources(), found):
        for _, log in read_group(parts, found.named):
            if isinstance(log, LogError):
                raise log
            yield from log.traces
