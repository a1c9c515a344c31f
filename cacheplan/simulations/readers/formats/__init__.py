"""One module a log format. A subclass of `Reader` in this folder is found without being listed."""

import pkgutil
import sys
from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from functools import cache
from importlib import import_module
from typing import Any, ClassVar

from cacheplan.simulations.trace import Trace


class Reader(ABC):
    """The base class of a log format. An instance reads one file, a record at a time."""

    format: ClassVar[str]
    last_resort: ClassVar[bool] = False
    """For a format whose marks the records of other formats have too."""
    is_stream: ClassVar[bool] = False
    """Whether it has a row for each call of any conversation, so that a conversation may go on in another file."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.is_in_parts = False
        self.line = 0
        """Of the record that is being added."""
        self.warnings: dict[str, tuple[int, int]] = {}
        """Each with the number of its rows, and the line of the first or 0."""

    @staticmethod
    @abstractmethod
    def recognises(record: Any) -> bool: ...

    @abstractmethod
    def add(self, record: Any) -> None:
        """A LogError stops the read. The errors that a misshapen record causes make it a skipped line."""

    @abstractmethod
    def traces(self) -> Sequence[Trace]: ...

    def end_file(self) -> None:  # noqa: B027
        """Called after each part of a log that is in several files."""

    def warn(self, warning: str, lines: Collection[int]) -> None:
        """The warning has `{}` where the rows at `lines` are to be named."""
        if len(lines):
            rows, first = self.warnings.get(warning, (0, sys.maxsize))
            self.warnings[warning] = rows + len(lines), int(min(first, *lines))

    def name_for(self, earlier: int) -> str:
        """The name of a conversation that has none in the log."""
        return f"{self.name}#{earlier + 1}" if earlier else self.name


def reader_for(record: Any) -> type[Reader] | None:
    return next((reader for reader in _readers() if reader.recognises(record)), None)


def format_names() -> list[str]:
    return sorted({reader.format for reader in _readers()})


@cache
def _readers() -> list[type[Reader]]:
    modules = [import_module(f"{__name__}.{module.name}") for module in pkgutil.iter_modules(__path__)]
    readers = [
        member
        for module in modules
        for member in vars(module).values()
        if isinstance(member, type) and issubclass(member, Reader) and member.__module__ == module.__name__
    ]
    return sorted(readers, key=lambda reader: reader.last_resort)
