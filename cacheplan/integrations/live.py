"""`Planner`: the core, wired to a real clock, a store and specialists."""

import logging
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Literal, TypedDict, Unpack

from cachetools import LRUCache

from cacheplan.cost_models.catalog import find_model
from cacheplan.cost_models.forecast import Hints
from cacheplan.errors import MalformedRequestError, RequestTooLargeError, SettingsError, UnknownModelError
from cacheplan.integrations.context import HINTS
from cacheplan.integrations.driver import LOCAL_COMPRESSOR, LOCAL_SUMMARIZER, Driver, Send
from cacheplan.integrations.records import Records
from cacheplan.integrations.stores import open_store
from cacheplan.planner.decision import LeastExpectedCost, Option, Situation, preserving
from cacheplan.planner.effects import Steps
from cacheplan.planner.engine import Occasion, Recovery, plan_call
from cacheplan.planner.experience import Experience
from cacheplan.planner.feedback import observe_call
from cacheplan.planner.horizon import Lifetime
from cacheplan.planner.idle import next_idle_action, prepare_summary, record_ping
from cacheplan.planner.plan import Observation, Plan
from cacheplan.planner.prompt import short_hash
from cacheplan.planner.protocols import Compressor, Store, Summarizer
from cacheplan.planner.reading import RequestReader
from cacheplan.planner.rendering import render
from cacheplan.planner.settings import SettingsSource, load_settings
from cacheplan.providers.apis import dialect_for
from cacheplan.providers.dialect import Host
from cacheplan.specialists.monitor import Monitor
from cacheplan.specialists.summarize_model import FunctionSummarizer

_TENANTS_REMEMBERED = 1000
_log = logging.getLogger("cacheplan")


class CallOptions(TypedDict, total=False):
    tenant: str
    """State is kept apart by tenant."""
    conversation: str
    """Optional, since conversations are recognised by their content. Keeps identical ones apart."""
    host: Host
    hints: Hints
    send: Send
    """Lets the conversation's own model write a summary. Used during this call only."""
    queries: Mapping[str, str]
    """By tool call id, the `compression_query` that the model gave."""
    strict: bool
    """False: return the best request there is instead of raising, and let the provider answer."""
    recovery: Recovery
    """Plans a request again after the provider rejected this aspect of it."""


