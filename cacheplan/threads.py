"""Work on other threads. All are daemons: work that is given up must not keep the process from exiting."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from contextvars import copy_context
from typing import Any


def start_daemon(name: str, function: Callable[..., object], *arguments: Any) -> None:
    threading.Thread(target=function, args=arguments, name=f"cacheplan-{name}", daemon=True).start()


def in_thread(function: Callable[..., Any], *arguments: Any) -> Future[Any]:
    """Runs in the caller's context. Not in a pool, where a call that is given up would hold a worker."""
    future: Future[Any] = Future()
    future.set_running_or_notify_cancel()

    def work() -> None:
        try:
            future.set_result(function(*arguments))
        except BaseException as error:
            future.set_exception(error)

    start_daemon("call", copy_context().run, work)
    return future


async def wait_async(future: Future[Any], seconds: float) -> None:
    """Returns when the future is done or the time is up. Unlike `asyncio.wait_for`, it leaves the work running."""
    loop, ended = asyncio.get_running_loop(), asyncio.Event()

    def wake(_: object) -> None:
        with suppress(RuntimeError):  # the loop is closed
            loop.call_soon_threadsafe(ended.set)

    future.add_done_callback(wake)
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await ended.wait()


def is_on_asyncio() -> bool:
    """False in async code that runs under Trio."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True
