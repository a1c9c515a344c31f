"""What an application tells wrapped calls, and learns from them, without changing the calls themselves."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace

from cacheplan.cost_models.forecast import Hints
from cacheplan.planner.plan import Plan

HINTS: ContextVar[Hints | None] = ContextVar("cacheplan_hints", default=None)
LAST_PLAN: ContextVar[Plan | None] = ContextVar("cacheplan_last_plan", default=None)


@contextmanager
def hints(
    *, calls_left: int | None = None, last_call: bool | None = None, unattended: bool | None = None
) -> Iterator[None]:
    """Applies to calls that this thread or task plans inside the block. An inner block adds to an outer one."""
    outer = HINTS.get() or Hints()
    token = HINTS.set(
        replace(
            outer,
            calls_left=outer.calls_left if calls_left is None else calls_left,
            last_call=outer.last_call if last_call is None else last_call,
            unattended=outer.unattended if unattended is None else unattended,
        )
    )
    try:
        yield
    finally:
        HINTS.reset(token)


def last_plan() -> Plan | None:
    """The plan of the latest wrapped call in this thread or task."""
    return LAST_PLAN.get()