class Planner:
    """Thread-safe. One serves any number of conversations, models and tenants."""

    def __init__(
        self,
        *,
        settings: SettingsSource = None,
        clock: Callable[[], float] = time.time,
        store: Store | str | None = None,
        summarizer: Summarizer | Callable[[str], Any] | Literal["local"] | None = None,
        compressor: Compressor | None = None,
        monitor: Monitor | None = None,
    ) -> None:
        self.settings, self.clock = load_settings(settings), clock
        self._records = Records(
            open_store(store, clock) if isinstance(store, str) else store, clock, self.settings.state_ttl_seconds
        )
        self._summarizer, self._compressor, self._monitor = (
            _as_summarizer(summarizer),
            compressor or LOCAL_COMPRESSOR,
            monitor,
        )
        self._reader = RequestReader(self.settings)
        self._experience: LRUCache[str, Experience] = LRUCache(_TENANTS_REMEMBERED)
        self._unknown_models: LRUCache[str, bool] = LRUCache(1000)
        self._lock = threading.RLock()

    def plan(self, request: Mapping[str, Any], api: str, **options: Unpack[CallOptions]) -> Plan:
        """`request` is the SDK's keywords, with the raw history; it is never modified."""
        driver, steps = self._planning(request, api, options, preview=False)
        return driver.run(steps)

    async def aplan(self, request: Mapping[str, Any], api: str, **options: Unpack[CallOptions]) -> Plan:
        driver, steps = self._planning(request, api, options, preview=False)
        return await driver.arun(steps)

    def preview(self, request: Mapping[str, Any], api: str, **options: Unpack[CallOptions]) -> Plan:
        """The decision, without spending or storing. Its `request` has only the edits already in force."""
        driver, steps = self._planning(request, api, options, preview=True)
        return driver.run(steps)

    def observe(self, plan: Plan, response: Any) -> Observation | None:
        """Learns from the response's usage. Optional, and harmless to repeat."""
        return self._driver(plan).run(self._observing(plan, response))

    async def aobserve(self, plan: Plan, response: Any) -> Observation | None:
        return await self._driver(plan).arun(self._observing(plan, response))

    def prepare(self, plan: Plan, send: Send | None = None) -> None:
        """Writes the summary that `plan` deferred, or that its idle action calls for, for the next call to weigh."""
        self._driver(plan, send).run(self._preparing(plan))

    async def aprepare(self, plan: Plan, send: Send | None = None) -> None:
        await self._driver(plan, send).arun(self._preparing(plan))

    def pinged(self, plan: Plan, response: Any) -> None:
        """Books a keep-alive ping of `plan`'s request, and sets `plan.idle` to the next action."""
        self._driver(plan).run(self._pinging(plan, response))

    def forget(self, tenant: str = "") -> None:
        """Deletes all that the store and this process hold for a tenant."""
        with self._lock:
            self._reader.forget(tenant)
            self._experience.pop(tenant, None)
        self._records.delete_tenant(tenant)

    def _driver(self, plan: Plan, send: Send | None = None) -> Driver:
        return Driver(plan, self._records, self._lock, self._compressor, self._summarizer, self._monitor, send)

    def _planning(
        self, request: Mapping[str, Any], api: str, options: CallOptions, preview: bool
    ) -> tuple[Driver, Steps[Plan]]:
        if unknown := options.keys() - CallOptions.__optional_keys__:
            raise TypeError(f"unexpected keyword(s): {', '.join(sorted(unknown))}")
        if not isinstance(request, Mapping):
            raise MalformedRequestError("request", "expected a mapping of the SDK's keywords")
        # A generator can be read only once, and the request must still be whole if it passes through.
        whole = {key: list(value) if isinstance(value, Iterator) else value for key, value in request.items()}
        conversation = options.get("conversation")
        plan = Plan(whole, api, options.get("tenant", ""), f"{short_hash(conversation)}:" if conversation else "")
        return self._driver(plan, options.get("send")), self._failing_open(plan, options, preview)

    def _failing_open(self, plan: Plan, options: CallOptions, preview: bool) -> Steps[Plan]:
        request = plan.request
        for cautious in (False, True):
            try:
                yield from self._steps(plan, request, options, preview, cautious)
                return plan
            except (MalformedRequestError, RequestTooLargeError) as error:
                if options.get("strict", True):
                    raise
                plan.ledger.notes.append(f"not planned: {error}")
                break
            except Exception as error:
                _log.warning(
                    "planning failed (%s); the call goes ahead",
                    type(error).__name__,
                    exc_info=_log.isEnabledFor(logging.DEBUG),
                )
                plan.ledger.notes.append(f"planning failed ({type(error).__name__}); no new edit was made")
        plan.request, plan.source, plan.outcome = request, None, None
        return plan

    def _steps(
        self, plan: Plan, request: dict[str, Any], options: CallOptions, preview: bool, cautious: bool
    ) -> Steps[None]:
        dialect, now, notes = dialect_for(plan.api, options.get("host", "direct")), self.clock(), plan.ledger.notes
        name, extra = request.get("model"), request.get("extra_body")
        extra = extra if isinstance(extra, Mapping) else {}
        if held := dialect.held_by_server({**request, **extra}):
            notes.append(f"the history is held on the server (`{held}`), so it is left alone")
            return
        if not isinstance(name, str) or not name:
            raise MalformedRequestError("model", "expected the name of a model")
        try:
            model = find_model(name, self.settings.models, now)
        except UnknownModelError as error:
            dialect.split(request)
            if name not in self._unknown_models:
                self._unknown_models[name] = True
                _log.warning("%s Until then its requests pass through unchanged.", error)
            notes.append(str(error))
            return
        if not dialect.can_cache(model) or extra.keys() & {dialect.history_key, dialect.system_key, "tools", "model"}:
            notes.append("this request does not reach the model's cache in a way that can be planned")
            return

        experience = self._experience.get(plan.tenant) or self._experience.setdefault(
            plan.tenant, Experience(self.settings)
        )
        summarizer = self._summarizer
        occasion = Occasion(
            self.settings,
            experience,
            now,
            options.get("hints") or HINTS.get() or Hints(),
            _Preserve() if cautious else LeastExpectedCost(),
            summarizer is not None or "send" in options,
            summarizer.fee if summarizer else None,
            self._compressor.fee,
            self._monitor is not None and not cautious,
            preview,
            options.get("recovery", ""),
        )
        source = plan.source = yield from self._reader.read(request, dialect, model, plan.tenant, occasion, plan.ledger)
        if source.fault and options.get("strict", True):
            raise source.fault
        source.prompt.queries = options.get("queries") or {}
        source.prompt.compacts &= summarizer is None
        outcome = yield from plan_call(source.prompt, occasion, plan.ledger)
        if outcome.too_large and options.get("strict", True):
            raise RequestTooLargeError(
                f"the request needs about {outcome.view.size:,.0f} tokens, and no edit brings it within the "
                f"{source.prompt.limit:,.0f} tokens and {dialect.max_bytes:,} bytes that {model.name} has room for"
            )
        planned = render(
            source, outcome.view, [(at, point.long) for at, point in outcome.marks], outcome.notes_by_position
        )
        if now >= experience.of(model).markers_refused_until and outcome.view.size >= 0.7 * model.cache.min_tokens:
            dialect.finish(planned, model)
        plan.request, plan.outcome, plan.experience = planned, outcome, experience

    def _observing(self, plan: Plan, response: Any) -> Steps[Observation | None]:
        if plan.observation or plan.source is None or plan.outcome is None or plan.experience is None:
            return plan.observation
        passes = plan.source.dialect.billed(response)
        if not passes or not passes[0].prompt:
            return None
        cost_usd = sum(plan.source.prompt.model.prices.cost(usage) for usage in passes)
        plan.observation = Observation(passes[0], cost_usd, not plan.source.dialect.reply(response).calls_tool)
        yield from observe_call(plan.outcome, passes[0], plan.experience)
        self._schedule_idle(plan, plan.outcome.step.at)
        return plan.observation

    def _preparing(self, plan: Plan) -> Steps[None]:
        if plan.outcome is not None and plan.experience is not None:
            plan.idle = None
            ledger = yield from prepare_summary(plan.outcome, plan.experience, self.clock())
            plan.ledger.runs += ledger.runs
            plan.ledger.notes += ledger.notes

    def _pinging(self, plan: Plan, response: Any) -> Steps[None]:
        if plan.source is not None and plan.outcome is not None and plan.experience is not None and plan.idle:
            billed = sum(plan.source.prompt.model.prices.cost(usage) for usage in plan.source.dialect.billed(response))
            plan.idle_spent_usd += billed or plan.idle.cost_usd
            started = min(plan.idle.at, self.clock())
            yield from record_ping(plan.outcome, plan.experience, started)
            self._schedule_idle(plan, started)

    def _schedule_idle(self, plan: Plan, renewed_at: float) -> None:
        budget, plan.idle = self.settings.idle_budget_usd - plan.idle_spent_usd, None
        if budget > 0 and plan.outcome and plan.experience and plan.observation:
            plan.idle = next_idle_action(
                plan.outcome, plan.experience, plan.observation.person_next, renewed_at, budget
            )


_DEFAULT: list[Planner] = []


def default_planner() -> Planner:
    """The one that `wrap` uses unless given another."""
    if not _DEFAULT:
        _DEFAULT.append(Planner())
    return _DEFAULT[0]


class _Preserve:
    """Stands in when the decision itself has failed."""

    def options(self, situation: Situation) -> Sequence[Option]:
        return [Option(preserving(situation), Lifetime.SHORT)]


def _as_summarizer(given: Any) -> Summarizer | None:
    if given is None or hasattr(given, "summarize"):
        summarizer: Summarizer | None = given
        return summarizer
    if given == "local":
        return LOCAL_SUMMARIZER
    if callable(given):
        return FunctionSummarizer(given)
    raise SettingsError('`summarizer` must be "local", a function from a prompt to its answer, or a Summarizer')
