"""An audit as sentences and tables, for the terminal and for the page."""

from collections.abc import Callable, Iterator

from cacheplan.simulations.audit.bill import Audit
from cacheplan.simulations.audit.fixes import Fix
from cacheplan.simulations.audit.spend import Spend, spend_beyond, total_spend
from cacheplan.simulations.reports.display import counted, percent, usd
from cacheplan.simulations.reports.page import Sentence, Table

CLASSES = ("Uncached", "Read", "Short write", "Long write", "Output")
CLASSES_MEAN = "Prompt tokens are uncached, read from the cache, or written to it for its short or its long lifetime."
_LISTED_TOOL_SETS = 10
_FIGURES: dict[str, tuple[str, Callable[[float], str]]] = {
    "Calls": ("calls", "{:,}".format),
    "Per call": ("cost_per_call_usd", "${:,.4f}".format),
    "Hit rate": ("hit_rate", percent),
    "Misses": ("misses", "{:,}".format),
    "Miss cost": ("miss_cost_usd", usd),
    "Cost": ("cost_usd", usd),
}


def scope(audit: Audit) -> str:
    calls = counted(audit.calls, "call") + (f" ({audit.side_calls:,} nested)" if audit.side_calls else "")
    if audit.summed_rows_without_count:
        calls = f"At least {calls}" if audit.calls else "An unknown number of calls"
    places = {
        counted(audit.conversations, "conversation"): audit.conversations,
        f"{counted(audit.unrelated_calls, 'row')} without a conversation": audit.unrelated_calls,
        f"{counted(audit.summed_rows, 'row')} of totals": audit.summed_rows,
        counted(audit.files, "file"): True,
    }
    copies = f" Left out: {counted(audit.duplicate_calls, 'duplicate')}." if audit.duplicate_calls else ""
    return f"{calls} with usage in {', '.join(place for place, count in places.items() if count)}.{copies}"


def period_line(audit: Audit) -> str:
    """Empty where no period was asked for and no call has a date."""
    if audit.period.is_everything:
        return f"Period: {audit.covered}" if audit.covered else ""
    return f"Period: {audit.period}" + (f" (calls: {audit.covered})" if audit.covered else "")


def headline(audit: Audit) -> dict[str, str]:
    if not any(bill.usd for bill in audit.models.values()):
        return {"Recorded bill": "unknown"}
    label = "Bill if nothing unreported was cached" if audit.calls_without_cache_counts else "Recorded bill"
    figures = {label: usd(audit.cost_usd)}
    if audit.cost_per_call_usd is not None:
        figures["Cost per call"] = _shown("Per call", audit.cost_per_call_usd)
    if audit.hit_rate is not None:
        figures["Prompt tokens read from cache"] = percent(audit.hit_rate)
    if audit.misses:
        figures["Cost of cache misses"] = f"{usd(audit.miss_cost_usd)} ({percent(_share(audit, audit.miss_cost_usd))})"
    return figures


def bill_notes(audit: Audit) -> Iterator[str]:
    if audit.specialists_usd:
        yield f"The bill includes {usd(audit.specialists_usd)} for cacheplan's own calls."
    if audit.tool_fees_usd:
        yield f"The bill includes {usd(audit.tool_fees_usd)} for web searches."
    if round(audit.unrecorded_output_usd, 2):
        yield (
            f"Not included: an estimated {audit.unrecorded_output_tokens:,} output tokens "
            f"({usd(audit.unrecorded_output_usd)}) in replies that are longer than their recorded count."
        )


def bill_table(audit: Audit) -> Table:
    rows: list[list[object]] = []
    uncounted = {one.name for one in audit.by("model") if one.calls is None} if audit.summed_rows else ()
    for name, (calls, tokens, dollars) in audit.models.items():
        amounts = [*map(usd, dollars), usd(dollars.total)] if dollars else ["?"] * (len(CLASSES) + 1)
        rows.append([name, "?" if name in uncounted else f"{calls:,}", *amounts])
        rows.append(["  tokens", "", *(f"{count:,}" for count in (*tokens, sum(tokens)))])
    return Table(("Model", "Calls", *CLASSES, "Total"), rows)


def spend_table(audit: Audit, grouping: str, top: int | None = None) -> Table:
    """Spend by day, project, user, model or conversation. Past the `top` dearest, the rest are one row."""
    groups = audit.by(grouping, top)
    rest = None if top is None else spend_beyond(audit.table, audit.picked, grouping, audit.period, top)
    rows = [
        [group_name(one, grouping), *_figures(one), _share_of_bill(audit, one.cost_usd)]
        for one in ([*groups, rest] if rest else groups)
    ]
    titles = [f"Day ({audit.period.zone})" if grouping == "day" else grouping.capitalize(), *_FIGURES, "Of bill"]
    if not audit.previous or grouping in ("day", "conversation"):
        return Table(titles, rows)
    before = {one.name: one.cost_usd for one in audit.previous.by(grouping)}
    costs = [before.pop(one.name, 0.0) for one in groups]
    if before and not rest:
        rows.append([f"({len(before):,} only before)", *[""] * (len(titles) - 1)])
    if before or rest:
        costs.append(sum(cost or 0.0 for cost in before.values()))
    return Table(
        [*titles, "Cost before"], [[*row, _shown("Cost", cost)] for row, cost in zip(rows, costs, strict=True)]
    )


