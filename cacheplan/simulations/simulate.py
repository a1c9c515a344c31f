"""Replays logs, or a generated workload, under several policies."""

import heapq
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import chain
from operator import attrgetter
from typing import NamedTuple

from cacheplan.errors import LogError, SettingsError
from cacheplan.planner.decision import Policy
from cacheplan.planner.settings import SettingsSource
from cacheplan.simulations.baselines import policy_named
from cacheplan.simulations.logs import Logs, Progress, replayable
from cacheplan.simulations.outline import outline_of
from cacheplan.simulations.parallel import Workers
from cacheplan.simulations.readers import Paths
from cacheplan.simulations.repeats import without_repeats
from cacheplan.simulations.replay import Result, Scenario, replay
from cacheplan.simulations.report import MAX_TIMELINES
from cacheplan.simulations.simulation import ASSUMED_MODEL, BASELINE, Simulation
from cacheplan.simulations.sweep import Setting, Sweep
from cacheplan.simulations.trace import Trace
from cacheplan.simulations.what_if import Lifetime, priced, scenario_for
from cacheplan.simulations.workloads import Workload, generate

DEFAULT_POLICIES = ("planner", "no-cache", BASELINE, "threshold")
SHARD_CALLS = 5000
"""The planner learns across the conversations of a shard. The size is fixed, so that any workers give one result."""
_TINY_CALLS = 6000
"""Summed over the policies."""
_CHARTED_THRESHOLDS = (*range(40_000, 200_000, 10_000), *range(200_000, 500_001, 50_000))


class _Shard(NamedTuple):
    traces: list[Trace]
    starts: float
    ends: float
    """Shares of the whole input."""


class _Job(NamedTuple):
    traces: list[Trace]
    scenario: Scenario
    name: str
    policy: Callable[[], Policy]
    done: float


def simulate(
    paths: Paths | None = None,
    *,
    workload: Workload | None = None,
    policies: Iterable[str] = DEFAULT_POLICIES,
    settings: SettingsSource = None,
    model: str | None = None,
    prices: Mapping[str, float] | None = None,
    lifetime: Lifetime | None = None,
    threshold: float | None = None,
    summarizer: str = "same",
    loss: str | None = None,
    idle_budget_usd: float | None = None,
    retention: bool = False,
    charts: bool = False,
    workers: int | None = None,
    dask: str | None = None,
    progress: Progress | None = None,
) -> Simulation:
    """Without `paths`, conversations are generated from `workload`. `cache-only` always runs: savings are net of it.

    `prices` are USD per million tokens. `charts` gathers what the page needs, `retention` included.
    """
    if paths is not None and workload is not None:
        raise SettingsError("give logs or describe a workload, not both")
    if threshold is not None and not 0 < threshold < float("inf"):
        raise SettingsError(f"threshold must be a positive number of tokens, not {threshold}")
    scenario = scenario_for(settings, model, lifetime, summarizer, loss, idle_budget_usd)
    scenario = replace(scenario, retention=retention or charts, timeline=charts)
    names = [policies] if isinstance(policies, str) else policies
    factories = {name: policy_named(name, lifetime == "long", threshold) for name in (*names, BASELINE)}
    given = {
        "model": model,
        "prices": dict(prices) if prices else None,
        "lifetime": lifetime,
        "threshold": threshold,
        "summarizer": None if summarizer == "same" else summarizer,
        "idle_budget_usd": scenario.settings.idle_budget_usd or None,
    }
    found = Simulation(
        scenario, {name: [] for name in factories}, {key: value for key, value in given.items() if value is not None}
    )

    def jobs(shards: Iterable[_Shard]) -> Iterator[_Job]:
        for shard in shards:
            world = priced(scenario, shard.traces, prices or {})
            found.models.update(world.model_of(trace).name for trace in shard.traces)
            if charts:
                _add_threshold_costs(found.cost_by_threshold, shard.traces, world, lifetime == "long")
            for number, (name, policy) in enumerate(factories.items(), 1):
                done = shard.starts + (shard.ends - shard.starts) * number / len(factories)
                yield _Job(shard.traces, world, name, policy, done)

    with Workers(workers, dask) as pool:
        if paths is None:
            found.workload = workload or Workload()
            batches: Iterable[list[Trace]] = [generate(found.workload)]
        else:
            batches = _logged(logs := Logs(paths, pool), found)
            found.files = len(logs.files)
        shards = _shards(batches, found.files or 1)
        first = next(shards, None)
        if first is None:
            raise LogError("the logs hold no calls to replay")
        tiny = first.ends == 1 and sum(len(trace.calls) for trace in first.traces) * len(factories) < _TINY_CALLS
        longest: dict[str, list[Result]] = {name: [] for name in factories}
        for name, results, done in pool.map(_run, jobs(chain([first], shards)), tiny):
            found.results[name] += results
            longest[name] = _keep_longest_timelines(longest[name] + results)
            if progress:
                progress(done, 1)
    return found


def _logged(logs: Logs, found: Simulation) -> Iterator[list[Trace]]:
    """Each file's conversations. What the replay leaves out or assumes is counted in `found`."""
    seen: set[Hashable] = set()
    for _, logged in logs.map(replayable):
        traces = [without_repeats(trace, seen) for trace in logged]
        for before, trace in zip(logged, traces, strict=True):
            found.repeated_calls += len(before.calls) - len(trace.calls)
            found.side_calls += len(trace.side_calls)
            found.untimed_conversations += bool(trace.calls) and not trace.timed
            found.long_lifetime_calls += sum(bool(call.usage and call.usage.write_long) for call in trace.calls)
            if not found.scenario.model and not any(call.model for call in trace.calls):
                found.assumed_model_calls += len(trace.calls)
            named = next((call.model for call in trace.calls if call.model), ASSUMED_MODEL)
            for call in trace.calls:
                call.model = call.model or named
        yield [trace for trace in traces if trace.calls]
    found.skipped_lines, found.unreadable = logs.skipped_lines, logs.unreadable


def _shards(batches: Iterable[list[Trace]], count: int) -> Iterator[_Shard]:
    traces: list[Trace] = []
    calls, starts = 0, 0.0
    for number, batch in enumerate(batches):
        for place, trace in enumerate(batch):
            if calls >= SHARD_CALLS:
                ends = (number + place / len(batch)) / count
                yield _Shard(traces, starts, ends)
                traces, calls, starts = [], 0, ends
            traces.append(trace)
            calls += len(trace.calls)
    if traces:
        yield _Shard(traces, starts, 1.0)


def _run(job: _Job) -> tuple[str, list[Result], float]:
    return job.name, list(replay(job.traces, job.scenario, job.policy)), job.done


def _add_threshold_costs(costs: dict[float, float], traces: list[Trace], scenario: Scenario, long: bool) -> None:
    sweep = Sweep([Setting(tokens, scenario.settings.keep_tokens, long) for tokens in _CHARTED_THRESHOLDS], scenario)
    for trace in traces:
        for tokens, cost_usd in zip(_CHARTED_THRESHOLDS, sweep(outline_of(trace)).cost_usd, strict=True):
            costs[tokens] = costs.get(tokens, 0.0) + float(cost_usd)


def _keep_longest_timelines(results: list[Result]) -> list[Result]:
    longest = heapq.nlargest(MAX_TIMELINES, results, key=attrgetter("calls"))
    kept = set(map(id, longest))
    for result in results:
        if id(result) not in kept:
            result.timeline = []
    return longest
