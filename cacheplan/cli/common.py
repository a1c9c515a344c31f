"""The options and the output that the commands share."""

import csv
import json
import os
import sys
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

from cacheplan.errors import CacheplanError
from cacheplan.simulations.display import printable

_QUIET_SECONDS = 2.0
_LOGGED_PROGRESS_SECONDS = 10.0
_NARROWEST_TEXT = 24


class _File(click.ParamType[Path]):
    """Checks a path before any work is done, and that no output is also an input or another output."""

    name = "path"

    def __init__(self, written: bool) -> None:
        self.written = written

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Path:
        path = Path(value).expanduser()
        inputs, outputs = (ctx.meta if ctx else {}).setdefault(__name__, ([], []))
        if self.written:
            _check_writable(path)
            if any(path.resolve() == other.resolve() for other in outputs):
                raise CacheplanError(f"{path}: named for two outputs")
            _check_apart([path], inputs)
        else:
            path.stat()
            _check_apart(outputs, [path])
        (outputs if self.written else inputs).append(path)
        return path


INPUT, OUTPUT = _File(written=False), _File(written=True)


def _check_writable(path: Path) -> None:
    if path.is_dir():
        raise CacheplanError(f"{path}: is a folder; name a file to write")
    if not path.parent.is_dir():
        raise CacheplanError(f"{path}: its folder does not exist")
    if not os.access(path if path.exists() else path.parent, os.W_OK):
        raise CacheplanError(f"{path}: no permission to write here")


def _check_apart(outputs: list[Path], inputs: list[Path]) -> None:
    for output in filter(Path.exists, outputs):
        from cacheplan.simulations.readers import find_logs

        if any(map(output.samefile, find_logs(inputs))):
            raise CacheplanError(f"{output}: is one of the inputs, and would be overwritten")


paths_argument = click.argument("paths", metavar="PATH...", nargs=-1, required=True, type=INPUT)
optional_paths_argument = click.argument("paths", metavar="[PATH]...", nargs=-1, type=INPUT)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON instead of tables.")
html_option = click.option("--html", type=OUTPUT, help="Also write a page with charts, which works offline.")
csv_option = click.option("--csv", "csv_path", type=OUTPUT, help="Also write the rows as CSV.")
settings_option = click.option("--settings", type=INPUT, help="A TOML file of settings, added models included.")
model_option = click.option("--model", metavar="NAME", help="Price every call as this model.")
loss_option = click.option(
    "--loss",
    type=click.Choice(["none", "standard", "harsh"]),
    help="What removing context costs in re-fetches.  [default: the `loss` setting, standard]",
)
workers_option = click.option(
    "--workers", metavar="N", type=click.IntRange(min=1), help="Processes to use.  [default: all cores]"
)
dask_option = click.option("--dask", metavar="ADDRESS", help="Run on the Dask cluster with this scheduler.")


@contextmanager
def progress(label: str) -> Iterator[Callable[[float, float], None]]:
    """Gives a function of (done, total) that reports on stderr once the run has proved long."""
    in_place = sys.stderr.isatty()
    due, shown = time.monotonic() + _QUIET_SECONDS, ""

    def report(done: float, total: float) -> None:
        nonlocal due, shown
        if time.monotonic() >= due:
            due = time.monotonic() + (0.2 if in_place else _LOGGED_PROGRESS_SECONDS)
            shown = f"{label}: {done / (total or 1):4.0%}"
            click.echo(f"\r{shown}" if in_place else shown, err=True, nl=not in_place)

    try:
        yield report
    finally:
        if shown and in_place:
            click.echo(f"\r{' ' * len(shown)}\r", err=True, nl=False)


def say(text: str = "") -> None:
    """Prints one line as plain text."""
    _echo(printable(text))


def warn(problems: Iterable[str]) -> None:
    for problem in problems:
        click.echo(f"Warning: {printable(problem)}", err=True)


def print_json(data: Any) -> None:
    click.echo(json.dumps(data, indent=2, allow_nan=False))


def print_table(columns: Sequence[str], rows: Iterable[Sequence[object]], text: Collection[int] = (0,)) -> None:
    """The columns numbered in `text` are left-aligned and may wrap in a terminal. The others are never cut."""
    from rich import box
    from rich.cells import cell_len
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    cells = [[printable(str(cell)) for cell in row] for row in [columns, *rows]]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    gaps, console = 2 * (len(widths) - 1), Console()
    if console.is_terminal and text:
        room = console.width - gaps - sum(width for number, width in enumerate(widths) if number not in text)
        for left, number in zip(range(len(text), 0, -1), sorted(text, key=widths.__getitem__), strict=True):
            widths[number] = min(widths[number], max(room // left, _NARROWEST_TEXT))
            room -= widths[number]
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for number, (title, width) in enumerate(zip(cells[0], widths, strict=True)):
        table.add_column(Text(title), justify="left" if number in text else "right", max_width=width, overflow="fold")
    for row in cells[1:]:
        table.add_row(*map(Text, row))
    console.size = (sum(widths) + gaps + 1, console.height)
    with console.capture() as drawn:
        console.print(table)
    _echo("\n".join(line.rstrip() for line in drawn.get().splitlines()))


def _echo(text: str) -> None:
    encoding = sys.stdout.encoding or "utf-8"
    click.echo(text.encode(encoding, "backslashreplace").decode(encoding))


def write_csv(path: Path, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Numbers stay numbers. Text that a spreadsheet would take for a formula gets a leading apostrophe."""
    # The byte order mark is how Excel recognises UTF-8.
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerow(columns)
        writer.writerows([_inert(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)


def _inert(text: str) -> str:
    return ("'" if text.lstrip().startswith(("=", "+", "-", "@")) else "") + printable(text)
