"""The pipeline's transport for OpenRouter's own SDK, on which LangChain's `ChatOpenRouter` is built.

It stands in for the SDK's HTTP client, so it sees the body as it goes out, and the SDK reads every answer and error.
"""

from collections.abc import Callable
from contextlib import suppress
from copy import copy
from types import SimpleNamespace
from typing import Any

import orjson

from cacheplan.integrations.guard import contained
from cacheplan.integrations.pipeline.call import CallPipeline
from cacheplan.integrations.planner import CallOptions, Planner
from cacheplan.integrations.runner import seconds_in
from cacheplan.integrations.sdk.call import Wrapping
from cacheplan.integrations.sdk.rounds import with_body
from cacheplan.integrations.sdk.route import for_own_request
from cacheplan.integrations.sdk.streams import Tap
from cacheplan.planner.plan import Plan
from cacheplan.planner.request.prompt import short_hash
from cacheplan.providers.openai_chat.dialect import OpenAIChat
from cacheplan.providers.plain import Json
from cacheplan.routines import Routine, arun, run
from cacheplan.specialists.steps import TIMEOUT_SECONDS


def wrap_openrouter(
    client: Any, *, planner: Planner, tenant: str | None, compression_query: bool, on_plan: Callable[[Plan], object]
) -> Any:
    """A copy of an `openrouter.OpenRouter` whose `chat` is planned. It shares the original's connections."""
    wrapping = Wrapping(planner, tenant, False, compression_query, False, on_plan)
    wrapped, configuration = copy(client), copy(client.sdk_configuration)
    configuration.client = _PlanningClient(configuration.client, wrapping, is_async=False)
    configuration.async_client = _PlanningClient(configuration.async_client, wrapping, is_async=True)
    wrapped.chat = type(client.chat)(configuration, parent_ref=client)
    return wrapped


class _PlanningClient:
    """What the SDK uses of an HTTP client."""

    def __init__(self, http: Any, wrapping: Wrapping, is_async: bool) -> None:
        self._http, self._wrapping, self._is_async = http, wrapping, is_async

    def build_request(self, *arguments: Any, **options: Any) -> Any:
        return self._http.build_request(*arguments, **options)

    def send(self, request: Any, *, stream: bool = False) -> Any:
        call = None
        with contained("reading a request"):
            call = _Call(self._http, request, stream, self._wrapping, self._is_async)
        return call.make() if call else self._http.send(request, stream=stream)


class _RefusedError(Exception):
    """An error response, with the attributes by which the pipeline knows an SDK's exception."""

    def __init__(self, response: Any) -> None:
        super().__init__(f"OpenRouter answered {response.status_code}: {response.text}")
        self.response, self.status_code, self.body = response, response.status_code, response.text


class _Call:
    """One request of the SDK's. For an async client, the methods that are not routines give awaitables."""

    def __init__(self, http: Any, request: Any, streams: bool, wrapping: Wrapping, is_async: bool) -> None:
        self._http, self._request, self._streams = http, request, streams
        self._run: Callable[[Routine[Any]], Any] = arun if is_async else run
        self._headers = {name: value for name, value in request.headers.items() if name != "content-length"}
        account = short_hash(str(request.url), self._headers.get("authorization", ""))
        options = CallOptions(
            tenant=account if wrapping.tenant is None else wrapping.tenant,
            account=account,
            host="openrouter",
            strict=False,
            send=self._asend_own if is_async else self._send_own,
        )
        if seconds := seconds_in(request.extensions.get("timeout", {}).get("read")):
            options["timeout_seconds"] = seconds
        body = orjson.loads(request.content)
        self._call = CallPipeline(wrapping.planner, body, OpenAIChat.api, options, is_async, wrapping.on_plan)
        if wrapping.compression_query:
            self._call.offer_queries()

    def make(self) -> Any:
        """The HTTP response for the SDK to read."""
        return self._run(self._make())

    def _make(self) -> Routine[Any]:
        try:
            sent = yield from self._call.run(self._send)
            if self._streams:
                Tap(self._call, self._send, sent.response)
                return sent.response
            return (yield from self._read(sent))
        except _RefusedError as error:
            return error.response

    def _read(self, sent: SimpleNamespace) -> Routine[Any]:
        call, body = self._call, {}
        with suppress(ValueError):
            body = orjson.loads(sent.response.content)
        if refusal := call.dialect.refusal_in(body):  # an upstream's error can come with status 200
            call.refused(refusal)
            if request := (yield from call.next_request()):
                return (yield from self._read((yield from call.send(self._send, request))))
        elif call.queries and body:
            with contained("reading a response"):
                call.queries.strip(body)
                with_body(sent, body)
        yield from call.observe(body)
        return sent.response

    def _send(self, body: Json) -> Any:
        """Gives a holder of the response, as the other SDKs' raw responses are."""
        return self._run(self._post(body, self._headers, self._streams, extensions=self._request.extensions))

    def _send_own(self, body: Json) -> Any:
        """A summary or a ping, as plain JSON."""

        def send() -> Routine[Any]:
            rest, headers = dict(body), for_own_request(self._headers) | {"accept": "application/json"}
            sent = yield from self._post(rest, headers, streams=False, timeout=rest.pop("timeout", TIMEOUT_SECONDS))
            return sent.response.json()

        return self._run(send())

    async def _asend_own(self, body: Json) -> Any:
        return await self._send_own(body)

    def _post(self, body: Json, headers: Json, streams: bool, **options: Any) -> Routine[SimpleNamespace]:
        content = orjson.dumps(body)
        request = self._http.build_request("POST", self._request.url, headers=headers, content=content, **options)
        response = yield self._http.send(request, stream=streams)
        if response.is_error:
            yield (response.aread if self._call.is_async else response.read)()
            raise _RefusedError(response)
        return SimpleNamespace(response=response)
