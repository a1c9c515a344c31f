"""One call through a wrapped client: plan it, send it, recover once if it is rejected, and observe the response."""

import asyncio
from collections import deque
from collections.abc import Callable, Generator
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import orjson

from cacheplan.integrations.context import LAST_PLAN
from cacheplan.integrations.guard import contained
from cacheplan.integrations.live import CallOptions, Planner
from cacheplan.integrations.sdk.clients import host_of, tenant_of
from cacheplan.integrations.sdk.exchange import Exchange
from cacheplan.integrations.sdk.queries import QueryRemover
from cacheplan.integrations.sdk.recovery import could_help, error_text, is_too_long, remedy_for
from cacheplan.integrations.sdk.streams import Tap
from cacheplan.planner.plan import Plan
from cacheplan.providers.plain import Json, to_plain
from cacheplan.specialists.query import add_query_field

# A stream that is dropped ends inside the garbage collector, where no lock may be taken. The next call observes it.
_unfinished: deque[tuple["Call", Any]] = deque(maxlen=100)
_refuse_usage: deque[str] = deque(maxlen=100)
"""Endpoints that have rejected `stream_options`."""


class Wrapping(NamedTuple):
    planner: Planner
    tenant: str | None
    observe_only: bool
    compression_query: bool
    on_plan: Callable[[Plan], object] | None


class Call:
    def __init__(self, exchange: Exchange, wrapping: Wrapping, api: str, is_async: bool) -> None:
        self._exchange, self._wrapping, self._api, self._is_async = exchange, wrapping, api, is_async
        self._planner = planner = wrapping.planner.shadow if wrapping.observe_only else wrapping.planner
        client, request = exchange.client, exchange.request
        tenant = tenant_of(client, exchange.headers) if wrapping.tenant is None else wrapping.tenant
        host = host_of(client, api, request.get("model"))
        self._send_own = exchange.asend_own if is_async else exchange.send_own
        self._options = CallOptions(tenant=tenant, host=host, strict=False, send=self._send_own)
        self._loop: asyncio.AbstractEventLoop | None = None
        self._response: Any = None
        self._returned = self._finished = False

        self._request, self._remover = request, None
        if wrapping.compression_query and request.get("tools"):
            with contained("offering compression_query"):
                tools, names = add_query_field(to_plain(request["tools"]), api)
                self._request = {**request, "tools": tools}
                self._remover = QueryRemover(names, partial(planner.keep_query, tenant))
        # Other vendors' servers may refuse the option, and a caller who reads raw bytes would see the extra chunk.
        self._asks_usage = (
            api == "openai-chat"
            and exchange.streams
            and host in ("direct", "azure")
            and not (wrapping.observe_only or exchange.raw or str(client.base_url) in _refuse_usage)
            and "include_usage" not in (request.get("stream_options") or ())
            and "stream_options" not in (request.get("extra_body") or ())
        )

    def run(self) -> Any:
        for call, response in _take_unfinished():
            call.finish(response)
        steps, value = self._steps(), None
        try:
            while True:
                value = steps.send(value)
        except StopIteration as done:
            return done.value

    async def arun(self) -> Any:
        with suppress(RuntimeError):  # under Trio there is none, and no background work
            self._loop = asyncio.get_running_loop()
        for call, response in _take_unfinished():
            await call.afinish(response)
        steps = self._steps()
        try:
            pending = next(steps)
            while True:
                try:
                    value = await pending
                except Exception as error:
                    pending = steps.throw(error)
                else:
                    pending = steps.send(value)
        except StopIteration as done:
            return done.value

    def _steps(self) -> Generator[Any, Any, Any]:
        """Yields whatever an async client has to await, and is sent its result."""
        self._announce((yield self._planned()))
        try:
            result = yield self._send(self._plan.request)
        except Exception as error:
            if self._wrapping.observe_only:
                raise
            result = yield from self._recover(error)
        if self._exchange.raw and not self._exchange.streams:
            with suppress(Exception):  # a body that is still unread is observed when the caller parses it
                self._response = orjson.loads(result.http_response.content)
        self._returned = True
        if self._response is not None:
            yield self._finish_now()
        return result

    def _recover(self, error: Exception) -> Generator[Any, Any, Any]:
        first, callers = self._plan, self._exchange.request
        if self._response is not None:  # billed, and then refused by one of the SDK's own parsers
            yield self._finish_now()
            raise error
        if self._asks_usage and getattr(error, "status_code", None) == 400 and "stream_options" in error_text(error):
            self._asks_usage = False
            _refuse_usage.append(str(self._exchange.client.base_url))
            first.ledger.notes.append("the provider rejected `stream_options`, so this stream's usage is not seen")
            return (yield self._send(first.request))
        remedy = remedy_for(error, first, callers)
        if remedy is None:
            raise error
        if remedy.certain:
            second = yield self._planned(recovery=remedy.recovery)
            if not could_help(remedy, first, second):
                raise error
            self._announce(second)
            return (yield self._send(second.request))

        self._asks_usage, trial = False, callers
        if remedy.strands_thinking:
            trial = self._planner.preview(self._request, self._api, **self._options | {"recovery": "edits"}).request
            if trial == first.request:
                raise error
        try:
            result = yield self._send(trial)
        except Exception as again:
            raise (error if is_too_long(again) else again) from None
        self._announce((yield self._planned(recovery=remedy.recovery)))
        return result

    def _planned(self, **more: Any) -> Any:
        plan = self._planner.aplan if self._is_async else self._planner.plan
        return plan(self._request, self._api, **self._options, **more)

    def _announce(self, plan: Plan) -> None:
        self._plan = plan
        LAST_PLAN.set(plan)
        if self._wrapping.on_plan:
            with contained("on_plan"):
                self._wrapping.on_plan(plan)

    def _send(self, request: Json) -> Any:
        if self._asks_usage:
            request = {**request, "stream_options": {**(request.get("stream_options") or {}), "include_usage": True}}
        return self._exchange.send(request, self._parsed)

    def _parsed(self, parsed: Any) -> None:
        with contained("reading a response"):
            if self._exchange.streams:
                edit = self._remover.edited if self._remover else None
                parsed._decoder = Tap(parsed._decoder, self, self._asks_usage, edit)
                return
            if self._remover:
                self._remover.strip(parsed)
            if not self._returned:
                self._response = parsed
            elif self._is_async:
                self.finish_later(parsed)
            else:
                self.finish(parsed)

    def _finish_now(self) -> Any:
        return (self.afinish if self._is_async else self.finish)(self._response)

    def finish(self, response: Any) -> None:
        if not self._finished:
            self._finished = True
            with contained("observing a response"):
                self._planner.observe(self._plan, response)
            self._follow_up()

    async def afinish(self, response: Any) -> None:
        if not self._finished:
            self._finished = True
            with contained("observing a response"):
                await self._planner.aobserve(self._plan, response)
            self._follow_up()

    def finish_later(self, response: Any) -> None:
        if not self._finished:
            _unfinished.append((self, response))

    def _follow_up(self) -> None:
        if (self._plan.deferred or self._plan.idle) and (self._loop or not self._is_async):
            with contained("scheduling background work"):
                self._planner.follow_up(self._plan, self._send_own, self._loop)


def _take_unfinished() -> Generator[tuple[Call, Any], None, None]:
    with suppress(IndexError):  # another thread took the last one
        while _unfinished:
            yield _unfinished.popleft()
