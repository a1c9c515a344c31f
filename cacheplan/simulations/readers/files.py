"""Streams the records of a JSON Lines, JSON, CSV or YAML file, gzip'd or not, of a Parquet file, or of rows."""

import csv
import gzip
import io
import json
import re
import zlib
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

import orjson

from cacheplan.errors import LogError
from cacheplan.simulations.readers.frames import parquet_records, plain_records
from cacheplan.simulations.readers.sources import Source

SUFFIXES = frozenset(
    {".jsonl", ".ndjson", ".json", ".traj", ".har", ".csv", ".tsv", ".parquet", ".yaml", ".yml", ".log", ".txt"}
)
MAX_RECORD_CHARS = 128 * 2**20
MAX_DEPTH = 1024
MAX_EXPANSION = 500
"""Logs that repeat each request compress about 100-fold; gzip's own ceiling is about 1,030."""
_EXPANSION_CHECKED_FROM = 16 * 2**20
_OPENING_LINES = 20
_BAD_BYTE = re.compile("[\udc80-\udcff]")
_NULLS = frozenset({"NULL", "null", r"\N", "NaN", "nan", "N/A", "n/a"})
_NOT_UTF_8 = "the text is not UTF-8; save the file as UTF-8"
_WHOLE_LINE = re.compile(r'\s*(\{\s*".*\}|\[\s*\{.*\])\s*$')
_STAMP = re.compile(r"(\d{4}-\d\d-\d\d[T ]\d\d:[\d:.]+(?:Z|[+-][\d:]+)?) +(?:[^\s{]+ +)?(?=\{)")
"""The time, and perhaps a stream's name, that CloudWatch and other collectors put before a line of JSON."""


class RecordError(LogError):
    """A fault in a record that was read some lines ago."""

    def __init__(self, line: int, problem: str) -> None:
        super().__init__(problem)
        self.line = line


class WholeFileError(LogError):
    """A fault of the whole file, and of no line."""


class Cells(dict[str, str]):
    """A row of a table, by column title."""


def plain_name(path: Path) -> str:
    """Without what compression and rotation add: `usage.log.2.gz` is `usage.log`."""
    name = re.sub(r"(?i)\.gz$", "", path.name)
    unrotated = re.sub(r"[.-]\d[\d_-]*$", "", name)
    return unrotated if Path(unrotated).suffix.lower() in SUFFIXES else name


def plain_suffix(path: Path) -> str:
    return Path(plain_name(path)).suffix.lower()


