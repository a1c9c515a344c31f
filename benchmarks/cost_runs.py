"""The replays behind the cost benchmark: what is run, on which conversations, and where results are kept."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from itertools import chain
from math import inf
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.fit_need import examples, fit
from benchmarks.hindsight import hindsight
from benchmarks.trace_sets import INTERACTIVE, ONE_SHOTS, application
from benchmarks.two_thresholds import TwoThresholds
from cacheplan.cost_models.catalog import find_model
from cacheplan.cost_models.loss import HARSH, STANDARD, Loss
from cacheplan.cost_models.need import NeedModel
from cacheplan.planner.settings import Settings
from cacheplan.simulations.parallel import WorkerPool
from cacheplan.simulations.replay.baselines import policy_named
from cacheplan.simulations.replay.replayer import Scenario, replay
from cacheplan.simulations.replay.sizes import Array

IDLE_BUDGET_USD = 2.0
FOLDS = 5
COST, EDITS, EDIT_MISSES, OTHER_MISSES = range(4)

_WHOLE_WINDOW = {"window": inf}
# Beside its defaults, each rule is tried with its other documented settings, and wherever we had to guess one.
_OTHER_SETTINGS: dict[str, list[dict[str, float]]] = {
    "langchain-summary": [_WHOLE_WINDOW],
    "claude-code": [_WHOLE_WINDOW],
    "sol-pi": [_WHOLE_WINDOW, {"steps_left": 2}, {"steps_left": 10}],
    "bash-agent": [_WHOLE_WINDOW, {"least_kept": 0.12}],
    "ctx-slim": [{"keeps_floor": 0}, {"keeps_floor": 0, "payback_calls": 40, "kept_messages": 1}],
    "pi": [_WHOLE_WINDOW],
    "pi-keep-alive": [_WHOLE_WINDOW],
    "threshold": [{"threshold": 1000 * size} for size in (70, 85, 100, 115, 130, 175, 210)],
    "two-thresholds": [{"threshold": 120_000}, {"threshold": 120_000, "cold_threshold": 60_000}],
}


class Run(NamedTuple):
    policy: str
    """A policy's name, `hindsight` or `two-thresholds`."""
    long: bool = False
    own: tuple[tuple[str, float], ...] = ()
    """A rule's fields, or the planner's settings."""
    filler: bool = False
    idle: bool = False
    extra_calls: float = STANDARD.extra_calls_per_1k
    told: bool = False
    """The planner is given the true loss."""
    learn: bool = True
    held_out: str = "fold"
    """The planner's model of need is fitted without the conversation's `fold`, or without its whole `source`."""

    @property
    def setting(self) -> str:
        own = (f"{name} {'whole' if value == inf else f'{value:,g}'}" for name, value in self.own)
        return ", ".join(["long" if self.long else "short", *own])

    def scenario(self, model: str) -> Scenario:
        share = STANDARD.refetched_share if self.extra_calls < HARSH.extra_calls_per_1k else HARSH.refetched_share
        loss, settings = Loss(share, self.extra_calls), dict(self.own) if self.policy == "planner" else {}
        settings |= {"loss": tuple(loss)} if self.told else {}
        settings |= {"idle_budget_usd": IDLE_BUDGET_USD} if self.idle else {}
        return Scenario(Settings(**settings), model, loss, filler_summaries=self.filler)


def variants(policy: str, model: str, **more: bool) -> list[Run]:
    lifetimes = (False, True) if find_model(model).cache.long_seconds else (False,)
    settings = ({}, *_OTHER_SETTINGS.get(policy, ()))
    return [Run(policy, long, tuple(own.items()), **more) for own in settings for long in lifetimes]


class Runner:
    def __init__(self, traces: Path, kept: Path | None, workers: WorkerPool) -> None:
        self._traces, self._kept, self._workers = traces, kept, workers
        self._done: dict[tuple[str, str, Run], Array] = {}
        self._need_models: dict[str, dict[str, NeedModel]] = {}

    def __call__(self, folders: Iterable[str], model: str, runs: Iterable[Run]) -> dict[Run, Array]:
        """By run, a row for each conversation: `COST` and the rest."""
        runs = list(dict.fromkeys(runs))
        jobs = [(folder, model, run) for run in runs for folder in folders if (folder, model, run) not in self._done]
        if not self._need_models and any(run.policy == "planner" and folder in INTERACTIVE for folder, _, run in jobs):
            self._fit_need_models()
        job = partial(_kept_or_run, self._traces, self._kept, self._need_models)
        self._done.update(zip(jobs, self._workers.map(job, jobs), strict=True))
        return {run: np.concatenate([self._done[folder, model, run] for folder in folders]) for run in runs}

    def _fit_need_models(self) -> None:
        """So that no conversation is judged with a model that has seen it."""
        folders = [self._traces / folder for folder in INTERACTIVE]
        rows = list(chain.from_iterable(self._workers.map(_examples, folders)))
        groupings = {"fold": [number % FOLDS for number in range(len(rows))], "source": [row[1] for row in rows]}
        for held_out, groups in groupings.items():
            names = list(dict.fromkeys(groups))
            others = ([row[2] for row, group in zip(rows, groups, strict=True) if group != name] for name in names)
            fitted = dict(zip(names, self._workers.map(fit, others), strict=True))
            self._need_models[held_out] = {row[0]: fitted[group] for row, group in zip(rows, groups, strict=True)}


def _examples(folder: Path) -> list[tuple[str, str, Array]]:
    """Each conversation's name, source and examples. The two folders from one repository are one source."""
    source = folder.name.removesuffix("-codex").removesuffix("-claude-code")
    return [(trace.name, source, examples(trace)) for trace in application(folder)]


def _kept_or_run(
    traces: Path, kept: Path | None, need_models: Mapping[str, Mapping[str, NeedModel]], job: tuple[str, str, Run]
) -> Array:
    folder, model, run = job
    if kept is None or run.policy == "planner":
        return _run(traces / folder, model, run, need_models.get(run.held_out, {}))
    path = kept / f"{folder} {model} {run.policy} {run.setting} {run.filler} {run.idle} {run.extra_calls}.npy"
    if not path.exists():
        np.save(unfinished := path.with_suffix(".part.npy"), _run(traces / folder, model, run, {}))
        unfinished.replace(path)
    return np.load(path)


def _run(folder: Path, model: str, run: Run, need_models: Mapping[str, NeedModel]) -> Array:
    traces, scenario = application(folder), replace(run.scenario(model), need_models=need_models)
    if run.policy == "hindsight":
        results = [hindsight(trace, scenario) for trace in traces]
    else:
        pace, own = {"apart_seconds": 2} if folder.name in ONE_SHOTS else {}, dict(run.own)
        is_ours = run.policy == "two-thresholds"
        policy = partial(TwoThresholds, run.long, **own) if is_ours else policy_named(run.policy, run.long, **own)
        applications = [traces] if run.learn else [[trace] for trace in traces]
        results = [result for some in applications for result in replay(some, scenario, policy, **pace)]
    return np.array([(r.cost_usd, r.compressions + r.summaries, r.edit_misses, r.other_misses) for r in results])
