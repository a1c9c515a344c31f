"""What cacheplan adds to a call with each of its options, and through the other clients."""

from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

import httpx2

import cacheplan
from benchmarks.offline import keep_peers_offline
from benchmarks.speed.conversations import WINDOW, requests, source
from benchmarks.speed.endpoint import Endpoint, unediting
from benchmarks.speed.timing import Scale, Table
from cacheplan.providers.plain import Json
from tests.messages import create

_TOOLS = 40
_GEMINI, _ON_BEDROCK = "gemini-3.8-flash", "global.anthropic.claude-sonnet-4-6"


def _on_claude(
    sent: list[Json], one: cacheplan.Planner, declared: Callable[[Json], Json] = dict, **options: bool
) -> str:
    endpoint = Endpoint("/v1/messages")
    bare, wrapped = endpoint.client("anthropic"), cacheplan.wrap(endpoint.client("anthropic"), planner=one, **options)
    planned = partial(create, wrapped, "anthropic")
    return endpoint.compare(sent, partial(create, bare, "anthropic"), lambda request: planned(declared(request)))


def _assembled(sent: list[Json], one: cacheplan.Planner) -> str:
    """A clock, 500 tokens of new passages and a policy of 2,000 tokens. Declaring them is timed too."""

    def parts(request: Json) -> dict[str, str]:
        turn = len(request["messages"])
        return {"clock": f"It is minute {turn}.", "passages": source(500 * turn, 500), "policy": source(0, 2000)}

    def declared(request: Json) -> Json:
        given = parts(request)
        return request | {"system": cacheplan.assemble(**given | {"passages": cacheplan.data(given["passages"])})}

    return _on_claude([request | {"system": "\n\n".join(parts(request).values())} for request in sent], one, declared)


def _with_many_tools(sent: list[Json], one: cacheplan.Planner) -> str:
    [tool] = sent[0]["tools"]
    tools = [tool, *(tool | {"name": f"tool_{n}", "description": source(200 * n, 200)} for n in range(1, _TOOLS))]
    return _on_claude([request | {"tools": tools} for request in sent], one)


def _rounds(request: Json) -> list[tuple[Json, str]]:
    """Of a request to Claude: each tool call, with its result's text."""
    parts = [message["content"][0] for message in request["messages"][1:]]
    return [(call, result["content"]) for call, result in zip(parts[::2], parts[1::2], strict=True)]


def _gemini(sent: list[Json], one: cacheplan.Planner) -> str:
    from tests.fake_provider.gemini_agent import gemini_client

    def contents(request: Json) -> Json:
        turns = [{"role": "user", "parts": [{"text": request["messages"][0]["content"]}]}]
        for call, text in _rounds(request):
            asked = {"functionCall": {"name": call["name"], "args": call["input"]}}
            answer = {"functionResponse": {"name": call["name"], "response": {"output": text}}}
            turns += {"role": "model", "parts": [asked]}, {"role": "user", "parts": [answer]}
        return {"contents": [*turns, {"role": "user", "parts": [{"text": "Go on."}]}]}

    def generate(client: Any, request: Json) -> None:
        client.models.generate_content(model=_GEMINI, **request)

    endpoint = Endpoint(f"/v1beta/models/{_GEMINI}:generateContent")
    transports = SimpleNamespace(
        http_client=partial(httpx2.Client, transport=endpoint.transport),
        async_http_client=partial(httpx2.AsyncClient, transport=endpoint.transport),
    )
    clients = gemini_client(transports), cacheplan.wrap(gemini_client(transports), planner=one)
    return endpoint.compare([*map(contents, sent)], *(partial(generate, client) for client in clients))


def _converse(sent: list[Json], one: cacheplan.Planner) -> str:
    from botocore.awsrequest import AWSResponse

    from tests.fake_provider.bedrock import FakeBedrock, boto_client

    def messages(request: Json) -> Json:
        turns, [tool] = [{"role": "user", "content": [{"text": request["messages"][0]["content"]}]}], request["tools"]
        for call, text in _rounds(request):
            asked = {"toolUse": {"toolUseId": call["id"], "name": call["name"], "input": call["input"]}}
            answer = {"toolResult": {"toolUseId": call["id"], "content": [{"text": text}]}}
            turns += {"role": "assistant", "content": [asked]}, {"role": "user", "content": [answer]}
        tools = [{"toolSpec": {"name": tool["name"], "inputSchema": {"json": tool["input_schema"]}}}]
        return {"messages": turns, "toolConfig": {"tools": tools}, "inferenceConfig": {"maxTokens": 1000}}

    def answer(request: Any, **_: object) -> AWSResponse:
        return AWSResponse(request.url, 200, endpoint.headers, SimpleNamespace(stream=lambda: [endpoint.body]))

    endpoint = Endpoint(f"/model/{_ON_BEDROCK}/converse", FakeBedrock(window=WINDOW, keep_log=False))
    bare = boto_client("http://provider.test")
    bare.meta.events.register("before-send", answer)
    calls = (partial(client.converse, modelId=_ON_BEDROCK) for client in (bare, cacheplan.wrap(bare, planner=one)))
    return endpoint.compare([*map(messages, sent)], *(lambda request, call=call: call(**request) for call in calls))


def _openrouter(sent: list[Json], one: cacheplan.Planner) -> str:
    endpoint = Endpoint("/chat/completions")
    bare = endpoint.client("openai", base_url="https://openrouter.ai/api/v1")
    calls = (partial(create, client, "openai-chat") for client in (bare, cacheplan.wrap(bare, planner=one)))
    routed = [request | {"model": f"openai/{request['model']}"} for request in sent]
    return endpoint.compare(routed, *calls, lambda request: request | {"model": sent[0]["model"]})


def _litellm(sent: list[Json], one: cacheplan.Planner) -> str:
    keep_peers_offline()
    import litellm

    from cacheplan.integrations.litellm import CachePlanHook

    endpoint = Endpoint("/chat/completions")
    client, functions = endpoint.client("openai"), (litellm.completion, CachePlanHook(planner=one).completion)
    return endpoint.compare(sent, *(lambda request, f=f: f(**request, client=client, api_key="-") for f in functions))


_CASES: dict[str, tuple[str, Callable[[list[Json], cacheplan.Planner], str], Json]] = {
    "`recall`": ("anthropic", partial(_on_claude, recall=True), {}),
    "`compression_query`": ("anthropic", partial(_on_claude, compression_query=True), {}),
    "`observe_only`": ("anthropic", partial(_on_claude, observe_only=True), {}),
    "`assemble` and `data`": ("anthropic", _assembled, {}),
    f"`defer_tools`, {_TOOLS} tools": ("anthropic", _with_many_tools, {"defer_tools": True}),
    "google-genai": ("anthropic", _gemini, {}),
    "boto3 Converse": ("anthropic", _converse, {}),
    "OpenRouter": ("openai-chat", _openrouter, {}),
    "LiteLLM": ("openai-chat", _litellm, {}),
}


def features(scale: Scale) -> Table:
    """Median ms of a bare call, and what cacheplan adds to it. The options are on Anthropic's client."""
    yield "", *scale.headings
    for name, (api, compare, settings) in _CASES.items():
        cells = []
        for size in scale.sizes:
            one = unediting(**settings, more_models=(_GEMINI, _ON_BEDROCK))
            cells.append(compare(requests(api, "files", size, scale.calls), one))
            assert one.totals.measured_calls + one.totals.observe_only_calls == scale.calls, name
        yield name, *cells
