"""Joins the files that are parts of one log, as when a table is saved by the day, or a gateway rotates its log."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from cacheplan.errors import LogError
from cacheplan.simulations.readers.files import plain_name
from cacheplan.simulations.readers.formats.usage_rows import UsageRows
from cacheplan.simulations.readers.reading import Log, read_parts, read_source
from cacheplan.simulations.readers.search import FoundLogs
from cacheplan.simulations.readers.sources import Source
from cacheplan.simulations.readers.usage_columns import NamedColumns

MOST_BYTES_WITH_TEXT = 256 * 2**20
"""A log that may hold requests is in memory while it is read."""
_WORD_WITH_A_DIGIT = re.compile(r"(?<![A-Za-z])(?=[A-Za-z]*\d)[A-Za-z0-9]{12,}|\d+")


class Parts(NamedTuple):
    """The files of one log, and what reports call them."""

    name: Path
    sources: list[Source]


def grouped(sources: list[Source], found: FoundLogs) -> list[Parts]:
    """Files belong together if their paths differ only in numbers and ids, and their format has a row for each call."""
    alike: dict[object, list[Source]] = {}
    for source in sources:
        is_file = source.is_on_disk and source.path.is_file()
        alike.setdefault(_pattern(source.path) if is_file else source, []).append(source)
    groups = []
    for files in alike.values():
        format = found.format_of(files[0].path) if len(files) > 1 else None
        if format and format.is_stream and (issubclass(format, UsageRows) or _bytes(files) <= MOST_BYTES_WITH_TEXT):
            groups.append(Parts(_common_name(files), files))
        else:
            groups += (Parts(one.path, [one]) for one in files)
    return groups


def read_group(parts: Parts, named: NamedColumns) -> Iterator[tuple[Parts, Log | LogError]]:
    """The parts as one log. Those that cannot be read as one come apart, each with its log or its fault."""
    joined = None
    with suppress(LogError):
        joined = read_parts(parts.sources, parts.name, named) if len(parts.sources) > 1 else None
    if joined:
        yield parts, joined
    else:
        yield from ((Parts(one.path, [one]), _log_or_fault(one, named)) for one in parts.sources)


def _log_or_fault(source: Source, named: NamedColumns) -> Log | LogError:
    try:
        return read_source(source, named)
    except LogError as error:
        return error


def _pattern(path: Path) -> str:
    return _WORD_WITH_A_DIGIT.sub("*", str(path.with_name(plain_name(path))))


def _bytes(files: list[Source]) -> float:
    """About, once decompressed."""
    return sum(one.path.stat().st_size * (10 if one.path.suffix.lower() == ".gz" else 1) for one in files)


def _common_name(files: list[Source]) -> Path:
    """With stars where the paths differ."""
    steps = zip(*(one.path.parts for one in files), strict=True)
    return Path(*(names[0] if len(set(names)) == 1 else _WORD_WITH_A_DIGIT.sub("*", names[0]) for names in steps))
