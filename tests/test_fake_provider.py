import asyncio
import base64
import io
from concurrent.futures import ThreadPoolExecutor

import anthropic
import httpx2
import openai
import pytest
from PIL import Image

from tests.fake_provider import MODELS, AnthropicAgent, Bill, ChatAgent, FakeProvider, Reply, ResponsesAgent, filler

OPUS, SONNET, SOL = "claude-opus-5-6", "claude-sonnet-4-6", "gpt-6.2-sol"
SHORT, LONG = {"type": "ephemeral"}, {"type": "ephemeral", "ttl": "1h"}
EXPLICIT = {"mode": "explicit"}
USE = {"type": "tool_use", "id": "t1", "name": "read", "input": {"a": 1, "b": 2}}
RESULT = {"type": "tool_result", "tool_use_id": "t1", "content": "ok"}
SYSTEM = {"role": "system", "content": "Be brief."}
CLEAR_AT = {**SYSTEM, "clear_at": "next_user_message"}
COMPACT = ["compact-2026-09-04"]
LOOPS = [
    (AnthropicAgent, "anthropic", {"model": OPUS, "cache_control": SHORT}),
    (ChatAgent, "openai", {}),
    (ResponsesAgent, "openai", {}),
]


@pytest.fixture
def provider():
    return FakeProvider()


def text(tokens, marker=None, seed=0):
    return {"type": "text", "text": filler(tokens, seed), **({"cache_control": marker} if marker else {})}


def part(tokens, mark=None, seed=0):
    return {"type": "input_text", "text": filler(tokens, seed), **({"prompt_cache_breakpoint": mark} if mark else {})}


def user(*content):
    return {"role": "user", "content": list(content)}


def assistant(*content):
    return {"role": "assistant", "content": list(content)}


HI = user(text(2))


def post(provider, path, body, beta=""):
    provider.http_client().post(f"http://provider.test/v1/{path}", json=body, headers={"anthropic-beta": beta})
    return provider.log[-1]


def claude(provider, messages, beta="", **params):
    return post(provider, "messages", {"model": OPUS, "max_tokens": 100, "messages": messages, **params}, beta)


def gpt(provider, items, **params):
    return post(provider, "responses", {"model": SOL, "input": items, **params})


def thinker(provider, calls=4, **params):
    return AnthropicAgent(provider.anthropic(), OPUS, as_dicts=True, **params).run(calls)


@pytest.mark.parametrize(("agent", "sdk", "params"), LOOPS)
def test_a_loop_reads_its_last_prompt_and_costs_the_same_by_every_route(agent, sdk, params):
    costs = set()
    for stream, is_async, as_dicts in [
        (False, False, False),
        (True, False, True),
        (False, True, True),
        (True, True, False),
    ]:
        provider = FakeProvider()
        client = getattr(provider, f"async_{sdk}" if is_async else sdk)()
        loop = agent(client, stream=stream, as_dicts=as_dicts, user_turns={3}, **params)
        asyncio.run(loop.arun(6)) if is_async else loop.run(6)
        bills = [record.bill for record in provider.log]
        assert [bill.read for bill in bills[1:]] == [bill.prompt for bill in bills[:-1]]
        assert "Task 0.3" in provider.log[3].body.get("messages", provider.log[3].body.get("input"))[-1]["content"]
        costs.add(provider.cost_usd)
    assert len(costs) == 1


@pytest.mark.parametrize(("agent", "sdk", "params"), LOOPS)
def test_a_long_pause_empties_the_cache(provider, agent, sdk, params):
    agent(getattr(provider, sdk)(), clock=provider.clock, pauses={2: 1801}, **params).run(3)
    assert [record.bill.read > 0 for record in provider.log] == [False, True, False]


def test_the_stream_helpers_rebuild_the_reply(provider):
    with provider.anthropic().messages.stream(**AnthropicAgent(None, OPUS).request()) as stream:
        blocks = stream.get_final_message().content
    assert [blocks[0].signature, blocks[1].input] == [
        provider.log[0].response["content"][0]["signature"],
        {"path": "item-00000001"},
    ]
    with provider.openai().responses.stream(model=SOL, input="Hi") as stream:
        assert stream.get_final_response().output_text == "Here is answer 00000002."


def test_replies_fit_the_types_of_the_sdks(provider):
    for agent, sdk, params in LOOPS:
        assert (
            len(
                agent(getattr(provider, sdk)(_strict_response_validation=True), user_turns={2}, **params).run(3).replies
            )
            == 3
        )


