"""`cacheplan tune`."""

from pathlib import Path
from typing import Any

import click

from cacheplan.cli import common
from cacheplan.errors import SettingsError, UnknownModelError


@click.command("tune")
@common.paths_argument
@click.option(
    "--keep",
    "keep_tokens",
    metavar="TOKENS",
    type=click.IntRange(0, 10_000_000),
    help="The fewest recent tokens that any setting keeps.  [default: the `keep_tokens` setting, 20000]",
)
@click.option("--out", type=common.OUTPUT, help="Write cacheplan's settings to this TOML file.")
@common.model_option
@common.loss_option
@common.settings_option
@common.json_option
@common.html_option
@common.workers_option
@common.dask_option
def command(paths: tuple[Path, ...], out: Path | None, as_json: bool, html: Path | None, **options: Any) -> None:
    """Find the cheapest summarization threshold and cache lifetime, and print settings to paste.

    PATH is a log or a folder of logs.
    """
    from cacheplan.simulations import tuning_report as report
    from cacheplan.simulations.tune import tune

    with common.progress("Tuning") as progress:
        try:
            tuning = tune(paths, progress=progress, **options)
        except UnknownModelError as error:
            raise SettingsError(f"{error} Pass that TOML file with --settings, or use --model.") from None
    common.warn(tuning.unreadable)
    ready = dict(tuning.ready_settings)
    if out:
        out.write_text(ready.pop("cacheplan"), encoding="utf-8")
    if html:
        report.page(tuning).write(html)
    if as_json:
        common.print_json(tuning.as_dict())
        return
    for line in (report.source(tuning), "", *report.findings(tuning), "", *report.notes(tuning)):
        common.say(line)
    for tool, text in ready.items():
        for line in ("", f"# {report.PLACES[tool]}", *text.splitlines()):
            common.say(line)
    if out:
        common.say()
        common.say(f"Wrote cacheplan's settings to {out}. Pass that path as Planner(settings=...).")
