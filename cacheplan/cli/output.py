"""Prints and writes the commands' results, escaping any text that came from logs."""

import csv
import json
import sys
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any

import click

from cacheplan.simulations.reports.display import printable

_QUIET_SECONDS = 2.0
_LOGGED_PROGRESS_SECONDS = 10.0
_NARROWEST_TEXT = 18
_GAP = 2
_compact_json = json.JSONEncoder(allow_nan=False).encode


@contextmanager
def progress(label: str) -> Iterator[Callable[[float, float], None]]:
    """Gives a function of (done, total) that reports on stderr once the run has proved long."""
    in_place = sys.stderr.isatty()
    due, shown = time.monotonic() + _QUIET_SECONDS, ""

    def report(done: float, total: float) -> None:
        nonlocal due, shown
        if time.monotonic() >= due and done < total:
            due = time.monotonic() + (0.2 if in_place else _LOGGED_PROGRESS_SECONDS)
            shown = f"{label}: {done / total:4.0%}"
            click.echo(f"\r{shown}" if in_place else shown, err=True, nl=not in_place)

    try:
        yield report
    finally:
        if shown and in_place:
            click.echo(f"\r{' ' * len(shown)}\r", err=True, nl=False)


def say(text: str = "", err: bool = False) -> None:
    """Prints one line as plain text."""
    click.echo(printable(text), err=err)


def warn(problems: Iterable[str]) -> None:
    for problem in problems:
        say(f"Warning: {problem}", err=True)


def print_json(data: Any) -> None:
    """An iterator is printed as a list, an item a line, without being held whole."""
    pieces = _json_pieces(data, "\n")
    while text := "".join(islice(pieces, 1000)):
        click.echo(text, nl=False)
    click.echo()


def _json_pieces(value: Any, margin: str) -> Iterator[str]:
    inner = margin + "  "
    if isinstance(value, Iterator):
        yield "["
        for at, item in enumerate(value):
            yield f"{',' if at else ''}{inner}{_compact_json(item)}"
        yield margin + "]"
    elif isinstance(value, dict) and value:
        for at, (key, item) in enumerate(value.items()):
            yield f"{',' if at else '{'}{inner}{_compact_json(str(key))}: "
            yield from _json_pieces(item, inner)
        yield margin + "}"
    else:
        yield json.dumps(value, indent=2, allow_nan=False).replace("\n", margin)


def print_table(columns: Sequence[str], rows: Iterable[Sequence[object]], text: Collection[int] = (0,)) -> None:
    """Prints a table that fits the terminal.

    The columns numbered in `text` are left-aligned and may wrap in a terminal. The others are never cut.
    """
    from rich import box
    from rich.cells import cell_len
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    cells = [[printable(str(cell)) for cell in row] for row in [columns, *rows]]
    widths = [max(map(cell_len, column)) + _GAP for column in zip(*cells, strict=True)]
    console = Console()
    room = console.width + _GAP if console.is_terminal else sum(widths)
    least = sum(min(width, _NARROWEST_TEXT + _GAP) if at in text else width for at, width in enumerate(widths))
    if least > room and len(widths) > 2 and list(text) == [0]:
        # Numbers cannot wrap, so half of them go into a second table under the same labels.
        half = (len(widths) + 1) // 2
        print_table(cells[0][:half], [row[:half] for row in cells[1:]])
        say()
        titles, *rest = ([row[0], *row[half:]] for row in cells)
        print_table(titles, rest)
        return
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for at, title in enumerate(cells[0]):
        table.add_column(
            Text(title), justify="left" if at in text else "right", no_wrap=at not in text, overflow="fold"
        )
    for row in cells[1:]:
        table.add_row(*map(Text, row))
    console.size = (max(room, least) - _GAP, console.height)
    with console.capture() as drawn:
        console.print(table)
    click.echo("\n".join(line.rstrip() for line in drawn.get().splitlines()))


def write_csv(path: Path, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Writes CSV. Text that a spreadsheet would take for a formula gets a leading apostrophe."""
    # The byte order mark is how Excel recognises UTF-8.
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerow(columns)
        writer.writerows([_inert(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)


@lru_cache(1024)
def _inert(text: str) -> str:
    return ("'" if text.lstrip().startswith(("=", "+", "-", "@")) else "") + printable(text)
