"""Translates between an SDK's request options and the keyword dict that the planner reads and writes."""

from collections.abc import Callable, Mapping
from copy import copy
from typing import Any

from cacheplan.integrations.sdk.shortcut import HISTORY_KEYS, PlannedHistory
from cacheplan.providers.plain import Json
from cacheplan.specialists.steps import TIMEOUT_SECONDS

_ABSENT = ("Omit", "NotGiven")
_RAW = "x-stainless-raw-response"
_CALLERS_ALONE = (_RAW, "____stainless_override_cast_to", "idempotency-key")
_BETA = "anthropic-beta"


class Exchange:
    def __init__(self, client: Any, cast_to: Any, options: Any, how: dict[str, Any]) -> None:
        self.client, self._cast_to, self._options, self._how = client, cast_to, options, how
        self.headers: Mapping[str, Any] = options.headers or {}
        self.streams = bool(how.get("stream"))
        self.raw = any(name.lower() == _RAW for name in self.headers)
        """The caller gets the HTTP response, and may read its bytes without the SDK."""
        self.request = {key: value for key, value in options.json_data.items() if type(value).__name__ not in _ABSENT}
        given = {name: value for name, value in self.headers.items() if isinstance(value, str)}
        if not any(name.lower() == _BETA for name in given):
            # A beta that the planner adds must join the client's own, not replace them.
            given |= {name: value for name, value in client._custom_headers.items() if name.lower() == _BETA}
        if given:
            self.request["extra_headers"] = given
        if options.extra_json:
            self.request["extra_body"] = options.extra_json

    def send(self, request: Json, on_parsed: Callable[[Any], None]) -> Any:
        """As the caller's own call. `on_parsed` sees the response or stream before any helper of the SDK does."""
        options, theirs = self._options_for(request), self._options.post_parser

        def post_parser(parsed: Any) -> Any:
            on_parsed(parsed)
            return theirs(parsed) if theirs else parsed

        options.post_parser = post_parser
        return type(self.client).request(self.client, self._cast_to, options, **self._how)

    def send_own(self, request: Json) -> Any:
        """A summary or a ping, with the same path and headers. Gives plain JSON."""
        options = self._options_for(request)
        options.headers = {k: v for k, v in (options.headers or {}).items() if k.lower() not in _CALLERS_ALONE}
        # The application's call may be waiting, and a retry after a time-out may be billed twice.
        options.max_retries, options.timeout, options.idempotency_key = 0, TIMEOUT_SECONDS, None
        options.post_parser = lambda parsed: parsed
        return type(self.client).request(self.client, object, options)

    async def asend_own(self, request: Json) -> Any:
        return await self.send_own(request)

    def _options_for(self, request: Json) -> Any:
        options, body = copy(self._options), dict(request)
        headers, options.extra_json = body.pop("extra_headers", None), body.pop("extra_body", None)
        if headers and headers != self.request.get("extra_headers"):
            options.headers = {**self.headers, **headers}
        for key in HISTORY_KEYS:
            if isinstance(body.get(key), list) and body[key] is not self.request.get(key):
                body[key] = PlannedHistory(body[key])
        options.json_data = body
        return options
