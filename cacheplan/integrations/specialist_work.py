"""Turns an effect that needs a specialist into a call of the right one, and builds the request for a summary."""

import re
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from inspect import isawaitable
from typing import Any, NamedTuple

from cacheplan.errors import SettingsError, SpecialistError
from cacheplan.planner.effects import Compress, NativeSummary, Summarize, Watch
from cacheplan.planner.plan import Plan
from cacheplan.planner.protocols import SUMMARY_INSTRUCTION, Compressor, Fee, Send, Summarizer, Summary, SummaryJob
from cacheplan.planner.request.prompt import short_hash
from cacheplan.planner.request.reader import ParsedRequest
from cacheplan.planner.request.writer import render
from cacheplan.providers.native_edits import NativeEdits
from cacheplan.providers.plain import Json, to_plain
from cacheplan.providers.tokens import estimate_tokens
from cacheplan.providers.usage import cost_usd
from cacheplan.specialists.compress_local import LocalCompressor
from cacheplan.specialists.monitor import Monitor
from cacheplan.specialists.steps import TIMEOUT_SECONDS
from cacheplan.specialists.summarize_local import LocalSummarizer
from cacheplan.specialists.summarize_model import FunctionSummarizer, ModelSummarizer

LOCAL_COMPRESSOR, LOCAL_SUMMARIZER = LocalCompressor(), LocalSummarizer()
_WORDS_PER_TOKEN = 0.55
_THINKING_ROOM_TOKENS = 6000
_INSTRUCTION_TOKENS = 200
_HOSTED_ONLY = re.compile(r"claude|gpt-(?!oss)|^o\d|gemini|grok")
_LEAST_SUMMARY_SECONDS = 0.5
_STAND_IN = "This text stands in for a summary that was never written. "


class Work(NamedTuple):
    """One call of a specialist, in its sync and async forms."""

    call: Callable[[], Any]
    acall: Callable[[], Any]
    read: Callable[[Any], Any] = lambda answer: answer
    """Makes the effect's answer of the specialist's."""
    paid: bool = False
    """It may be slow or cost money, so it runs as a job, which the call need not wait for."""
    is_local: bool = False
    """It is all computing, and may be long, so it must not run on an event loop."""

    def run(self) -> Any:
        return self.read(self.call())

    async def arun(self) -> Any:
        answer = self.acall()
        return self.read(await answer if isawaitable(answer) else answer)


class Specialists(NamedTuple):
    """The compressor, summarizer and monitor that a planner was given."""

    compressor: Compressor
    summarizer: Summarizer | None
    monitor: Monitor | None

    def work_for(self, effect: Compress | Summarize | Watch, plan: Plan, send: Send | None, seconds: float) -> Work:
        """`seconds` is how long the call can wait for it."""
        if isinstance(effect, Compress):
            compressor = LOCAL_COMPRESSOR if effect.local else self.compressor
            # Unlike a summary, a late compression is of no use to a later call.
            if compressor is not LOCAL_COMPRESSOR and compressor.fee.seconds >= seconds:
                plan.log.notes.append("the call cannot wait for the compressor, so the local one is used")
                compressor = LOCAL_COMPRESSOR
            paid = type(compressor) is not LocalCompressor
            calls = partial(compressor.compress, effect.job), partial(compressor.acompress, effect.job)
            return Work(*calls, paid=paid, is_local=not paid)
        if isinstance(effect, Summarize):
            assert plan.source is not None
            return self._summary(effect, plan.source, send, seconds)
        assert self.monitor is not None
        return Work(
            partial(self.monitor.check, *effect),
            partial(self.monitor.acheck, *effect),
            lambda verdict: (verdict.label, verdict.cost_usd),
            paid=getattr(self.monitor, "_classifier", True) is not None,
        )

    def _summary(self, effect: Summarize, source: ParsedRequest, send: Send | None, seconds: float) -> Work:
        job, dialect, prompt = effect.job, source.dialect, source.prompt
        summarizer = LOCAL_SUMMARIZER if effect.route == "local" else self.summarizer
        if summarizer is None:
            if send is None:
                raise SpecialistError("there is no summarizer")
            if _may_have_one_slot(source):
                send = _ending_within(seconds, send)
            name, fresh = dialect.model_name(source.request), partial(dialect.fresh_request, source.request)
            model = replace(prompt.model, window=int(min(prompt.model.window, prompt.learned_window)))
            summarizer = ModelSummarizer.same_model(send, dialect.api, model, name, fresh)
        if effect.route in ("cached", "native"):
            request = render(source, effect.view, [(at, False) for at in effect.reads], effect.notes, effect.end)
            dialect.finish(request, prompt.model)
            free = (
                min(dialect.window(request, prompt.model), prompt.learned_window)
                - effect.tokens * 1.02
                - _INSTRUCTION_TOKENS
            )
            room = max(free, job.max_tokens)
            request = dialect.side_request(
                dialect.own_request(request),
                int(min(2 * job.max_tokens * effect.view.scale + _THINKING_ROOM_TOKENS, room)),
            )
            if effect.route == "native" and send is not None and (native := dialect.native_edits):
                ask = partial(send, native.compaction_request(request))
                return Work(ask, ask, partial(_native_summary, source, native), paid=True)
            instruction = SUMMARY_INSTRUCTION.format(words=int(job.max_tokens * _WORDS_PER_TOKEN))
            job = replace(job, cached_request=dialect.summary_request(request, instruction))
        paid = type(summarizer) is not LocalSummarizer
        return Work(
            partial(summarizer.summarize, job), partial(summarizer.asummarize, job), paid=paid, is_local=not paid
        )


