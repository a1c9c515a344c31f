from collections import Counter

import pytest

from benchmarks.summaries import LOOSE, SCOPES, SUMMARIES, score_summaries
from cacheplan.providers.blocks import Kind, text_block
from cacheplan.simulations.trace import LoggedCall, Trace


@pytest.mark.parametrize(
    ("recorded", "loose", "whole"), [("Nothing.", 0, 0), ("It saw tax_rate.", 1, 0), ("tax_rate = 0.2", 1, 1)]
)
def test_a_summary_keeps_a_fact_only_with_its_line(recorded, loose, whole):
    def call(result, command, **more):
        return LoggedCall(
            0, "m", [text_block(Kind.RESULT, result, 30_000)], [text_block(Kind.CALL, command, 1)], 1, **more
        )

    compaction = {"compacted": True, "recorded_summary": "The agent looked around. " * 40 + recorded}
    calls = [call("word\n" * 500 + "tax_rate = 0.2", "ls"), call("ok", "grep tax_rate", **compaction)]
    score_summaries(Trace("t", "test", [], calls), totals := Counter())
    assert totals[SCOPES[0]] == 1
    assert [totals[SCOPES[0], name] for name in (LOOSE, *SUMMARIES)] == [loose, whole, 1, 1, 1]
