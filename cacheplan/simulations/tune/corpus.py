"""What `tune` keeps of the logs: every conversation's sizes, the bill, and the text of a sample."""

import heapq
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from random import Random

from cacheplan.cost_models.models import Model
from cacheplan.simulations.parallel import WorkerPool, shards
from cacheplan.simulations.replay.recorded import Comparison, paid_for
from cacheplan.simulations.replay.replayer import ReplayResult, Scenario, replay, replay_as_run
from cacheplan.simulations.replay.sizes import TraceSizes, sizes_of
from cacheplan.simulations.replay.sweep import Sweep, SweepResult
from cacheplan.simulations.trace import Trace

MIN_CONVERSATIONS = 10
SAMPLE_CALLS = 10_000
"""What has to be replayed call by call gets a random sample of large logs."""
_SWEEP_SHARD_CALLS = 1000
_TINY_CALLS = 3000


@dataclass
class Corpus:
    """Some logs, as `tune` needs them."""

    scenario: Scenario
    sizes: list[TraceSizes] = field(default_factory=list)
    calls: int = 0
    bill: Comparison = field(default_factory=Comparison)
    """Of all the conversations. Nothing in it is simulated."""
    unrelated: list[ReplayResult] = field(default_factory=list)
    unrelated_as_run: list[Comparison] = field(default_factory=list)
    """Of the calls that are no conversation, which cost the same under every setting."""
    _drawn: list[tuple[float, int, Trace]] = field(default_factory=list)

    @property
    def tiny(self) -> bool:
        return self.calls < _TINY_CALLS

    def gather(self, logged: Iterable[tuple[Trace, float]], report: Callable[[float], None]) -> Iterator[Trace]:
        """Yields the conversations."""
        scenario, random, drawn_calls, least = self.scenario, Random(0), 0, 0.0
        for trace, done in logged:
            report(done)
            if not trace.is_conversation:
                self.unrelated += replay([trace], self.scenario)
                self.unrelated_as_run += (result.comparison for result in replay_as_run([trace], self.scenario))
                continue
            if (lot := random.random()) > least:
                heapq.heappush(self._drawn, (lot, len(self.sizes), trace))
                drawn_calls += len(trace.calls)
            while drawn_calls > SAMPLE_CALLS and len(self._drawn) > MIN_CONVERSATIONS:
                least, _, dropped = heapq.heappop(self._drawn)
                drawn_calls -= len(dropped.calls)
            self.sizes.append(sizes_of(trace))
            for call in trace.calls[scenario.first_counted(call.started for call in trace.calls) :]:
                self.calls += 1
                if scenario.pricer and (paid := paid_for(call, scenario.pricer)):
                    self.bill.add(call, scenario.period, paid.usd, 0.0)
            yield trace

    def models(self) -> list[Model]:
        """That of the most conversations first."""
        return [self.scenario.model_for(name) for name, _ in Counter(one.model for one in self.sizes).most_common()]

    def sample(self) -> dict[int, Trace]:
        """By number, ascending."""
        return dict(sorted((number, trace) for _, number, trace in self._drawn))

    def swept(self, sweep: Sweep, pool: WorkerPool) -> Iterator[SweepResult]:
        sharded = shards(self.sizes, lambda uncut: len(uncut.tokens), _SWEEP_SHARD_CALLS)
        for answers in pool.map(partial(_sweep_all, sweep), sharded, self.tiny):
            yield from answers


def _sweep_all(sweep: Sweep, sizes: list[TraceSizes]) -> list[SweepResult]:
    return list(map(sweep, sizes))
