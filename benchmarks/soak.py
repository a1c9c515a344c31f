"""Many conversations that move between worker processes, while the provider, a worker and Redis fail.

    python -m benchmarks.soak [--conversations 1000] [--calls 100] [--workers 4]

For a million calls, give --conversations 25000 --calls 40. Run it from a checkout, with redis-server installed.
It uses the tests' fake provider, and Redis on a loopback port.
"""

import argparse
import asyncio
import json
import logging
import multiprocessing
import os
import pickle
import random
import re
import resource
import signal
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from hashlib import sha256
from pathlib import Path

import orjson

import cacheplan
from cacheplan.integrations.stores import RedisStore
from cacheplan.integrations.stores.records import RETRY_AFTER_SECONDS
from tests.fake_provider import AnthropicAgent, ChatAgent, FakeProvider, ResponsesAgent
from tests.redis_server import RedisServer

LEGS = 10
"""A conversation moves to the next worker after each tenth of its calls."""
KILL_LEG, RESTART_LEG = 2, 5
KINDS = [
    (AnthropicAgent, "claude-sonnet-4-6"),
    (ChatAgent, "gpt-5.5"),
    (AnthropicAgent, "claude-opus-5-6"),
    (ResponsesAgent, "gpt-6.2-sol"),
]
WINDOW, LANES, FAULT_RATE = 4000, 2, 0.02
SETTINGS = {"keep_tokens": 500, "summary_tokens": 200, "models": {model: {"window": WINDOW} for _, model in KINDS}}
FAULTS = [{"status": 429}, {"status": 500}, {"timeout": True}]
MUST_BE_ZERO = ("failed calls", "rejected requests", "lost turns", "foreign turns", "disagreements")
_MARKER = re.compile(rb',"(cache_control|prompt_cache_breakpoint)":\{[^}]*\}')
TASK = re.compile(r"Task (\d+)\.(\d+):")
_received = ContextVar("received")


class DyingStore(RedisStore):
    """Once armed, kills its own process between the two writes that save an edit."""

    armed = False

    def put(self, tenant, key, value, ttl_seconds):
        super().put(tenant, key, value, ttl_seconds)
        if self.armed and key.startswith("layout:"):
            os.kill(os.getpid(), signal.SIGKILL)


class Leg:
    """One conversation's stay on one worker. Its history is kept in a file, as an application's would be."""

    def __init__(self, worker, number, leg, is_async):
        self.worker, self.number, self.leg, self.counts = worker, number, leg, Counter()
        kind, model = KINDS[number % len(KINDS)]
        options = {"max_tokens": 300} if kind is AnthropicAgent else {}
        self.agent = kind(
            worker.clients[kind is AnthropicAgent, is_async],
            model,
            tool_tokens=lambda call: 500 if call % 10 == 3 else 30,
            system_tokens=1100,
            user_turns=range(20, worker.calls, 20),
            as_dicts=True,
            seed=number,
            stream=number % 5 == 0 and kind is not ChatAgent,
            **options,
        )
        self.file, self.sent, self.rng = worker.folder / f"{number}.pickle", None, random.Random(f"{number}/{leg}")
        if self.file.exists():
            self.agent.history, made, self.sent = pickle.loads(self.file.read_bytes())
            self.agent.replies = [None] * made

    @property
    def unfinished(self):
        return len(self.agent.replies) < (self.leg + 1) * self.worker.calls // LEGS

    def run(self):
        while self.unfinished:
            with self._attempt():
                self.agent.run(1)
        return self._save()

    async def arun(self):
        while self.unfinished:
            with self._attempt():
                await self.agent.arun(1)
        return self._save()

    @contextmanager
    def _attempt(self):
        if self.rng.random() < FAULT_RATE:
            self.worker.provider.script(**self.rng.choice(FAULTS))
        _received.set(bodies := [])
        asked = len(self.agent.history)
        try:
            yield
        except Exception as error:
            if getattr(error, "status_code", None) in (429, 500) or type(error).__name__ == "APITimeoutError":
                self.counts["injected faults met"] += 1
                return
            print(f"conversation {self.number}: {error!r}", file=sys.stderr)
            self.counts["failed calls"] += 1
            self.agent.replies.append(None)
        else:
            self._check(bodies[-1], self.agent.history[:asked], cacheplan.last_plan())

    def _check(self, body, history, plan):
        messages = [unmarked(message) for message in body.get("messages") or body["input"]]
        tasks, asked = set(TASK.findall(b"".join(messages).decode())), set(TASK.findall(str(history)))
        self.counts.update(["calls", plan.action])
        self.counts["lost turns"] += bool(asked - tasks) or messages[-1] != unmarked(history[-1])
        self.counts["foreign turns"] += bool(tasks - asked)
        if self.sent and plan.action == "preserve":
            same = digest(messages[: self.sent[0]]) == self.sent[1]
            # Redis comes back empty, and what a worker wrote while it was down reaches no other.
            if self.leg in (RESTART_LEG, RESTART_LEG + 1):
                self.counts["prefixes rebuilt after the restart"] += not same
            else:
                self.counts.update({"prefixes compared": 1, "disagreements": not same})
        self.sent = len(messages), digest(messages)

    def _save(self):
        draft = self.file.with_suffix(".draft")
        draft.write_bytes(pickle.dumps((self.agent.history, len(self.agent.replies), self.sent)))
        draft.replace(self.file)
        with (self.worker.folder / "counts.jsonl").open("ab", buffering=0) as counts:
            counts.write(orjson.dumps(self.counts) + b"\n")


