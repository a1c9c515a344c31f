"""What `wrap` and the LangChain middleware add to a call."""

import asyncio
from functools import partial
from typing import Any

import httpx2

import cacheplan
from benchmarks.messages import MODELS
from benchmarks.speed.conversations import requests
from benchmarks.speed.endpoint import Endpoint, unediting
from benchmarks.speed.timing import Scale, Table
from cacheplan.providers.apis import dialect_for
from cacheplan.providers.plain import Json
from tests.messages import create


def _create(client: Any, api: str, loop: asyncio.Runner | None, request: Json) -> None:
    reply = create(client, api, request)
    if loop:
        loop.run(reply)
    elif request.get("stream"):
        list(reply)


def _wrapped(api: str, how: str, sent: list[Json]) -> str:
    if how == "streaming":
        usage = {"stream_options": {"include_usage": True}} if api == "openai-chat" else {}
        sent = [{**request, "stream": True, **usage} for request in sent]
    endpoint, one = Endpoint(dialect_for(api).path), unediting()
    clients = endpoint.client(api, how == "async"), cacheplan.wrap(endpoint.client(api, how == "async"), planner=one)
    with asyncio.Runner() as loop:
        cell = endpoint.compare(
            sent, *(partial(_create, each, api, loop if how == "async" else None) for each in clients)
        )
    assert one.totals.measured_calls == len(sent)
    return cell


def _through_middleware(sent: list[Json]) -> str:
    from langchain.agents import create_agent
    from langchain_core.messages import convert_to_messages
    from langchain_openai import ChatOpenAI

    from cacheplan.integrations.langchain import CachePlanMiddleware

    endpoint, one = Endpoint("/chat/completions"), unediting()
    sent = [{"model": request["model"], "messages": request["messages"]} for request in sent]
    messages = convert_to_messages(sent[-1]["messages"])
    http_client = httpx2.Client(transport=endpoint.transport)
    model = ChatOpenAI(model=MODELS["openai-chat"], api_key="unused", http_client=http_client, use_responses_api=False)

    def step(agent: Any, request: Json) -> None:
        agent.invoke({"messages": messages[: len(request["messages"])]})

    agents = create_agent(model), create_agent(model, middleware=[CachePlanMiddleware(planner=one)])
    cell = endpoint.compare(sent, *(partial(step, agent) for agent in agents))
    assert one.totals.measured_calls == len(sent)
    return cell


def wrap(scale: Scale) -> Table:
    """Median ms of a bare call, and what cacheplan adds to it."""
    yield "API", "call", *scale.headings
    for api in MODELS:
        for how in ("sync", "async", "streaming"):
            yield api, how, *(_wrapped(api, how, requests(api, "files", size, scale.calls)) for size in scale.sizes)
    conversations = (requests("openai-chat", "files", size, scale.calls) for size in scale.sizes)
    yield "openai-chat", "LangChain agent", *map(_through_middleware, conversations)
