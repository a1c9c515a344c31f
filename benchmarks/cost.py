"""Simulated cost of the planner beside other tools' rules: python -m benchmarks.cost TRACES_DIR

Each folder of traces is one application, replayed in time order. Brackets hold 95% bootstrap intervals over
conversations. A peer is shown with whichever of its settings and lifetimes is cheapest on these same conversations.
"""

from collections.abc import Iterator, Sequence
from math import inf
from pathlib import Path

import click
import numpy as np

from benchmarks.cost_runs import COST, EDIT_MISSES, EDITS, IDLE_BUDGET_USD, OTHER_MISSES, Run, Runner, variants
from benchmarks.markdown import table
from benchmarks.trace_sets import BATCH, INTERACTIVE, ONE_SHOTS
from cacheplan.planner.settings import Settings
from cacheplan.simulations.parallel import WorkerPool
from cacheplan.simulations.replay.baselines import PEERS
from cacheplan.simulations.replay.sizes import Array
from cacheplan.simulations.tune.validation import FOLDS, Estimate, best_by_fold, resampled_totals

MODELS = ("claude-sonnet-4-6", "claude-opus-5-6", "gpt-5.5", "gpt-6.2-sol")
PLANNER, FRESH_PLANNER, CACHE_ONLY = Run("planner"), Run("planner", learn=False), Run("cache-only")
HINDSIGHT = Run("hindsight")
MISS_PRICES = (0.0, 0.5, 1.0, 1.5, 2.0, 4.0)
EXTRA_CALLS = (0.1, 0.3, 0.5, 1.3)
NEAR_THE_BEST = 1.012
RULES = ("cache-only", *PEERS, "two-thresholds")

Rows = Iterator[tuple[str, str]]
"""A part's figures for one model, by label."""


def frontier(run: Runner, model: str) -> Rows:
    """Interactive conversations: the bill over cache-only's, then edit misses + other misses."""
    plain = _cost(run, model, CACHE_ONLY).sum()
    for label, rows in _points(run, model).items():
        total = rows.sum(axis=0)
        yield label, f"{total[COST] / plain:.3f}; {total[EDIT_MISSES]:,.0f} + {total[OTHER_MISSES]:,.0f}"


def _points(run: Runner, model: str) -> dict[str, Array]:
    prices = MISS_PRICES if model == MODELS[0] else ()
    runs = {f"planner, `miss_price` {one:g}": Run("planner", own=(("miss_price", one),)) for one in prices}
    runs[f"planner, `miss_price` {Settings().miss_price:g}"] = PLANNER
    runs |= {name: _best(run, model, name) for name in RULES} | {"hindsight": HINDSIGHT}
    found = run(INTERACTIVE, model, runs.values())
    return {label: found[each] for label, each in runs.items()} | {"best fixed threshold": _threshold(run, model)}


def interactive(run: Runner, model: str) -> Rows:
    """Interactive conversations: the planner with its defaults."""
    others = {"source held out": Run("planner", held_out="source"), "filler summaries": Run("planner", filler=True)}
    found = run(INTERACTIVE, model, [PLANNER, CACHE_ONLY, FRESH_PLANNER, *others.values()])
    planner, plain = found[PLANNER], found[CACHE_ONLY][:, COST]
    yield "conversations; cache-only", f"{len(plain)}; ${plain.sum():,.0f}"
    yield "**bill / cache-only**", _ratio(planner[:, COST], plain)
    yield "the same, a fresh planner for each conversation", _ratio(found[FRESH_PLANNER][:, COST], plain)
    for case, each in {"": PLANNER, **others}.items():
        ours, fixed, suffix = found[each], _threshold(run, model, each.filler), case and f", {case}"
        yield f"**bill / best fixed threshold**{suffix}", _ratio(ours[:, COST], fixed[:, COST])
        yield f"**misses / best fixed threshold**{suffix}", _ratio(_misses(ours), _misses(fixed), 2)
        yield f"edit misses / best fixed threshold{suffix}", _ratio(ours[:, EDIT_MISSES], fixed[:, EDIT_MISSES], 2)
    [theirs] = run(INTERACTIVE, model, [_best(run, model, "claude-code")]).values()
    yield "bill / Claude Code's rule", _ratio(planner[:, COST], theirs[:, COST])
    yield "misses / Claude Code's rule", _ratio(_misses(planner), _misses(theirs), 2)
    yield "edits a conversation", _ratio(planner[:, EDITS], np.ones_like(plain), 2)
    yield "share over 1.05 times cache-only", _ratio(1.0 * (planner[:, COST] > 1.05 * plain), np.ones_like(plain), 2)
    yield "worst ratio to cache-only", f"{(planner[:, COST] / plain).max():.2f}"
    fixed, start = _threshold(run, model), 0
    for folder in INTERACTIVE:
        ours = run([folder], model, [PLANNER])[PLANNER]
        theirs, start = fixed[start : start + len(ours)], start + len(ours)
        misses = f"{_misses(ours).sum():.0f} against {_misses(theirs).sum():.0f} misses"
        yield f"{folder}: bill / that threshold", f"{ours[:, COST].sum() / theirs[:, COST].sum():.3f}; {misses}"


def batch(run: Runner, model: str) -> Rows:
    """Unattended runs, relative to cache-only."""
    for label, folders in (("both", BATCH), *((folder, [folder]) for folder in BATCH)):
        found = run(folders, model, [PLANNER, FRESH_PLANNER, CACHE_ONLY, HINDSIGHT])
        for name, each in (("planner", PLANNER), ("fresh planner", FRESH_PLANNER), ("hindsight", HINDSIGHT)):
            yield f"{label}: {name}", _ratio(found[each][:, COST], found[CACHE_ONLY][:, COST])


