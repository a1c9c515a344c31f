"""Start-up, the commands, and replay."""

import json
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks.messages import MODELS
from benchmarks.speed.timing import Scale, Table, shown, timed
from benchmarks.trace_sets import INTERACTIVE, application
from cacheplan.planner.decide.horizon import horizon_for
from cacheplan.simulations.replay.replayer import Scenario, replay
from cacheplan.simulations.trace import Trace
from cacheplan.simulations.workloads import Workload, generate

_FIRST_PLAN = """
import cacheplan
request = {"model": "claude-sonnet-4-6", "max_tokens": 100, "messages": [{"role": "user", "content": "word " * 5000}]}
assert cacheplan.Planner().plan(request, api="anthropic").predicted.prompt
"""
_PEER_IMPORT = "from langchain.agents.middleware import SummarizationMiddleware"
_TOKENS_PER_CALL = 100


def _process(*arguments: str) -> float:
    """Milliseconds of CPU."""
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    with subprocess.Popen([sys.executable, *arguments], stdout=subprocess.DEVNULL, env=environment) as child:
        _, status, used = os.wait4(child.pid, 0)
    assert status == 0, arguments
    return 1000 * (used.ru_utime + used.ru_stime)


def start_up(scale: Scale) -> Table:
    """A new process with compiled bytecode, median ms of five."""
    programs = {
        "Python alone": ("-c", ""),
        "`cacheplan --help`": ("-m", "cacheplan", "--help"),
        "`import cacheplan` and the first plan": ("-c", _FIRST_PLAN),
        "importing LangChain's summarization middleware": ("-c", _PEER_IMPORT),
    }
    times = [median([_process(*program) for _ in range(6)][1:]) for program in programs.values()]
    yield "", "ms"
    yield from zip(programs, map(shown, times), strict=True)
    yield "**cacheplan / LangChain**", f"{times[2] / times[3]:.2f}"


def _write_log(path: Path, calls: int) -> None:
    with path.open("w") as file:
        for trace in generate(Workload(conversations=max(calls // 50, 1), calls=50)):
            prompt = sum(block.tokens for block in trace.head)
            for call in trace.calls:
                prompt += sum(block.tokens for block in (*call.added, *call.reply))
                row = {"conversation": trace.name, "timestamp": 1.8e9 + call.started, "model": call.model}
                print(
                    json.dumps(row | {"prompt_tokens": round(prompt), "cached_tokens": 0, "completion_tokens": 200}),
                    file=file,
                )


def commands(scale: Scale) -> Table:
    """On a generated usage log, with one worker: CPU seconds, start-up included."""
    counts = [size // _TOKENS_PER_CALL for size in scale.sizes]
    yield "", *(f"{count:,} calls" for count in counts)
    with tempfile.TemporaryDirectory() as folder:
        logs = [Path(folder, f"{count}.jsonl") for count in counts]
        for log, count in zip(logs, counts, strict=True):
            _write_log(log, count)
        for command in ("audit", "simulate", "tune"):
            runs = (_process("-m", "cacheplan", command, str(log), "--workers", "1", "--json") for log in logs)
            yield command, *(f"{milliseconds / 1000:.1f}" for milliseconds in runs)


def replaying(scale: Scale) -> Table:
    """The full planner on one core, in calls a second: starting with no solved horizon, and once they are solved."""
    workloads = [("generated", [generate(Workload(conversations=max(size // 3000, 1)))]) for size in scale.sizes[-2:]]
    if scale.traces:
        workloads.append(("recorded, interactive", [application(scale.traces / folder) for folder in INTERACTIVE]))
    yield "conversations", "calls", "first run", "second run"
    for name, applications in workloads:
        calls = sum(len(trace.calls) for traces in applications for trace in traces)
        horizon_for.cache_clear()
        rates = [1000 * calls / timed(partial(_replay, applications)) for _ in range(2)]
        yield name, f"{calls:,}", *(f"{rate:,.0f}" for rate in rates)


def _replay(applications: list[list[Trace]]) -> None:
    for traces in applications:
        list(replay(traces, Scenario(model=MODELS["anthropic"])))
