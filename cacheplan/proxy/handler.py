"""Decides what becomes of each request: it is planned, relayed, answered here or refused."""

import asyncio
import logging
from collections.abc import Sequence

import aiohttp
from aiohttp import web
from cachetools import TTLCache

from cacheplan.integrations.guard import log_failure
from cacheplan.integrations.planner import Planner
from cacheplan.providers.endpoints import Endpoint, endpoint_at, falls_back_to_http, is_subscription, signs_its_body
from cacheplan.proxy import bodies
from cacheplan.proxy.activity import Activity, Figures
from cacheplan.proxy.call import Planning, ProxyCall
from cacheplan.proxy.callers import tenant_of
from cacheplan.proxy.config import ProxyConfig
from cacheplan.proxy.errors import ProxyError, UpstreamError
from cacheplan.proxy.exchange import Exchange
from cacheplan.proxy.own_pages import OwnPages
from cacheplan.proxy.planning_thread import PlanningThread
from cacheplan.proxy.routing import OWN_PATH, Target, is_own_page
from cacheplan.proxy.upstream import ABOUT_THE_BYTES, UpstreamClient, broke_off, has_responded, passed_on, respond

_log = logging.getLogger("cacheplan")
_SECONDS_TO_COMPACT = 600


class Handler:
    """One worker's. It must be made on the event loop that it serves."""

    def __init__(self, config: ProxyConfig, planner: Planner, worker: int = 0, siblings: Sequence[int] = ()) -> None:
        self._config, self._planner, self.activity = config, planner, Activity(worker, config.observe_only)
        planner = planner.shadow if config.observe_only else planner
        self._planning = Planning(planner, PlanningThread(), self.activity, config.recall)
        self._client, self._pages = UpstreamClient(), OwnPages(self.figures, siblings)
        self._told_to_compact: TTLCache[str, bool] = TTLCache(1000, _SECONDS_TO_COMPACT)

    def figures(self) -> Figures:
        return self.activity.figures(self._planner.totals)

    async def close(self) -> None:
        await self._planning.thread.close()
        await self._client.close()

    async def __call__(self, request: web.BaseRequest) -> web.StreamResponse:
        try:
            self._config.admission.check(request)
            if request.path == "/" and "text/html" in request.headers.get("accept", ""):
                return web.Response(status=302, headers={"location": f"{OWN_PATH}/"})
            return await (self._pages.answer(request) if is_own_page(request.path) else self._pass_on(request))
        except asyncio.CancelledError:
            self.activity.requests["disconnected"] += 1
            raise
        except Exception as error:
            return self._failed(request, error)

    async def _pass_on(self, request: web.BaseRequest) -> web.StreamResponse:
        headers, asked = request.headers, request.rel_url
        target = self._config.upstreams.target(asked.raw_path, asked.raw_query_string, headers)
        endpoint = endpoint_at(target.url.path)
        on_subscription = bool(endpoint) and is_subscription(headers)
        if headers.get("expect", "").lower() == "100-continue":
            bodies.check_size(request.content_length or 0 if endpoint else 0)
            await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
            request.writer.output_size = 0
        self.activity.open_requests += 1
        try:
            if endpoint and request.method == "POST" and not (on_subscription or signs_its_body(headers)):
                return await self._plan(request, target, endpoint)
            self.activity.requests["subscription" if on_subscription else "relayed"] += 1
            if headers.get("upgrade", "").lower() != "websocket":
                return await self._client.relay(request, target.url)
            if falls_back_to_http(asked.path, headers) and not on_subscription:
                return ProxyError(426, "send this over HTTP, where it can be planned").response()
            return await self._client.relay_websocket(request, target.url)
        finally:
            self.activity.open_requests -= 1

    async def _plan(self, request: web.BaseRequest, target: Target, endpoint: Endpoint) -> web.StreamResponse:
        sent, url = await bodies.read_body(request), target.url
        content = await bodies.decoded(sent, request.headers.get("content-encoding", "").lower())
        if len(content) > bodies.MOST_BYTES / 2 and endpoint.purpose == "answer":
            self._have_it_compacted(tenant_of(target.base, url, request.headers))
        if (body := bodies.parsed(content)) is not None:
            exchange = Exchange(self._client, url, request.headers, endpoint, sent, body)
            call = ProxyCall(self._planning, exchange, target.base)
            if endpoint.purpose != "count":
                self.activity.requests["planned"] += 1
                return await call.answer(request)
            if (counted := await call.count(request)) is not None:
                self.activity.requests["planned"] += 1
                return counted
            if (counted := await self._count_unplanned(request, exchange)) is not None:
                return counted
        self.activity.requests["relayed"] += 1
        return await self._client.relay(request, url, sent)

    async def _count_unplanned(self, request: web.BaseRequest, exchange: Exchange) -> web.StreamResponse | None:
        """Tags would be counted as text, and a search of ours is refused. None for a request that has neither."""
        own = await asyncio.to_thread(self._planning.planner.unplanned, exchange.request, exchange.endpoint.api)
        if own == exchange.request:
            return None
        self.activity.requests["relayed"] += 1
        async with await exchange.post(own) as response:
            headers = passed_on(response.headers, ABOUT_THE_BYTES)
            return await respond(request, response, headers, response.content.iter_any())

    def _have_it_compacted(self, tenant: str) -> None:
        """A client that is shown our smaller usage never compacts, and at our limit it could no longer do so.

        No provider takes a body of this size. The next requests pass, since one of them is the client's compaction.
        """
        if tenant not in self._told_to_compact and not self._config.observe_only:
            self._told_to_compact[tenant] = True
            raise ProxyError(400, f"the history is over {bodies.MOST_BYTES >> 21} MiB; compact it", too_long=True)

    def _failed(self, request: web.BaseRequest, error: Exception) -> web.StreamResponse:
        if request.transport is None or request.transport.is_closing():
            self.activity.requests["disconnected"] += 1
            return web.Response(status=499)
        if isinstance(error, aiohttp.ClientError):
            error = broke_off(error)
        elif not isinstance(error, ProxyError | UpstreamError):
            log_failure("answering a request", error)
            error = ProxyError(500, f"the proxy failed ({type(error).__name__})")
        if isinstance(error, ProxyError):
            _log.warning("answered %d: %s", error.status, error)
            self.activity.requests["upstream_failed" if error.status == 502 else "refused"] += 1
        if has_responded(request):
            request.transport.close()  # with no last chunk, so that the client cannot take the part for the whole
        return error.response()
