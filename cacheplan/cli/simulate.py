"""The `simulate` command: the cost of logs under the planner and other policies."""

from pathlib import Path
from typing import Any

import click

from cacheplan.cli import options, output
from cacheplan.cli.period_options import period_options

_WORKLOAD = ("conversations", "calls", "growth_tokens", "head_tokens", "person_share", "pause_seconds", "seed")


def _prices(ctx: click.Context, param: click.Parameter, given: tuple[str, ...]) -> dict[str, float]:
    try:
        return {name: float(price) for name, price in (each.split("=") for each in given)}
    except ValueError:
        raise click.BadParameter("write each as CLASS=USD, such as read=0.15") from None


@click.command("simulate", short_help="Compare the planner's cost with other policies', or try a what-if.")
@options.optional_paths_argument
@click.option("--policy", "policies", metavar="NAME", multiple=True, help="Also run this policy, or `all`. Repeatable.")
@click.option("--model", metavar="NAME", multiple=True, help="Price every call as this model. Repeatable.")
@click.option(
    "--price",
    "prices",
    metavar="CLASS=USD",
    multiple=True,
    callback=_prices,
    help="Per million tokens of input, read, write, long_write or output. Repeatable.",
)
@click.option(
    "--lifetime",
    type=click.Choice(["short", "long"], case_sensitive=False),
    help="short: no policy may use the long cache lifetime. long: the baselines do.  [default: only the planner may]",
)
@click.option("--threshold", metavar="TOKENS", type=int, help="Where the threshold policies act.  [default: 150000]")
@click.option("--summarizer", metavar="NAME", default="same", help="same, local, scaledown or a model.")
@options.loss_option
@click.option("--idle-budget", "idle_budget_usd", metavar="USD", type=float, help="For pings and summaries in a pause.")
@period_options
@options.columns_option
@options.settings_option
@click.option("--retention", is_flag=True, help="Also count the facts kept. Slower; --html implies it.")
@click.option("--conversations", metavar="N", type=int, help="Without logs: conversations to generate.")
@click.option("--calls", metavar="N", type=float, help="Without logs: mean calls in a conversation.")
@click.option("--growth", "growth_tokens", metavar="TOKENS", type=float, help="Without logs: mean added by a call.")
@click.option("--head", "head_tokens", metavar="TOKENS", type=float, help="Without logs: tools and system text.")
@click.option("--person-share", metavar="SHARE", type=float, help="Without logs: calls that a person replies to.")
@click.option("--pause", "pause_seconds", metavar="SECONDS", type=float, help="Without logs: a person's median pause.")
@click.option("--seed", type=int, help="Without logs: the random seed.")
@options.json_option
@options.html_option
@options.csv_option
@options.workers_option
@options.dask_option
def command(
    paths: tuple[Path, ...],
    policies: tuple[str, ...],
    as_json: bool,
    html: Path | None,
    csv_path: Path | None,
    **given: Any,
) -> None:
    """Replay logs under the planner and other policies, and compare the cost.

    PATH is a log or a folder of logs. With no PATH, a workload is generated from the options marked "Without logs".
    """
    from cacheplan.simulations.replay.baselines import POLICIES
    from cacheplan.simulations.replay.simulate import DEFAULT_POLICIES, simulate
    from cacheplan.simulations.reports import simulation as report
    from cacheplan.simulations.reports.simulation_page import simulation_page
    from cacheplan.simulations.workloads import Workload

    described = {name: value for name in _WORKLOAD if (value := given.pop(name)) is not None}
    more = [name for asked in policies for name in (POLICIES if asked == "all" else [asked])]
    with output.progress("Simulating") as progress:
        simulation = simulate(
            paths or None,
            workload=Workload(**described) if described else None,
            policies=(*DEFAULT_POLICIES, *more),
            charts=html is not None,
            progress=progress,
            **given,
        )
    output.warn(simulation.coverage.warnings())
    if html:
        simulation_page(simulation).write(html)
    if csv_path:
        columns, rows, _ = report.conversation_rows(simulation)
        output.write_csv(csv_path, columns, rows)
    if as_json:
        output.print_json(simulation.as_dict())
        return
    for line in (report.source(simulation), "", *report.verdict(simulation)):
        output.say(line)
    for table in report.tables(simulation):
        output.say()
        output.print_table(*table)
    for line in ("", *report.legend(simulation), "", *report.notes(simulation)):
        output.say(line)
