"""A look-up is answered within the call, and later calls carry it."""

import json
import random
import re
from dataclasses import replace

import anthropic
import httpx2
import openai
import pytest

import cacheplan
from cacheplan.integrations.stores import MemoryStore
from tests.fake_provider import AnthropicAgent, ChatAgent, Reply, ResponsesAgent, filler
from tests.integrations.recall.looking_up import (
    READ,
    Scene,
    asks,
    each_api,
    each_way,
    hidden_round,
    history_of,
    results_in,
    said,
    tokens_of,
    tools_of,
    two_ways,
)
from tests.messages import user

OPUS = "claude-opus-5-6"
MODELS = [(AnthropicAgent, None), (AnthropicAgent, OPUS), (ChatAgent, None), (ResponsesAgent, None)]
each_model = pytest.mark.parametrize(("kind", "model"), MODELS)
LIMITS = {AnthropicAgent: "max_tokens", ChatAgent: "max_completion_tokens", ResponsesAgent: "max_output_tokens"}


def assert_goes_on_from(last, record):
    assert history_of(record)[: len(history_of(last))] == history_of(last)
    assert (record.status, record.bill.read) == (200, last.bill.prompt)


def assert_unseen(scene, reply, *records):
    seen = "".join(one.model_dump_json(warnings=False) for one in (reply, *scene.events))
    assert "recall_history" not in seen and scene.handle not in seen
    for record in records:
        assert not any(key in seen for key, text in results_in(history_of(record)).items() if text == scene.recalled)


@each_model
@each_way
@pytest.mark.parametrize("preamble", ["", "Let me look."])
def test_the_caller_gets_one_response_and_the_next_call_reads_all_of_it(kind, model, way, preamble):
    scene = Scene(kind, way, model)
    reply, (first, second) = scene.call(asks(scene.look_up, text=preamble), Reply("It was 42."))

    assert tools_of(first) == tools_of(second) == ["read_file", "recall_history"]
    assert history_of(second) == history_of(first) + hidden_round(kind, first, scene.recalled)
    assert second.bill.read == first.bill.prompt
    assert said(reply) == [preamble, "It was 42."][not preamble :]
    bills = [(one.bill.prompt, one.bill.read, one.bill.output) for one in (first, second)]
    assert tokens_of(reply) == tuple(map(sum, zip(*bills, strict=True)))
    assert_unseen(scene, reply, second)

    _, (third,) = scene.call(asks(READ))
    _, (fourth,) = scene.call(Reply("Done."))
    assert_goes_on_from(second, third)
    assert_goes_on_from(third, fourth)
    assert json.dumps(history_of(third)).count("It was 42.") == 1 and not scene.provider.rejected


@each_model
@each_way
@pytest.mark.parametrize("order", [1, -1])
def test_a_look_up_beside_the_callers_own_call_is_answered_with_that_calls_result(kind, model, way, order):
    scene = Scene(kind, way, model)
    reply, (_, last) = scene.call(asks(scene.look_up), asks(*[scene.look_up, READ][::order], text="And this."))
    assert said(reply) == ["And this.", "read_file"]

    _, (following,) = scene.call(Reply("Done."))
    assert_goes_on_from(last, following)
    new = results_in(history_of(following)[len(history_of(last)) :])
    assert list(new.values()) == [scene.recalled, list(results_in(scene.agent.history).values())[-1]]
    assert_goes_on_from(following, scene.call(Reply("Bye."))[1][0])
    assert not scene.provider.rejected


@each_model
@two_ways
def test_a_model_that_keeps_asking_loses_the_tool_but_not_the_callers(kind, model, way):
    scene = Scene(kind, way, model)
    missing = ("recall_history", {"id": "none"})
    reply, sent = scene.call(*[lambda call: asks(missing if "recall_history" in call.tools else READ)] * 9)

    sent = [one for one in sent if not one.is_summary]
    assert [tools_of(one) for one in sent] == [["read_file", "recall_history"]] * 4 + [["read_file"]]
    warned = ["do not call" in list(results_in(history_of(one)).values())[-1] for one in sent[1:]]
    assert warned == [False, False, True, True] and said(reply) == ["read_file"]
    assert said(scene.call(Reply("Done."))[0]) == ["Done."] and not scene.provider.rejected


