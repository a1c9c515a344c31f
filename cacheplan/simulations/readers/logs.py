"""Reads many logs on the workers, and keeps count of what could not be read."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TypeAlias

from cacheplan.errors import LogError
from cacheplan.simulations.parallel import Answer, WorkerPool
from cacheplan.simulations.readers.files import plain_suffix
from cacheplan.simulations.readers.formats.usage_rows import UsageRows
from cacheplan.simulations.readers.parts import Parts, grouped, read_group
from cacheplan.simulations.readers.reading import Affected, Log
from cacheplan.simulations.readers.search import FoundLogs
from cacheplan.simulations.readers.sources import Paths, Source
from cacheplan.simulations.readers.usage_columns import NamedColumns, named_columns
from cacheplan.simulations.reports.display import counted, first_few

Progress: TypeAlias = Callable[[float, float], None]
"""Called with the work done so far, and the total."""

_TINY_BYTES = 2**20
_READ_BY_THE_ROW = (".csv", ".tsv", ".parquet", ".jsonl", ".ndjson")


class LogFiles:
    """A set of logs, read in parallel. `columns` gives the titles of a table's columns, by meaning."""

    def __init__(
        self,
        paths: Paths,
        workers: WorkerPool,
        progress: Progress | None = None,
        columns: Mapping[str, str] | None = None,
    ) -> None:
        self._found = FoundLogs(paths, named_columns(columns))
        self._sources = self._found.sources()
        self.files = [source.path for source in self._sources]
        self.workers, self.progress = workers, progress
        self.done = self.skipped_lines = self._streams = 0
        self.unreadable: list[str] = []
        """For each file left out: its name, the line and the cause."""
        self._affected: dict[str, list[tuple[Path, Affected]]] = {}

    @property
    def warnings(self) -> list[str]:
        """What else the reading left out or had to assume, in whole sentences."""
        warnings = [warning.replace("{}", _rows_named(places)) for warning, places in self._affected.items()]
        if self._streams > 1:
            warnings.append(
                "a conversation that goes on in another file counts as two, which hides misses and savings. "
                f"If these {self._streams} logs are parts of one, give them names that differ only in numbers."
            )
        if others := list(map(str, self._found.passed_over)):
            warnings.insert(
                0,
                f"passed over {counted(len(others), 'file')} in no known log format: {first_few(others)}. "
                "Name a file by itself to see why.",
            )
        return warnings

    def map(self, function: Callable[[Log], Answer]) -> Iterator[tuple[Path, Answer]]:
        """Each readable log with `function` of it, files in sorted order. Raises if none is readable."""
        self.skipped_lines, self.unreadable, self._affected, self._streams = 0, [], {}, 0
        self.done = 0
        read = partial(_read_and_apply, function, self._found.named)
        packed = (Parts(name, list(map(self._packed, parts))) for name, parts in grouped(self._sources, self._found))
        for path, files, answer in chain.from_iterable(self.workers.map(read, packed, self._is_best_read_here())):
            self.done += files
            if self.progress:
                self.progress(self.done, len(self.files))
            if isinstance(answer, str):
                self.unreadable.append(answer)
                continue
            result, skipped_lines, warnings, is_stream = answer
            self._streams += is_stream
            self.skipped_lines += skipped_lines
            for warning, affected in warnings.items():
                self._affected.setdefault(warning, []).append((path, affected))
            yield path, result
        if len(self.unreadable) == len(self.files):
            others = f" (none of the {len(self.files)} files can be read)" if len(self.files) > 1 else ""
            raise LogError(self.unreadable[0] + others if self.files else "no logs were given")

    def _is_best_read_here(self) -> bool:
        """Workers save no time on small files or on rows in memory. On tables of counts they double the memory."""
        sizes = {source.path: source.path.stat().st_size for source in self._sources if source.is_on_disk}
        if sum(sizes.values()) < _TINY_BYTES:
            return True
        largest = max(sizes, key=sizes.__getitem__)
        format = self._found.format_of(largest) if plain_suffix(largest) in _READ_BY_THE_ROW else None
        return format is not None and issubclass(format, UsageRows)

    def _packed(self, source: Source) -> Source:
        with suppress(OSError):  # the worker then says what is wrong with it
            return source.portable() if self.workers.dask else source
        return source


_Read: TypeAlias = tuple[Answer, int, dict[str, Affected], bool] | str
"""Text says why a log cannot be read."""


def _read_and_apply(
    function: Callable[[Log], Answer], named: NamedColumns, parts: Parts
) -> list[tuple[Path, int, _Read[Answer]]]:
    """Each log's name, its number of files and its answer."""

    def applied(log: Log | LogError) -> _Read[Answer]:
        if isinstance(log, LogError):
            return str(log)
        return function(log), log.skipped_lines, log.warnings, log.is_stream and log.has_conversations

    return [(read.name, len(read.sources), applied(log)) for read, log in read_group(parts, named)]


def _rows_named(places: list[tuple[Path, Affected]]) -> str:
    names = [
        f"{path} ({'the first is ' * (rows > 1)}{first})" if first else str(path) for path, (rows, first) in places
    ]
    return f"{counted(sum(affected.rows for _, affected in places), 'row')} of {first_few(names)}"
