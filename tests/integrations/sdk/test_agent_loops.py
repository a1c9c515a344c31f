import math

import pytest

from tests.fake_provider import AnthropicAgent, ChatAgent, FakeProvider, ResponsesAgent
from tests.integrations.wrapping import AGENTS, Rig, run, run_until


@pytest.mark.parametrize(
    ("kind", "model"),
    [
        (AnthropicAgent, "claude-sonnet-4-6"),
        (AnthropicAgent, "claude-opus-5-6"),
        (ChatAgent, "gpt-5.5"),
        (ResponsesAgent, "gpt-6.2-sol"),
    ],
)
def test_200_calls_use_every_action_are_never_rejected_and_beat_plain_caching(kind, model):
    work = {
        "tool_tokens": lambda call: 4000 if call < 40 else 300,
        "user_turns": range(20, 200, 20),
        "pauses": {40: 5000, 180: 50_000},
        "step_s": 5,
    }
    rig, plain = Rig(settings={"keep_tokens": 4000}), FakeProvider()
    rig.agent(kind, model, **work).run(200)
    caching = {"cache_control": {"type": "ephemeral"}} if kind is AnthropicAgent else {}
    kind(plain.anthropic() if caching else plain.openai(), model, clock=plain.clock, **work, **caching).run(200)

    assert rig.actions == {"preserve", "compress", "summarize"}
    assert rig.provider.rejected == 0
    assert rig.provider.cost_usd < plain.cost_usd
    totals = rig.planner.totals
    assert totals.spent_usd == pytest.approx(rig.provider.cost_usd)
    assert totals.plain_caching_usd == pytest.approx(plain.cost_usd, rel=0.15)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("kind", AGENTS)
def test_every_form_of_call_is_planned_summarized_and_observed(kind, is_async, stream):
    rig = Rig(window=7000)
    run(rig.agent(kind, is_async=is_async, stream=stream, tool_tokens=150), 35)
    assert rig.provider.summaries and not rig.provider.rejected
    assert rig.planner.totals.measured_calls == 35
    assert rig.planner.totals.spent_usd == pytest.approx(rig.provider.cost_usd)


@pytest.mark.parametrize("model", ["claude-opus-5-6", "claude-sonnet-4-6"])
def test_a_conversation_outlives_its_state_after_an_edit(model):
    rig = Rig(window=12_000)
    agent = rig.agent(model=model, tool_tokens=1000).run(20)
    assert rig.actions != {"preserve"}
    agent.client = Rig(window=12_000, provider=rig.provider).client()
    agent.run(5)
    assert rig.provider.rejected == 0


def test_an_sdk_retry_sends_the_same_plan_and_summarizes_once():
    rig, untroubled = Rig(window=7000), Rig(window=7000)
    calls = len(run_until(untroubled.agent(tool_tokens=150), "summarize").replies)
    agent = rig.agent(client=rig.client().with_options(max_retries=1), tool_tokens=150).run(calls - 1)
    agent.client._sleep_for_retry = lambda **_: None
    rig.provider.script(summaries_only=True, times=math.inf)  # so that the error falls on the call itself
    rig.provider.script(status=529)
    agent.run(1)
    failed, repeated = rig.provider.log[-2:]
    assert (failed.status, failed.body) == (529, repeated.body)
    assert (rig.provider.summaries, len(rig.plans)) == (untroubled.provider.summaries, calls)
