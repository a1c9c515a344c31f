"""The sets of recorded conversations that the benchmarks replay."""

from functools import cache
from pathlib import Path

from cacheplan.simulations.readers import read_traces
from cacheplan.simulations.readers.repeats import without_repeats
from cacheplan.simulations.trace import Trace
from cacheplan.simulations.workloads import Workload, generate

INTERACTIVE = ("entire-cli-claude-code", "entire-gitsync-claude-code", "claude-code-log", "entire-gitsync-codex")
BATCH = ("mini-swe-agent-gemini", "tau-bench-airline")
ONE_SHOTS = ("one-shots",)


@cache
def application(folder: Path) -> list[Trace]:
    """A folder's conversations in time order, with each call once."""
    if folder.name in ONE_SHOTS:
        return generate(Workload(conversations=200, calls=1, growth_tokens=8000, head_tokens=0))
    seen: set = set()
    traces = sorted((trace for trace in read_traces(folder) if trace.calls), key=lambda trace: trace.calls[0].started)
    return [new for trace in traces if (new := without_repeats(trace, seen)).calls]
