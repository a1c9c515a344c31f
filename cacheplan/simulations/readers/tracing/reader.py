"""The base of the readers whose records are observations."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

from cacheplan.cost_models.terms import implied_by
from cacheplan.errors import MalformedRequestError
from cacheplan.providers.usage import Receipt
from cacheplan.simulations.readers.formats import Reader
from cacheplan.simulations.readers.messages import Exchange
from cacheplan.simulations.readers.textless import CallCounts, textless_traces
from cacheplan.simulations.readers.threads import Threads
from cacheplan.simulations.readers.tracing.observations import Observation, Role, counted_once
from cacheplan.simulations.readers.tracing.sessions import session_traces
from cacheplan.simulations.trace import Trace


class TracingReader(Reader):
    """Collects a file's observations, then sorts its calls into conversations by their requests or their counts."""

    is_stream = True

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._observations: dict[tuple[str, str], Observation] = {}

    def keep(self, observation: Observation) -> None:
        if observation.role == Role.CALL and (usage := observation.usage) and usage.output and not usage.prompt:
            self.warn("a call in {} has an output count but no input count.", [self.line])
        key = observation.trace, observation.id or f"#{len(self._observations)}"
        if earlier := self._observations.get(key):
            observation.complete_from(earlier)
        self._observations[key] = observation

    def traces(self) -> Sequence[Trace]:
        calls = sorted(counted_once(self._observations), key=lambda call: call.time or 0)
        threads = Threads(self.name, self.format)
        sessions: dict[str | None, list[CallCounts]] = {}
        per_trace = Counter(call.trace for call in calls)
        for call in calls:
            # Where each call has a trace id of its own, the ids say nothing.
            session = call.session or (call.trace if per_trace[call.trace] > 1 else "")
            if not _threaded(call, threads, session):
                sessions.setdefault(session if call.role == Role.CALL else None, []).append(_counts(call))
        # Many tools leave out a count of zero, so one call's cache counts vouch for its model's other calls.
        recorded = {call.model for call in calls if call.has_cache_counts}
        is_table = calls and len(sessions.get("", ())) == len(calls)
        if is_table and len({call.model in recorded for call in calls}) == 1:
            return textless_traces(self.name, self.format, sessions[""], bool(recorded))  # which is audited by columns
        traces = threads.traces() + session_traces(self.name, self.format, sessions)
        for trace in traces:
            trace.cache_recorded &= any(call.model in recorded for call in trace.calls)
        return traces


def _threaded(call: Observation, threads: Threads, session: str) -> bool:
    if call.request:
        exchange = Exchange(*call.request, call.reply, call.time, call.model, _id(call), _receipt(call))
        exchange = exchange._replace(reasoning_tokens=call.reasoning_tokens, project=call.project, user=call.user)
        with suppress(MalformedRequestError, TypeError):
            threads.add(exchange, session=session)
            return True
    return False


def _counts(call: Observation) -> CallCounts:
    counts = CallCounts(call.time, call.model, call.usage, call.usage.prompt if call.usage else 0, id=_id(call))
    counts.receipt = _receipt(call) if call.usage else None
    counts.project, counts.user, counts.requests = call.project, call.user, int(call.is_call)
    return counts


def _id(call: Observation) -> str:
    return call.response_id or (call.id and f"{call.trace}:{call.id}")


def _receipt(call: Observation) -> Receipt:
    return call.receipt._replace(terms=implied_by(call.model.lower(), call.receipt.terms))
