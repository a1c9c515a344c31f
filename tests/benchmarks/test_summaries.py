from collections import Counter

from cacheplan.simulations.replay.retention import needed_facts

from benchmarks.summaries import SCOPES, SUMMARIES, score_stubs, score_summaries
from cacheplan.providers.blocks import Kind, text_block
from cacheplan.simulations.trace import LoggedCall, Trace


def test_a_fact_from_a_removed_result_is_scored_for_each_text_that_replaces_it():
    def call(result, command, **more):
        return LoggedCall(
            0, "m", [text_block(Kind.RESULT, result, 30_000)], [text_block(Kind.CALL, command, 1)], 1, **more
        )

    compaction = {"compacted": True, "recorded_summary": "The agent looked around. " * 40}
    trace = Trace(
        "t", "test", [], [call("word\n" * 500 + "src/tax.py", "ls"), call("ok", "cat src/tax.py", **compaction)]
    )
    needed, totals = needed_facts(trace), Counter()
    score_summaries(trace, needed, totals)
    score_stubs(trace, needed, 0.1, totals)
    assert [totals[SCOPES[0], name] for name in SUMMARIES] == [0, 1, 1, 1]
    assert (totals[0.1, "blank"], totals[0.1, "stub"]) == (1, 0)
