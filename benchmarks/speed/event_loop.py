"""How long async calls hold up the event loop."""

import asyncio
import gc
import time
from itertools import product
from random import Random
from statistics import median
from typing import Any

import httpx2

import cacheplan
from benchmarks.messages import request_of
from benchmarks.speed.conversations import requests, round_of, source
from benchmarks.speed.endpoint import Endpoint
from benchmarks.speed.planning import expected_answer
from benchmarks.speed.timing import Scale, Table, planner, shown
from cacheplan.providers.plain import Json
from tests.messages import create, user

_API = "anthropic"
_CALLS_PER_CONVERSATION = 25
"""Of a long run: 5,000 gives 200 conversations."""
_CALLS, _ROUND_TOKENS, _RUNS = 5, 1000, 3
_SECONDS_PER_CONVERSATION = 0.005
"""Of each response, so that the loop is as busy however many there are."""
_TICK_SECONDS = 0.001


def _client(is_wrapped: bool, response_seconds: float) -> Any:
    endpoint, random = Endpoint("/v1/messages"), Random(0)
    endpoint.expect(request_of(_API, "-", [user("Hello")]))
    reply = httpx2.Response(200, content=endpoint.body).json()

    async def respond(_: httpx2.Request) -> httpx2.Response:
        await asyncio.sleep(random.uniform(0.5, 1.5) * response_seconds)
        return httpx2.Response(200, json=reply | expected_answer(cacheplan.last_plan()) if is_wrapped else reply)

    endpoint.transport = httpx2.MockTransport(respond)
    client = endpoint.client(_API, is_async=True)
    return cacheplan.wrap(client, planner=planner()) if is_wrapped else client


def _conversation(number: int) -> list[Json]:
    rounds = (round_of(_API, _CALLS * number + call, "files", _ROUND_TOKENS) for call in range(_CALLS))
    history = [user(f"Task {number}."), *(message for one in rounds for message in one)]
    return [request_of(_API, source(0, 2000), history[: 3 + 2 * call]) for call in range(_CALLS)]


async def _longest_stall(is_wrapped: bool, conversations: list[list[Json]], huge: list[Json], freezes: bool) -> float:
    """The most milliseconds of CPU between two ticks of a timer."""
    response_seconds = _SECONDS_PER_CONVERSATION * len(conversations)
    client = _client(is_wrapped, response_seconds)

    async def converse(sent: list[Json], delay: float) -> None:
        await asyncio.sleep(delay * response_seconds)
        for request in sent:
            await create(client, _API, request)

    await converse(conversations[0][:1], 0)  # imports and the first forecast are start-up's
    gc.collect()
    if freezes:  # as servers do after start-up, so that a full collection need not walk the imported modules
        gc.freeze()
    calls = (converse(sent, number / len(conversations)) for number, sent in enumerate(conversations))
    work, longest = asyncio.gather(*calls, converse(huge, 2)), 0.0
    while not work.done():
        ticked = time.process_time()
        await asyncio.sleep(_TICK_SECONDS)
        longest = max(longest, time.process_time() - ticked)
    await work
    gc.unfreeze()
    return 1000 * longest


def event_loop(scale: Scale) -> Table:
    """The longest stall in ms, median of three runs. The loop serves about 200 calls a second."""
    conversations = [*map(_conversation, range(max(scale.long_run // _CALLS_PER_CONVERSATION, 1)))]
    yield "", "`gc.freeze()`", "bare client", "wrapped", "ratio"
    loads = {
        f"{len(conversations)} conversations": [],
        f"and a first request of {scale.headings[-1]} tokens": requests(_API, "files", scale.sizes[-1], 1),
    }
    for freezes, (label, huge) in product((False, True), loads.items()):
        bare, wrapped = (
            median(asyncio.run(_longest_stall(is_wrapped, conversations, huge, freezes)) for _ in range(_RUNS))
            for is_wrapped in (False, True)
        )
        yield label, "yes" if freezes else "no", shown(bare), shown(wrapped), f"{wrapped / bare:.1f}x"
