"""What the local summarizer keeps of the facts that recorded agents went on to use.

    python -m benchmarks.summaries TRACES...

Rankings are developed on half A of the conversations; half B checks them.
"""

import sys
from collections import Counter
from collections.abc import Iterator
from hashlib import sha256
from pathlib import PurePath

from benchmarks.markdown import table
from cacheplan.planner.protocols import SummaryJob
from cacheplan.providers.blocks import Block, Kind
from cacheplan.providers.tokens import estimate_tokens
from cacheplan.simulations.readers import read_traces
from cacheplan.simulations.replay.misses import stands_whole
from cacheplan.simulations.replay.needs import Fact, inherited_blocks, needs_of, readable
from cacheplan.simulations.trace import Trace
from cacheplan.specialists.pieces import clip
from cacheplan.specialists.summarize_local import LocalSummarizer

SCOPES = ("held only before the compaction", "held before it, perhaps also after")
SUMMARIES = ("recorded", "ours, user's messages inside the size", "ours, user's messages beside it", "ours alone")
LOOSE = "recorded, in any wording"
"""A model puts a fact in a sentence of its own, which the strict measure counts as lost."""
Totals = Counter[str | tuple[str, str]]


def half(trace: Trace) -> str:
    return "AB"[sha256(PurePath(trace.name).name.encode()).digest()[0] % 2]


def histories(trace: Trace) -> Iterator[tuple[int, list[Block]]]:
    """At each call: how many blocks it inherited, and its whole history."""
    history: list[Block] = []
    for call, inherited in zip(trace.calls, inherited_blocks(trace), strict=True):
        history[inherited:] = call.added
        yield inherited, history
        history += call.reply


def our_summaries(blocks: list[Block], size: int) -> list[str]:
    def summarize(max_tokens: float) -> str:
        return LocalSummarizer().summarize(SummaryJob(blocks, 0, "", int(max_tokens))).text

    asked = "\n".join(block.text for block in reversed(blocks) if block.kind == Kind.USER)
    fitting, alone = clip(asked, size), summarize(size)
    return [f"{fitting}\n{summarize(size - estimate_tokens(fitting))}", f"{asked}\n{alone}", alone]


def score_summaries(trace: Trace, totals: Totals) -> None:
    """Each fact counts once a compaction, if a call uses it before the next compaction."""
    cut, texts, counted = 0, [], set[str]()
    for call, needs, (inherited, history) in zip(trace.calls, needs_of(trace), histories(trace), strict=True):
        if call.compacted or inherited < cut:
            cut = 0
        if call.recorded_summary:
            cut, counted = inherited, set()
            size = int(estimate_tokens(call.recorded_summary))
            texts = [call.recorded_summary, *our_summaries(history[:cut], size)]
            totals["compactions"] += 1
        for fact, is_line in ((fact, need.is_edit) for need in needs for fact in need.facts):
            if fact.holders[0] < cut and fact.text not in counted:
                counted.add(fact.text)
                sources = [history[index] for index in fact.holders if index < cut]
                kept = [
                    name for name, text in zip(SUMMARIES, texts, strict=True) if keeps(text, fact, is_line, sources)
                ]
                kept += [LOOSE] * (fact.text in texts[0])
                for scope in SCOPES[fact.holders[-1] >= cut :]:
                    totals.update([scope, *((scope, name) for name in kept)])


def keeps(summary: str, fact: Fact, is_line: bool, sources: list[Block]) -> bool:
    """As a replay judges it: with its line, its sentence or its key."""
    return fact.text in summary and (is_line or any(stands_whole(fact.text, readable(one), summary) for one in sources))


def report(halves: dict[str, Totals]) -> str:
    columns = (LOOSE, *SUMMARIES)
    rows = (
        (name, str(totals["compactions"]), scope, str(totals[scope]), *(str(totals[scope, one]) for one in columns))
        for name, totals in halves.items()
        for scope in SCOPES
    )
    return table(("Half", "Compactions", "Facts", "Used", *columns), *rows)


def main(paths: list[str]) -> None:
    halves: dict[str, Totals] = {"A": Counter(), "B": Counter()}
    for trace in read_traces(paths):
        if any(call.recorded_summary for call in trace.calls):
            score_summaries(trace, halves[half(trace)])
    print(report({**halves, "both": halves["A"] + halves["B"]}))


if __name__ == "__main__":
    main(sys.argv[1:] or sys.exit(__doc__))
