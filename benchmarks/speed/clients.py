"""What `wrap` and the LangChain middleware add to a call.

The endpoint is an in-process transport with a ready answer, so no server's or socket's time dilutes the ratio.
"""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Any

import httpx2
import orjson

import cacheplan
from benchmarks.messages import MODELS
from benchmarks.speed.conversations import WINDOW, requests
from benchmarks.speed.timing import Scale, Table, planner, shown, timed, usual
from cacheplan.providers.apis import dialect_for
from cacheplan.providers.plain import Json
from tests.fake_provider import FakeProvider
from tests.messages import create


class _Endpoint:
    def __init__(self, api: str) -> None:
        self._api, self._provider = api, FakeProvider(window=WINDOW, keep_log=False)
        self.transport = httpx2.MockTransport(lambda _: httpx2.Response(200, headers=self._headers, content=self._body))

    def expect(self, request: Json) -> None:
        status, kind, chunks, _ = self._provider.handle(dialect_for(self._api).path, {}, orjson.dumps(request))
        assert status == 200, chunks
        self._headers, self._body = {"content-type": kind}, b"".join(chunks)

    def client(self, is_async: bool) -> Any:
        make = getattr(self._provider, "async_" * is_async + self._api.partition("-")[0])
        return make(http_client=(httpx2.AsyncClient if is_async else httpx2.Client)(transport=self.transport))

    def compare(self, sent: list[Json], bare: Callable[[Json], object], planned: Callable[[Json], object]) -> str:
        before, after = [], []
        for number, request in enumerate(sent):
            self.expect(request)
            # Whoever goes second finds the processor's caches warm.
            for call, times in [(bare, before), (planned, after)][:: 1 if number % 2 else -1]:
                times.append(timed(partial(call, request)))
        return f"{shown(usual(before))} {usual(after) / usual(before) - 1:+.0%}"


def _unediting() -> cacheplan.Planner:
    """An edit would leave the wrapped client less to send."""
    return planner(keep_tokens=WINDOW)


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
    endpoint, one = _Endpoint(api), _unediting()
    clients = endpoint.client(how == "async"), cacheplan.wrap(endpoint.client(how == "async"), planner=one)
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

    endpoint, one = _Endpoint("openai-chat"), _unediting()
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
