"""`plan` and `observe`: by API, by input, by store, and beside other tools."""

import pickle
import shutil
import statistics
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

from benchmarks.messages import MODELS
from benchmarks.offline import keep_peers_offline
from benchmarks.speed.conversations import SHAPES, requests
from benchmarks.speed.timing import WARM_UP, Scale, Table, each_timed, planner, shown, timed, usual
from cacheplan import Plan, Planner
from cacheplan.providers.plain import Json
from tests.redis_server import RedisServer


def expected_answer(plan: Plan) -> Json:
    """The usage that the plan expects, in its API's words."""
    usage = plan.predicted
    if plan.api == "anthropic":
        cache = {"cache_read_input_tokens": usage.read, "cache_creation_input_tokens": usage.written}
        return {"usage": {"input_tokens": usage.uncached, "output_tokens": 50, **cache}, "stop_reason": "tool_use"}
    prompt, output = ("prompt", "completion") if plan.api == "openai-chat" else ("input", "output")
    details = {"cached_tokens": usage.read, "cache_write_tokens": usage.written}
    return {"usage": {f"{prompt}_tokens": usage.prompt, f"{prompt}_tokens_details": details, f"{output}_tokens": 50}}


def _converse(
    one: Planner, api: str, sent: list[Json], clock: Callable[[], float] = time.process_time
) -> tuple[list[float], list[float]]:
    """The milliseconds of each `plan` and of each `observe`."""
    planning, observing = [], []
    for request in sent:
        started = clock()
        plan = one.plan(request, api)
        planning.append(1000 * (clock() - started))
        observing.append(timed(partial(one.observe, plan, expected_answer(plan)), clock))
        assert plan.observation, plan.notes
    return planning, observing


def plan(scale: Scale) -> Table:
    """`plan` + `observe`, median ms. In brackets, the first `plan`, which reads the whole history and may edit it."""
    yield "API", "input", *scale.headings
    for api, shape in [*((api, "files") for api in MODELS), *(("anthropic", shape) for shape in SHAPES[1:])]:
        times = [_converse(planner(), api, requests(api, shape, size, scale.calls)) for size in scale.sizes]
        cells = (f"{shown(usual(plans))} + {shown(usual(rest))} ({shown(plans[0])})" for plans, rest in times)
        yield api, shape, *cells


def stores(scale: Scale) -> Table:
    """`plan` and `observe` together, by store. Median ms of elapsed time."""
    yield "store", *scale.headings
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        urls = {"memory": None, "SQLite": f"sqlite:///{folder}/state.db"}
        if shutil.which("redis-server"):
            (server := RedisServer(folder)).start()
            stack.callback(server.stop)
            urls["Redis on loopback"] = server.url
        for name, url in urls.items():
            cells = []
            for size in scale.sizes:
                (one := planner(url)).forget()
                times = _converse(one, "anthropic", requests("anthropic", "files", size, scale.calls), time.monotonic)
                cells.append(shown(usual([sum(pair) for pair in zip(*times, strict=True)])))
            yield name, *cells


def memory(scale: Scale) -> Table:
    """Kilobytes for one conversation."""
    rows = []
    for size in scale.sizes:
        sent = requests("anthropic", "files", size, scale.calls)
        _converse(planner(), "anthropic", sent)  # what is built once in a process is not counted
        tracemalloc.start()
        _converse(one := planner(), "anthropic", sent)
        held = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
        rows.append([f"{count / 1000:,.0f}" for count in (len(pickle.dumps(sent[-1])), held)])
        del one
    yield "", *scale.headings
    for label, *cells in zip(("the caller's history", "the planner, its store included"), *rows, strict=True):
        yield label, *cells


def _peers() -> dict[str, Callable[[Any], object]]:
    keep_peers_offline()
    import context_slim
    from cliffcompaction import dialects
    from cliffcompaction.config import Config
    from cliffcompaction.engine import Engine
    from headroom import compress

    cliff, chat = Engine(Config()), dialects.detect("/v1/chat/completions")
    return {
        "Headroom": lambda body: compress(body["messages"], model=body["model"], kompress_model="disabled"),
        "ctx-slim": lambda body: context_slim.plan(body["messages"]),
        "CliffCompaction": lambda body: cliff.prepare(body, chat),
    }


def _idle_threshold(sent: list[Json]) -> list[float]:
    from langchain.agents.middleware import SummarizationMiddleware
    from langchain_core.language_models import FakeListChatModel
    from langchain_core.messages import convert_to_messages

    middleware = SummarizationMiddleware(FakeListChatModel(responses=["-"]), trigger=("tokens", 10**9))
    messages = convert_to_messages(sent[-1]["messages"])
    states = [{"messages": messages[: len(request["messages"])]} for request in sent]
    return each_timed(lambda state: middleware.before_model(state, None), states)


def peers(scale: Scale) -> Table:
    """Each tool on the same Chat Completions requests, median (mean) ms."""
    sizes = sorted({*scale.sizes, scale.sizes[-1] * 4 // 5})
    columns = []
    for size in sizes:
        sent = requests("openai-chat", "files", size, scale.calls)
        ours = each_timed(partial(planner().plan, api="openai-chat"), sent)
        theirs = {name: each_timed(peer, sent) for name, peer in _peers().items()}
        times = {"cacheplan `plan`": ours, **theirs, "LangChain's idle threshold check": _idle_threshold(sent)}
        column = {name: f"{shown(usual(some))} ({shown(_mean(some))})" for name, some in times.items()}
        median, mean = (min(map(middle, theirs.values())) / middle(ours) for middle in (usual, _mean))
        columns.append(column | {"**fastest of the three / cacheplan**": f"{median:.1f}x ({mean:.1f}x)"})
    yield "", *Scale(sizes).headings
    for name in columns[0]:
        yield name, *(column[name] for column in columns)


def _mean(times: list[float]) -> float:
    return statistics.mean(times[WARM_UP:])
