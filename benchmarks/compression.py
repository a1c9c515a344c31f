"""Local compression beside Headroom, on tool output that this machine produces now.

    python -m benchmarks.compression

Needs `headroom-ai`, which runs offline and so without its ML text model. Each output is compressed once for each of
several questions, which name a fact that occurs on as few lines as any. Tokens are o200k. Facts are counted as
they stand, so one whose start has moved into a shared prefix counts as lost, also in a lossless form.
"""

import json
import random
import statistics
import subprocess
import sys
import sysconfig
import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from importlib import metadata
from pathlib import Path

from rich.console import Console
from rich.table import Table

from benchmarks.offline import keep_peers_offline
from cacheplan.planner.protocols import CompressJob, Excerpt
from cacheplan.providers.tokens import estimate_tokens, exact_counter
from cacheplan.simulations.replay.needs import facts_in
from cacheplan.specialists.compress_local import LocalCompressor

QUESTIONS = 8
MAX_LINES = 600
RELEVANT_SHARE = 0.2
STDLIB = Path(sysconfig.get_path("stdlib"))


def run(*command: str, folder: Path = STDLIB) -> str:
    done = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=True)
    return "\n".join(done.stdout.splitlines()[:MAX_LINES])


def outputs() -> dict[str, str]:
    files = [
        {"name": path.name, "bytes": path.stat().st_size, "lines": path.read_bytes().count(b"\n"), "type": "file"}
        for path in sorted(STDLIB.glob("*.py"))
    ]
    fields = ("name", "version", "summary", "requires_python", "license_expression", "keywords", "project_url")
    packages = [
        {key: one.metadata.json[key] for key in fields if key in one.metadata.json} for one in metadata.distributions()
    ]
    pytest = (
        sys.executable,
        "-m",
        "pytest",
        "-v",
        "tests/specialists/test_compress_local.py",
        "tests/specialists/test_query.py",
    )
    found = {
        "uniform JSON": json.dumps(files, indent=2),
        "ragged JSON": json.dumps(sorted(packages, key=lambda package: package["name"]), indent=2),
        "import log": run(sys.executable, "-v", "-c", "import asyncio"),
        "grep -rn": run("grep", "-rn", "--include=*.py", "raise ", "asyncio", "email"),
        "pytest -v": run(*pytest, folder=Path(__file__).parents[1]),
    }
    if (log := Path("/var/log/dpkg.log")).exists():
        found["dpkg log"] = run("cat", str(log))
    return found


def ours(mode: str, text: str, question: str) -> str:
    excerpt = Excerpt(text, RELEVANT_SHARE * estimate_tokens(text), "bash")
    return LocalCompressor().compress(CompressJob(mode, [excerpt], question)).texts[0]


def headroom(settings: dict, text: str, question: str) -> str:
    from headroom import compress

    call = {"id": "call_1", "type": "function", "function": {"name": "bash", "arguments": "{}"}}
    messages = [
        {"role": "user", "content": question},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": call["id"], "content": text},
    ]
    return compress(messages, model="gpt-4o", kompress_model="disabled", **settings).messages[-1]["content"]


def measure(method: Callable[[str, str], str], text: str) -> list[str]:
    count, facts = exact_counter(), facts_in(text)
    lines_with = Counter(fact for line in text.splitlines() for fact in facts_in(line))
    shuffled = random.Random(0).sample(facts, len(facts))
    targets = sorted(shuffled, key=lines_with.__getitem__)[:QUESTIONS]
    results, seconds = [], []
    for number, target in enumerate(targets):
        # Trailing space makes each text new, so that no answer comes from a cache of an earlier question.
        started = time.perf_counter()
        results.append(method(text + " " * number, f"What does the output say about {target}?"))
        seconds.append(time.perf_counter() - started)
    return [
        f"{round(100 - 100 * statistics.mean(map(count, results)) / count(text))}%",
        f"{statistics.mean(fact in result for result in results for fact in facts):.0%}",
        f"{sum(target in result for target, result in zip(targets, results, strict=True))}/{len(targets)}",
        f"{statistics.median(seconds) * 1000:.1f}",
    ]


def main() -> None:
    keep_peers_offline()
    methods = {
        "cacheplan lossless": partial(ours, "lossless"),
        "Headroom lossless": partial(headroom, {"mode": "agent"}),
        f"cacheplan relevant, {RELEVANT_SHARE:.0%} budget": partial(ours, "relevant"),
        "Headroom default": partial(headroom, {}),
    }
    columns = ("output", "method", "tokens removed", "facts kept", "asked fact kept", "median ms")
    table = Table(*columns, title=f"Beside headroom-ai {metadata.version('headroom-ai')}")
    for name, text in outputs().items():
        for label, method in methods.items():
            table.add_row(f"{name} ({exact_counter()(text):,} tokens)", label, *measure(method, text))
        table.add_section()
    Console(width=130).print(table)


if __name__ == "__main__":
    main()
