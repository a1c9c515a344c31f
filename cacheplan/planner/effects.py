"""What the planner asks its runner to do. The answer is sent back in; a specialist's failure is thrown in."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias, TypeVar, cast

from cacheplan.planner.protocols import CompressJob, SummaryJob
from cacheplan.planner.request.prompt import PromptView
from cacheplan.planner.state.records import Layout, Record
from cacheplan.providers.blocks import Block
from cacheplan.routines import Routine as Routine
from cacheplan.routines import T as T

Scope: TypeAlias = Literal["conversation", "tenant", "account"]
"""Who shares a record: the calls with one `conversation` keyword, a tenant, or all of a credential's tenants.

A record of the last kind must hold no text."""


class Load(NamedTuple):
    """Reads records from the store. The answer is a record or None for each key."""

    keys: Sequence[str]
    scope: Scope = "conversation"


class Save(NamedTuple):
    """Writes a record to the store. With `if_absent`, the answer is the record that was there first, if any."""

    key: str
    record: Record
    if_absent: bool = False
    scope: Scope = "conversation"


class Forget(NamedTuple):
    """Deletes records from the store."""

    keys: Sequence[str]
    scope: Scope = "conversation"


class Compress(NamedTuple):
    """Runs the compressor. The answer is a `Compressed`."""

    job: CompressJob
    local: bool


class Summarize(NamedTuple):
    """Runs the summarizer. The answer is a `Summary` or a `NativeSummary`; `LateError` means that it goes on."""

    job: SummaryJob
    route: str
    view: PromptView
    end: int
    """On the cached and native routes, the request is `view` up to here, marked at `reads`."""
    reads: Sequence[int]
    tokens: float
    """The size of what the summarizer reads."""
    notes: Mapping[int, str]
    as_layout: Callable[[Any], Layout]
    """Checks the answer and makes a record of it, for a runner that gets it after the call has gone on."""


class NativeSummary(NamedTuple):
    """A summary that the provider wrote itself, as messages that only it can read."""

    messages: Sequence[dict[str, Any]]
    tokens: float
    cost_usd: float


class Watch(NamedTuple):
    """Runs the loop monitor. The answer is its label or None, and what it cost."""

    blocks: Sequence[Block]
    previous: str


class GiveWay(NamedTuple):
    """A point in long work at which other calls, and the event loop, may have their turn."""


Effect: TypeAlias = Load | Save | Forget | Compress | Summarize | Watch | GiveWay
Item = TypeVar("Item")
_ITEMS_AT_A_TIME = 8


def paced(function: Callable[[Item], T], items: Iterable[Item]) -> Routine[list[T]]:
    """Like `map`, for a list that may be long."""
    results = []
    for count, item in enumerate(items, 1):
        results.append(function(item))
        if not count % _ITEMS_AT_A_TIME:
            yield GiveWay()
    return results


def read_only(routine: Routine[T]) -> Routine[T]:
    """The same routine, with what it would store or forget left undone."""
    answer = None
    while True:
        try:
            effect = routine.send(answer)
        except StopIteration as done:
            return cast(T, done.value)
        if isinstance(effect, Save) and effect.if_absent:
            (answer,) = yield Load([effect.key], effect.scope)
        elif isinstance(effect, Save | Forget):
            answer = None
        else:
            answer = yield effect
