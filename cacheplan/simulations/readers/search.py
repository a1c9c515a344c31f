"""Finds the logs among the files and folders that the user named."""

import os
import re
from pathlib import Path

from cacheplan.errors import LogError
from cacheplan.simulations.readers.files import SUFFIXES, FileRecords, plain_suffix
from cacheplan.simulations.readers.formats import Reader
from cacheplan.simulations.readers.reading import read_source
from cacheplan.simulations.readers.recognition import recognise
from cacheplan.simulations.readers.sources import Paths, Source, is_standard_input, named_in, standard_input
from cacheplan.simulations.readers.usage_columns import NamedColumns
from cacheplan.simulations.reports.display import counted

_NEVER_A_LOG = re.compile(r"^\._|^\.DS_Store$|^\.git|^LICENSE|\.(md|crc)$")
_OFTEN_NO_LOG = (".txt", ".log", ".yaml", ".yml", "")


class FoundLogs:
    """The files named, and the logs under the folders named. It remembers the format of each file that it opened."""

    def __init__(self, paths: Paths, named: NamedColumns = ()) -> None:
        self.named = named
        self._formats: dict[Path, type[Reader] | None] = {}
        self._damaged: set[Path] = set()
        given, self._tables = named_in(paths)
        self._is_piped = any(map(is_standard_input, given))
        self.files, self.passed_over = self._search([path for path in given if not is_standard_input(path)])

    def sources(self) -> list[Source]:
        """With the logs in memory, and with standard input, which this reads."""
        piped = [standard_input()] if self._is_piped else []
        return [*map(Source, self.files), *piped, *self._tables]

    def format_of(self, file: Path) -> type[Reader] | None:
        """None for a file that is no log or is damaged, and for a pipe, which can be read only once."""
        if file not in self._formats:
            try:
                self._formats[file] = recognise(FileRecords(Source(file)), self.named) if file.is_file() else None
            except LogError:
                self._formats[file] = None
                self._damaged.add(file)
        return self._formats[file]

    def _search(self, paths: list[Path]) -> tuple[list[Path], list[Path]]:
        """The logs, sorted and each once, and the other files of the folders, largest first."""
        logs: dict[tuple[int, int], Path] = {}
        others: dict[tuple[int, int], tuple[int, Path]] = {}
        for path in paths:
            try:
                is_folder = path.is_dir()
                files = {file: self._is_log(file) for file in _files_under(path)} if is_folder else {path: True}
                for file, is_log in files.items():
                    status = file.stat()
                    if is_log:
                        logs.setdefault((status.st_dev, status.st_ino), file)
                    elif status.st_size:
                        others[status.st_dev, status.st_ino] = -status.st_size, file
            except OSError as error:
                raise LogError(f"{error.filename or path}: {error.strerror}") from error
            if not any(files.values()):
                raise LogError(f"{path}: no logs in this folder{_what_it_holds(list(files), self.named)}")
        return sorted(logs.values()), [file for _, file in sorted(others[key] for key in others.keys() - logs.keys())]

    def _is_log(self, file: Path) -> bool:
        suffix = plain_suffix(file)
        # CloudWatch names the files of an export `000000.gz` and so on.
        if suffix not in SUFFIXES and (suffix or file.suffix.lower() != ".gz"):
            return False
        # A damaged log is kept, so that reading it says what is wrong instead of leaving it out of a total.
        return self.format_of(file) is not None or (file in self._damaged and suffix not in _OFTEN_NO_LOG)


def _what_it_holds(files: list[Path], named: NamedColumns) -> str:
    if not files:
        return ""
    largest = max(files, key=lambda file: (plain_suffix(file) in SUFFIXES, file.stat().st_size))
    try:
        read_source(Source(largest), named)
    except LogError as error:
        return f". Among its {counted(len(files), 'file')} is {error}"
    return f". To read a file whose name ends as no log's does, such as {largest}, name it."


def _files_under(folder: Path) -> list[Path]:
    def refuse(error: OSError) -> None:
        raise error

    files = []
    for parent, folders, names in os.walk(folder, onerror=refuse):
        folders[:] = sorted(set(folders) - {".git", ".venv", "node_modules", "__MACOSX"})
        files += [Path(parent, name) for name in sorted(names) if not _NEVER_A_LOG.search(name)]
    return list(filter(Path.is_file, files))
