"""Requests that providers reject, and that the planner must never produce."""

from dataclasses import replace

import pytest

from tests.fake_provider import filler
from tests.messages import unmarked, user
from tests.planner.harness import (
    BOUND,
    COLD_SECONDS,
    Rig,
    every_api,
    every_target,
    history_key,
    holds,
    marker_count,
    noted,
    text_part,
    thinking_in,
    tool_round,
)

MARK = {"cache_control": {"type": "ephemeral"}}
NEW_TOOL = {"name": "write_file", "input_schema": {"type": "object"}}


@every_target
@pytest.mark.parametrize("keep_tokens", [0, 900])
def test_every_cut_keeps_parallel_calls_with_all_their_results(api, model, keep_tokens):
    rig = Rig(api, model, window=9000, summaries=True, keep_tokens=keep_tokens)
    rig.respond(lambda call, reply: replace(reply, text=filler(300, call.serial), tool_calls=[*reply.tool_calls] * 3))
    rig.agent(tool_tokens=150, user_turns={7}).run(20)
    assert rig.actions.count("summarize") >= 2
    assert rig.provider.rejected == 0


@pytest.mark.parametrize("change", ["tools", "system", "old result"])
def test_thinking_is_not_sent_under_a_prefix_that_the_caller_changed(change):
    rig = Rig(model=BOUND, keep_tokens=20_000)
    agent = rig.agent().run(4)
    assert len(thinking_in(rig.sent)) == 3
    if change == "tools":
        agent.params["tools"] = [*agent.request()["tools"], NEW_TOOL]
    elif change == "system":
        agent.system += "Be brief."
    else:
        agent.history[2]["content"][0]["content"] = "redacted"
    agent.run(1)
    assert not thinking_in(rig.sent)
    assert noted(rig.last, "tokens of thinking")
    agent.run(2)
    assert len(thinking_in(rig.sent)) == 2
    assert not noted(rig.last, "tokens of thinking")


@pytest.mark.parametrize("action", ["compress", "summarize"])
def test_thinking_is_not_sent_under_a_prefix_that_we_changed(action):
    rig = Rig(model=BOUND, summaries=action == "summarize")
    agent = rig.talker() if action == "summarize" else rig.agent(tool_tokens=1000)
    plan = rig.run_until(agent, action)
    assert not thinking_in(plan.request)
    assert noted(plan, "because the edit changes the prefix")
    agent.run(1)
    assert len(thinking_in(rig.sent)) == 1


def test_an_edit_made_under_another_model_still_invalidates_bound_thinking():
    rig = Rig(model=BOUND)
    agent = rig.agent(tool_tokens=1000).run(2)
    agent.params["model"] = "claude-sonnet-4-6"
    rig.run_until(agent, "compress")
    agent.params["model"] = BOUND
    agent.run(2)
    assert len(thinking_in(rig.sent)) == 1


@pytest.mark.parametrize("summaries", [False, True])
def test_one_user_message_and_200_thinking_rounds_fit_with_kept_blocks_unaltered(summaries):
    rig = Rig(model=BOUND, window=7000, summaries=summaries)
    agent = rig.agent(tool_tokens=100).run(200)
    originals = thinking_in({"messages": agent.history})
    sent = [block for plan in rig.plans for block in thinking_in(plan.request)]
    assert sent and all(block in originals for block in sent)
    assert holds(rig.sent, agent.history[0]["content"])


@pytest.mark.parametrize("model", ["gpt-6.2-sol", "gpt-5.5"])
def test_a_reasoning_item_stays_or_goes_with_its_call_and_output(model):
    rig = Rig("openai-responses", model, window=8000, summaries=True)
    agent = rig.talker(reasoning={"effort": "low"}, include=["reasoning.encrypted_content"]).run(20)
    assert "summarize" in rig.actions
    kinds = [item.get("type") for item in rig.sent["input"]]
    assert 0 < kinds.count("reasoning") == kinds.count("function_call") == kinds.count("function_call_output")
    assert kinds.count("reasoning") < len(agent.replies) - 1


