"""Where one call of a `google-genai` client goes: the requests that can be made there, and whose they are."""

import asyncio
import json
from collections.abc import Callable, Mapping
from functools import partial
from hashlib import sha256
from typing import Any
from weakref import WeakSet

from google.genai.types import HttpOptions, HttpRetryOptions

from cacheplan.integrations.sdk.call import identifying_headers
from cacheplan.providers.plain import Json
from cacheplan.routines import Routine, arun, run

_MANAGING_SECONDS, _MANAGING_SHARE_OF_TIMEOUT = 30.0, 0.25
# A user's `client_id` is the application's, and would put all of its users together.
_PRINCIPAL = ("service_account_email", "refresh_token", "_audience")
_on_default_credentials: WeakSet[Any] = WeakSet()


class Endpoint:
    """The SDK's API client with one call's HTTP options. Its routines yield what an async call has to await."""

    def __init__(
        self, client: Any, is_async: bool, options: HttpOptions | None = None, model: str = "", seconds: float = 0
    ) -> None:
        """`model` is as in the path, and `seconds` is the caller's time-out, or 0."""
        self.client, self.is_async, self._options, self._model = client, is_async, options, model
        self._managing_seconds = min(seconds * _MANAGING_SHARE_OF_TIMEOUT or _MANAGING_SECONDS, _MANAGING_SECONDS)

    def drive(self, routine: Routine[Any]) -> Any:
        """The routine's result, or for an async call an awaitable of it."""
        return arun(routine) if self.is_async else run(routine)

    def post(self, path: str, body: Json) -> Any:
        return self._request("post", path, body, self._options)

    def open_stream(self, path: str, body: Json) -> Routine[tuple[Any, Any]]:
        """The first chunk, if any, and the rest. A refusal can come as late as that chunk."""
        opening = self.client.async_request_streamed if self.is_async else self.client.request_streamed
        chunks = yield opening("post", path, body, self._options)
        return (yield anext(chunks, None) if self.is_async else next(chunks, None)), chunks

    def ask(self, method: str, path: str, body: Json, seconds: float) -> Routine[Any]:
        """A request of our own. It is made once: a call may be waiting, and a retry may be billed twice."""
        limits = {"timeout": max(round(seconds * 1000), 1), "retry_options": HttpRetryOptions(attempts=1)}
        options = (self._options or HttpOptions()).model_copy(update={**limits, "extra_body": {}})
        response = yield self._request(method, path, body, options)
        return json.loads(response.body or "{}")

    def manage(self, method: str, path: str, body: Json) -> Routine[Any]:
        """A request about an explicit cache."""
        return self.ask(method, path, dict(body), self._managing_seconds)

    @property
    def model_resource(self) -> str:
        """The model's full name, as a cache must have it."""
        if not self.client.vertexai or self._model.startswith("projects/"):
            return self._model
        return f"projects/{self.client.project}/locations/{self.client.location}/{self._model}"

    def unawaited_deleter(self) -> Callable[[str], object]:
        """An async client's connections work only on the loop that is running now."""
        return partial(self._delete, asyncio.get_running_loop() if self.is_async else None)

    def _delete(self, loop: asyncio.AbstractEventLoop | None, name: str) -> None:
        deleting = self.manage("delete", name, {})
        if loop is None:
            run(deleting)
        elif loop.is_running():
            asyncio.run_coroutine_threadsafe(arun(deleting), loop)
        else:
            raise RuntimeError("the client's event loop has stopped")

    def _request(self, *arguments: Any) -> Any:
        return (self.client.async_request if self.is_async else self.client.request)(*arguments)


def account_of(client: Any, base_url: str, headers: Mapping[str, str]) -> str:
    """A hash of the endpoint, the project and the credential. A token counts only if nothing names its owner."""
    # The SDK finds the default credentials, and a machine's find their own name, only as the first call is sent.
    if client._credentials is None or getattr(client._credentials, "service_account_email", None) == "default":
        _on_default_credentials.add(client)
    credentials = None if client in _on_default_credentials else client._credentials
    principal = [value for name in _PRINCIPAL if isinstance(value := getattr(credentials, name, None), str)]
    owner = principal or getattr(credentials, "token", None)
    identity = [base_url, client.project, client.location, client.api_key, owner, identifying_headers(headers)]
    return sha256(repr(identity).encode()).hexdigest()[:32]
