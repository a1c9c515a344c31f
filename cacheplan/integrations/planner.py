"""`Planner`: the engine, wired to a real clock, a store and specialists."""

import asyncio
import os
import time
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, Literal, Self, Unpack

from cachetools import LRUCache

from cacheplan.errors import MalformedRequestError, SettingsError
from cacheplan.integrations.background import Background
from cacheplan.integrations.bursts.shared import Bursts
from cacheplan.integrations.bursts.turn import Turn
from cacheplan.integrations.context import HINTS
from cacheplan.integrations.forking import ForkSafe
from cacheplan.integrations.genai.cache_ledger import CacheLedger
from cacheplan.integrations.guard import contained, log_failure
from cacheplan.integrations.jobs import SpecialistJobs
from cacheplan.integrations.kept_queries import KeptQueries, QueriesOf
from cacheplan.integrations.kept_rounds import KeptRounds
from cacheplan.integrations.pipeline.memory import CallMemory
from cacheplan.integrations.pipeline.servers import KnownServers
from cacheplan.integrations.runner import Deadline, EffectRunner, Services, seconds_in
from cacheplan.integrations.specialist_work import LOCAL_COMPRESSOR, Specialists, StandInSummarizer, as_summarizer
from cacheplan.integrations.stores import MemoryStore, open_store
from cacheplan.integrations.stores.records import RecordStore
from cacheplan.integrations.stores.timed import TimedStore
from cacheplan.integrations.visibility.recording import Recorder
from cacheplan.integrations.visibility.reporter import Reporter
from cacheplan.integrations.visibility.totals import Totals
from cacheplan.planner.engine import CallOptions as CallOptions
from cacheplan.planner.engine import Engine
from cacheplan.planner.plan import Observation, Plan
from cacheplan.planner.protocols import Compressor, Send, Store, Summarizer
from cacheplan.planner.request.prompt import short_hash
from cacheplan.planner.settings import SettingsSource, load_settings
from cacheplan.planner.unplanned import Unplanned
from cacheplan.providers.apis import DIALECTS, PLAIN_API, dialect_for
from cacheplan.providers.dialect import Dialect
from cacheplan.providers.plain import Json
from cacheplan.routines import Routine
from cacheplan.specialists.monitor import Monitor


