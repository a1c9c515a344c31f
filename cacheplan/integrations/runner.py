"""Performs the engine's effects for one call, synchronously or not, within the time that the call can spare."""

import asyncio
import threading
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, wait
from contextvars import copy_context
from dataclasses import dataclass, field
from functools import partial
from math import inf
from typing import Any, NamedTuple

from cacheplan.errors import LateError, SpecialistError
from cacheplan.integrations.jobs import LONGEST_JOB_SECONDS, SpecialistJob, SpecialistJobs
from cacheplan.integrations.specialist_work import Specialists, Work, inputs_digest
from cacheplan.integrations.stores.records import RecordStore
from cacheplan.integrations.stores.timed import STORE_SECONDS
from cacheplan.planner.effects import Compress, Effect, Forget, GiveWay, Load, Save, Summarize, Watch
from cacheplan.planner.plan import Plan
from cacheplan.planner.protocols import Send
from cacheplan.routines import Routine, T, arun, run
from cacheplan.specialists.steps import TIMEOUT_SECONDS
from cacheplan.threads import in_thread, is_on_asyncio, wait_async

_SHARE, _SHARE_IF_REFUSED = 0.2, 0.5
# An async call may be under `asyncio.wait_for`, whose limit we cannot see.
_ASYNC_SECONDS = 0.2
_STORE_SECONDS, _ASYNC_STORE_SECONDS = 2.0, 0.5
_TURN_SECONDS, _ASYNC_TURN_SECONDS = 0.02, 0.002
"""How long one call works before it gives way. A thread that does so may lose its processor, so it does it less."""


def seconds_in(timeout: Any) -> float | None:
    """Of a number or an HTTP client's `Timeout`. None for no limit."""
    seconds = getattr(timeout, "read", timeout)
    return float(seconds) if isinstance(seconds, int | float) and seconds > 0 else None


@dataclass(slots=True)
class Deadline:
    """How long a call may wait for specialists and for the store, so that the caller's own deadline holds."""

    timeout_seconds: float | None = None
    is_async: bool = False
    wait_seconds: float | None = None
    """The user's own limit on waiting for specialists."""
    specialist_seconds: float = 0.0
    store_seconds: float = 0.0
    """Both are what has been spent."""

    def for_specialist(self, refused: bool) -> float:
        """`refused`: the bare call would fail, so waiting cannot make it worse."""
        limit = self.wait_seconds
        if limit is None:
            most = _ASYNC_SECONDS if self.is_async and not refused else TIMEOUT_SECONDS
            limit = min((self.timeout_seconds or inf) * (_SHARE_IF_REFUSED if refused else _SHARE), most)
        return max(limit - self.specialist_seconds, 0.0)

    def for_store(self) -> float:
        """For one operation."""
        left = (self.timeout_seconds or inf) * _SHARE - self.store_seconds
        return max(min(left, _ASYNC_STORE_SECONDS if self.is_async else _STORE_SECONDS), 0.0)


class Services(NamedTuple):
    """What performs the effects of all of one planner's calls."""

    records: RecordStore
    specialists: Specialists
    jobs: SpecialistJobs | None
    """None where every specialist is a stand-in."""
    lock: threading.Lock
    """Held while the engine's own code runs, since that updates what it has learned, and never across I/O."""


