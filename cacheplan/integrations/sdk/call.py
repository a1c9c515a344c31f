"""One call through a wrapped client: plan it, send it, observe the response."""

from collections.abc import Callable
from typing import Any, NamedTuple

from cacheplan.integrations.context import LAST_PLAN
from cacheplan.integrations.guard import contained
from cacheplan.integrations.live import CallOptions, Planner
from cacheplan.integrations.sdk.clients import host_of, tenant_of
from cacheplan.integrations.sdk.exchange import Exchange
from cacheplan.integrations.sdk.streams import Tap
from cacheplan.planner.plan import Plan


class Wrapping(NamedTuple):
    planner: Planner
    tenant: str | None
    observe_only: bool
    compression_query: bool
    on_plan: Callable[[Plan], object] | None


class Call:
    def __init__(
        self, client: Any, wrapping: Wrapping, api: str, cast_to: Any, options: Any, how: dict[str, Any]
    ) -> None:
        self.wrapping, self.planner, self.api = wrapping, wrapping.planner, api
        self.exchange = x = Exchange(client, cast_to, options, how)
        tenant = tenant_of(client, x.headers) if wrapping.tenant is None else wrapping.tenant
        self.options = CallOptions(tenant=tenant, host=host_of(client, api, x.request.get("model")), strict=False)
        self.done = False

    def run(self) -> Any:
        self.plan = self.planner.plan(self.exchange.request, self.api, **self.options, send=self.exchange.send_own)
        result = self._send()
        if not self.exchange.streams:
            self.finish(result)
        return result

    async def arun(self) -> Any:
        self.plan = await self.planner.aplan(
            self.exchange.request, self.api, **self.options, send=self.exchange.asend_own
        )
        result = await self._send()
        if not self.exchange.streams:
            await self.afinish(result)
        return result

    def _send(self) -> Any:
        LAST_PLAN.set(self.plan)
        if self.wrapping.on_plan:
            with contained("on_plan"):
                self.wrapping.on_plan(self.plan)
        return self.exchange.send(
            self.exchange.request if self.wrapping.observe_only else self.plan.request, self._parsed
        )

    def _parsed(self, parsed: Any) -> None:
        if self.exchange.streams:
            parsed._decoder = Tap(parsed._decoder, self, False, None)

    def finish(self, response: Any) -> None:
        with contained("observing a response"):
            self.planner.observe(self.plan, response)

    async def afinish(self, response: Any) -> None:
        with contained("observing a response"):
            await self.planner.aobserve(self.plan, response)

    def finish_later(self, response: Any) -> None:
        return
