"""The result of `tune` as sentences and charts, for the terminal and the page."""

from typing import NamedTuple

from cacheplan.simulations.reports.display import counted, model_names, percent, usd
from cacheplan.simulations.reports.recorded_bill import (
    baseline_name,
    bill_figures,
    bill_sentence,
    difference,
    error_sentence,
)
from cacheplan.simulations.tune.corpus import MIN_CONVERSATIONS
from cacheplan.simulations.tune.results import LossTradeoff, Tuning
from cacheplan.simulations.tune.tool_settings import explained
from cacheplan.simulations.tune.tools import PLACES
from cacheplan.simulations.tune.validation import Estimate

_FOR_ANY_LOGS = ("cacheplan", "langchain", "deepagents", "claude-code", "codex", "anthropic", "openai")


class ReadySetting(NamedTuple):
    """Text to paste into one tool, with where it goes and what its numbers mean."""

    tool: str
    place: str
    text: str
    explanation: str


def source(tuning: Tuning) -> str:
    size = f"{counted(tuning.calls, 'call')} in {counted(tuning.conversations, 'conversation')}"
    return f"{tuning.settings_swept:,} settings simulated on {size}, on {model_names(tuning.models)}."


def headline(tuning: Tuning) -> dict[str, str]:
    """The main figures, by label."""
    recorded, bill = tuning.recorded, tuning.bill_saving
    figures = (
        bill_figures(recorded) if recorded and bill else {"With caching only (simulated)": usd(tuning.cache_only_usd)}
    )
    return figures | {
        "With the cheapest setting (simulated)": usd(bill.cost_usd if bill else tuning.advice.cost_usd),
        "Simulated saving on new conversations": percent(_held_out(tuning).value)
        if tuning.verdict == "gain"
        else "not shown",
        "Times removed text was needed": f"{tuning.advice.misses:,}" if tuning.coverage.has_text else "unknown",
    }


def settings_to_paste(tuning: Tuning, tools: tuple[str, ...] = ()) -> list[ReadySetting]:
    """For `tools`. By default for cacheplan and those that wrote the logs, or the usual ones if that is unknown."""
    ready = tuning.ready_settings
    wanted = tools or ([*tuning.logged_tools, "cacheplan"] if tuning.logged_tools else _FOR_ANY_LOGS)
    return [
        ReadySetting(tool, PLACES[tool], ready[tool], explained(tool, tuning.advice, tuning.window))
        for tool in dict.fromkeys(ready if "all" in wanted else wanted)
        if tool in ready
    ]


def findings(tuning: Tuning) -> list[str]:
    if not (recorded := tuning.recorded):
        return _findings(tuning, "caching only")
    if not tuning.bill_saving:
        repriced = f"What follows is on {model_names(tuning.models)}, so it is set against caching only, not the bill."
        return [bill_sentence(recorded, tuning.calls), repriced, *_findings(tuning, "caching only")]
    return [
        bill_sentence(recorded, tuning.calls),
        *_findings(tuning, baseline_name(recorded)),
        error_sentence(recorded, _held_out(tuning).value),
    ]


def _held_out(tuning: Tuning) -> Estimate:
    return tuning.bill_saving.held_out if tuning.bill_saving else tuning.held_out_saving


def _cost(tuning: Tuning, against: str) -> str:
    advice, recorded, bill = tuning.advice, tuning.recorded, tuning.bill_saving
    if recorded and bill:
        gap = difference(bill.saving_usd, bill.saving_usd / recorded.baseline_usd, against)
        cost = f"Simulated, that costs {usd(bill.cost_usd)}: {gap}."
    else:
        cost = f"That costs {usd(advice.cost_usd)}, against {usd(tuning.cache_only_usd)} with caching only."
    needed = f" That includes {counted(advice.misses, 'time')} that the agent needed text which a summary had removed."
    return cost + needed * bool(advice.misses)


def _findings(tuning: Tuning, against: str) -> list[str]:
    advice, saving, cost = tuning.advice, _interval(_held_out(tuning)), _cost(tuning, against)
    when = f"summarize at {advice.threshold:,} tokens" if advice.threshold else "summarize only when the window is full"
    rule = f"{when}, keep the latest {advice.keep_tokens:,} tokens, and use the {advice.lifetime} cache lifetime"
    if tuning.verdict == "too-little-data":
        return [
            f"Too little data: checking the advice takes {MIN_CONVERSATIONS} conversations. What follows is a hint.",
            f"Cheapest on these logs: {rule}. {cost}",
        ]
    if tuning.verdict == "no-gain":
        bill = tuning.bill_saving
        which_costs = "" if bill else f", which costs {usd(tuning.cache_only_usd)}"
        lines = [
            f"No gain: no setting is clearly cheaper than {against}{which_costs}.",
            f"On conversations that it was not fitted on, the best saves {saving}.",
        ]
        if bill and bill.held_out.low > 0:
            lines.append(f"Without the replay's own error, it saves {_interval(bill.held_out_against_replay)}.")
    else:
        lines = [f"Advice: {rule}.", cost, f"On conversations that it was not fitted on, the advice saves {saving}."]
        if advice.threshold:
            low, high = (f"{end:,} tokens" if end else "the window" for end in advice.threshold_interval)
            lines += [
                f"The best threshold lies between {low} and {high}.",
                f"It makes {advice.summaries_per_conversation:.1f} summaries a conversation. Where they cannot read "
                f"the cache, as in LangChain, they add {usd(advice.uncached_summaries_cost_usd - advice.cost_usd)}.",
            ]
    return [*lines, _flip(tuning.flip), _planner(tuning)]


def notes(tuning: Tuning) -> list[str]:
    share, calls = tuning.loss
    lines = [
        f"Costs are simulated. We assume that {share:.0%} of removed tokens are fetched again, with {calls:g} extra "
        "calls per 1,000 removed. The quality of the agent's work is not measured.",
    ]
    if not tuning.recorded:
        lines.append("The logs have no usage, so there is no bill. Caching only may cost more than what you run today.")
    if len(tuning.models) > 1:
        lines.append("One setting is fitted to all these models. Tune each application's logs apart for a closer fit.")
    return lines + tuning.coverage.notes()


def _planner(tuning: Tuning) -> str:
    saving, count = tuning.planner.saving, tuning.planner.conversations
    if saving.value < 0:
        change = f"costs {_interval(Estimate(-saving.value, -saving.high, -saving.low))} more"
    else:
        change = f"saves {_interval(saving)}"
    sampled = f", on a sample of {count:,} conversations" if count < tuning.conversations else ""
    return f"Against the best fixed threshold, the planner {change}{sampled}."


def _flip(flip: LossTradeoff | None) -> str:
    if flip is None:
        return "No conversation is long enough to summarize."
    subject = f"Summarizing at {flip.threshold:,} tokens"
    if flip.refetched_share is None:
        return f"{subject} pays even if all that it removes is fetched again."
    if not flip.refetched_share:
        return f"{subject} does not pay even if nothing is fetched again."
    return (
        f"{subject} stops paying once {flip.refetched_share:.0%} of removed tokens are fetched again, "
        f"with {flip.extra_calls_per_1k:.2f} extra calls per 1,000 removed."
    )


def _interval(share: Estimate) -> str:
    return f"{percent(share.value)} (95% interval: {percent(share.low)} to {percent(share.high)})"