class Planner(ForkSafe):
    """Plans requests and learns from their responses.

    Safe across threads and forks. One serves any number of conversations, models and tenants.
    """

    sends_its_plans = True
    """False for the planner of observe-only calls."""

    def __init__(
        self,
        *,
        settings: SettingsSource = None,
        clock: Callable[[], float] = time.time,
        store: Store | str | None = None,
        summarizer: Summarizer | Callable[[str], Any] | Literal["local"] | None = None,
        compressor: Compressor | None = None,
        monitor: Monitor | None = None,
        record: str | os.PathLike[str] | None = None,
        record_content: bool = False,
    ) -> None:
        if record_content and record is None:
            raise SettingsError("`record_content` needs `record`, the path of the file to write")
        super().__init__()
        self.settings, self.clock = load_settings(settings), clock
        shared = open_store(store, clock) if isinstance(store, str) else store
        if shared is not None and type(shared) is not MemoryStore:
            shared = TimedStore(shared)
        specialists = Specialists(compressor or LOCAL_COMPRESSOR, as_summarizer(summarizer), monitor)
        records, self._jobs = RecordStore(shared, clock, self.settings.state_ttl_seconds), SpecialistJobs(shared, clock)
        self._services = Services(records, specialists, self._jobs, self._lock)
        self._engine = Engine(
            self.settings,
            clock,
            specialists.summarizer,
            specialists.compressor.fee,
            monitor is not None,
            store is not None,
        )
        self._reporter = Reporter(None if record is None else Recorder(record, record_content))
        self._background = Background(self._engine, self._services, self._reporter)
        self._bursts = Bursts(shared, self._reporter, clock)
        self.explicit_caches = CacheLedger(self._reporter, clock)
        self.call_memory, self._queries = CallMemory(clock), KeptQueries()
        self.servers = KnownServers(clock)
        self._forgotten_at: LRUCache[str, float] = LRUCache(1000)
        self.kept_rounds = KeptRounds(self._services, clock, self.settings.state_ttl_seconds)

    def __deepcopy__(self, memo: object) -> Self:
        """A framework that copies its configuration must go on sharing the state."""
        return self

    @property
    def totals(self) -> Totals:
        """A snapshot of what this planner has done in this process."""
        return self._reporter.totals

    @cached_property
    def shadow(self) -> "Planner":
        """A planner for observe-only calls, which adds its simulated costs to this one's totals."""
        return _Shadow(self)

    def plan(self, request: Mapping[str, Any], api: str, **options: Unpack[CallOptions]) -> Plan:
        """`request` is the SDK's keywords, with the raw history; it is never modified."""
        runner, routine = self._begin(request, api, options, preview=False)
        runner.run(routine)
        self._forget_again(runner)
        if runner.late:
            with self._background.taking_over(runner) as noting:
                runner.run(noting)
        return self._planned(runner, options.get("recovery", ""))

    async def aplan(self, request: Mapping[str, Any], api: str, **options: Unpack[CallOptions]) -> Plan:
        runner, routine = self._begin(request, api, options, preview=False)
        try:
            await runner.arun(routine)
        finally:
            self._forget_again(runner)
            if runner.late:
                with self._background.taking_over(runner) as noting:
                    await runner.arun(noting)
        return self._planned(runner, options.get("recovery", ""))

    def preview(self, request: Mapping[str, Any], api: str, **options: Unpack[CallOptions]) -> Plan:
        """The decision, without spending or storing. Its `request` has only the edits already in force."""
        runner, routine = self._begin(request, api, options, preview=True)
        return runner.run(routine)

    async def apreview(self, request: Mapping[str, Any], api: str, **options: Unpack[CallOptions]) -> Plan:
        runner, routine = self._begin(request, api, options, preview=True)
        return await runner.arun(routine)

    def unplanned(self, request: Mapping[str, Any], api: str) -> Json:
        """For a request that is sent without a plan: as `without_tags`, but with this planner's store and settings."""
        runner = EffectRunner(self._services, Plan({}, api), None, Deadline())
        return runner.run(self._engine.unplanned.request(dict(request), api, self.clock()))

    def can_plan(self, request: Json, dialect: Dialect) -> bool:
        """False where the model or the parameters make a request pass through, whatever its history."""
        return self._engine.can_plan(request, dialect)

    def sending(self, plan: Plan, send: Send | None = None, timeout_seconds: float | None = None) -> Turn:
        """A block, for `with` or `async with`, to send the plan's request in. Optional.

        It first waits while another call writes the same prefix. Leave it once the response has begun. With `send`, it
        may send a pre-warm.
        """
        if timeout_seconds is None:
            timeout_seconds = seconds_in(plan.request.get("timeout"))
        return Turn(self._bursts, plan, send, timeout_seconds)

    def observe(
        self, plan: Plan, response: Any, timeout_seconds: float | None = None, queries: Mapping[str, str] | None = None
    ) -> Observation | None:
        """Learns from the response's usage. Optional, and harmless to repeat.

        `queries` has the `compression_query` of each tool call in it, by id, to keep for the request with its result.
        """
        runner = EffectRunner(self._services, plan, None, Deadline(timeout_seconds))
        return self._observed(plan, runner.run(self._observe(plan, response, queries)))

    async def aobserve(
        self, plan: Plan, response: Any, timeout_seconds: float | None = None, queries: Mapping[str, str] | None = None
    ) -> Observation | None:
        runner = EffectRunner(self._services, plan, None, Deadline(timeout_seconds))
        return self._observed(plan, await runner.arun(self._observe(plan, response, queries)))

    def prepare(self, plan: Plan, send: Send | None = None) -> None:
        """Writes the summary that `plan` deferred, or that its idle action calls for, for the next call to weigh."""
        self._background.prepare(plan, send)

    async def aprepare(self, plan: Plan, send: Send | None = None) -> None:
        await self._background.aprepare(plan, send)

    def follow_up(self, plan: Plan, send: Send, loop: asyncio.AbstractEventLoop | None = None) -> None:
        """After `observe`, runs the plan's deferred summary or idle actions in the background.

        An async `send` needs the event `loop` that it works on. It is kept until that work is done or cancelled.
        """
        self._background.follow_up(plan, send, loop)

    def run_due(self) -> None:
        """Waits for the background work that is due by `clock`, and for summaries that came late."""
        self._background.scheduler.run_due()
        self._jobs.wait()

    def forget(self, tenant: str = "") -> None:
        """Deletes all that the store and this process hold for a tenant."""
        with self._lock:
            self._forgotten_at[tenant] = time.perf_counter()
        self._delete(tenant)

    def _forget_again(self, runner: EffectRunner) -> None:
        """A plan that was under way has saved what it had read before."""
        if self._forgotten_at:
            with self._lock:
                was_overtaken = self._forgotten_at.get(runner.plan.tenant, 0.0) > runner.started
            if was_overtaken:
                runner.late.clear()
                with contained("forgetting a tenant"):
                    self._delete(runner.plan.tenant)

    def _delete(self, tenant: str) -> None:
        self._background.scheduler.cancel_all(tenant)
        self._jobs.forget(tenant)
        self.kept_rounds.forget(tenant)
        self.explicit_caches.forget(tenant)
        self._bursts.flights.forget(tenant)
        for planner in filter(None, (self, vars(self).get("shadow"))):
            with planner._lock:
                planner._engine.forget(tenant)
                planner._queries.forget(tenant)
        self._services.records.delete_tenant(tenant)

    def _begin(
        self, request: Mapping[str, Any], api: str, options: CallOptions, preview: bool
    ) -> tuple[EffectRunner, Routine[Plan]]:
        if unknown := options.keys() - CallOptions.__optional_keys__:
            raise TypeError(f"unexpected keyword(s): {', '.join(sorted(unknown))}")
        if not isinstance(request, Mapping):
            raise MalformedRequestError("request", "expected a mapping of the SDK's keywords")
        conversation = options.get("conversation")
        request = dialect_for(api if api in DIALECTS else PLAIN_API).without_generators(request)
        plan = Plan(request, api, options.get("tenant", ""), f"{short_hash(conversation)}:" if conversation else "")
        plan.account, plan.recall_round = options.get("account", ""), options.get("recall_round", 0)
        if (hints := HINTS.get()) and not options.get("hints"):
            options["hints"] = hints
        if self._queries.in_use and not options.get("queries"):
            options["queries"] = QueriesOf(self._queries, plan)
        timeout = options.get("timeout_seconds") or seconds_in(request.get("timeout"))
        deadline = Deadline(timeout, wait_seconds=self.settings.summary_wait_seconds)
        runner = EffectRunner(self._services, plan, options.get("send"), deadline)
        return runner, self._engine.plan(plan, options, preview)

    def _planned(self, runner: EffectRunner, recovery: str) -> Plan:
        plan = runner.plan
        if plan.decision and self.settings.idle_budget_usd:
            self._background.cancel_idle(plan)
        try:
            if plan.log.runs or runner.deadline.specialist_seconds:
                self._reporter.ran(plan, plan.log.runs, runner.deadline.specialist_seconds)
            self._reporter.planned(plan, time.perf_counter() - runner.started, recovery)
        except Exception as error:
            log_failure("reporting", error)
        return plan

    def _observe(self, plan: Plan, response: Any, queries: Mapping[str, str] | None) -> Routine[bool]:
        if queries:
            self._queries.keep(plan, queries)
        is_new: bool = yield from self._engine.observe(plan, response, self.sends_its_plans)
        return is_new

    def _observed(self, plan: Plan, is_new: bool) -> Observation | None:
        if is_new:
            self._bursts.note_readable(plan)
            try:
                self._reporter.observed(plan, self.clock(), self.sends_its_plans)
            except Exception as error:
                log_failure("reporting", error)
        return plan.observation


