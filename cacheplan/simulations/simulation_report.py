"""A simulation in words, tables and charts, for the terminal, CSV and the page."""

from collections.abc import Callable
from dataclasses import fields

from cacheplan.simulations.replay.results import BASELINE, COSTS, PolicyTotals, Simulation
from cacheplan.simulations.reports.charts import Timeline, bar_chart, line_chart, scatter_chart
from cacheplan.simulations.reports.display import counted, model_names, percent, usd
from cacheplan.simulations.reports.page import Page, Table


def source(simulation: Simulation) -> str:
    size = f"{counted(simulation.calls, 'call')} in {counted(simulation.conversations, 'conversation')}"
    priced, coverage = model_names(simulation.models), simulation.coverage
    if workload := simulation.workload:
        return (
            f"GENERATED workload, not real logs: {size} on {priced}. A call adds {workload.growth_tokens:,.0f} tokens "
            f"on average; a person replies to {workload.person_share:.0%} of calls, after a median of "
            f"{workload.pause_seconds:,.0f} s. Seed {workload.seed}."
        )
    return f"{size} from {counted(coverage.files - len(coverage.unreadable), 'file')}, on {priced}."


def verdict(simulation: Simulation) -> str:
    name = _featured(simulation)
    totals = simulation.policies[name]
    if round(totals.saving_share or 0, 3) == 0:
        return f"Simulated: {name} costs the same as {BASELINE}."
    change = f"{usd(abs(totals.saving_usd))} ({percent(abs(totals.saving_share or 0))})"
    return f"Simulated: {name} costs {change} {'less' if totals.saving_usd >= 0 else 'more'} than {BASELINE}."


def notes(simulation: Simulation) -> list[str]:
    loss, what_if = simulation.scenario.loss, simulation.what_if
    lines = [
        f"Loss is assumed: {loss.refetched_share:.0%} of removed tokens are fetched again, "
        f"with {loss.extra_calls_per_1k:g} extra calls per 1,000 removed."
    ]
    if what_if:
        lines.append("What if: " + "; ".join(f"{name} = {value}" for name, value in what_if.items()) + ".")
    if "model" in what_if and not simulation.workload:
        lines.append("Token counts are as logged; another model's tokenizer would count differently.")
    if (calls := simulation.coverage.long_lifetime_calls) and "lifetime" not in what_if:
        lines.append(
            f"The logs use the long cache lifetime in {counted(calls, 'call')}, "
            f"but {BASELINE} uses the short one. Compare with --lifetime long."
        )
    if any(totals.cost_per_success_usd for totals in simulation.policies.values()):
        lines.append("Cost per success assumes that edits leave the logged outcomes unchanged.")
    return lines + simulation.coverage.notes()


def tables(simulation: Simulation) -> list[Table]:
    policies = simulation.policies

    def table(columns: dict[str, Callable[[PolicyTotals], str]]) -> Table:
        return Table(
            ["policy", *columns],
            [[name, *(cell(totals) for cell in columns.values())] for name, totals in policies.items()],
        )

    def dollars(name: str) -> Callable[[PolicyTotals], str]:
        return lambda totals: usd(getattr(totals, name))

    effects: dict[str, Callable[[PolicyTotals], str]] = {
        "cost": dollars("cost_usd"),
        "saving": lambda totals: percent(totals.saving_share),
        "hit rate": lambda totals: percent(totals.hit_rate),
        "compressions": lambda totals: f"{totals.compressions:,}",
        "summaries": lambda totals: f"{totals.summaries:,}",
        "misses": lambda totals: f"{totals.edit_misses + totals.other_misses:,}",
    }
    if any(totals.cost_per_success_usd for totals in policies.values()):
        effects["per success"] = dollars("cost_per_success_usd")
    specialists: dict[str, Callable[[PolicyTotals], str]] = {
        "specialists' share": lambda totals: percent(totals.specialists_share),
        "edits per 100 calls": lambda totals: f"{totals.edits_per_100_calls:.2f}",
        "wait per call": lambda totals: f"{totals.waited_seconds / simulation.calls:.2f} s",
    }
    if simulation.scenario.retention:
        specialists["facts kept"] = lambda totals: percent(totals.facts_kept_share)
    return [table(effects), table({part: dollars(f"{part}_usd") for part in _parts(simulation)}), table(specialists)]


def conversation_rows(simulation: Simulation) -> Table:
    """One row for each conversation under each policy, with plain numbers."""
    rows = [
        [result.name, name, result.calls, result.succeeded, *PolicyTotals.of([result], [plain]).as_dict().values()]
        for name, results in simulation.results.items()
        for result, plain in zip(results, simulation.results[BASELINE], strict=True)
    ]
    return Table(["conversation", "policy", "calls", "succeeded", *(each.name for each in fields(PolicyTotals))], rows)


def page(simulation: Simulation) -> Page:
    policies, name = simulation.policies, _featured(simulation)
    report = Page("cacheplan simulate", source(simulation))
    report.headline(
        {
            BASELINE: usd(policies[BASELINE].cost_usd),
            name: usd(policies[name].cost_usd),
            "simulated saving": percent(policies[name].saving_share),
            "facts kept": percent(policies[name].facts_kept_share),
        }
    )
    note = "Simulated, at today's prices."
    if name != "no-cache" and (uncached := policies.pop("no-cache", None)):  # it would flatten every other bar
        note += f" Off the charts: no-cache, {usd(uncached.cost_usd)}."
    report.section("Cost by policy", note, half=True)
    costs = {part: [getattr(totals, f"{part}_usd") for totals in policies.values()] for part in _parts(simulation)}
    report.chart(bar_chart(list(policies), costs))
    if curve := simulation.cost_by_threshold:
        report.section("Cost against threshold", "Summarizing at a fixed size, before the cost of misses.", half=True)
        levels = {each: policies[each].cost_usd for each in (name, BASELINE)}
        report.chart(line_chart({"threshold": (list(curve), list(curve.values()))}, "Threshold, tokens", "USD", levels))
    _add_timelines(report, simulation, name)
    report.section(
        "Cost against misses",
        "A miss is a line, value, path or identifier that a later tool call used, and that was no longer in the "
        "prompt. Summaries have the local summarizer's text.",
    )
    if policies[name].facts_kept_share is not None:
        points = {each: (one.edit_misses + one.other_misses, one.cost_usd) for each, one in policies.items()}
        report.chart(scatter_chart(points, "Misses", "USD"))
    else:
        report.paragraph("These logs show no tool call that used the history.")
    report.section("Figures", f"Savings are simulated, and net of {BASELINE}.")
    for table in tables(simulation):
        report.table(*table)
    for line in (*notes(simulation), *simulation.coverage.warnings()):
        report.paragraph(line)
    return report


def _add_timelines(report: Page, simulation: Simulation, name: str) -> None:
    pairs = zip(simulation.results[name], simulation.results[BASELINE], strict=True)
    shown = sorted((pair for pair in pairs if pair[0].timeline), key=lambda pair: -pair[1].cost_usd)
    if shown:
        report.section("Timeline", f"The longest conversations under {name}, dearest first.")
        report.timelines(
            Timeline(
                f"{result.name}: {usd(result.cost_usd)} against {usd(plain.cost_usd)}",
                result.timeline,
                [moment.usage.prompt for moment in plain.timeline],
            )
            for result, plain in shown
        )


def _featured(simulation: Simulation) -> str:
    return next(iter(simulation.results))


def _parts(simulation: Simulation) -> list[str]:
    idle = simulation.scenario.settings.idle_budget_usd
    return [name.removesuffix("_usd") for name in COSTS if idle or name != "idle_usd"]