def one_shots(run: Runner, model: str) -> Rows:
    """200 generated, unrelated one-shot calls, two seconds apart, relative to no-cache."""
    found = run(ONE_SHOTS, model, [PLANNER, CACHE_ONLY, Run("no-cache")])
    for each in (PLANNER, CACHE_ONLY):
        yield each.policy, _ratio(found[each][:, COST], found[Run("no-cache")][:, COST])


def loss(run: Runner, model: str) -> Rows:
    """Interactive conversations over cache-only, by the extra calls that 1,000 removed tokens really cause."""
    for rate in EXTRA_CALLS:
        runs = [Run("planner", extra_calls=rate, told=True), Run("planner", extra_calls=rate)]
        runs += [each._replace(extra_calls=rate) for each in (_best(run, model, "claude-code"), CACHE_ONLY)]
        *costs, plain = (rows[:, COST] for rows in run(INTERACTIVE, model, runs).values())
        for label, cost in zip(("planner, told", "planner, learning", "Claude Code's rule"), costs, strict=True):
            yield f"{rate:g}: {label}", _ratio(cost, plain)


def idle(run: Runner, model: str) -> Rows:
    """Interactive conversations with idle actions on."""
    pairs = {
        f"planner, at most ${IDLE_BUDGET_USD:g} a pause": ([Run("planner", idle=True)], [PLANNER]),
        "pi's keep-alive": (variants("pi-keep-alive", model, idle=True), variants("pi", model)),
        "Claude Code's idle compaction": (
            [Run("claude-code-idle", idle=True)],
            [run for run in variants("claude-code", model) if run.own == (("window", inf),)][-1:],
        ),
    }
    found = run(INTERACTIVE, model, [CACHE_ONLY, *(each for on, off in pairs.values() for each in on + off)])
    for label, runs in pairs.items():
        on, off = (found[_cheapest(found, each)][:, COST] for each in runs)
        yield f"{label} / cache-only", _ratio(on, found[CACHE_ONLY][:, COST])
        yield f"{label} / the same without idle actions", _ratio(on, off)


PARTS = {part.__name__.replace("_", "-"): part for part in (frontier, interactive, batch, one_shots, loss, idle)}


def _cost(run: Runner, model: str, each: Run) -> Array:
    return run(INTERACTIVE, model, [each])[each][:, COST]


def _misses(rows: Array) -> Array:
    return rows[:, EDIT_MISSES] + rows[:, OTHER_MISSES]


def _contenders(run: Runner, model: str, policy: str) -> list[Run]:
    """Writing summaries takes most of a replay's time, so only the settings that do well without them go on."""
    costs = {
        each: rows[:, COST].sum()
        for each, rows in run(INTERACTIVE, model, variants(policy, model, filler=True)).items()
    }
    near = {cost: each for each, cost in reversed(costs.items()) if cost <= NEAR_THE_BEST * min(costs.values())}
    return [each._replace(filler=False) for each in near.values()]


def _best(run: Runner, model: str, policy: str) -> Run:
    runs = _contenders(run, model, policy)
    return _cheapest(run(INTERACTIVE, model, runs), runs)


def _threshold(run: Runner, model: str, filler: bool = False) -> Array:
    """Each conversation under the threshold that is cheapest on the other folds."""
    runs = [each._replace(filler=filler) for each in _contenders(run, model, "threshold")]
    rows = np.stack(list(run(INTERACTIVE, model, runs).values()), axis=1)
    conversations = np.arange(len(rows))
    return rows[conversations, np.asarray(best_by_fold(rows[:, :, COST]))[conversations % FOLDS]]


def _cheapest(found: dict[Run, Array], runs: Sequence[Run]) -> Run:
    return min(runs, key=lambda run: found[run][:, COST].sum())


def _ratio(above: Array, below: Array, places: int = 3) -> str:
    return _quotient(resampled_totals(above), resampled_totals(below), places)


def _quotient(above: Array, below: Array, places: int) -> str:
    if not below.all():
        return "-"
    return "{1:.{0}f} [{2:.{0}f}, {3:.{0}f}]".format(places, *Estimate.of(above / below))


@click.command(help=__doc__)
@click.argument("traces", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--model", "models", multiple=True, default=MODELS, help="Repeatable.")
@click.option("--part", "parts", multiple=True, default=tuple(PARTS), type=click.Choice(PARTS), help="Repeatable.")
@click.option(
    "--keep",
    type=click.Path(file_okay=False, path_type=Path),
    help="A folder for all results but the planner's. Empty it when traces, prices or the replay change.",
)
@click.option("--chart", type=click.Path(dir_okay=False, path_type=Path), help="An SVG of the first model's frontier.")
@click.option("--workers", type=click.IntRange(min=1), help="Default: all cores.")
def main(
    traces: Path,
    models: Sequence[str],
    parts: Sequence[str],
    keep: Path | None,
    chart: Path | None,
    workers: int | None,
) -> None:
    if keep:
        keep.mkdir(parents=True, exist_ok=True)
    with WorkerPool(workers) as pool:
        runner = Runner(traces, keep, pool)
        for part in map(PARTS.__getitem__, parts):
            columns = [dict(part(runner, model)) for model in models]
            rows = [[label, *(column.get(label, "") for column in columns)] for label in columns[0]]
            click.echo(f"{part.__doc__}\n\n{table(['', *models], *rows)}")
        if chart:
            from benchmarks.chart import bill_against_misses  # needs matplotlib

            plain = _cost(runner, models[0], CACHE_ONLY).sum()
            points = {
                label: (_misses(rows).sum(), rows[:, COST].sum() / plain)
                for label, rows in _points(runner, models[0]).items()
            }
            chart.write_text(bill_against_misses(points, models[0]), "utf-8")


if __name__ == "__main__":
    main()