@dataclass(slots=True)
class EffectRunner:
    """Runs a routine of the engine for one plan: it loads and saves records, and calls specialists."""

    services: Services
    plan: Plan
    send: Send | None = None
    deadline: Deadline = field(default_factory=lambda: Deadline(wait_seconds=2 * LONGEST_JOB_SECONDS))
    """By default, that of work which no call waits for."""
    started: float = field(default_factory=time.perf_counter)
    late: list[tuple[Effect, SpecialistJob]] = field(default_factory=list)
    """The jobs that the call went on without."""
    _cancelled: asyncio.CancelledError | None = None
    _gave_way_at: float = field(default_factory=time.perf_counter)

    def run(self, routine: Routine[T]) -> T:
        return run(routine, self._perform, self.services.lock)

    async def arun(self, routine: Routine[T]) -> T:
        self.deadline.is_async, self._cancelled = True, None
        try:
            return await arun(routine, self._aperform, self.services.lock)
        finally:
            if self._cancelled:
                raise self._cancelled

    def _perform(self, effect: Effect) -> Any:
        began = time.perf_counter()
        if isinstance(effect, GiveWay):
            if began - self._gave_way_at > _TURN_SECONDS:
                time.sleep(0)  # a thread that waits for the planner's lock gets it
                self._gave_way_at = time.perf_counter()
            return None
        try:
            if isinstance(effect, Load | Save | Forget):
                return self._store_operation(effect)()
            work = self.services.specialists.work_for(effect, self.plan, self.send, self._patience)
            if not (work.paid and self.services.jobs):
                return work.run()
            job = self._start(effect, self.services.jobs, partial(in_thread, work.run))
            wait([job.answer], self._patience)
            return self._answer(effect, job)
        finally:
            self._spend(effect, began)

    async def _aperform(self, effect: Effect) -> Any:
        began = time.perf_counter()
        if isinstance(effect, GiveWay):
            if began - self._gave_way_at > _ASYNC_TURN_SECONDS and is_on_asyncio():
                await self._even_if_cancelled(asyncio.sleep(0))
                self._gave_way_at = time.perf_counter()
            return None
        try:
            if isinstance(effect, Load | Save | Forget):
                operation = self._store_operation(effect)
                return await asyncio.to_thread(operation) if self.services.records.may_block else operation()
            work = self.services.specialists.work_for(effect, self.plan, self.send, self._patience)
            if work.is_local and is_on_asyncio():
                done = in_thread(work.run)
                while not done.done():
                    await self._even_if_cancelled(wait_async(done, LONGEST_JOB_SECONDS))
                return done.result()
            if not (work.paid and self.services.jobs):
                return await work.arun()
            job = self._start(effect, self.services.jobs, partial(_on_loop, work, asyncio.get_running_loop()))
            await wait_async(job.answer, self._patience)
            return self._answer(effect, job)
        except asyncio.CancelledError as error:
            if self._cancelled or not isinstance(effect, Compress | Summarize):
                raise
            # The plan is finished and saved, or a deadline shorter than our wait would end every retry too.
            self._cancelled, self.deadline.wait_seconds = error, 0.0
            raise LateError("the call was cancelled") from None
        finally:
            self._spend(effect, began)

    async def _even_if_cancelled(self, waiting: Awaitable[None]) -> None:
        """Our own work is finished and saved first, or a deadline shorter than it would end every retry too."""
        try:
            await waiting
        except asyncio.CancelledError as error:
            self._cancelled, self.deadline.wait_seconds = error, 0.0

    def _store_operation(self, effect: Load | Save | Forget) -> Callable[[], Any]:
        plan, records, notes = self.plan, self.services.records, self.plan.log.notes
        tenant = plan.account if effect.scope == "account" else plan.tenant
        scope = plan.conversation if effect.scope == "conversation" else ""
        operation: Callable[[], Any]
        if isinstance(effect, Save):
            operation = partial(records.save, tenant, scope + effect.key, effect.record, effect.if_absent, notes)
        else:
            keys = [scope + key for key in effect.keys]
            operation = partial(records.load if isinstance(effect, Load) else records.delete, tenant, keys, notes)
        if not records.may_block:
            return operation
        context = copy_context()
        context.run(STORE_SECONDS.set, self.deadline.for_store())
        return partial(context.run, operation)

    @property
    def _patience(self) -> float:
        return self.deadline.for_specialist(self.plan.log.refused)

    def _start(
        self, effect: Compress | Summarize | Watch, jobs: SpecialistJobs, begin: Callable[[], Future[Any]]
    ) -> SpecialistJob:
        key = inputs_digest(effect)
        job = jobs.start(self.plan.tenant, key and self.plan.conversation + key, begin)
        self.late.append((effect, job))
        return job

    def _answer(self, effect: Effect, job: SpecialistJob) -> Any:
        if job.answer.done():
            self.late.pop()
            return job.answer.result()
        if isinstance(effect, Watch):
            return None, 0.0
        raise LateError("it did not answer in time")

    def _spend(self, effect: Effect, began: float) -> None:
        if isinstance(effect, Compress | Summarize | Watch):
            self.deadline.specialist_seconds += time.perf_counter() - began
        else:
            self.deadline.store_seconds += time.perf_counter() - began


def _on_loop(work: Work, loop: asyncio.AbstractEventLoop) -> Future[Any]:
    """An async client's connections work only on the loop that opened them."""
    if loop.is_closed():
        raise SpecialistError("its event loop was stopped")
    return asyncio.run_coroutine_threadsafe(work.arun(), loop)