@each_api
@two_ways
def test_a_look_up_that_is_cut_off_is_dropped(kind, way):
    scene = Scene(kind, way)
    if kind is not AnthropicAgent:  # their accumulators raise on any reply that is cut off
        scene.way = way.replace("stream", "")
    reply, sent = scene.call(replace(asks(scene.look_up, text="Let me"), cut_off=True))
    assert said(reply) == ["Let me"] and len(sent) == 1
    assert scene.recalled not in results_in(history_of(scene.call(Reply("Done."))[1][0])).values()
    assert not scene.provider.rejected


@each_api
@two_ways
def test_the_rounds_share_the_output_limit(kind, way):
    scene = Scene(kind, way)
    _, (first, second) = scene.call(asks(scene.look_up), Reply("42"), **{LIMITS[kind]: 500})
    assert [one.body[LIMITS[kind]] for one in (first, second)] == [500, 500 - first.bill.output]


def test_the_output_limit_stays_above_the_thinking_budget():
    scene = Scene(AnthropicAgent, params={"thinking": {"type": "enabled", "budget_tokens": 1020}})
    assert scene.call(asks(scene.look_up), Reply("42"))[1][1].body["max_tokens"] == 1021


@each_model
@two_ways
@pytest.mark.parametrize("mixed", [False, True])
def test_with_its_state_lost_the_next_call_is_answered(kind, model, way, mixed):
    scene = Scene(kind, way, model)
    scene.call(asks(scene.look_up), asks(scene.look_up, READ) if mixed else Reply("42"))
    scene.planner.forget(scene.plans[-1].tenant)
    reply, sent = scene.call(Reply("Done."))
    assert said(reply) == ["Done."] and scene.handle + ", page" not in json.dumps(sent[-1].body)


class WatchedStore(MemoryStore):
    def __init__(self):
        super().__init__()
        self.written = []

    def put(self, tenant, key, value, ttl_seconds):
        self.written.append(value.decode())
        super().put(tenant, key, value, ttl_seconds)


@each_model
def test_another_worker_sends_the_same_bytes_though_the_store_has_no_recalled_text(kind, model):
    scene = Scene(kind, model=model, store=(store := WatchedStore()))
    store.written.clear()
    _, (_, last) = scene.call(asks(scene.look_up), Reply("42"))
    scene.restart()

    assert_goes_on_from(last, scene.call(Reply("Done."))[1][0])
    written = "".join(store.written)
    assert scene.handle in written and not any(line in written for line in scene.original.splitlines()[:-1])


def test_recalled_text_is_not_shrunk_into_the_store():
    scene = Scene(AnthropicAgent, shortened=False, store=(store := WatchedStore()))
    scene.restart(shrink_on_entry=True)
    scene.agent.history[0]["content"] = "the secret value\n" * 900
    _, (_, last) = scene.call(asks(("recall_history", {"query": "secret"})), Reply("42"))
    assert next(iter(results_in(history_of(last)).values())).count("the secret value") > 300
    assert "secret value" not in "".join(store.written)


def test_a_record_in_use_outlives_its_expiry():
    scene = Scene(ChatAgent)
    scene.call(asks(scene.look_up), Reply("42"))
    for _ in range(3):
        scene.provider.clock.advance(0.6 * scene.planner.settings.state_ttl_seconds)
        scene.call(Reply("More."))
    assert scene.handle + ", page" in json.dumps(scene.plans[-1].source.request["messages"], default=str)


