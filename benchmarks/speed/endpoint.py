"""An in-process endpoint with a ready answer, so that no server's or socket's time dilutes a ratio."""

from collections.abc import Callable
from functools import partial
from typing import Any

import httpx2
import orjson

from benchmarks.speed.conversations import WINDOW
from benchmarks.speed.timing import planner, shown, timed, usual
from cacheplan import Planner
from cacheplan.providers.plain import Json
from tests.fake_provider import FakeProvider

Call = Callable[[Json], object]


class Endpoint:
    """Gives every request the answer that the imitation provider gave to the last one that it was told to expect."""

    def __init__(self, path: str, provider: FakeProvider | None = None) -> None:
        self._path, self._provider = path, provider or FakeProvider(window=WINDOW, keep_log=False)
        self.transport = httpx2.MockTransport(lambda _: httpx2.Response(200, headers=self.headers, content=self.body))

    def expect(self, body: Json) -> None:
        status, kind, chunks, _ = self._provider.handle(self._path, {}, orjson.dumps(body))
        assert status == 200, chunks
        self.headers, self.body = {"content-type": kind}, b"".join(chunks)

    def client(self, api: str, is_async: bool = False, **options: Any) -> Any:
        make = getattr(self._provider, "async_" * is_async + api.partition("-")[0])
        http_client = (httpx2.AsyncClient if is_async else httpx2.Client)(transport=self.transport)
        return make(http_client=http_client, **options)

    def compare(self, sent: list[Json], bare: Call, planned: Call, body_of: Callable[[Json], Json] = dict) -> str:
        """The median of the bare calls, and what planning adds to it."""
        before, after = [], []
        for number, request in enumerate(sent):
            self.expect(body_of(request))
            # Whoever goes second finds the processor's caches warm.
            for call, times in [(bare, before), (planned, after)][:: 1 if number % 2 else -1]:
                times.append(timed(partial(call, request)))
        return f"{shown(usual(before))} {usual(after) / usual(before) - 1:+.0%}"


def unediting(**settings: Any) -> Planner:
    """An edit would leave the wrapped client less to send."""
    return planner(keep_tokens=WINDOW, **settings)
