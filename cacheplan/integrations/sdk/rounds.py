"""Gives an SDK's caller the rounds of a call as one stream, one parsed response or one raw response."""

from collections.abc import AsyncIterator, Callable, Iterator
from copy import copy
from typing import Any

import orjson

from cacheplan.integrations.pipeline.call import CallPipeline
from cacheplan.integrations.pipeline.recall.stream import JoinedStream
from cacheplan.integrations.sdk.streams import Tap, http_response_of
from cacheplan.providers.plain import Json
from cacheplan.routines import Routine, arun, run

_ABOUT_THE_BYTES = ("content-length", "content-encoding", "transfer-encoding")
_FROM_HEADERS = ("_request_id", "_workspace_id")


class RoundsTap:
    """Taps each round's streamed response, and lets whoever reads the first one read them all, joined."""

    def __init__(self, call: CallPipeline, send: Callable[[Json], Any], response: Any) -> None:
        assert call.recall is not None
        self._call, self._send, self._first = call, send, response
        self._stream = JoinedStream(call.recall, response.headers.get("content-type", ""))
        self._method = "aiter_bytes" if call.is_async else "iter_bytes"
        tap = Tap(call, send, response)
        self._chunks = getattr(response, self._method)
        for name in tap.methods:
            setattr(response, name, self._aread if call.is_async else self._read)

    def _read(self, chunk_size: int | None = None) -> Iterator[bytes]:
        while self._chunks:
            chunks = self._chunks(chunk_size)
            try:
                yield from filter(None, map(self._stream.feed, chunks))
            finally:
                chunks.close()
            passed, response = self._stream.end_round()
            yield from filter(None, [passed])
            yield from filter(None, [run(self._go_on(response))])

    async def _aread(self, chunk_size: int | None = None) -> AsyncIterator[bytes]:
        while self._chunks:
            chunks = self._chunks(chunk_size)
            try:
                async for chunk in chunks:
                    if passed := self._stream.feed(chunk):
                        yield passed
            finally:
                await chunks.aclose()
            passed, response = self._stream.end_round()
            if passed:
                yield passed
            if passed := await arun(self._go_on(response)):
                yield passed

    def _go_on(self, response: Json | None) -> Routine[bytes]:
        self._chunks = None
        result = response and (yield from self._call.next_round(self._send, response, restart_clock=True))
        if not result:
            return self._stream.close()
        following = http_response_of(result)
        Tap(self._call, self._send, following)
        self._chunks = getattr(following, self._method)
        # Looked up when called, since a response that is sent again hands its own on in the same way.
        self._first.close, self._first.aclose = lambda: following.close(), lambda: following.aclose()
        return self._stream.next_round()


def later_round_options(options: Json, clients_timeout: Any, seconds: float | None) -> Json:
    """The options of `post` for a request after the first, with `seconds` as its time-out if given."""
    options = {name: value for name, value in options.items() if name != "idempotency_key"}
    # Under the caller's key, a gateway would answer with the first response again.
    headers = (options.get("headers") or {}).items()
    options["headers"] = {name: value for name, value in headers if not name.lower().endswith("idempotency-key")}
    if seconds is not None:
        timeout, seconds = copy(options.get("timeout", clients_timeout)), max(seconds, 0.001)
        if hasattr(timeout, "read"):
            timeout.read = seconds
        options["timeout"] = timeout if hasattr(timeout, "read") else seconds
    return options


def rebuilt(parsed: Any, body: Json | None, parser: Callable[[Any], Any] | None) -> Any:
    """A parsed response with another `body`, if given, as the SDK would have returned it after its `parser`."""
    result = parsed if body is None else body if isinstance(parsed, dict) else type(parsed).model_construct(**body)
    result = parser(result) if parser else result
    for name in _FROM_HEADERS:
        if result is not parsed and hasattr(parsed, name):
            setattr(result, name, getattr(parsed, name))
    return result


def with_body(raw: Any, body: Json) -> Any:
    """A raw response, changed in place to hold another body."""
    old = http_response_of(raw)
    headers = [(name, value) for name, value in old.headers.multi_items() if name not in _ABOUT_THE_BYTES]
    new = type(old)(
        old.status_code, headers=headers, content=orjson.dumps(body), request=old.request, extensions=old.extensions
    )
    new.elapsed = old.elapsed
    vars(raw).update({name: new for name, value in vars(raw).items() if value is old})
    return raw
