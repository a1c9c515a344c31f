"""The replays behind the cost benchmark: what is run, on which conversations, and where results are kept."""

from collections.abc import Iterable
from functools import partial
from math import inf
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.hindsight import hindsight
from benchmarks.trace_sets import ONE_SHOTS, application
from benchmarks.two_thresholds import TwoThresholds, sweep_two_thresholds
from cacheplan.cost_models.catalog import find_model
from cacheplan.cost_models.loss import HARSH
from cacheplan.planner.settings import Settings
from cacheplan.simulations.parallel import WorkerPool
from cacheplan.simulations.replay.baselines import PEERS, policy_named
from cacheplan.simulations.replay.replayer import Scenario, replay
from cacheplan.simulations.replay.sizes import Array, sizes_of

IDLE_BUDGET_USD = 2.0

COST, EDITS, FACTS_NEEDED, FACTS_KEPT = range(4)

_THRESHOLDS = (*np.geomspace(40_000, 600_000, 28).round(-3).tolist(), inf)
YARDSTICKS = [
    TwoThresholds(warm, long, cold)
    for long in (False, True)
    for warm in _THRESHOLDS
    for cold in (None, *(cold for cold in _THRESHOLDS if cold < warm))
]

_WORLDS = {
    "standard": {},
    "harsh": {"loss": HARSH},
    "harsh, told": {"loss": HARSH, "settings": Settings(loss="harsh")},
    "idle": {"settings": Settings(idle_budget_usd=IDLE_BUDGET_USD)},
    "retention": {"retention": True},
}
_WHOLE_WINDOW = (("window", inf),)
# Beside its defaults, each rule is tried with its other documented settings, and wherever we had to guess one.
_OTHER_SETTINGS = {
    "langchain-summary": [_WHOLE_WINDOW],
    "claude-code": [_WHOLE_WINDOW],
    "sol-pi": [_WHOLE_WINDOW, (("steps_left", 2),), (("steps_left", 10),)],
    "bash-agent": [_WHOLE_WINDOW, (("least_kept", 0.12),)],
    "pi": [_WHOLE_WINDOW],
    "pi-keep-alive": [_WHOLE_WINDOW],
}


class Run(NamedTuple):
    policy: str
    """A policy's name, `hindsight` or `yardsticks`."""
    long: bool = False
    own: tuple[tuple[str, float], ...] = ()
    world: str = "standard"
    learn: bool = True

    @property
    def setting(self) -> str:
        own = (f"{name} {'whole' if value == inf else value}" for name, value in self.own)
        return ", ".join(["long" if self.long else "short", *own])


def variants(policy: str, model: str, world: str = "standard") -> list[Run]:
    lifetimes = (False, True) if find_model(model).cache.long_seconds else (False,)
    return [Run(policy, long, own, world) for own in ((), *_OTHER_SETTINGS.get(policy, ())) for long in lifetimes]


def peer_runs(model: str) -> list[Run]:
    return [run for peer in PEERS for run in variants(peer, model)]


class Runner:
    def __init__(self, traces: Path, kept: Path | None, workers: WorkerPool) -> None:
        self._job, self._workers = partial(_kept_or_run, traces, kept), workers
        self._done: dict[tuple[str, str, Run], Array] = {}

    def __call__(self, folders: Iterable[str], model: str, runs: Iterable[Run]) -> dict[Run, Array]:
        """By run, a row for each conversation: `COST` and the rest, or for the yardsticks a cost by setting."""
        runs = list(dict.fromkeys(runs))
        jobs = [(folder, model, run) for run in runs for folder in folders if (folder, model, run) not in self._done]
        self._done.update(zip(jobs, self._workers.map(self._job, jobs), strict=True))
        return {run: np.concatenate([self._done[folder, model, run] for folder in folders]) for run in runs}


def _kept_or_run(traces: Path, kept: Path | None, job: tuple[str, str, Run]) -> Array:
    folder, model, run = job
    if kept is None or run.policy == "planner":
        return _run(traces / folder, model, run)
    path = kept / f"{folder} {model} {run.policy} {run.setting} {run.world}.npy"
    if not path.exists():
        np.save(unfinished := path.with_suffix(".part.npy"), _run(traces / folder, model, run))
        unfinished.replace(path)
    return np.load(path)


def _run(folder: Path, model: str, run: Run) -> Array:
    traces, scenario = application(folder), Scenario(model=model, **_WORLDS[run.world])
    if run.policy == "yardsticks":
        return np.array([sweep_two_thresholds(YARDSTICKS, scenario, sizes_of(trace)).cost_usd for trace in traces])
    if run.policy == "hindsight":
        results = [hindsight(trace, scenario) for trace in traces]
    else:
        pace = {"apart_seconds": 2} if folder.name in ONE_SHOTS else {}
        policy = policy_named(run.policy, run.long, **dict(run.own))
        applications = [traces] if run.learn else [[trace] for trace in traces]
        results = [result for some in applications for result in replay(some, scenario, policy, **pace)]
    return np.array([(r.cost_usd, r.compressions + r.summaries, r.facts_needed, r.facts_kept) for r in results])