def unmarked(message):
    """A marker also turns a string into a list of one text part, which is the same to the provider."""
    plain = orjson.loads(_MARKER.sub(b"", orjson.dumps(message)))
    for key in ("content", "output"):
        parts = plain.get(key)
        if isinstance(parts, list) and len(parts) == 1 and parts[0].keys() == {"type", "text"}:
            plain[key] = parts[0]["text"]
    return orjson.dumps(plain)


def digest(messages):
    return sha256(b"".join(messages)).digest()


class Worker:
    def __init__(self, folder, url, calls):
        self.folder, self.calls, self.store = folder, calls, DyingStore(url)
        self.leg = 0
        self.provider = provider = FakeProvider(
            clock=self._providers_time, window=WINDOW, summary_tokens=100, responder=self._respond, keep_log=False
        )
        planner = cacheplan.Planner(settings=SETTINGS, store=self.store)
        makers = {
            (True, False): provider.anthropic,
            (True, True): provider.async_anthropic,
            (False, False): provider.openai,
            (False, True): provider.async_openai,
        }
        self.clients = {key: cacheplan.wrap(make(), planner=planner) for key, make in makers.items()}

    def _providers_time(self):
        """A day later on each leg, so that its cache expires and does not count as our memory."""
        return time.time() + 86_400 * self.leg

    def _respond(self, call):
        if not call.is_summary:
            _received.get().append(call.body)
        return self.provider.default_responder(call)

    async def run(self, leg, numbers):
        self.leg = leg
        self.provider.requests = leg * 10**7  # ids are made from it, and another worker's must not come again
        waiting, loop = list(numbers), asyncio.get_running_loop()

        async def lane(pool):
            while waiting:
                one = Leg(self, waiting.pop(), leg, is_async=pool is None)
                await (one.arun() if pool is None else loop.run_in_executor(pool, one.run))

        with ThreadPoolExecutor(LANES) as pool:
            await asyncio.gather(*(lane(where) for where in [pool, None] * LANES))


def work(pipe, folder, url, calls):
    logging.getLogger("cacheplan").setLevel(logging.ERROR)
    worker = Worker(folder, url, calls)
    with asyncio.Runner() as runner:
        for leg, numbers, worker.store.armed in iter(pipe.recv, None):
            before = worker.provider.rejected
            runner.run(worker.run(leg, numbers))
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
            pipe.send((round(peak), worker.provider.rejected - before))


def soak(folder, redis, conversations, calls, workers):
    context, totals, memory = multiprocessing.get_context("spawn"), Counter(), []

    def start():
        ours, theirs = context.Pipe()
        process = context.Process(target=work, args=(theirs, folder, redis.url, calls), daemon=True)
        process.start()
        theirs.close()
        return process, ours

    started, pool = time.monotonic(), [start() for _ in range(workers)]
    try:
        for leg in range(LEGS):
            shares = [
                [n for n in range(conversations) if (n // len(KINDS) + leg) % workers == w] for w in range(workers)
            ]
            for index, (_, pipe) in enumerate(pool):
                pipe.send((leg, shares[index], index == 0 and leg >= KILL_LEG and not totals["workers killed"]))
            if leg == RESTART_LEG:
                redis.restart()
                totals["Redis restarts"] += 1
            peaks = []
            for index, (process, pipe) in enumerate(pool):
                try:
                    peak, rejected = pipe.recv()
                except EOFError:
                    process.join()
                    totals["workers killed" if process.exitcode == -signal.SIGKILL else "failed calls"] += 1
                    _, pipe = pool[index] = start()
                    pipe.send((leg, shares[index], False))
                    peak, rejected = pipe.recv()
                peaks.append(peak)
                totals["rejected requests"] += rejected
            if leg == RESTART_LEG:
                time.sleep(RETRY_AFTER_SECONDS)  # until every worker tries Redis again
            memory.append(max(peaks))
            print(f"leg {leg + 1} of {LEGS}: {time.monotonic() - started:.0f} s, {max(peaks)} MB", file=sys.stderr)
    finally:
        for process, _ in pool:
            process.kill()
            process.join()
    for line in (folder / "counts.jsonl").read_bytes().splitlines():
        totals.update(orjson.loads(line))
    figures = {name: int(totals[name]) for name in (*sorted(totals.keys() - set(MUST_BE_ZERO)), *MUST_BE_ZERO)}
    return figures | {"peak MB of a worker, by leg": memory, "seconds": round(time.monotonic() - started)}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--conversations", type=int, default=1000)
    parser.add_argument("--calls", type=int, default=100, help="of each conversation")
    parser.add_argument("--workers", type=int, default=4, choices=range(2, 17), metavar="2..16")
    options = parser.parse_args()
    if not (1 <= options.conversations <= 100_000 and LEGS <= options.calls <= 1000):
        parser.error(f"give 1 to 100,000 conversations of {LEGS} to 1,000 calls")
    with tempfile.TemporaryDirectory() as folder:
        redis = RedisServer(folder)
        redis.start()
        try:
            figures = soak(Path(folder), redis, **vars(options))
        finally:
            redis.stop()
    print(json.dumps(figures, indent=2))
    sys.exit(any(figures[name] for name in MUST_BE_ZERO))


if __name__ == "__main__":
    main()
