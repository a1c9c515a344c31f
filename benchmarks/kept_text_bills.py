"""The bill and the misses of short chats, replayed in a window so small that they have to be edited."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.kept_text_release import ask
from benchmarks.kept_text_ways import MODEL
from cacheplan.planner.decide.decision import LeastExpectedCost, Policy
from cacheplan.planner.settings import Settings
from cacheplan.simulations.replay.baselines import Threshold
from cacheplan.simulations.replay.misses import stands_whole
from cacheplan.simulations.replay.needs import needs_of, readable
from cacheplan.simulations.replay.replayer import Scenario, replay
from cacheplan.simulations.trace import Trace

HEADING = ("Window", "Policy", "Bill", "Bill without misses", "Edits", "Misses")
WINDOWS = (6000, 4500)
_SMALL = {"keep_tokens": 500, "summary_tokens": 300}
_THRESHOLD_SHARE = 0.75


def bill_rows(traces: Sequence[Trace], path: Path, release: Path | None) -> Iterator[tuple[str, ...]]:
    """A release's replay does not charge misses, so ours is also run without them."""
    for window in (None, *WINDOWS):
        settings: dict[str, Any] = _SMALL | {"models": {MODEL: {"window": window}}} if window else {}
        name, scenario = f"{window:,}" if window else "whole", Scenario(Settings(**settings), MODEL)
        yield name, "Planner", *_totals(traces, scenario, LeastExpectedCost)
        if window:
            yield name, "Threshold", *_totals(traces, scenario, partial(Threshold, threshold=_THRESHOLD_SHARE * window))
        if release and (done := ask(release, "replay", {"path": str(path), "model": MODEL, "settings": settings})):
            misses = sum(misses_in(trace, done["sent"][trace.name]) for trace in traces)
            yield name, "Release's planner", "", f"${done['cost_usd']:.2f}", str(done["edits"]), str(misses)


def _totals(traces: Sequence[Trace], scenario: Scenario, policy: Callable[[], Policy]) -> tuple[str, ...]:
    results, uncharged = (list(replay(traces, one, policy)) for one in (scenario, replace(scenario, misses=False)))
    bills = (f"${sum(one.cost_usd for one in some):.2f}" for some in (results, uncharged))
    edits = sum(one.compressions + one.summaries for one in results)
    return *bills, str(edits), str(sum(one.edit_misses + one.other_misses for one in results))


def misses_in(trace: Trace, sent: Sequence[str]) -> int:
    """`sent` has each call's text, or nothing while it is unedited. What a miss fetches is taken to stay for good."""
    blocks, fetched, misses = [block for call in trace.calls for block in (*call.added, *call.reply)], set[int](), 0
    for needs, text in zip(needs_of(trace), sent, strict=True):
        for fact in (fact for need in needs for fact in need.facts if text):
            originals = (readable(blocks[at]) for at in fact.holders)
            is_sent = fact.text in text and any(stands_whole(fact.text, one, text) for one in originals)
            if not is_sent and fetched.isdisjoint(fact.holders):
                fetched.add(fact.holders[-1])
                misses += 1
    return misses