@each_api
def test_a_conversation_with_the_same_words_under_other_system_text_gets_no_hidden_round(kind):
    params = {"reasoning": {"effort": "none"}} if kind is ResponsesAgent else {}
    scene = Scene(kind, shortened=False, params=params)
    scene.call(asks(("recall_history", {"query": "Ada's account"})), Reply("Hello."))
    assert "Ada" in json.dumps(scene.call(Reply("Mine."), keep=False)[1][0].body)

    scene.agent.system = "You serve Bob."
    scene.agent.history[:1] = scene.agent._opening() or scene.agent.history[:1]
    assert "Ada" not in json.dumps(scene.call(Reply("Not mine."))[1][0].body)


@pytest.mark.parametrize(("kind", "model"), [(AnthropicAgent, OPUS), (ResponsesAgent, None)])
def test_a_caller_that_drops_thinking_still_has_its_look_up_answered(kind, model):
    scene = Scene(kind, model=model, shortened=False)
    scene.call(asks(("recall_history", {"query": "failing"}), READ))
    if kind is AnthropicAgent:
        del scene.agent.history[1]["content"][0]
    else:
        del scene.agent.history[1]
    _, (sent,) = scene.call(Reply("Done."))
    assert next(iter(results_in(history_of(sent)).values())).startswith("[Passages from history, page 1 of 1]")


def test_volatile_text_is_resent_for_each_rounds_thinking():
    scene = Scene(AnthropicAgent, model=OPUS, shortened=False)
    for number, script in enumerate([[asks(("recall_history", {"query": "test"})), asks(READ)], [asks(READ)]]):
        _, sent = scene.call(*script, system=scene.agent.system + "\n" + cacheplan.volatile(f"Time: {number}"))
    notes = [one["content"][-7:] for one in history_of(sent[0]) if one["role"] == "system"]
    assert notes == ["Time: 0", "Time: 0", "Time: 1"] and not scene.provider.rejected
    assert json.dumps(sent[0].body).count('"signature"') == 2


def test_a_recalled_result_that_is_shortened_in_turn_can_be_recalled():
    scene = Scene(AnthropicAgent)
    _, (_, last) = scene.call(asks(scene.look_up), asks(READ))
    call_id, scene.agent.tool_tokens = list(results_in(history_of(last)))[-1], 2000
    scene.restart(**scene.settings)
    scene.agent.client = scene.wrapped
    while (text := results_in(history_of(scene.provider.log[-1]))[call_id]) == scene.recalled:
        scene.agent.run(1)
    handle = text.partition("recall_history id ")[2][:10]
    _, (_, last) = scene.call(asks(("recall_history", {"id": handle})), Reply("42"))
    assert list(results_in(history_of(last)).values())[-1] == f"[History, id {handle}, page 1 of 1]\n{scene.recalled}"


@each_api
@two_ways
def test_each_round_is_billed_once_and_sized_by_itself(kind, way, tmp_path):
    scene = Scene(kind, way, record=tmp_path / "calls.jsonl")
    _, sent = scene.call(asks(scene.look_up), Reply("42"))
    totals = scene.planner.totals

    assert (totals.calls, totals.measured_calls) == (1, 1)
    assert totals.recall_rounds == 1 and totals.spent_usd == pytest.approx(scene.provider.cost_usd)
    assert [plan.observation.usage.prompt for plan in scene.plans[-2:]] == [one.bill.prompt for one in sent]
    rows = [json.loads(line) for line in (tmp_path / "calls.jsonl").read_text().splitlines()[-2:]]
    assert [row.get("recall_round") for row in rows] == [None, 1]
    assert [row["cost_usd"] for row in rows] == pytest.approx([one.cost_usd for one in sent])
    _, (following,) = scene.call(Reply("Done."))
    assert scene.plans[-1].predicted.prompt == pytest.approx(following.bill.prompt, rel=0.03)


def test_a_look_up_is_not_counted_as_something_that_plain_caching_would_pay_for():
    plain = []
    for looks_up in (False, True):
        scene = Scene(AnthropicAgent)
        scene.call(*[asks(scene.look_up)] * looks_up, Reply("42"))
        plain.append(scene.planner.totals.plain_caching_usd)
    assert plain[1] - plain[0] == pytest.approx(scene.provider.log[-2].bill.output * 15e-6)


