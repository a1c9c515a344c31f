"""Where one call of an SDK client goes and with which options, apart from what it says."""

from collections.abc import Mapping
from typing import Any

from cacheplan.providers.plain import Json
from cacheplan.specialists.steps import TIMEOUT_SECONDS

RAW_HEADER = "x-stainless-raw-response"
_ABSENT = ("Omit", "NotGiven")
_CALLERS_ALONE = (RAW_HEADER, "____stainless_override_cast_to", "idempotency-key")
_BETA = "anthropic-beta"


class Route:
    """Turns the arguments of `post` into a request and back, and sends our own requests the same way.

    The pipeline holds it, so it holds no plan and no response: they would outlive the call in a cycle.
    """

    def __init__(self, client: Any, path: str, options: Json) -> None:
        self._client, self._path, self._options = client, path, options
        self._headers: Mapping[str, Any] = options.get("headers") or {}
        self._given: Json | None = None

    def as_keywords(self, body: Mapping[str, Any]) -> Json:
        """The request as the planner reads and writes it. `as_arguments` is the way back."""
        request = {key: value for key, value in body.items() if type(value).__name__ not in _ABSENT}
        # The bare client would have read the caller's lists by the time that a call first waits.
        request |= {key: list(value) for key, value in request.items() if type(value) is list}
        given = {name: value for name, value in self._headers.items() if isinstance(value, str)}
        if not any(name.lower() == _BETA for name in given):
            # A beta that the planner adds must join the client's own, not replace them.
            given |= {name: value for name, value in default_headers_of(self._client).items() if name.lower() == _BETA}
        if given:
            request["extra_headers"] = self._given = given
        if self._options.get("extra_json"):
            request["extra_body"] = self._options["extra_json"]
        return request

    def send_own(self, request: Json) -> Any:
        """A summary or a ping, with the same path, query and headers. Gives plain JSON."""
        body, options = self.as_arguments(request)
        options = {name: value for name, value in options.items() if name not in ("post_parser", "idempotency_key")}
        headers = for_own_request(options.get("headers") or {})
        # The application's call may be waiting, and a retry after a time-out may be billed twice.
        options |= {"headers": headers, "max_retries": 0, "timeout": body.pop("timeout", TIMEOUT_SECONDS)}
        return type(self._client).post(self._client, self._path, cast_to=object, body=body, options=options)

    async def asend_own(self, request: Json) -> Any:
        return await self.send_own(request)

    def as_arguments(self, request: Json) -> tuple[Json, Json]:
        body, options = dict(request), dict(self._options)
        headers, extra = body.pop("extra_headers", None), body.pop("extra_body", None)
        if extra is not None or "extra_json" in options:
            options["extra_json"] = extra
        if headers and headers != self._given:
            options["headers"] = {**self._headers, **headers}
        return body, options


def for_own_request(headers: Mapping[str, Any]) -> Json:
    return {name: value for name, value in headers.items() if name.lower() not in _CALLERS_ALONE}


def default_headers_of(client: Any) -> Mapping[str, Any]:
    """Those that the application gave. The public property adds the SDK's own, which takes time, and tokens."""
    headers: Mapping[str, Any] | None = getattr(client, "_custom_headers", None)
    return client.default_headers if headers is None else headers