def test_a_pending_server_tool_defers_the_summary_and_is_untouched():
    rig = Rig(summaries=True)
    agent = rig.talker(planned=False).run(20)
    fetch = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_fetch", "input": {"url": "https://a.test"}}
    agent.history.append({"role": "assistant", "content": [{"type": "from_the_future", "x": 1}, fetch]})
    plan = rig.plan(agent.request())
    assert (plan.action, rig.provider.summaries) == ("preserve", 0)
    assert noted(plan, "edits wait")
    assert plan.request["messages"][-1] == agent.history[-1]

    result = {"type": "web_fetch_tool_result", "tool_use_id": "srvtoolu_1", "content": {"type": "web_fetch_result"}}
    agent.history += [{"role": "assistant", "content": [result]}, user("Go on.")]
    rig.restart()
    assert rig.plan(agent.request()).action == "summarize"


@pytest.mark.parametrize("ttl", ["5m", "1h"])
@pytest.mark.parametrize("in_extra_body", [False, True])
def test_at_most_four_markers_are_sent_with_the_top_level_one(ttl, in_extra_body):
    rig, mark = Rig(), {"cache_control": {"type": "ephemeral", "ttl": ttl}}
    agent = rig.agent(**({"extra_body": mark} if in_extra_body else mark))
    agent.system = [text_part("anthropic", filler(1200, seed), **mark) for seed in range(2)]
    agent.params["tools"] = [NEW_TOOL | {"description": filler(1200)} | mark]
    agent.history[0] = user([text_part("anthropic", "Start.", **mark)])
    agent.run(5)
    assert all(1 <= marker_count(record.body) <= 4 for record in rig.provider.log)
    assert rig.bill.read == rig.provider.log[-2].bill.prompt


@pytest.mark.parametrize(
    "last",
    [
        user([text_part("anthropic", "Go."), text_part("anthropic", "")]),
        {"role": "assistant", "content": [{"type": "thinking", "thinking": "Hm.", "signature": "x"}]},
        {"role": "system", "content": "Now.", "clear_at": "next_user_message"},
    ],
)
def test_a_marker_moves_back_from_where_it_is_illegal(last):
    rig = Rig(model=BOUND)
    messages = rig.plan(rig.request([user(filler(2000)), last])).request["messages"]
    assert marker_count(messages)
    assert not marker_count(messages[-1]["content"][-1])


@pytest.mark.parametrize("model", ["gpt-6.2-sol", "gpt-5.5"])
def test_a_history_marked_for_anthropic_can_fall_back_to_openai(model):
    history = [user([text_part("anthropic", filler(2000), **MARK)])]
    first, fallback = Rig(), Rig("openai-chat", model)
    fallback.planner = first.planner
    first.call(first.request(history))
    fallback.call(fallback.request(history))
    assert unmarked(fallback.sent["messages"]) == unmarked(history)


@every_api
def test_system_messages_in_mid_conversation_outlive_a_summary(api):
    rig = Rig(api, BOUND if api == "anthropic" else None, summaries=True)
    agent = rig.talker().run(1)
    agent.history.append({"role": "system", "content": "Never push."})
    for _ in range(2):
        plan = rig.run_until(agent, "summarize")
    rule = next(message for message in plan.request[history_key(api)] if holds(message, "Never push."))
    assert unmarked(rule) == {"role": "system", "content": "Never push."}


@every_api
def test_a_cold_edit_of_a_history_that_ends_in_a_throwaway_is_valid(api):
    rig = Rig(api)
    history = [user("Start."), *(m for n in range(8) for m in tool_round(api, f"c{n}", filler(1000, n)))]
    rig.call(rig.request([*history, user("Reminder 1")]))
    rig.clock.advance(COLD_SECONDS)
    rig.call(rig.request([*history, *tool_round(api, "c9", "ok"), user("Reminder 2")]))
    assert "compress" in rig.actions
    assert not holds(rig.sent, "Reminder 1")