def then_fail(scene, **fault):
    def reply(call):
        scene.provider.script(**fault)
        return asks(scene.look_up)

    return reply


@each_api
@each_way
def test_a_later_round_that_meets_server_errors_is_sent_again_and_then_as_the_caller_wrote_it(kind, way):
    scene = Scene(kind, way)
    reply, sent = scene.call(then_fail(scene, status=529), Reply("42"), keep=False)
    assert said(reply) == ["42"] and [one.status for one in sent] == [200, 529, 200] and sent[1].body == sent[2].body
    reply, sent = scene.call(then_fail(scene, status=529, times=2), Reply("43"), keep=False)
    assert said(reply) == ["43"] and [tools_of(one)[-1] for one in sent] == ["recall_history"] * 3 + ["read_file"]
    with pytest.raises((anthropic.APIStatusError, openai.APIStatusError), match="Scripted"):
        scene.call(then_fail(scene, status=529, times=3))


@each_api
@pytest.mark.parametrize("text", ["", "Let me see."])
def test_an_error_that_opens_every_later_stream_reaches_the_caller(kind, text):
    scene = Scene(kind, "stream", shortened=False)
    event = b'event: error\ndata: {"type": "error", "error": {"message": "Overloaded"}}\n\n'

    def fail_after_the_first(body):
        headers = {"content-type": "text/event-stream"}
        return httpx2.Response(200, headers=headers, stream=httpx2.ByteStream(event)) if len(seen) > 1 else None

    client, seen = scene.gateway(kind, fail_after_the_first)
    scene.wrapped = scene.wrap(client, recall=True)
    with pytest.raises((anthropic.APIError, openai.APIError), match="Overloaded"):
        scene.call(asks(("recall_history", {"query": "failing"}), text=text))


@each_model
@two_ways
def test_a_later_round_that_overflows_is_made_to_fit(kind, model, way):
    scene = Scene(kind, way, model)

    def shrink_the_window(call):
        scene.provider.window = scene.provider.log[-2].bill.prompt + 4000
        return asks(*[scene.look_up] * 3)

    reply, sent = scene.call(shrink_the_window, Reply("42"))
    assert said(reply) == ["42"] and 400 in [one.status for one in sent]
    assert said(scene.call(Reply("Done."))[0]) == ["Done."]


@each_api
def test_a_server_that_refuses_the_later_round_gets_the_callers_own_request(kind):
    scene = Scene(kind, shortened=False)
    sdk = "anthropic" if kind is AnthropicAgent else "openai"
    client, seen = scene.refusing(lambda body: "Passages from" in body, "Blocked", sdk)
    scene.wrapped = scene.wrap(client, recall=True)
    reply, _ = scene.call(asks(("recall_history", {"query": "failing"})), Reply("42"), keep=False)
    assert said(reply) == ["42"] and seen[-1] == scene.agent.request()


@each_api
def test_a_later_round_has_the_time_that_is_left_and_not_the_idempotency_key(kind):
    scene = Scene(kind, shortened=False)
    client, seen = scene.gateway(kind)
    scene.wrapped = scene.wrap(client, recall=True)
    scene.provider.script(delay_s=0.1)
    headers = {"Idempotency-Key": "once", "x-route": "eu"}
    scene.call(asks(("recall_history", {"query": "x"})), Reply("42"), timeout=30, extra_headers=headers)

    first, second = (request for request, _ in seen)
    assert first.extensions["timeout"]["read"] == 30 and 20 < second.extensions["timeout"]["read"] <= 29.9
    assert [(one.headers.get("idempotency-key"), one.headers["x-route"]) for one in (first, second)] == [
        ("once", "eu"),
        (None, "eu"),
    ]


def test_a_later_round_that_runs_out_of_time_is_not_sent_again():
    scene = Scene(ChatAgent)
    with pytest.raises(openai.APITimeoutError):
        scene.call(then_fail(scene, delay_s=5), timeout=0.5)
    assert sum(scene.recalled in results_in(history_of(one)).values() for one in scene.provider.log) == 1


