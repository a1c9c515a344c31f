"""Which requests get the tool, and what becomes of a history that the server holds."""

import openai
import pytest

import cacheplan
from cacheplan.errors import SettingsError
from cacheplan.specialists.recall import recall_tool
from tests.fake_provider import MODELS, AnthropicAgent, ChatAgent, Reply, ResponsesAgent
from tests.integrations.recall.looking_up import READ, Scene, asks, each_api, each_way, results_in, said, tools_of

SEARCH = ("recall_history", {"query": "failing"})


@pytest.mark.parametrize(
    ("kind", "params"),
    [
        (AnthropicAgent, {"tools": None}),
        (ChatAgent, {"tools": None}),
        (ResponsesAgent, {"tools": None}),
        (ResponsesAgent, {"tools": [{"type": "web_search"}]}),
        (AnthropicAgent, {"tool_choice": {"type": "tool", "name": "read_file"}}),
        (ChatAgent, {"tool_choice": "required"}),
        (ChatAgent, {"n": 2}),
        (ChatAgent, {"model": "house-7"}),
        (ResponsesAgent, {"background": True}),
        (ResponsesAgent, {"conversation": "conv_1"}),
    ],
)
def test_these_requests_are_sent_as_without_recall(kind, params):
    bodies = []
    for recall in (False, True):
        scene = Scene(kind, shortened=False)
        scene.provider.models["house-7"], scene.wrapped = MODELS["gpt-5.5"], scene.client(kind, recall=recall)
        bodies.append(scene.call(Reply("Hi."), **params)[1][0].body)
    assert bodies[0] == bodies[1]


def test_a_tool_choice_in_mid_conversation_leaves_the_tools_alone():
    scene = Scene(ChatAgent)
    for choice in ("required", "none"):
        assert tools_of(scene.call(tool_choice=choice)[1][0]) == ["read_file", "recall_history"]


@each_api
def test_a_caller_with_its_own_recall_tool_answers_it(kind):
    scene = Scene(kind, shortened=False)
    reply, (sent,) = scene.call(asks(SEARCH), tools=[recall_tool(scene.api(kind))])
    assert said(reply) == tools_of(sent) == ["recall_history"]


def test_observe_only_cannot_offer_it():
    with pytest.raises(SettingsError, match="`recall` changes requests"):
        cacheplan.wrap(openai.OpenAI(api_key="none"), recall=True, observe_only=True)


def test_thinking_signed_under_the_tool_does_not_fail_a_request_that_passes_through():
    scene = Scene(AnthropicAgent, model="claude-opus-5-6", shortened=False)
    scene.call(asks(READ))
    reply, sent = scene.call(Reply("Done."), extra_body={"system": scene.agent.system})
    assert said(reply) == ["Done."] and [one.status for one in sent] == [400, 200]


@each_way
@pytest.mark.parametrize("preamble", ["", "Let me look."])
@pytest.mark.parametrize("last", [Reply("42"), asks(READ), asks(SEARCH, READ)])
def test_a_stored_response_can_be_gone_on_from(way, preamble, last):
    scene = Scene(ResponsesAgent, way, shortened=False)
    reply, (_, final) = scene.call(asks(SEARCH, text=preamble), last)
    _, (sent,) = scene.call(Reply("Done."), previous_response_id=reply.id, input=scene.agent.history[-1:])

    assert (sent.body["previous_response_id"], tools_of(sent)) == (final.response["id"], ["read_file"])
    missing = [text for text in results_in(sent.body["input"]).values() if text.startswith("No result")]
    assert len(missing) == (SEARCH in last.tool_calls)


@each_way
def test_a_stored_hidden_call_is_answered_with_the_state_lost(way):
    scene = Scene(ResponsesAgent, way, shortened=False)
    reply, _ = scene.call(asks(SEARCH, SEARCH, READ))
    scene.planner.forget(scene.plans[-1].tenant)
    reply, sent = scene.call(Reply("Done."), previous_response_id=reply.id, input=scene.agent.history[-1:])
    assert said(reply) == ["Done."] and [one.status for one in sent] == [400, 400, 200]
