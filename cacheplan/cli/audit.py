"""`cacheplan audit`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from cacheplan.cli import common

if TYPE_CHECKING:
    from cacheplan.simulations.audit import Audit


@click.command("audit")
@common.paths_argument
@click.option("--top", metavar="N", type=click.IntRange(min=0), default=10, help="Misses to list in the terminal.")
@common.model_option
@common.settings_option
@common.json_option
@common.csv_option
@common.html_option
@common.workers_option
@common.dask_option
def command(
    paths: tuple[Path, ...], top: int, as_json: bool, csv_path: Path | None, html: Path | None, **options: Any
) -> None:
    """Show the recorded bill, and each cache miss's cause and cost.

    --json and --csv list every miss.
    """
    from cacheplan.simulations.audit import Miss, audit
    from cacheplan.simulations.audit_report import audit_page

    with common.progress("Reading") as progress:
        result = audit(paths, progress=progress, **options)
    if csv_path:
        common.write_csv(csv_path, Miss._fields, result.misses)
    if html:
        audit_page(result).write(html)
    if as_json:
        common.print_json(result.as_dict())
    else:
        _print(result, top)
    common.warn(result.warnings)


def _print(result: "Audit", top: int) -> None:
    from cacheplan.simulations import audit_report as report

    common.say(report.scope(result))
    for label, figure in report.headline(result).items():
        common.say(f"{label}: {figure}")
    if result.models:
        common.say()
        common.print_table(*report.bill_table(result))
    for note in report.bill_notes(result):
        common.say(note)
    if result.misses:
        common.say()
        common.print_table(*report.cause_table(result))
    if result.misses and top:
        common.say()
        common.say(f"{report.miss_heading(result, top)}:")
        common.print_table(*report.miss_table(result, top))