class _Shadow(Planner):
    """The planner of observe-only calls. It makes the decisions, spends nothing, and none of its requests is sent."""

    sends_its_plans = False

    def __init__(self, real: Planner) -> None:
        summarizer = real._services.specialists.summarizer
        super().__init__(
            settings=real.settings.model_copy(
                update={"background_summaries": False, "idle_budget_usd": 0.0, "defer_tools": False}
            ),
            clock=real.clock,
            summarizer=StandInSummarizer(summarizer.fee if summarizer else None),
        )
        self._services = self._services._replace(records=real._services.records, jobs=None)
        self._reporter = real._reporter
        untouched = real.settings.model_copy(update={"data_pattern": None})
        self._engine.unplanned = Unplanned(untouched, self._engine.unplanned.keyring)

    def _begin(
        self, request: Mapping[str, Any], api: str, options: CallOptions, preview: bool
    ) -> tuple[EffectRunner, Routine[Plan]]:
        runner, routine = super()._begin(request, api, options, preview)
        # Its own keys, so that a stand-in can never reach a real request.
        runner.plan.conversation = "shadow:" + runner.plan.conversation
        return runner, routine

    def _planned(self, runner: EffectRunner, recovery: str) -> Plan:
        plan = runner.plan
        if plan.source:
            plan.request = self.unplanned(plan.source.request, plan.api)
        plan.log.notes.append("observe-only: this plan is simulated, and the request is sent untouched")
        return plan


_DEFAULT: list[Planner] = []


def default_planner() -> Planner:
    """The one that `wrap` uses unless given another."""
    if not _DEFAULT:
        _DEFAULT.append(Planner())
    return _DEFAULT[0]