def _may_have_one_slot(source: ParsedRequest) -> bool:
    """A server such as llama.cpp answers one request at a time, so the caller's would queue behind a late summary."""
    dialect = source.dialect
    is_vendors = dialect.host in ("bedrock", "vertex", "azure", "openrouter") or (
        dialect.host == "direct" and dialect.api != "anthropic"
    )
    return not (is_vendors or _HOSTED_ONLY.search(source.prompt.model.name))


def _ending_within(seconds: float, send: Send) -> Send:
    """The same `send`, whose requests all time out by then. A server stops writing when the connection closes."""
    if seconds < _LEAST_SUMMARY_SECONDS:
        raise SpecialistError(
            "this server may not take two requests at once; set `summary_wait_seconds` to wait for it"
        )
    until = time.monotonic() + min(seconds, TIMEOUT_SECONDS)

    def timed(request: Json) -> Any:
        if (left := until - time.monotonic()) <= 0:
            raise SpecialistError("it did not answer in time")
        return send({**request, "timeout": left})

    return timed


def inputs_digest(effect: Compress | Summarize | Watch) -> str:
    """A digest of all that an edit's specialist is given."""
    if isinstance(effect, Summarize):
        job, view = effect.job, effect.view
        prompt, seen = view.prompt, max(len(job.blocks), effect.end)
        on_prefix = (prompt.head.digest, sorted(effect.notes.items())) if effect.route != "fresh" else ()
        history = prompt.history.chain[seen], view.layout.id, len(job.blocks), [block.digest for block in job.kept]
        return short_hash(ascii((prompt.model.name, effect.route, on_prefix, history)))
    return short_hash(ascii(effect.job)) if isinstance(effect, Compress) else ""


def _native_summary(source: ParsedRequest, native: NativeEdits, response: Any) -> NativeSummary:
    tokens = sum(usage.output for usage in source.dialect.billed(response))
    usd = cost_usd(response, source.dialect, source.prompt.model)
    return NativeSummary(native.compacted(to_plain(response)), tokens, usd)


def as_summarizer(given: Any) -> Summarizer | None:
    """From the `summarizer` option of `Planner`."""
    if given is None or hasattr(given, "summarize"):
        summarizer: Summarizer | None = given
        return summarizer
    if given == "local":
        return LOCAL_SUMMARIZER
    if callable(given):
        return FunctionSummarizer(given)
    raise SettingsError('`summarizer` must be "local", a function from a prompt to its answer, or a Summarizer')


@dataclass(frozen=True, slots=True)
class StandInSummarizer:
    """For observe-only calls: writes filler of a summary's size, and spends nothing."""

    fee: Fee | None

    def summarize(self, job: SummaryJob) -> Summary:
        return Summary(_STAND_IN * int(job.max_tokens / estimate_tokens(_STAND_IN * 10) * 10))

    async def asummarize(self, job: SummaryJob) -> Summary:
        return self.summarize(job)
