import anthropic
import pytest

from tests.fake_provider import AnthropicAgent, ChatAgent, FakeProvider
from tests.integrations.wrapping import Rig, run, run_until


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("kind", [AnthropicAgent, ChatAgent])
def test_a_window_smaller_than_believed_is_learned_from_one_rejection(kind, is_async):
    rig = Rig(provider=FakeProvider(window=9000))
    run(rig.agent(kind, is_async=is_async, tool_tokens=400), 30)
    assert rig.provider.rejected == rig.planner.totals.recoveries == 1
    assert rig.planner.totals.calls == 30
    assert any("rejected the first attempt (size)" in note for plan in rig.plans for note in plan.notes)


def test_stale_thinking_is_dropped():
    rig = Rig(settings={"keep_tokens": 20_000})
    agent = AnthropicAgent(rig.provider.anthropic(), "claude-opus-5-6").run(2)
    agent.client, agent.system = rig.client(), agent.system + " Changed."
    agent.run(3)
    assert rig.provider.rejected == rig.planner.totals.recoveries == 1


@pytest.mark.parametrize("message", ["cache_control: Extra inputs are not permitted", "Bad request"])
def test_a_gateway_that_refuses_markers_costs_one_retry(message):
    rig = Rig()
    client, seen = rig.refusing(lambda body: "cache_control" in body, message)
    rig.agent(client=client).run(5)
    assert (len(seen), rig.planner.totals.recoveries) == (6, 1)


def test_the_callers_own_caching_stays_when_our_markers_are_refused():
    rig = Rig()
    client, seen = rig.refusing(lambda body: "cache_control" in body.partition('"system"')[2], "Bad request")
    rig.agent(client=client, cache_control={"type": "ephemeral"}).run(3)
    assert len(seen) == 4 and rig.plans[-1].observation.usage.read


@pytest.mark.parametrize("model", ["claude-sonnet-4-6", "claude-opus-5-6"])
def test_a_refused_edit_is_withdrawn(model):
    rig = Rig()
    client, seen = rig.refusing(lambda body: "to save context" in body, "messages.0: invalid content")
    rig.agent(model=model, client=client, tool_tokens=3000, user_turns={15}, pauses={15: 9000}).run(20)
    assert rig.planner.totals.recoveries == 1
    assert len(seen) - rig.provider.summaries == 21


def test_refused_stream_options_are_not_sent_again():
    rig = Rig()
    client, seen = rig.refusing(lambda body: "stream_options" in body, "Unknown parameter: 'stream_options'", "openai")
    rig.agent(ChatAgent, client=client.with_options(base_url="http://old.test/v1"), stream=True).run(3)
    assert len(seen) == 4


@pytest.mark.parametrize(
    ("status", "message"),
    [(400, "max_tokens: must be at least 2000"), (400, "Your credit balance is too low"), (401, "no"), (500, "no")],
)
def test_what_we_did_not_cause_is_not_retried(status, message):
    rig = Rig()
    client, seen = rig.refusing(lambda _: True, message, status=status)
    with pytest.raises(anthropic.APIStatusError, match=message):
        rig.agent(client=client).run(1)
    assert len(seen) == 1


def test_a_malformed_history_gets_the_providers_own_answer():
    rig = Rig()
    agent = rig.agent().run(1)
    agent.history[-1] = {"role": "user", "content": "No result."}
    with pytest.raises(anthropic.BadRequestError, match="tool_use"):
        agent.run(1)
    assert rig.provider.requests == 2


def test_an_unexplained_rejection_of_the_callers_own_request_loses_no_edit():
    rig, refuse = Rig(), []
    client, seen = rig.refusing(lambda _: refuse, "Bad request")
    agent = run_until(rig.agent(client=client, tool_tokens=3000, user_turns={15}, pauses={15: 9000}), "compress")
    before = len(seen)
    refuse.append(True)
    with pytest.raises(anthropic.BadRequestError):
        agent.run(1)
    refuse.clear()
    agent.run(1)
    assert len(seen) == before + 3 and seen[-1] == seen[before]
