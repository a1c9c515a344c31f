"""Every way to read a response shows the rounds as one."""

import asyncio
import json

import anthropic
import httpx2
import pytest
from pydantic import BaseModel

from tests.fake_provider import AnthropicAgent, ChatAgent, Reply, ResponsesAgent
from tests.integrations.recall.looking_up import READ, Scene, asks, each_api, history_of, results_in, said

SEARCH = ("recall_history", {"query": "failing"})


def scripted(kind, *script, way="create", model=None):
    scene = Scene(kind, way, model, shortened=False)
    scene.script = list(script)
    return scene


def events_of(scene, client=None):
    with scene.resource(client).with_streaming_response.create(**scene.agent.request(), stream=True) as response:
        lines = [line.removeprefix("data: ") for line in response.iter_lines() if line.startswith("data: ")]
    return [json.loads(line) if line.startswith("{") else line for line in lines]


def two_rounds(kind, model=None):
    return scripted(kind, asks(SEARCH, text="Wait."), asks(SEARCH, READ, text="Next."), model=model)


def test_a_messages_stream_is_well_formed():
    events = events_of(two_rounds(AnthropicAgent, "claude-opus-5-6"))
    steps = ("content_block_start", "content_block_delta", "content_block_delta", "content_block_stop")
    assert [(event["type"], event.get("index")) for event in events] == [
        ("message_start", None),
        *((step, index) for index in range(5) for step in steps),
        ("message_delta", None),
        ("message_stop", None),
    ]
    blocks = [event["content_block"]["type"] for event in events if "content_block" in event]
    assert blocks == ["thinking", "text", "thinking", "text", "tool_use"]


def test_a_chat_stream_is_well_formed():
    *chunks, done = events_of(two_rounds(ChatAgent))
    call = {"id": "call_00000002_1", "type": "function", "function": {"name": READ[0], "arguments": '{"path":"b.py"}'}}
    assert [(chunk["choices"][0]["delta"], chunk["choices"][0]["finish_reason"]) for chunk in chunks] == [
        ({"role": "assistant"}, None),
        *(({"content": text}, None) for text in ("Wa", "it.", "\n\nNe", "xt.")),
        ({"tool_calls": [{"index": 0, **call}]}, None),
        ({}, "tool_calls"),
    ]
    assert {chunk["id"] for chunk in chunks} == {"chatcmpl-00000001"} and done == "[DONE]"


def test_a_responses_stream_is_well_formed():
    events = events_of(two_rounds(ResponsesAgent))
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    assert [(event["type"], event["response"]["id"]) for event in events if "response" in event] == [
        (f"response.{status}", "resp_00000001") for status in ("created", "in_progress", "completed")
    ]
    done = [(event["output_index"], event["item"]) for event in events if event["type"].endswith("item.done")]
    assert done == list(enumerate(events[-1]["response"]["output"])) and len(done) == 5


@each_api
def test_a_stream_without_a_look_up_has_the_same_events(kind):
    plain = scripted(kind, asks(READ, text="Hi."))
    events = [events_of(scripted(kind, asks(READ, text="Hi."))), events_of(plain, plain.client(kind))]
    for event in (event for one in events for event in one if isinstance(event, dict)):
        for holder in (event, event.get("message", {}), event.get("response", {})):
            holder.pop("usage", None)  # the tool's definition is billed
    assert events[0] == events[1]


@each_api
def test_text_is_passed_on_before_the_next_round_and_closing_ends_the_call(kind):
    scene = scripted(kind, asks(SEARCH, text="Wait."))
    with scene.resource().create(**scene.agent.request(), stream=True) as stream:
        assert any('"Wa"' in event.model_dump_json() for event in stream)
    assert scene.provider.requests == 1


def test_closing_a_stream_closes_the_round_that_is_being_read():
    scene, responses = scripted(AnthropicAgent, asks(SEARCH), Reply("Found.")), []
    http_client = scene.provider.http_client()
    http_client.event_hooks = {"response": [responses.append]}
    client = scene.wrap(scene.provider.anthropic(http_client=http_client), recall=True)
    with client.messages.create(**scene.agent.request(), stream=True) as stream:
        next(stream)
        assert [response.is_closed for response in responses] == [True, False]
    assert responses[1].is_closed


def test_chat_chunks_that_hold_several_things_at_once():
    def call(name, key):
        return {"index": 0, "id": key, "function": {"name": name, "arguments": '{"query":'}}

    deltas = [
        [
            {"role": "assistant", "reasoning_content": "Hm.", "tool_calls": [call("recall_history", "a")]},
            {"content": "Wait.", "tool_calls": [{"index": 0, "function": {"arguments": '"failing"}'}}]},
        ],
        [{"role": "assistant", "reasoning_content": "So.", "content": "42"}],
        [{"role": "assistant", "content": "Bye."}],
    ]

    def answer(body):
        *rest, last = deltas.pop(0)
        choices = [*({"index": 0, "delta": one} for one in rest), {"index": 0, "delta": last, "finish_reason": "stop"}]
        chunks = [{"id": "c", "object": "chat.completion.chunk", "choices": [one]} for one in choices]
        text = "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks)
        return httpx2.Response(200, headers={"content-type": "text/event-stream"}, content=iter([text.encode()]))

    scene = scripted(ChatAgent, way="stream")
    client, seen = scene.gateway(ChatAgent, answer)
    scene.wrapped = scene.wrap(client, recall=True)
    message = scene.call()[0].choices[0].message
    assert (message.role, message.reasoning_content, message.content) == ("assistant", "Hm.\n\nSo.", "Wait.\n\n42")
    assert [chunk.choices[0].finish_reason for chunk in scene.events] == [None, None, "stop"]
    scene.call()
    replies = [one for one in seen[-1][1]["messages"] if one["role"] == "assistant"]
    assert [(one["reasoning_content"], one["content"]) for one in replies] == [("Hm.", "Wait."), ("\n\nSo.", "\n\n42")]
    assert replies[0]["tool_calls"][0]["function"]["arguments"] == '{"query":"failing"}'