@pytest.mark.parametrize(
    ("messages", "params", "error"),
    [
        ([HI, assistant(USE), HI], {}, "without `tool_result`"),
        ([HI, assistant(USE), user(text(2), RESULT)], {}, "without `tool_result`"),
        ([user(RESULT)], {}, "unexpected `tool_use_id`"),
        ([user(text(0))], {}, "non-empty"),
        ([user()], {}, "non-empty"),
        ([assistant(text(2)), HI], {}, "first message"),
        ([HI, assistant(text(2))], {}, "prefill"),
        ([HI, SYSTEM, HI], {}, "must follow a user turn"),
        ([HI, SYSTEM], {"model": SONNET}, 'role "system"'),
        ([HI, CLEAR_AT], {}, "clear-at"),
        ([user(*[text(2, SHORT)] * 4, text(2))], {"cache_control": SHORT}, "Found 5"),
        ([user(text(2, SHORT), text(2, LONG))], {}, "must not come after"),
        ([user(text(2, LONG))], {"cache_control": SHORT}, "another ttl"),
        ([user({**text(2), "note": 1})], {}, "note: Extra inputs"),
        (
            [HI, assistant({"type": "thinking", "thinking": "", "signature": "x", "cache_control": SHORT}), HI],
            {},
            "cache_control: Extra",
        ),
        ([HI], {"max_tokens": 0, "stream": True}, "max_tokens: 0"),
        ([HI], {"max_tokens": 1_000_000}, "context limit"),
        ([HI], {"compaction": {"type": "summarize"}}, "compact-2026-09-04"),
        ([{"role": "user"}], {}, "Malformed"),
    ],
)
def test_anthropic_refuses_free_of_charge(provider, messages, params, error):
    record = claude(provider, messages, **params)
    assert (record.status, provider.rejected, provider.cost_usd) == (400, 1, 0)
    assert error in record.error


CALL = {"type": "function_call", "call_id": "c", "name": "read", "arguments": "{}"}
CHAT_CALL = {
    "role": "assistant",
    "tool_calls": [{"id": "c", "type": "function", "function": {"name": "r", "arguments": ""}}],
}


@pytest.mark.parametrize(
    ("body", "error"),
    [
        ({"input": [CALL]}, "No tool output"),
        ({"input": [{"type": "function_call_output", "call_id": "c", "output": ""}]}, "No tool call"),
        ({"input": [{"type": "reasoning", "id": "rs_1", "summary": []}, user(part(2))]}, "following item"),
        ({"input": [user(part(2, EXPLICIT))], "model": "gpt-5.5"}, "not supported"),
        ({"input": [assistant({**part(2, EXPLICIT), "type": "output_text"})]}, "Unknown parameter"),
        ({"input": [{"type": "compaction_trigger"}, user(part(2))]}, "final input item"),
        ({"input": "Hi", "max_output_tokens": 922_000}, "maximum context length"),
        ({"messages": [HI], "prompt_cache_options": {"ttl": "12h"}}, "12h"),
        ({"messages": [HI], "prompt_cache_options": {"prewarm": True}}, "prewarm"),
        ({"messages": [HI, CHAT_CALL, HI]}, "must be followed"),
        ({"messages": [HI, {"role": "tool", "tool_call_id": "c", "content": ""}]}, "must be a response"),
    ],
)
def test_openai_refuses(provider, body, error):
    record = post(provider, "responses" if "input" in body else "chat/completions", {"model": SOL, **body})
    assert record.status == 400
    assert error in record.error


def test_an_oversized_body_gets_413(provider):
    assert claude(provider, [{"role": "user", "content": "x" * 32_000_000}]).status == 413


def test_anthropic_bills_mixed_lifetimes_and_renews_on_read(provider):
    messages = [user(text(1000, LONG), text(2000, SHORT), text(100))]
    record = claude(provider, messages, max_tokens=0)
    assert record.bill == Bill(plain=100, short_write=2000, long_write=1000)
    assert record.cost_usd == pytest.approx((100 + 2500 + 2000) * 4e-6)
    for wait_s, read in [(299, 3000), (299, 3000), (3599, 1000), (3600, 0)]:
        provider.clock.advance(wait_s)
        assert claude(provider, messages).bill.read == read


@pytest.mark.parametrize(("added", "read"), [(19, 1000), (20, 0)])
def test_a_marker_looks_back_twenty_positions(provider, added, read):
    claude(provider, [user(text(1000, SHORT))])
    assert claude(provider, [user(text(1000), *[text(2)] * added)], cache_control=SHORT).bill.read == read


def test_a_short_entry_is_not_upgraded_for_free(provider):
    claude(provider, [user(text(1000, SHORT))])
    assert claude(provider, [user(text(1000, LONG))]).bill.read == 1000
    assert claude(provider, [user(text(1000), text(100, LONG))]).bill.long_write == 1100
    provider.clock.advance(301)
    assert claude(provider, [user(text(1000, LONG))]).bill.read == 0


