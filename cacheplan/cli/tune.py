"""The `tune` command: the cheapest threshold and cache lifetime."""

from pathlib import Path
from typing import Any

import click

from cacheplan.cli import options, output
from cacheplan.cli.period_options import period_options
from cacheplan.simulations.tune.tools import PLACES


@click.command("tune", short_help="Find the cheapest threshold and lifetime, as settings to paste.")
@options.paths_argument
@click.option(
    "--keep",
    "keep_tokens",
    metavar="TOKENS",
    type=click.IntRange(0, 10_000_000),
    help="The fewest recent tokens that any setting keeps.  [default: the `keep_tokens` setting, 20000]",
)
@click.option("--out", type=options.OUTPUT, help="Write cacheplan's settings to this TOML file.")
@click.option(
    "--tool",
    "tools",
    multiple=True,
    type=click.Choice([*PLACES, "all"], case_sensitive=False),
    help="Print settings for this tool. Repeatable.  [default: the one that wrote the logs, and cacheplan]",
)
@options.model_option
@options.loss_option
@period_options
@options.columns_option
@options.settings_option
@options.json_option
@options.html_option
@options.workers_option
@options.dask_option
def command(
    paths: tuple[Path, ...], tools: tuple[str, ...], out: Path | None, as_json: bool, html: Path | None, **given: Any
) -> None:
    """Find the cheapest summarization threshold and cache lifetime, and print settings to paste.

    PATH is a log or a folder of logs.
    """
    from cacheplan.simulations.reports import tuning as report
    from cacheplan.simulations.reports.tuning_page import tuning_page
    from cacheplan.simulations.tune.search import tune

    with output.progress("Tuning") as progress:
        tuning = tune(paths, progress=progress, **given)
    output.warn(tuning.coverage.warnings())
    if out:
        out.write_text(tuning.ready_settings["cacheplan"], encoding="utf-8")
    if html:
        tuning_page(tuning).write(html)
    if as_json:
        output.print_json(tuning.as_dict())
        return
    for line in (report.source(tuning), "", *report.findings(tuning), "", *report.notes(tuning)):
        output.say(line)
    for tool, place, text, explanation in report.settings_to_paste(tuning, tools):
        if not (out and tool == "cacheplan"):
            for line in ("", f"# {place}", f"# {explanation}", *text.splitlines()):
                output.say(line)
    if out:
        output.say()
        output.say(f"Wrote cacheplan's settings to {out}. Pass that path as Planner(settings=...).")