class FileRecords:
    """The records of one file, read once, with the current line and a count of those skipped."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.line = 0
        self.unit = "line"
        """What `line` counts."""
        self.skipped = 0
        self.problem = ""
        """Why the first skipped line was skipped."""
        self.titles: list[str] = []
        """Of a table's columns."""
        self.first: Any = None
        """The first record."""
        self._last: Any = None
        self._stream = self._read()

    def __iter__(self) -> Iterator[Any]:
        for record in self._stream:
            self.first, self._last = self.first or record, record
            yield record

    def resumed(self) -> Iterator[Any]:
        """The latest record again, then the rest."""
        return chain([self._last], self._stream)

    def skip(self, problem: str) -> None:
        self.skipped += 1
        self.problem = self.problem or problem[:300]

    def _read(self) -> Iterator[Any]:
        if self.source.rows is not None:
            yield from self._numbered(plain_records(self.source.rows))
            return
        try:
            with self.source.open() as file:
                is_parquet = file.peek(4).startswith(b"PAR1")
                yield from self._numbered(parquet_records(file)) if is_parquet else self._text(file)
        except OSError as error:
            raise LogError(error.strerror or str(error)) from error

    def _numbered(self, records: Iterator[Any]) -> Iterator[Any]:
        self.unit = "row"
        for self.line, record in enumerate(records, 1):
            yield record

    def _text(self, file: io.BufferedReader) -> Iterator[Any]:
        lines = self._lines(file)
        opening = list(islice(lines, _OPENING_LINES))
        lines = chain(opening, lines)
        filled = [line for line in opening if not line.isspace()]
        suffix = plain_suffix(self.source.path)
        if not filled:
            return
        if "\0" in filled[0]:
            raise LogError("neither text nor Parquet; unpack an archive, and save a workbook as CSV")
        if suffix in (".yaml", ".yml"):
            yield from self._yaml(self._decoded(lines))
        elif suffix in (".csv", ".tsv"):
            yield from self._table(self._decoded(lines))
        elif filled[0].strip() not in ("[", "{") and any(map(_is_json_line, filled)):
            yield from self._json_lines(lines)
        elif suffix == ".json" or filled[0].lstrip().startswith(("[", "{")):
            yield from self._json_documents(self._decoded(lines))
        else:
            yield from self._table(self._decoded(lines))

    def _lines(self, file: io.BufferedReader) -> Iterator[str]:
        try:
            zipped = file.peek(2).startswith(b"\x1f\x8b")
            data = gzip.GzipFile(fileobj=file) if zipped else file
            with io.TextIOWrapper(data, json.detect_encoding(data.peek(4)[:4]), "surrogateescape") as text:
                number = size = 0
                while line := text.readline(MAX_RECORD_CHARS + 1):
                    self.line = number = number + 1
                    size += len(line)
                    if len(line) > MAX_RECORD_CHARS:
                        raise LogError(f"the line is over the limit of {MAX_RECORD_CHARS:,} characters")
                    if zipped and size > _EXPANSION_CHECKED_FROM and size > MAX_EXPANSION * file.tell():
                        raise LogError(f"the file expands more than {MAX_EXPANSION}-fold; unpack it if it is a log")
                    yield line
        except UnicodeError as error:
            raise LogError(_NOT_UTF_8) from error
        except (OSError, EOFError, zlib.error) as error:
            raise LogError(getattr(error, "strerror", None) or f"damaged gzip data ({error})") from error

    def _decoded(self, lines: Iterator[str]) -> Iterator[str]:
        for self.line, line in enumerate(lines, 1):
            _check_decoded(line)
            yield line

    def _json_lines(self, lines: Iterator[str]) -> Iterator[Any]:
        for self.line, line in enumerate(lines, 1):
            if line.isspace():
                continue
            stamp = _STAMP.match(line)
            try:
                value = {"timestamp": stamp[1]} | parse_json(line[stamp.end() :]) if stamp else parse_json(line)
            except json.JSONDecodeError as error:
                self.skip(f"line {self.line} is not valid JSON ({error.msg})")
            else:
                _check_decoded(line)  # only now, since a torn line may end in half a character
                yield from _spread(value)

    def _json_documents(self, lines: Iterator[str]) -> Iterator[Any]:
        """One indented document, or several in a row as jq prints them."""
        text, end = _whole(lines), 0
        self.line = 1
        visible = re.compile(r"\S")
        while start := visible.search(text, end):
            try:
                stop = _decode(text, start.start())[1]
                value = parse_json(text[end:stop])
            except json.JSONDecodeError as error:
                self.line = error.lineno
                raise LogError(f"not valid JSON ({error.msg})") from error
            self.line += text.count("\n", end, start.start())
            yield from _spread(value)
            self.line += text.count("\n", start.start(), stop)
            end = stop

    def _table(self, lines: Iterator[str]) -> Iterator[Cells]:
        opening = list(islice(lines, _OPENING_LINES))
        # Quoted cells may hold JSON or prose, whose commas separate nothing.
        bare = [re.sub(r'"[^"]*"', "x", line) for line in opening]
        delimiter = max(",;\t|", key=lambda mark: sum(mark in line for line in bare) + _titles_split(bare, mark))
        csv.field_size_limit(MAX_RECORD_CHARS)  # a cell may hold a whole request
        rows = csv.reader(chain(opening, lines), delimiter=delimiter, skipinitialspace=True)
        titles: list[str] = []
        numbered = ((rows.line_num, row) for row in rows)
        try:
            first = list(islice(numbered, _OPENING_LINES))
            header_cells = _header_cells([row for _, row in first])
            for self.line, row in chain(first, numbered):
                cells = _tidied(row)
                if not any(cells) or cells == titles:
                    continue
                if not titles:
                    titles = self.titles = cells if sum(map(bool, cells)) >= header_cells else []
                elif len(cells) != len(titles) and (any(titles[len(cells) :]) or any(cells[len(titles) :])):
                    self.skip(f"line {self.line} has {len(cells)} cells under {len(titles)} titles")
                else:
                    yield Cells(zip(titles, cells, strict=False))
        except csv.Error as error:
            raise LogError(f"not a readable table ({error})") from error

    def _yaml(self, lines: Iterator[str]) -> Iterator[Any]:
        from cacheplan.simulations.readers.yaml_documents import documents

        for self.line, document in documents(_whole(lines)):
            yield document


