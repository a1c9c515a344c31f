"""What the local back ends keep of the facts that recorded agents went on to use.

    python -m benchmarks.summaries TRACES...

Rankings are developed on half A of the conversations; half B checks them.
"""

import sys
import time
from collections import Counter
from collections.abc import Iterator
from hashlib import sha256
from pathlib import PurePath

from cacheplan.simulations.replay.retention import Fact, inherited_blocks, needed_facts
from rich.console import Console
from rich.table import Table

from cacheplan.planner.protocols import CompressJob, Excerpt, SummaryJob
from cacheplan.providers.blocks import Block, Kind
from cacheplan.providers.tokens import estimate_tokens
from cacheplan.simulations.readers import read_traces
from cacheplan.simulations.trace import Trace
from cacheplan.specialists.compress_local import LocalCompressor
from cacheplan.specialists.pieces import clip
from cacheplan.specialists.summarize_local import LocalSummarizer

RECENT_TOKENS = 20_000
BATCH_TOKENS = 20_000
STUB_SHARES = (0.06, 0.1)
MIN_STUB_TOKENS = 40
SCOPES = ("held only before the compaction", "held before it, perhaps also after")
SUMMARIES = ("recorded", "ours, user's messages inside the size", "ours, user's messages beside it", "ours alone")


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


def score_summaries(trace: Trace, needed: list[list[Fact]], totals: Counter) -> None:
    """Each fact counts once a compaction, if a call uses it before the next compaction."""
    cut, texts, counted = 0, [], set()
    for call, facts, (inherited, history) in zip(trace.calls, needed, histories(trace), strict=True):
        if call.compacted or inherited < cut:
            cut = 0
        if call.recorded_summary:
            cut, counted = inherited, set()
            size = int(estimate_tokens(call.recorded_summary))
            texts = [call.recorded_summary, *our_summaries(history[:cut], size)]
            totals["compactions"] += 1
        for fact in facts:
            if fact.holders[0] < cut and fact.text not in counted:
                counted.add(fact.text)
                for scope in SCOPES[fact.holders[-1] >= cut :]:
                    totals[scope] += 1
                    totals.update(
                        (scope, name) for name, text in zip(SUMMARIES, texts, strict=True) if fact.text in text
                    )


def score_stubs(trace: Trace, needed: list[list[Fact]], share: float, totals: Counter) -> None:
    """Results older than the recent tokens are replaced in batches, by a blank or by a stub."""
    cut, stubs = 0, {}
    for facts, (inherited, history) in zip(needed, histories(trace), strict=True):
        if inherited < cut:
            cut, stubs = inherited, {index: stub for index, stub in stubs.items() if index < inherited}
        unedited = sum(block.tokens for block in history[cut:])
        if unedited > RECENT_TOKENS + BATCH_TOKENS:
            start = cut
            while (unedited := unedited - history[cut].tokens) > RECENT_TOKENS:
                cut += 1
            stubs |= make_stubs(history, range(start, cut), share, totals)
        for fact in facts:
            totals[share, "uses"] += 1
            if fact.holders[-1] < cut and all(index in stubs for index in fact.holders):
                totals[share, "blank"] += 1
                totals[share, "stub"] += not any(fact.text in stub for stub in stubs.values())


def make_stubs(history: list[Block], batch: range, share: float, totals: Counter) -> dict[int, str]:
    calls = {block.call_id: block for block in history if block.kind == Kind.CALL}
    excerpts = {}
    for index in batch:
        block = history[index]
        if block.kind == Kind.RESULT and (tokens := estimate_tokens(block.text)) > 2 * MIN_STUB_TOKENS:
            call = calls.get(block.call_id)
            source = (call.tool, call.text) if call else ()
            excerpts[index] = Excerpt(block.text, max(share * tokens, MIN_STUB_TOKENS), *source)
            totals[share, "tokens"] += tokens
            totals[share, "bytes"] += len(block.text.encode(errors="replace"))
    started = time.process_time()
    texts = LocalCompressor().compress(CompressJob("old", list(excerpts.values()))).texts
    totals[share, "seconds"] += time.process_time() - started
    totals[share, "stub tokens"] += sum(map(estimate_tokens, texts))
    return dict(zip(excerpts, texts, strict=True))


def report(halves: dict[str, Counter]) -> None:
    summaries = Table("half", "compactions", "facts", "used", *SUMMARIES, title="Facts kept by summaries of one size")
    stubs = Table("half", "budget", "size", "uses", "blank misses", "stub misses", "ratio", "MB/s", title="Old results")
    for name, totals in halves.items():
        for scope in SCOPES:
            kept = (totals[scope, summary] for summary in SUMMARIES)
            summaries.add_row(name, *map(str, (totals["compactions"], scope, totals[scope], *kept)))
        for share in STUB_SHARES:
            if totals[share, "blank"]:
                stubs.add_row(
                    name,
                    f"{share:.0%}",
                    f"{totals[share, 'stub tokens'] / totals[share, 'tokens']:.1%}",
                    *(str(totals[share, key]) for key in ("uses", "blank", "stub")),
                    f"{totals[share, 'stub'] / totals[share, 'blank']:.2f}",
                    f"{totals[share, 'bytes'] / totals[share, 'seconds'] / 1e6:.0f}",
                )
    Console(width=120).print(summaries, stubs)


def main(paths: list[str]) -> None:
    halves = {"A": Counter(), "B": Counter()}
    for trace in read_traces(paths):
        needed, totals = needed_facts(trace), halves[half(trace)]
        score_summaries(trace, needed, totals)
        for share in STUB_SHARES:
            score_stubs(trace, needed, share, totals)
    report({**halves, "both": halves["A"] + halves["B"]})


if __name__ == "__main__":
    main(sys.argv[1:] or sys.exit(__doc__))