def comparison_heading(previous: Audit) -> str:
    return f"Against the period before, {previous.period}:"


def comparison_table(audit: Audit, previous: Audit) -> Table:
    now, before = (total_spend(one.table, one.picked) for one in (audit, previous))
    rows = []
    for title, (name, _) in reversed(_FIGURES.items()):
        ours, theirs = getattr(now, name), getattr(before, name)
        if ours is None or theirs is None:
            change = "?"
        elif name == "hit_rate":
            change = f"{100 * (ours - theirs):+z.1f} points"
        else:
            change = f"{ours / theirs - 1:+z,.1%}" if theirs else "-"
        rows.append((title, _shown(title, ours), _shown(title, theirs), change))
    return Table(("", "This period", "Before", "Change"), rows)


def fix_summary(audit: Audit) -> str:
    saving = sum(fix.saving_usd for fix in audit.fixes)
    return (
        f"What to fix first. Simulated: up to {usd(saving)} ({percent(_share(audit, saving))} of the bill) in all. "
        "A fix can have a cost of its own."
    )


def fix_table(audit: Audit, limit: int | None = None) -> Table:
    rows = [
        (usd(one.saving_usd), f"{one.calls:,}", one.problem, Sentence(one.fix), _example(one))
        for one in audit.fixes[:limit]
    ]
    return Table(("Saves up to", "Calls", "Problem", "Fix", "Example"), rows, (2, 3, 4))


def fix_lines(audit: Audit, limit: int) -> Iterator[str]:
    """For the terminal, where a table's columns would break up the code to copy."""
    for rank, one in enumerate(audit.fixes[:limit], 1):
        yield f"{rank:>2}. {usd(one.saving_usd)} on {counted(one.calls, 'call')}. {one.problem}."
        yield f"    {one.fix}"
        yield f"    Example: {_example(one)}."


def group_name(spend: Spend, grouping: str) -> str:
    return spend.name or f"(no {'date' if grouping == 'day' else grouping})"


def cause_table(audit: Audit) -> Table:
    rows = [
        (cause, f"{total.misses:,}", usd(total.cost_usd), percent(_share(audit, total.cost_usd)), Sentence(total.fix))
        for cause, total in audit.causes.items()
    ]
    return Table(("Cause", "Misses", "Cost", "Of bill", "Fix"), rows, (0, 4))


def miss_table(audit: Audit, limit: int) -> Table:
    rows = [
        (usd(miss.cost_usd), f"{miss.tokens:,}", miss.cause, miss.detail, miss.conversation, miss.call)
        for miss in audit.misses[:limit]
    ]
    return Table(("Cost", "Tokens", "Cause", "Detail", "Conversation", "Call"), rows, (2, 3, 4))


def miss_heading(audit: Audit, limit: int) -> str:
    return f"The costliest {limit} of {len(audit.misses):,} misses" if len(audit.misses) > limit else "Every miss"


def deferral_summary(audit: Audit) -> str:
    saving = audit.deferral_saving_usd
    amount = f"about {usd(saving)} ({percent(_share(audit, saving))})" if saving else "nothing"
    return f"Simulated: once it had learned from these calls, `defer_tools` would have saved {amount}."


def deferral_table(audit: Audit) -> Table:
    rows = [
        (
            one.model,
            f"{one.calls:,}",
            *(f"{n:,}" if one.tools else "-" for n in (one.tools, one.never_called, one.deferred, one.saved_tokens)),
            usd(one.saving_usd),
            Sentence(one.reason),
        )
        for one in audit.tool_deferrals[:_LISTED_TOOL_SETS]
    ]
    headings = ("Model", "Calls", "Tools", "Never called", "Deferred", "Tokens a call", "Saving", "Why not")
    return Table(headings, rows, (0, 7))


def _example(fix: Fix) -> str:
    return f"{fix.conversation}, call {fix.call:,}"


def _figures(spend: Spend) -> list[str]:
    """Under `_FIGURES`."""
    return [_shown(title, getattr(spend, name)) for title, (name, _) in _FIGURES.items()]


def _shown(title: str, value: float | None) -> str:
    return "?" if value is None else _FIGURES[title][1](value)


def _share_of_bill(audit: Audit, amount: float | None) -> str:
    return "?" if amount is None else percent(_share(audit, amount))


def _share(audit: Audit, amount: float) -> float | None:
    return amount / audit.cost_usd if audit.cost_usd else None