def test_a_prefix_under_the_minimum_is_not_cached(provider):
    assert claude(provider, [user(text(510, SHORT))]).bill.plain == 510


def test_tool_choice_and_key_order_lose_the_messages_and_tool_order_loses_all(provider):
    tools = [{"name": name, "input_schema": {}} for name in "ab"]
    params = {"system": [text(1000, SHORT)], "tools": tools, "cache_control": SHORT}
    messages = [HI, assistant(USE), user(RESULT)]
    whole = claude(provider, messages, **params).bill.prompt
    head = claude(provider, messages, tool_choice={"type": "none"}, **params).bill.read
    assert 1000 < head < whole
    assert (
        claude(provider, [HI, assistant({**USE, "input": {"b": 2, "a": 1}}), user(RESULT)], **params).bill.read == head
    )
    assert claude(provider, messages, **{**params, "tools": tools[::-1]}).bill.read == 0


def test_a_turn_scoped_message_is_billed_once_and_never_cached(provider):
    params = {"beta": "mid-conversation-system-clear-at-2026-08-21", "cache_control": SHORT, "max_tokens": 0}
    messages = [user(text(1000)), CLEAR_AT]
    assert claude(provider, messages, **params).bill == Bill(plain=3, short_write=1000)
    assert claude(provider, [*messages, assistant(text(2)), HI], **params).bill == Bill(read=1000, short_write=4)


def test_images_count_by_pixels(provider):
    file = io.BytesIO()
    Image.new("RGB", (280, 56)).save(file, "PNG")
    data = base64.b64encode(file.getvalue()).decode()
    source = {"type": "base64", "media_type": "image/png", "data": data}
    assert claude(provider, [user({"type": "image", "source": source})]).bill.prompt == 20
    assert (
        gpt(provider, [user({"type": "input_image", "image_url": f"data:image/png;base64,{data}"})]).bill.prompt
        == 3 + 22
    )


def test_a_long_prompt_raises_the_whole_price():
    assert MODELS["claude-haiku-5-5"].cost_usd(Bill(plain=1, read=100_000, output=10)) == pytest.approx(0.0050255)


@pytest.mark.parametrize(("omitted", "status"), [([1], 200), ([7], 200), ([1, 3, 5, 7], 200), ([3], 400)])
def test_thinking_must_be_one_unbroken_run(provider, omitted, status):
    agent = thinker(provider)
    for i in omitted:
        del agent.history[i]["content"][0]
    assert claude(provider, **agent.request()).status == status


def test_omitted_thinking_cannot_come_back(provider):
    agent = thinker(provider)
    block = agent.history[1]["content"].pop(0)
    agent.run(1).history[1]["content"].insert(0, block)
    assert claude(provider, **agent.request()).status == 400


def test_altered_thinking_is_refused(provider):
    agent = thinker(provider)
    agent.history[1]["content"][0]["thinking"] += "!"
    assert "Invalid `signature`" in claude(provider, **agent.request()).error


def test_an_edit_unbinds_later_thinking_but_a_marker_does_not(provider):
    agent = thinker(provider)
    result = agent.history[4]["content"][0]
    result["content"] = [{"type": "text", "text": result["content"], "cache_control": SHORT}]
    assert claude(provider, **agent.request()).status == 200
    result["content"] = "shortened"
    assert "different conversation" in claude(provider, **agent.request()).error
    agent.params |= {
        "betas": ["thinking-binding-controls-2026-08-01"],
        "thinking": {"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": "drop_block"}},
    }
    assert [each.path for each in agent.run(2).replies[-1].input_transformations] == [
        "messages.5.content.0",
        "messages.7.content.0",
    ]


@pytest.mark.parametrize("stream", [False, True])
def test_compaction_keeps_the_thinking_of_the_turns_that_follow_directly(provider, stream):
    agent = thinker(provider, betas=COMPACT)
    for _ in range(2):
        request = {**agent.request(), "messages": agent.history[:-4], "compaction": {"type": "summarize"}}
        if stream:
            with agent.client.beta.messages.stream(**request) as events:
                summary = events.get_final_message()
        else:
            summary = agent.client.beta.messages.create(**request)
        assert (summary.usage.input_tokens, summary.usage.iterations[0].output_tokens) == (0, 300)
        agent.history[:-4] = [assistant(*summary.content)]
        agent.run(1)
    assert provider.summaries == 2
    del agent.history[1:3]
    with pytest.raises(anthropic.BadRequestError, match="different conversation"):
        agent.run(1)


def test_server_side_clearing_shrinks_the_prompt_and_keeps_thinking_valid(provider):
    edit = {"type": "clear_tool_uses_20250919", "trigger": {"type": "input_tokens", "value": 4000}}
    agent = thinker(provider, 9, betas=["context-management-2025-06-27"], context_management={"edits": [edit]})
    assert agent.replies[2].context_management.applied_edits == []
    assert agent.replies[-1].context_management.applied_edits[0].cleared_tool_uses == 5
    assert provider.log[-1].bill.prompt < 4000


