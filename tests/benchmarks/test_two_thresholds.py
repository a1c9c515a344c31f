from functools import partial

from benchmarks.two_thresholds import TwoThresholds
from tests.simulations.conversations import actions, conversation, run


def test_the_cold_threshold_applies_after_expiry():
    trace = conversation([5000] * 20, gaps=[10] * 14 + [400] + [10] * 4)
    assert min(actions(run(trace, partial(TwoThresholds, cold_threshold=60_000)))) == 15
    assert not actions(run(trace, partial(TwoThresholds, long=True, cold_threshold=60_000)))