@each_api
def test_raw_responses(kind):
    scene = scripted(kind, *[asks(SEARCH, text="Wait."), Reply("42")] * 3)
    request = scene.agent.request()
    raw = scene.resource().with_raw_response.create(**request)
    assert said(raw.parse()) == ["Wait.", "42"] and b"recall_history" not in raw.http_response.content
    with scene.resource().with_streaming_response.create(**request) as response:
        assert b"recall_history" not in response.read() and said(response.parse()) == ["Wait.", "42"]

    async def read():
        resource = scene.resource(scene.client(kind, is_async=True, recall=True))
        async with resource.with_streaming_response.create(**request) as response:
            return await response.parse()

    assert said(asyncio.run(read())) == ["Wait.", "42"]
    assert scene.planner.totals.spent_usd == pytest.approx(scene.provider.cost_usd)


class Answer(BaseModel):
    number: int


@each_api
@pytest.mark.parametrize("helper", ["parse", "stream"])
@pytest.mark.parametrize(("preamble", "number"), [("", 42), ("Let me look.", 42), ('{"number": 7}', 7)])
def test_structured_output_is_one_value(kind, helper, preamble, number):
    scene = scripted(kind, asks(SEARCH, text=preamble), Reply('{"number": 42}'))
    name = {AnthropicAgent: "output_format", ChatAgent: "response_format", ResponsesAgent: "text_format"}[kind]
    request = scene.agent.request() | {name: Answer}
    if kind is ChatAgent:
        request["tools"][0]["function"]["strict"] = True
    reply = getattr(scene.resource(), helper)(**request)
    if helper == "stream":
        final = {AnthropicAgent: "message", ChatAgent: "completion", ResponsesAgent: "response"}[kind]
        with reply as stream:
            reply = getattr(stream, f"get_final_{final}")()
    holder = reply.choices[0].message if kind is ChatAgent else reply
    parsed = getattr(holder, {AnthropicAgent: "parsed_output", ChatAgent: "parsed"}.get(kind, "output_parsed"))
    assert parsed == Answer(number=number) and len(said(reply)) == 1 and not scene.provider.rejected


def test_the_request_id_is_kept():
    scene = scripted(AnthropicAgent)
    http_client = scene.provider.http_client()
    http_client.event_hooks = {"response": [lambda response: response.headers.update({"request-id": "req_1"})]}
    scene.wrapped = scene.wrap(scene.provider.anthropic(http_client=http_client), recall=True)
    assert scene.call(asks(SEARCH), Reply("42"))[0]._request_id == "req_1"


@pytest.mark.parametrize("stream", [False, True])
def test_the_tool_runner(stream):
    scene = scripted(AnthropicAgent, asks(SEARCH), asks(SEARCH, READ), Reply("42"))

    @anthropic.beta_tool
    def read_file(path: str) -> str:
        """Read a file."""
        return "its text"

    request = scene.agent.request() | {"tools": [read_file], "model": "claude-opus-5-6", "stream": stream}
    assert said(scene.wrapped.beta.messages.tool_runner(**request).until_done()) == ["42"]
    _, second, third = scene.provider.log
    assert third.bill.read == second.bill.prompt and len(results_in(history_of(third))) == 3


def test_a_bedrock_stream():
    scene = scripted(AnthropicAgent, way="stream")
    client = anthropic.AnthropicBedrock(api_key="k", aws_region="us-east-1", http_client=scene.provider.http_client())
    scene.wrapped = scene.wrap(client, recall=True)
    reply, _ = scene.call(asks(SEARCH, text="Wait."), Reply("42"), model="anthropic.claude-opus-5-6")
    assert said(reply) == ["Wait.", "42"]


@each_api
@pytest.mark.parametrize("way", ["create", "stream"])
def test_compression_queries_are_still_removed(kind, way):
    scene = scripted(kind, way=way)
    scene.wrapped = scene.client(kind, recall=True, compression_query=True)
    reply, _ = scene.call(asks(SEARCH), asks(("read_file", {"path": "a", "compression_query": "the total"})))
    assert said(reply) == ["read_file"] and "the total" not in reply.model_dump_json(warnings=False)
    _, (following,) = scene.call(Reply("Done."))
    assert len(results_in(history_of(following))) == 2


def test_a_chat_stream_that_did_not_ask_for_usage_is_billed_but_shows_none():
    scene = scripted(ChatAgent, asks(SEARCH), Reply("42"))
    chunks = list(scene.resource().create(**scene.agent.request(), stream=True))
    assert [chunk.usage for chunk in chunks] == [None] * 4
    assert scene.planner.totals.spent_usd == pytest.approx(scene.provider.cost_usd)


@pytest.mark.parametrize("way", ["stream", "async stream"])
def test_an_error_event_that_opens_a_later_round_is_not_seen(way):
    scene = scripted(AnthropicAgent, way=way)
    error = b'event: error\ndata: {"type":"error","error":{"type":"overloaded_error","message":"Overloaded"}}\n\n'
    failed = httpx2.Response(200, headers={"content-type": "text/event-stream"}, stream=httpx2.ByteStream(error))
    answers = [None, failed, None]
    client, _ = scene.gateway(answer=lambda body: answers.pop(0), is_async="async" in way)
    scene.wrapped = scene.wrap(client, recall=True)
    assert said(scene.call(asks(SEARCH, text="Wait."), Reply("42"))[0]) == ["Wait.", "42"] and not answers
