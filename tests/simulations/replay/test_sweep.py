from dataclasses import replace
from functools import partial
from math import inf

import pytest

from cacheplan.cost_models.loss import HARSH
from cacheplan.planner.protocols import Fee
from cacheplan.simulations.readers import read_traces
from cacheplan.simulations.replay.baselines import Threshold
from cacheplan.simulations.replay.replayer import Scenario, replay
from cacheplan.simulations.replay.sizes import sizes_of
from cacheplan.simulations.replay.sweep import Sweep, ThresholdSetting
from tests.simulations.conversations import MODELS, uneven

GRID = [
    ThresholdSetting(inf, 20_000),
    ThresholdSetting(30_000, 20_000),
    ThresholdSetting(25_000, 0, long=True),
    ThresholdSetting(90_000, 60_000, long=True, loss=HARSH),
    ThresholdSetting(150_000, 20_000),
    ThresholdSetting(300_000, 20_000, long=True),
    ThresholdSetting(70_000, 20_000, fresh_only=True),
]


class FreshThreshold(Threshold):
    route = "fresh"


def one_by_one(trace, scenario):
    for setting in GRID:
        settings = scenario.settings.model_copy(update={"keep_tokens": setting.keep_tokens})
        rule = FreshThreshold if setting.fresh_only else Threshold
        policy = partial(rule, setting.long, setting.threshold)
        yield from replay([trace], replace(scenario, settings=settings, loss=setting.loss or scenario.loss), policy)


def assert_agree(trace, scenario, rel=1e-9):
    swept, results = Sweep(GRID, scenario)(sizes_of(trace)), list(one_by_one(trace, scenario))
    assert swept.summaries.tolist() == [result.summaries for result in results]
    assert swept.cost_usd.tolist() == pytest.approx([result.cost_usd for result in results], rel=rel)
    assert swept.summaries.any()


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("seed", range(3))
def test_the_sweep_bills_what_the_replay_does(model, seed):
    assert_agree(uneven(seed, 50, 7000), Scenario(model=model))


@pytest.mark.parametrize("model", MODELS[:3])
@pytest.mark.parametrize("seed", range(3))
def test_a_rewind_undoes_later_summaries(model, seed):
    # The sweep does not follow the small entry that a summary alone can leave warm across a rewind.
    assert_agree(uneven(seed, 48, 7000, rewinds=True), Scenario(model=model), rel=0.01)


@pytest.mark.parametrize("changes", [{"summary_fee": Fee(1.0, 5.0)}, {"long_lifetime": False}])
def test_the_sweep_follows_the_scenario(changes):
    assert_agree(uneven(4, 40, 7000), Scenario(**changes))


def test_they_agree_on_recorded_conversations(traces):
    for folder in ("entire-gitsync-claude-code", "entire-gitsync-codex"):
        trace = next(trace for trace in read_traces(traces / folder) if len(trace.calls) > 80)
        assert_agree(trace, Scenario(misses=False), rel=0.005)