def test_only_so_many_look_ups_of_one_round_are_answered():
    scene = Scene(ChatAgent, shortened=False)
    _, (_, last) = scene.call(asks(*[("recall_history", {"query": "failing"})] * 9), Reply(filler(5)))
    assert [text.startswith("Not read") for text in results_in(history_of(last)).values()] == [False] * 8 + [True]


def test_a_credit_for_a_request_that_the_caller_cannot_repeat_is_withheld():
    scene = Scene(AnthropicAgent)
    refused, _ = scene.call(Reply(refused=True), keep=False)
    token = {"fallback_credit_token": refused.stop_details.fallback_credit_token}
    reply, _ = scene.call(asks(scene.look_up), Reply(refused=True), keep=False, extra_body=token)
    assert (reply.stop_reason, reply.stop_details.fallback_credit_token) == ("refusal", None)
    assert not scene.provider.rejected


@each_model
@pytest.mark.parametrize("seed", [1, 2])
def test_a_long_run_with_edits_and_look_ups_is_never_refused(kind, model, seed):
    scene, rng = Scene(kind, ["create", "stream"][seed - 1], model), random.Random(seed)
    scene.restart(**scene.settings | {"summary_tokens": 400})
    scene.provider.window = 20_000

    def respond(call):
        handles = re.findall(r"recall_history id (\w+)", json.dumps(call.body))
        look_up = ("recall_history", {"id": rng.choice(handles)} if handles else {"query": "Task"})
        calls = rng.choice([[READ], [READ], [], [look_up], [look_up, READ]]) if len(call.tools) > 1 else [READ]
        return asks(*calls, text=rng.choice(["", "Next."]) if calls else "Done.")

    for _ in range(25):
        reply, _ = scene.call(*[respond] * 5, result_tokens=1200)
        assert "recall_history" not in said(reply)
    totals = scene.planner.totals
    assert totals.recall_rounds > 1 and totals.compressions + totals.summaries > 1 and not scene.provider.rejected
    assert totals.surprise_misses == 0 and totals.spent_usd == pytest.approx(scene.provider.cost_usd)


@pytest.mark.parametrize(
    ("call_id", "model"),
    [
        *((one, "gpt-5.5") for one in ("call_0", "call_read_file_0", "chatcmpl-tool-0", "READ_CUSTOMER_FILE_1")),
        ("call_9F86D081884C7D659A2F", "deepseek-chat"),  # another vendor's server may hash the call
    ],
)
def test_a_call_id_that_every_conversation_gets_brings_no_look_up_into_another(call_id, model):
    scene, tool = Scene(ChatAgent, shortened=False), "READ_CUSTOMER_FILE"
    tools = [{"type": "function", "function": {"name": tool, "parameters": {"type": "object"}}}]

    def with_that_id(body):
        response = (
            scene.provider.http_client()
            .post("http://provider.test/v1/chat/completions", json=body | {"model": "gpt-5.5"})
            .json()
        )
        for call in response["choices"][0]["message"].get("tool_calls") or ():
            call["id"] = call_id if call["function"]["name"] == tool else call["id"]
        return httpx2.Response(200, json=response)

    client, seen = scene.gateway(ChatAgent, with_that_id)
    create = scene.wrap(client, recall=True).chat.completions.create
    for name, looks_up in (("ann-secret", True), ("bob", False)):
        scene.script = [asks(("recall_history", {"query": name}))] * looks_up + [asks((tool, {})), Reply("Done.")]
        messages = [user("Hi"), {"role": "assistant", "content": "Hello!"}, user(f"I am {name}.")]
        reply = create(model=model, tools=tools, messages=messages).choices[0].message
        messages += [reply, {"role": "tool", "tool_call_id": call_id, "content": "Read."}]
        create(model=model, tools=tools, messages=messages)
        sent = json.dumps(seen[-1][1]["messages"])
        assert ("recall_history" in sent) == ("ann-secret" in sent) == looks_up
