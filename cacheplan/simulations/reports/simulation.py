"""A simulation in words and tables, for the terminal, CSV and the page."""

from collections.abc import Callable
from dataclasses import fields
from functools import partial

from cacheplan.simulations.replay.recorded import Recorded
from cacheplan.simulations.replay.results import BASELINE, COSTS, PolicyTotals, Simulation
from cacheplan.simulations.reports.display import counted, model_names, percent, usd
from cacheplan.simulations.reports.page import Table
from cacheplan.simulations.reports.recorded_bill import (
    baseline_name,
    bill_figures,
    bill_sentence,
    difference,
    error_sentence,
)
from cacheplan.simulations.reports.words import column_meanings, policy_meanings

_OUR_TERMS = ("compressions", "summaries", "needed again", "specialists", "loss", "idle", "facts kept")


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


def headline(simulation: Simulation) -> dict[str, str]:
    """The main figures, by label."""
    name, recorded, policies = featured(simulation), simulation.recorded, simulation.policies
    totals = policies[name]
    figures = (
        bill_figures(recorded) if recorded else {"With caching only (simulated)": usd(policies[BASELINE].cost_usd)}
    )
    return figures | {
        f"With {name} (simulated)": usd(totals.cost_usd if totals.same_calls_usd is None else totals.same_calls_usd),
        "Simulated saving": percent(_saving(totals)[1]),
        "Times removed text was needed": _needed_again(simulation, totals),
    }


def verdict(simulation: Simulation) -> list[str]:
    name, recorded = featured(simulation), simulation.recorded
    totals = simulation.policies[name]
    model = f" on {simulation.scenario.model}" if simulation.scenario.model else ""
    against = baseline_name(recorded) if recorded else BASELINE
    lines = [f"Simulated: {name}{model} costs {difference(*_saving(totals), against)}."]
    if misses := totals.edit_misses + totals.other_misses:
        lines.append(
            f"That includes {counted(misses, 'time')} that the agent needed text which an edit had removed, "
            f"{totals.edit_misses:,} of them to edit a file."
        )
    return (
        [bill_sentence(recorded, simulation.calls), *lines, error_sentence(recorded, _saving(totals)[1])]
        if recorded
        else lines
    )


def notes(simulation: Simulation) -> list[str]:
    loss, what_if = simulation.scenario.loss, simulation.what_if
    lines = [
        f"We assume that {loss.refetched_share:.0%} of removed tokens are fetched again, "
        f"with {loss.extra_calls_per_1k:g} extra calls per 1,000 removed."
    ]
    if what_if:
        lines.append("What if: " + "; ".join(f"{name} = {_plain(value)}" for name, value in what_if.items()) + ".")
    if "model" in what_if and not simulation.workload:
        lines.append("Token counts are as logged; another model's tokenizer would count differently.")
    if simulation.recorded:
        lines.append(
            f"The saving sets the like-for-like cost against {baseline_name(simulation.recorded)}: only the calls that "
            "the bill has, at the prices paid. Other costs are at today's list prices."
        )
    elif not simulation.workload:
        lines.append(
            f"No log has both usage and a priced model, so there is no bill, and the saving is against {BASELINE}."
        )
    if (calls := simulation.coverage.long_lifetime_calls) and "lifetime" not in what_if:
        lines.append(
            f"The logs use the long cache lifetime in {counted(calls, 'call')}, "
            f"but {BASELINE} uses the short one. Compare with --lifetime long."
        )
    if any(totals.cost_per_success_usd for totals in simulation.policies.values()):
        lines.append("Cost per success assumes that edits leave the logged outcomes unchanged.")
    return lines + simulation.coverage.notes()


def legend(simulation: Simulation) -> list[str]:
    """For the terminal: the policies, and the columns whose titles are terms of ours."""
    meanings = policy_meanings(simulation.policies)
    for table in tables(simulation):
        meanings |= {title: text for title, text in column_meanings(table).items() if title in _OUR_TERMS}
    return [f"{word}: {meaning}" for word, meaning in meanings.items()]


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
        **({"like for like": dollars("same_calls_usd")} if simulation.recorded else {}),
        "saving": lambda totals: percent(_saving(totals)[1]),
        "hit rate": lambda totals: percent(totals.hit_rate),
        "compressions": lambda totals: f"{totals.compressions:,}",
        "summaries": lambda totals: f"{totals.summaries:,}",
        "needed again": partial(_needed_again, simulation),
    }
    if any(totals.cost_per_success_usd for totals in policies.values()):
        effects["per success"] = dollars("cost_per_success_usd")
    specialists: dict[str, Callable[[PolicyTotals], str]] = {
        "specialists' share": lambda totals: percent(totals.specialists_share),
        "edits per 100 calls": lambda totals: f"{totals.edits_per_100_calls or 0:.2f}",
        "wait per call": lambda totals: f"{totals.waited_seconds / max(simulation.calls, 1):.2f} s",
    }
    if simulation.scenario.retention:
        specialists["facts kept"] = lambda totals: percent(totals.facts_kept_share)
    parts = {part: dollars(f"{part}_usd") for part in cost_parts(simulation)}
    return [
        table(effects),
        table(parts),
        table(specialists),
        *([model_table(simulation)] if simulation.other_models else []),
    ]


def model_table(simulation: Simulation) -> Table:
    """Each policy's cost and saving on each model of the what-if."""
    rows = [
        [model, *(f"{usd(one.cost_usd)} ({percent(_saving(one)[1])})" for one in policies.values())]
        for model, policies in simulation.by_model.items()
    ]
    return Table(["cost (saving) on", *simulation.results], rows)


def conversation_rows(simulation: Simulation) -> Table:
    """One row for each conversation under each policy, with plain numbers."""
    bills = [Recorded.of([one]) for one in simulation.as_run] or [None] * len(simulation.results[BASELINE])
    rows = [
        [
            *(result.name, name, result.calls, result.succeeded),
            *PolicyTotals.of([result], [plain], recorded).as_dict().values(),
            recorded and recorded.usd,
        ]
        for name, results in simulation.results.items()
        for result, plain, recorded in zip(results, simulation.results[BASELINE], bills, strict=True)
    ]
    totals = (each.name for each in fields(PolicyTotals))
    return Table(["conversation", "policy", "calls", "succeeded", *totals, "recorded_usd"], rows)


def _needed_again(simulation: Simulation, totals: PolicyTotals) -> str:
    is_known = simulation.coverage.has_text or not (totals.compressions or totals.summaries)
    return f"{totals.edit_misses + totals.other_misses:,}" if is_known else "unknown"


def _plain(value: object) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name} ${price:g}" for name, price in value.items())
    return ", ".join(value) if isinstance(value, list) else str(value)


def _saving(totals: PolicyTotals) -> tuple[float, float | None]:
    """In dollars and as a share: against the bill, where there is one."""
    if totals.bill_saving_usd is None:
        return totals.saving_usd, totals.saving_share
    return totals.bill_saving_usd, totals.bill_saving_share


def featured(simulation: Simulation) -> str:
    return next(iter(simulation.results))


def cost_parts(simulation: Simulation) -> list[str]:
    idle = simulation.scenario.settings.idle_budget_usd
    return [name.removesuffix("_usd") for name in COSTS if idle or name != "idle_usd"]
