"""Gemini, self-hosted servers, and the endpoints of Responses that take a whole history."""

import json

import pytest
from aiohttp import web
from google import genai

import cacheplan
from tests.fake_provider import ChatAgent, FakeProvider, ResponsesAgent, filler
from tests.fake_provider.gemini_agent import GeminiAgent, gemini_client
from tests.fake_provider.self_hosted import MODEL, SOFTWARE, FakeServer
from tests.integrations.tools.application import Application
from tests.messages import user
from tests.planner.harness import EAGER
from tests.proxy.servers import eventually, proxy_to

GEMINI = "/v1/models/gemini-3.8-flash"
WINDOW = 20_000


@pytest.mark.parametrize("stream", [False, True])
def test_a_gemini_tool_loop_is_edited_and_costs_less_than_direct(upstream, stream):
    direct, options = FakeProvider(), {"tool_tokens": 2500, "stream": stream}
    GeminiAgent(gemini_client(direct), **options).run(30)
    with proxy_to(upstream, settings=EAGER | {"summary_wait_seconds": 20, "stub_share": 0.5}) as proxy:
        GeminiAgent(genai.Client(vertexai=False, api_key="key", http_options={"base_url": proxy.url}), **options).run(
            30
        )
        assert eventually(lambda: proxy.planner.totals.measured_calls == 30)
    assert not upstream.provider.rejected and upstream.provider.cost_usd < direct.cost_usd
    assert proxy.planner.totals.spent_usd == pytest.approx(upstream.provider.cost_usd)
    pairs = zip(upstream.seen, upstream.provider.log, strict=True)
    assert {seen.path for seen, record in pairs if record.is_summary} == {f"{GEMINI}:generateContent"}
    assert not any("model" in seen.body for seen in upstream.seen)


@pytest.mark.parametrize("query", ["", "?alt=json"])
def test_geminis_stream_of_json_is_relayed(proxy, upstream, query):
    async def intercept(request, seen):
        return web.Response(body=b'[{"candidates": []}\n]', content_type="application/json")

    upstream.intercept = intercept
    response = proxy.send(f"{GEMINI}:streamGenerateContent{query}", {"contents": [{"parts": [{"text": "Hi"}]}]})
    assert response.content == b'[{"candidates": []}\n]'


@pytest.mark.parametrize("software", SOFTWARE)
def test_a_self_hosted_server_gives_its_window_and_no_price(upstream, software):
    server = upstream.provider = FakeServer(software, window=WINDOW)
    with proxy_to(upstream) as proxy:
        ChatAgent(proxy.openai(), MODEL, tool_tokens=2500, stream=True).run(20)
        assert eventually(lambda: proxy.planner.totals.measured_calls == 20) and "Tokens of prefill" in proxy.page()
    assert not (server.rejected or server.shortened or proxy.planner.totals.spent_usd)
    assert {seen.headers["authorization"] for seen in upstream.seen} == {"Bearer test-key"}


@pytest.fixture
def outgrown(upstream):
    """An agent whose history is three windows long, and the settings under which it got there."""

    async def intercept(request, seen):
        if request.path.endswith(("/compact", "/input_tokens")):
            status, _, chunks, _ = upstream.provider.handle("/v1/responses", request.headers, seen.content)
            usage = json.loads(chunks[0]).get("usage", {})
            return web.json_response(usage | {"output": [], "usage": usage}, status=status)
        return None

    upstream.provider.window, upstream.intercept = WINDOW, intercept
    settings = {"keep_tokens": 3000, "summary_tokens": 400, "models": {"gpt-6.2-sol": {"window": WINDOW}}}
    with proxy_to(upstream, settings=settings) as proxy:
        yield ResponsesAgent(proxy.openai(), tool_tokens=2500).run(25), settings


def test_remote_compaction_of_such_a_history_fits_even_with_no_state(upstream, outgrown):
    agent, settings = outgrown
    with proxy_to(upstream, settings=settings) as restarted:
        assert restarted.openai().responses.compact(**agent.request()).usage.input_tokens < WINDOW
    assert not upstream.provider.rejected and upstream.seen[-1].path == "/v1/responses/compact"


def test_a_count_has_the_edits_in_force_and_no_parameter_of_ours(upstream, outgrown):
    agent, _ = outgrown
    assert agent.client.responses.input_tokens.count(**agent.request()).input_tokens < WINDOW + 2600
    assert upstream.seen[-1].body.keys() == agent.request().keys()
    assert filler(2500, "0/25/0") in upstream.seen[-1].body["input"][-1]["output"][0]["text"]


def test_a_history_that_holds_a_search_of_ours_can_be_counted(upstream):
    application = Application()
    upstream.provider = application.provider
    with proxy_to(upstream, application.planner) as proxy:
        application.trained(client=proxy.anthropic())
        request = application.go(application.start(proxy.anthropic()), "extra_3").request()
        del request["max_tokens"]
        assert "tool_search" in str(request) and proxy.anthropic().messages.count_tokens(**request).input_tokens
    assert not upstream.provider.rejected


def test_a_count_loses_the_tags_of_declarations(proxy, upstream):
    system = cacheplan.assemble(rules="Be brief.", page=cacheplan.data("A PAGE"))
    proxy.anthropic().messages.count_tokens(model="claude-sonnet-4-6", system=system, messages=[user("Hi")])
    (seen,) = upstream.seen
    assert b"cacheplan:" not in seen.content and "A PAGE" in str(seen.body["messages"])


@pytest.mark.parametrize(("originator", "status"), [("codex_cli_rs", 426), ("an-app", 404)])
def test_only_codex_is_sent_back_from_its_websocket_to_http(proxy, originator, status):
    headers = {"connection": "Upgrade", "upgrade": "websocket", "originator": originator}
    assert proxy.send("/v1/responses", None, headers, "GET").status == status