def parse_json(text: str) -> Any:
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError as error:
        if "depth" in error.msg or "recursion" in error.msg:
            raise LogError(f"nested deeper than the limit of {MAX_DEPTH:,} levels") from error
    # JavaScript writes half of an emoji where it cuts a string, and Python writes NaN. orjson takes neither.
    value, end = _decode(text.strip(), 0)
    if end < len(text.strip()):
        raise json.JSONDecodeError("Extra data", text, end)
    return orjson.loads(json.dumps(value, ensure_ascii=False).encode(errors="replace"))


def _is_json_line(line: str) -> bool:
    stamp = _STAMP.match(line)
    return _WHOLE_LINE.match(line, stamp.end() if stamp else 0) is not None


def _header_cells(rows: list[list[str]]) -> int:
    """The fewest that a header fills. Titles and notes above it fill fewer."""
    if any(len(row) == 1 and row[0].startswith('{"') for row in rows) and max(map(len, rows)) == 1:
        return 1
    return 3 if any(len(row) > 2 for row in rows) else 2


def _check_decoded(line: str) -> None:
    if not line.isascii() and _BAD_BYTE.search(line):
        raise LogError(_NOT_UTF_8)


def _decode(text: str, start: int) -> tuple[Any, int]:
    try:
        return json.JSONDecoder(parse_constant=str).raw_decode(text, start)
    except RecursionError as error:
        raise LogError(f"nested deeper than the limit of about {MAX_DEPTH:,} levels") from error
    except json.JSONDecodeError:
        raise
    except ValueError as error:
        raise json.JSONDecodeError("Number too long", text, start) from error


def _spread(value: Any) -> list[Any]:
    """An array is an array of records, unless it is one conversation's messages."""
    if not isinstance(value, list) or any(isinstance(item, dict) and "role" in item for item in value[:3]):
        return [value]
    return value


def _tidied(row: list[str]) -> list[str]:
    """With single spaces within cells and none around them, and with a database's nulls empty."""
    text = f" {' '.join(filter(None, row))} "
    if text.isprintable() and "  " not in text and _NULLS.isdisjoint(row):
        return row
    return ["" if cell in _NULLS else " ".join(cell.split()) for cell in row]


def _titles_split(lines: list[str], mark: str) -> int:
    """Weighs a delimiter by the words it separates, since a decimal comma separates only digits."""
    return max(len(re.findall(rf'[^\W\d]\)?"?\s*{re.escape(mark)}', line[:10_000])) for line in lines)


def _whole(lines: Iterator[str]) -> str:
    text = io.StringIO()
    for line in lines:
        text.write(line)
        if text.tell() > MAX_RECORD_CHARS:
            raise LogError(f"the document is over the limit of {MAX_RECORD_CHARS:,} characters; use JSON Lines")
    return text.getvalue()
