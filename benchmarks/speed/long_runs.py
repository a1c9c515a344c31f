"""How the cost of a call grows over a long conversation, beside the bare SDK's. Windows are the model's own."""

import io
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from random import Random
from statistics import mean, median

from PIL import Image

from benchmarks.messages import request_of
from benchmarks.speed.conversations import round_of, source
from benchmarks.speed.endpoint import Endpoint
from benchmarks.speed.planning import expected_answer
from benchmarks.speed.timing import Scale, Table, shown, timed
from cacheplan import Planner
from cacheplan.providers.plain import Json
from tests.fake_provider import Clock
from tests.messages import create, png_part, tool_call, tool_result, user

_API, _SECONDS_APART = "anthropic", 20
_CALLS_PER_SCREENSHOT = 25
_ENDS = 10
"""The first and the last such part of a run are compared."""
_BARE_CALLS = 5


def _agent(number: int) -> Iterator[Json]:
    return round_of(_API, number, "files", Random(number).choice((50, 50, 200, 500, 2000)))


def _screenshots(number: int) -> Iterator[Json]:
    """About 270 KB each."""
    picture, file = Image.new("L", (1280, 800)), io.BytesIO()
    picture.paste(Image.frombytes("L", (450, 450), Random(number).randbytes(450 * 450)))
    picture.save(file, "PNG", compress_level=1)
    yield tool_call(_API, f"call_{number}", {"click": number}, "screen")
    yield tool_result(_API, f"call_{number}", [png_part(_API, file.getvalue())])


def _chat(number: int) -> Iterator[Json]:
    yield {"role": "assistant", "content": f"Answer {number}. {source(500 * number, 300)}"}
    yield user(f"Question {number}. {source(500 * number + 300, 200)}")


def _row(turn: Callable[[int], Iterable[Json]], calls: int) -> Iterator[str]:
    clock, endpoint, history = Clock(), Endpoint("/v1/messages"), [user("Find out why the parser is slow.")]
    planner, client, part = Planner(clock=clock, summarizer="local"), endpoint.client(_API), max(calls // _ENDS, 1)
    endpoint.expect(request_of(_API, "-", history))
    ours, bare, forced, edits, fullness = [], [], 0, 0, []
    for number in range(calls):
        history += turn(number)
        request, started = request_of(_API, source(0, 2000), list(history)), time.process_time()
        plan = planner.plan(request, _API)
        planner.observe(plan, expected_answer(plan))
        ours.append(1000 * (time.process_time() - started))
        clock.advance(_SECONDS_APART)
        edits += plan.action != "preserve"
        forced += plan.decision.inputs.size > plan.decision.inputs.limit
        fullness.append(plan.decision.view.size / plan.decision.inputs.limit)
        if number in (part // 2, calls - 1 - part // 2):
            bare.append(median(timed(partial(create, client, _API, request)) for _ in range(_BARE_CALLS)))
    first, last = mean(ours[1 : part + 1]), mean(ours[-part:])
    yield from (f"{shown(bare[0])} to {shown(bare[1])}", f"{shown(first)} to {shown(last)}")
    yield from (f"{(last - first) / (bare[1] - bare[0]):.2f}", f"{edits}, {forced}", f"{mean(fullness[-part:]):.0%}")


def long_runs(scale: Scale) -> Table:
    """Ms of a call in the first and the last tenth of a run. Ours is the mean of `plan` and `observe`, with edits."""
    yield "", "bare SDK", "cacheplan", "our growth / the SDK's", "edits, of which forced", "window used at the end"
    calls, screenshots = scale.long_run, max(scale.long_run // _CALLS_PER_SCREENSHOT, 3)
    yield f"agent, {calls:,} calls", *_row(_agent, calls)
    yield f"{screenshots:,} screenshots", *_row(_screenshots, screenshots)
    yield f"chat, {calls:,} turns", *_row(_chat, calls)
