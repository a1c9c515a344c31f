"""Times each feature through each interface: python -m benchmarks.speed

Times are of CPU unless a table says otherwise. Sizes are in tokens. The `peers` part needs the `benchmark` extra.
"""

from collections.abc import Sequence
from pathlib import Path

import click

from benchmarks.markdown import table
from benchmarks.speed.clients import wrap
from benchmarks.speed.commands import commands, replaying, start_up
from benchmarks.speed.event_loop import event_loop
from benchmarks.speed.features import features
from benchmarks.speed.long_runs import long_runs
from benchmarks.speed.planning import memory, peers, plan, stores
from benchmarks.speed.specialists import specialists
from benchmarks.speed.timing import WARM_UP, Scale

_ALL = (peers, plan, wrap, features, long_runs, event_loop, stores, memory, specialists, start_up, commands, replaying)
PARTS = {part.__name__.replace("_", "-"): part for part in _ALL}


@click.command(help=__doc__)
@click.option("--part", "parts", multiple=True, default=tuple(PARTS), type=click.Choice(PARTS), help="Repeatable.")
@click.option("--tokens", "sizes", multiple=True, default=Scale().sizes, type=click.IntRange(2000), help="Repeatable.")
@click.option("--calls", default=Scale().calls, type=click.IntRange(WARM_UP + 1), help="Of each conversation.")
@click.option("--long-run", default=Scale().long_run, type=click.IntRange(20), help="Calls of a long conversation.")
@click.option("--traces", type=click.Path(exists=True, file_okay=False, path_type=Path), help="Replays these too.")
def main(parts: Sequence[str], sizes: Sequence[int], calls: int, long_run: int, traces: Path | None) -> None:
    for part in map(PARTS.__getitem__, parts):
        click.echo(f"{part.__doc__}\n\n{table(*part(Scale(sorted(sizes), calls, traces, long_run)))}")


if __name__ == "__main__":
    main()
