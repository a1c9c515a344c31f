"""CPU time of calls, and how it is printed."""

import gc
import statistics
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from benchmarks.messages import MODELS
from benchmarks.speed.conversations import WINDOW
from cacheplan import Planner

Table: TypeAlias = Iterator[Sequence[str]]
"""A heading, then rows."""


class Scale(NamedTuple):
    sizes: Sequence[int] = (10_000, 100_000, 1_000_000)
    calls: int = 33
    """Of each conversation. The first `WARM_UP` are not counted."""
    traces: Path | None = None
    long_run: int = 5000
    """The calls of a long conversation."""

    @property
    def headings(self) -> list[str]:
        return [f"{size // 1000:,}k" for size in self.sizes]


WARM_UP = 2


def planner(store: str | None = None, more_models: Sequence[str] = (), **settings: Any) -> Planner:
    """With wide windows."""
    models = {name: {"window": WINDOW} for name in (*MODELS.values(), *more_models)}
    return Planner(store=store, settings={"models": models} | settings)


def timed(call: Callable[[], object], clock: Callable[[], float] = time.process_time) -> float:
    """Milliseconds."""
    started = clock()
    call()
    return 1000 * (clock() - started)


def each_timed(call: Callable[[Any], object], inputs: Iterable[Any]) -> list[float]:
    gc.collect()
    return [timed(partial(call, one)) for one in inputs]


def usual(times: Sequence[float]) -> float:
    return statistics.median(times[WARM_UP:])


def shown(milliseconds: float) -> str:
    return f"{milliseconds:.2f}" if milliseconds < 10 else f"{milliseconds:,.0f}"