def test_a_shared_prefix_is_reused_only_if_marked(provider):
    for mark, read in [(None, 0), (EXPLICIT, 2003)]:
        gpt(provider, [user(part(2000, mark), part(100, seed=1))], prompt_cache_key=str(read))
        assert gpt(provider, [user(part(2000, mark), part(100, seed=2))], prompt_cache_key=str(read)).bill.read == read


def test_explicit_mode_writes_only_marks_and_twelve_hours_costs_a_full_write(provider):
    def warm(mark):
        return gpt(
            provider, [user(part(2000, mark), part(100))], prompt_cache_options={**EXPLICIT, "prewarm": True}
        ).bill

    assert warm(None) == Bill(plain=2103)
    assert warm(EXPLICIT) == Bill(plain=100, short_write=2003)
    assert warm({**EXPLICIT, "ttl": "12h"}) == Bill(plain=100, long_write=2003)
    provider.clock.advance(40_000)
    assert warm(EXPLICIT) == Bill(plain=100, read=2003)


def test_older_models_reuse_whole_steps_for_ten_minutes(provider):
    for tail, wait_s, read in [("a", 0, 0), ("b", 599, 1920), ("c", 600, 0)]:
        provider.clock.advance(wait_s)
        assert gpt(provider, filler(2000) + tail * 1000, model="gpt-5.5").bill.read == read


def test_a_compaction_item_stands_for_the_history(provider):
    agent = ResponsesAgent(provider.openai(), system_tokens=0).run(4)
    summary = agent.client.responses.create(model=SOL, input=[*agent.history, {"type": "compaction_trigger"}])
    agent.history[:] = summary.output
    assert 300 < agent.run(1).replies[-1].usage.input_tokens < 400


def test_stored_history_is_billed(provider):
    first = gpt(provider, filler(2000))
    assert gpt(provider, "More", previous_response_id=first.response["id"]).bill.read == 2003


def test_faults_wait_for_their_kind_of_request(provider):
    def ask(prompt, **options):
        return provider.openai().chat.completions.create(
            model=SOL, messages=[{"role": "user", "content": prompt}], **options
        )

    provider.script(status=500, summaries_only=True)
    provider.script(reply=Reply("Half", cut_off=True))
    assert ask("Hi").choices[0].finish_reason == "length"
    with pytest.raises(openai.InternalServerError):
        ask("Summarize")
    assert ask("Summarize").usage.completion_tokens == 300
    provider.script(delay_s=60)
    with pytest.raises(openai.APITimeoutError):
        ask("Hi", timeout=0.01)
    provider.script(drop_stream=True)
    with pytest.raises((httpx2.RemoteProtocolError, openai.APIConnectionError)):
        list(ask("Hi", stream=True))
    assert (provider.rejected, provider.summaries) == (0, 1)


@pytest.mark.parametrize("stream", [False, True])
def test_cloud_clients_are_served(provider, stream):
    pytest.importorskip("botocore")
    options = {"http_client": provider.http_client(), "base_url": "http://provider.test", "max_retries": 0}
    bedrock = anthropic.AnthropicBedrock(aws_access_key="a", aws_secret_key="b", aws_region="us-east-1", **options)
    vertex = anthropic.AnthropicVertex(region="global", project_id="p", access_token="t", **options)
    azure = openai.AzureOpenAI(api_key="k", api_version="2026-01-01", **options)
    AnthropicAgent(bedrock, f"us.anthropic.{OPUS}-v1:0", stream=stream).run(2)
    AnthropicAgent(vertex, "claude-haiku-4-5@20251001", stream=stream).run(2)
    ChatAgent(azure, stream=stream).run(2)
    assert [record.status for record in provider.log] == [200] * 6
    with pytest.raises(anthropic.BadRequestError, match="cache_control"):
        AnthropicAgent(bedrock, extra_body={"cache_control": SHORT}).run(1)


def test_the_server_keeps_its_accounts_under_threads():
    provider = FakeProvider(keep_log=False)
    with (
        provider.serve() as url,
        anthropic.Anthropic(api_key="k", base_url=url) as client,
        ThreadPoolExecutor(4) as pool,
    ):
        agents = list(pool.map(lambda seed: AnthropicAgent(client, seed=seed, stream=seed % 2 == 0).run(5), range(4)))
    usages = [reply.usage for agent in agents for reply in agent.replies]
    assert provider.cost_usd == pytest.approx(sum(3 * u.input_tokens + 15 * u.output_tokens for u in usages) / 1e6)
    assert (provider.requests, provider.log) == (20, [])
