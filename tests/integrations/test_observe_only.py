import pytest

from tests.fake_provider import AnthropicAgent, ChatAgent, FakeProvider
from tests.integrations.wrapping import Rig

WORK = {"tool_tokens": 1500, "user_turns": {30, 45}, "pauses": {30: 9000}, "step_s": 5}


@pytest.mark.parametrize(
    ("kind", "params"), [(AnthropicAgent, {"cache_control": {"type": "ephemeral"}}), (ChatAgent, {})]
)
def test_nothing_changes_and_the_simulated_cost_is_that_of_a_real_run_plus_its_loss(kind, params):
    watched, real, bare = Rig(), Rig(), FakeProvider()
    watched.agent(kind, client=watched.client(kind, observe_only=True), **WORK, **params).run(60)
    real.agent(kind, **WORK, **params).run(60)
    kind(bare.anthropic() if params else bare.openai(), clock=bare.clock, **WORK, **params).run(60)

    assert [record.body for record in watched.provider.log] == [record.body for record in bare.log]
    totals, actual = watched.planner.totals, real.planner.totals
    assert (totals.spent_usd, totals.observe_only_usd) == (0, pytest.approx(bare.cost_usd))
    assert totals.simulated_usd == pytest.approx(actual.spent_usd + actual.assumed_loss_usd, rel=0.15)
    assert totals.would_save_usd > 0


def test_a_stand_in_summary_never_reaches_a_real_request():
    rig = Rig(window=7000, provider=FakeProvider())
    agent = rig.agent(client=rig.client(observe_only=True), tool_tokens=150).run(35)
    assert "summarize" in rig.actions and not rig.provider.summaries
    assert "stands in" not in str([plan.request for plan in rig.plans])
    agent.client = rig.client()
    agent.run(1)
    assert "stands in" not in str(rig.provider.log[-1].body)
