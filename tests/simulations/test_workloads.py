from itertools import pairwise
from statistics import mean, median

import pytest

from cacheplan.errors import SettingsError
from cacheplan.providers.blocks import Kind
from cacheplan.simulations.workloads import Workload, generate


def test_the_seed_decides_the_conversations():
    assert generate(Workload()) == generate(Workload()) != generate(Workload(seed=1))


def test_the_conversations_match_their_description():
    traces = generate(Workload(conversations=60, calls=50, growth_tokens=900, person_share=0.3, pause_seconds=200))
    lengths = [len(trace.calls) for trace in traces]
    pairs = [pair for trace in traces for pair in pairwise(trace.calls)]
    pauses = [after.started - before.started for before, after in pairs if after.added[0].kind == Kind.USER]
    assert mean(lengths) == pytest.approx(50, abs=0.5)
    assert max(lengths) > 3 * median(lengths)
    assert mean(c.added[0].tokens + c.reply[0].tokens for t in traces for c in t.calls) == pytest.approx(900)
    assert len(pauses) / len(pairs) == pytest.approx(0.3, abs=0.03)
    assert median(pauses) == pytest.approx(200, rel=0.2)
    assert all(before.reply[0].call_id == after.added[0].call_id for before, after in pairs)


def test_later_calls_use_paths_from_results():
    calls = generate(Workload(conversations=1))[0].calls
    found = "".join(call.added[0].text for call in calls if call.added[0].kind == Kind.RESULT)
    assert any(call.reply[0].text.split('"')[3] in found for call in calls if call.reply[0].kind == Kind.CALL)


@pytest.mark.parametrize("fields", [{"calls": 0}, {"person_share": 2}, {"calls": float("nan")}, {"calls": 1e9}])
def test_an_impossible_workload_is_refused_by_name(fields):
    with pytest.raises(SettingsError, match=next(iter(fields))):
        Workload(**fields)
