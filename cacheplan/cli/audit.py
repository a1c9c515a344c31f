"""The `audit` command: the recorded bill, its cache misses and what to fix."""

from math import inf
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from cacheplan.cli import options, output
from cacheplan.cli.period_options import period_options
from cacheplan.simulations.audit import GROUPINGS

if TYPE_CHECKING:
    from cacheplan.simulations.audit.bill import Audit
    from cacheplan.simulations.reports.page import Table

CHECK_FAILED = 3
"""The exit status. 1 is an error, and 2 a misused option."""


def _share(text: str) -> float:
    share = float(text[:-1]) / 100 if text.endswith("%") else float(text)
    if not 0 <= share <= 1:
        raise ValueError(f"{text} is no share. Write it as 80% or as 0.8.")
    return share


def _dollars(text: str) -> float:
    if not 0 <= (amount := float(text.removeprefix("$"))) < inf:
        raise ValueError(f"{text} is no amount in USD, such as 0.05.")
    return amount


@click.command("audit")
@options.paths_argument
@period_options
@click.option(
    "--by", type=click.Choice(GROUPINGS, case_sensitive=False), multiple=True, help="Show spend by this. Repeatable."
)
@click.option("--compare", is_flag=True, help="Compare the period from --since or --month with the one before it.")
@click.option("--top", metavar="N", type=click.IntRange(min=0), default=10, help="Fixes, misses and groups to list.")
@click.option("--min-hit-rate", metavar="SHARE", type=_share, help="Exit with status 3 below this, such as 80%.")
@click.option("--max-cost-per-call", metavar="USD", type=_dollars, help="Exit with status 3 above this.")
@options.model_option
@options.columns_option
@options.settings_option
@options.json_option
@options.csv_option
@click.option("--calls-csv", type=options.OUTPUT, help="Also write every call as CSV.")
@options.html_option
@options.workers_option
@options.dask_option
def command(
    paths: tuple[Path, ...],
    by: tuple[str, ...],
    top: int,
    min_hit_rate: float | None,
    max_cost_per_call: float | None,
    as_json: bool,
    csv_path: Path | None,
    calls_csv: Path | None,
    html: Path | None,
    **given: Any,
) -> None:
    """Show the recorded bill, each cache miss's cause and cost, and what to fix first.

    PATH is a log or a folder of logs, such as ~/.claude/projects or ~/.codex/sessions.
    --json and --csv list every miss.
    """
    from cacheplan.simulations.audit.bill import MISS_FIELDS, audit
    from cacheplan.simulations.audit.export import CallRow
    from cacheplan.simulations.reports.audit_page import audit_page

    with output.progress("Reading") as progress:
        result = audit(paths, progress=progress, **given)
    checks = result.check(min_hit_rate=min_hit_rate, max_cost_per_call=max_cost_per_call)
    if csv_path:
        output.write_csv(csv_path, MISS_FIELDS, (miss[: len(MISS_FIELDS)] for miss in result.misses))
    if calls_csv:
        output.write_csv(calls_csv, CallRow._fields, result.each_call())
    if html:
        audit_page(result).write(html)
    if as_json:
        output.print_json(result.as_dict(by, long_list=iter) | {"checks": [check._asdict() for check in checks]})
    else:
        _print_bill(result, by, top)
        _print_advice(result, top)
    output.warn(result.warnings)
    for check in checks:
        output.say(f"Check {'passed' if check.passed else 'failed'}: {check.message}", err=True)
    if not all(check.passed for check in checks):
        raise click.exceptions.Exit(CHECK_FAILED)


def _print_bill(result: "Audit", by: tuple[str, ...], top: int) -> None:
    from cacheplan.simulations.reports import audit as report

    output.say(report.scope(result))
    if period := report.period_line(result):
        output.say(period)
    for label, figure in report.headline(result).items():
        output.say(f"{label}: {figure}")
    if result.previous:
        _print_table(report.comparison_table(result, result.previous), report.comparison_heading(result.previous))
    _print_table(report.bill_table(result))
    for note in report.bill_notes(result):
        output.say(note)
    if result.models:
        output.say(report.CLASSES_MEAN)
    for grouping in dict.fromkeys(by):
        _print_table(report.spend_table(result, grouping, None if grouping == "day" else top))


def _print_advice(result: "Audit", top: int) -> None:
    from cacheplan.simulations.reports import audit as report

    if result.fixes and top:
        output.say()
        output.say(report.fix_summary(result))
        for line in report.fix_lines(result, top):
            output.say(line)
    _print_table(report.cause_table(result))
    _print_table(report.deferral_table(result), report.deferral_summary(result))
    _print_table(report.miss_table(result, top), f"{report.miss_heading(result, top)}:")
    if result.conversations and result.cost_usd:
        output.say()
        output.say("To see what cacheplan would have saved, give `cacheplan simulate` the same logs.")


def _print_table(table: "Table", heading: str = "") -> None:
    if table.rows:
        output.say()
        if heading:
            output.say(heading)
        output.print_table(table.columns, table.rows, table.text)
