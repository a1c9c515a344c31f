"""Gives up on a store that does not answer in time."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from contextvars import ContextVar, copy_context
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any

from cacheplan.integrations.forking import ForkSafe
from cacheplan.planner.protocols import Store
from cacheplan.threads import start_daemon

STORE_SECONDS: ContextVar[float] = ContextVar("cacheplan_store_seconds", default=2.0)
"""How long the next operation may take."""
_MOST_THREADS, _IDLE_SECONDS, _STUCK_SECONDS = 64, 10.0, 10.0
_WAITS = 8


class TimedStore(ForkSafe):
    """A store whose operations time out. Its threads are reused, since a store may open a connection for each."""

    _threads: int
    _idle: int
    _stuck: Future[Any] | None
    _stuck_until: float
    """While that operation hangs, and until then, others fail at once."""

    def __init__(self, store: Store) -> None:
        super().__init__()
        self._store = store
        self._in_child()

    def get(self, tenant: str, keys: Sequence[str]) -> list[bytes | None]:
        values: list[bytes | None] = self._ask(self._store.get, tenant, keys)
        return values

    def add(self, tenant: str, key: str, value: bytes, ttl_seconds: float) -> bytes | None:
        first: bytes | None = self._ask(self._store.add, tenant, key, value, ttl_seconds)
        return first

    def put(self, tenant: str, key: str, value: bytes, ttl_seconds: float) -> None:
        self._ask(self._store.put, tenant, key, value, ttl_seconds)

    def delete(self, tenant: str, keys: Sequence[str] | None = None) -> None:
        if keys is None:  # no call is waiting for this one
            self._store.delete(tenant)
        else:
            self._ask(self._store.delete, tenant, keys)

    def _ask(self, operation: Callable[..., Any], *arguments: Any) -> Any:
        seconds, future = STORE_SECONDS.get(), Future[Any]()
        with self._lock:
            stuck = self._stuck and not self._stuck.done() and time.monotonic() < self._stuck_until
            if stuck or not seconds:
                raise TimeoutError
            if self._idle <= 0 and self._threads < _MOST_THREADS:
                start_daemon("store", self._serve)
                self._threads, self._idle = self._threads + 1, self._idle + 1
            self._idle -= 1
            self._queue.put((future, partial(copy_context().run, operation, *arguments)))
        # In several waits, so that a pause of this process, as for garbage collection, is not blamed on the store.
        for _ in range(_WAITS):
            with suppress(TimeoutError):
                future.exception(seconds / _WAITS)
                break
        if future.done():
            return future.result()
        future.cancel()
        self._stuck, self._stuck_until = future, time.monotonic() + _STUCK_SECONDS
        raise TimeoutError

    def _serve(self) -> None:
        while True:
            try:
                self._perform(*self._queue.get(timeout=_IDLE_SECONDS))
            except Empty:
                with self._lock:
                    if self._idle > 0:
                        self._threads, self._idle = self._threads - 1, self._idle - 1
                        return

    def _perform(self, future: Future[Any], operation: Callable[[], Any]) -> None:
        settle: Callable[[], object] | None = None
        if future.set_running_or_notify_cancel():
            try:
                settle = partial(future.set_result, operation())
            except Exception as error:
                settle = partial(future.set_exception, error)
        with self._lock:  # first, so that the asker's next operation finds this thread free
            self._idle += 1
        if settle:
            settle()

    def _in_child(self) -> None:
        self._queue: SimpleQueue[tuple[Future[Any], Callable[[], Any]]] = SimpleQueue()
        self._threads = self._idle = 0
        self._stuck = None
        self._stuck_until = 0.0
