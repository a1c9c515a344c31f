import pytest

from benchmarks.messages import MODELS
from benchmarks.wrapped_cost import compared
from cacheplan.simulations.workloads import Workload, generate


@pytest.mark.parametrize("api", MODELS)
def test_a_wrapped_client_saves_what_the_replay_says(api):
    traces = generate(Workload(conversations=1, calls=50, growth_tokens=4000, head_tokens=3000, pause_seconds=1000))
    _, billed, replayed = compared([traces], api)
    assert billed < 0.9 and billed == pytest.approx(replayed, abs=0.06)
