"""Summaries written by a model: a named one, the conversation's own, or whatever a function calls."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any, Self

from cacheplan.cost_models.models import Model
from cacheplan.errors import SpecialistError
from cacheplan.planner.protocols import SUMMARY_INSTRUCTION, Fee, Summary, SummaryJob
from cacheplan.providers.answers import answer_in_text
from cacheplan.providers.refusals import Refusal
from cacheplan.providers.tokens import estimate_tokens
from cacheplan.routines import Routine
from cacheplan.specialists.model_caller import ModelCaller
from cacheplan.specialists.pieces import clip
from cacheplan.specialists.quoting import pack, quote, quote_blocks
from cacheplan.specialists.steps import TIMEOUT_SECONDS, Call, Tab, adrive, drive
from cacheplan.specialists.summarize_local import LocalSummarizer

_WORDS_PER_TOKEN = 0.55
_INSTRUCTION_TOKENS = 150
_ASSUMED_SECONDS = 20.0
_OVERSHOOT = 2.5
_SHORT_TOKENS, _SHORT_SHARE = 80, 1 / 8
_FREE = Fee()


class RemoteSummarizer(ABC):
    """The base of summarizers that call a back end. It reads the history in parts, each after the summary so far."""

    fee: Fee | None

    def summarize(self, job: SummaryJob) -> Summary:
        return drive(self._steps(job))

    async def asummarize(self, job: SummaryJob) -> Summary:
        return await adrive(self._steps(job))

    @abstractmethod
    def _write(self, transcript: str, instruction: str, max_tokens: float, tab: Tab) -> Routine[str]:
        """One call to the back end."""

    def _prompt_room(self, max_tokens: float) -> float:
        return float("inf")

    def _steps(self, job: SummaryJob) -> Routine[Summary]:
        with Tab() as tab:
            drafts = yield from self._drafts(job, tab)
            text = drafts[-1]
            # A model that declines, in whatever words, says little. The history must not depend on such an answer.
            if min(map(estimate_tokens, drafts)) < min(_SHORT_TOKENS, _SHORT_SHARE * job.max_tokens):
                text = clip(text, job.max_tokens // 2)
                rest = replace(job, max_tokens=int(job.max_tokens - estimate_tokens(text)) - 2)
                return Summary(clip(f"{text}\n\n{LocalSummarizer().summarize(rest).text}", job.max_tokens), tab.usd)
            return Summary(clip(text, job.max_tokens), tab.usd)

    def _drafts(self, job: SummaryJob, tab: Tab) -> Routine[list[str]]:
        """The summary as it stood after each part."""
        instruction = SUMMARY_INSTRUCTION.format(words=int(job.max_tokens * _WORDS_PER_TOKEN))
        summary_tokens = max(job.max_tokens, estimate_tokens(job.previous))
        room = self._prompt_room(job.max_tokens) - summary_tokens - _INSTRUCTION_TOKENS
        if room < _INSTRUCTION_TOKENS:
            raise SpecialistError(f"the summarizer's window is too small for a summary of {job.max_tokens} tokens")
        summary, drafts = job.previous, []
        for part in pack(quote_blocks(job.unread or job.blocks[job.covered :], room), room):
            earlier = quote("earlier_summary", summary) if summary else ""
            written = yield from self._write(earlier + "".join(part), instruction, job.max_tokens, tab)
            drafts.append(summary := _checked(written, job))
        return drafts or [_checked(summary, job)]


def _checked(summary: object, job: SummaryJob) -> str:
    if not isinstance(summary, str) or not summary.strip():
        raise SpecialistError("the summarizer returned no text")
    # Models overshoot a length, and a summary that has been paid for is worth keeping unless it is far over.
    if estimate_tokens(summary) > _OVERSHOOT * job.max_tokens:
        raise SpecialistError(f"the summary is far longer than the {job.max_tokens} tokens allowed")
    return summary.strip()


class ModelSummarizer(RemoteSummarizer):
    """Summarizes with `model` through an OpenAI or Anthropic client."""

    def __init__(self, client: Any, model: str | Model, timeout_seconds: float = TIMEOUT_SECONDS) -> None:
        self._caller = ModelCaller.for_client(client, model, timeout_seconds)
        self.fee = self._caller.fee(_ASSUMED_SECONDS)

    @classmethod
    def same_model(
        cls,
        send: Callable[[dict[str, Any]], Any],
        api: str,
        model: Model,
        name: str,
        write_request: Callable[[str, int], dict[str, Any]] | None = None,
    ) -> Self:
        """Summarizes with the conversation's own model, so that its cached prefix can be read again."""
        summarizer = cls.__new__(cls)
        summarizer._caller, summarizer.fee = ModelCaller(send, api, model, name, write_request=write_request), None
        return summarizer

    def _drafts(self, job: SummaryJob, tab: Tab) -> Routine[list[str]]:
        if self.fee is None and job.cached_request is not None:
            try:
                return [_checked((yield from self._caller.ask(job.cached_request, tab)), job)]
            except Exception as error:
                # A template may refuse our instruction after a tool's result. Every one takes a single user message.
                if isinstance(error, SpecialistError) or not Refusal.of(error).is_about_content:
                    raise
        return (yield from super()._drafts(job, tab))

    def _write(self, transcript: str, instruction: str, max_tokens: float, tab: Tab) -> Routine[str]:
        return self._caller.ask(self._caller.request(f"{transcript}\n{instruction}", max_tokens), tab)

    def _prompt_room(self, max_tokens: float) -> float:
        return self._caller.prompt_room(max_tokens)


class FunctionSummarizer(RemoteSummarizer):
    """Summarizes with a function, sync or async, that takes a whole prompt and returns the answer."""

    fee: Fee

    def __init__(self, fn: Callable[[str], str | Awaitable[str]], fee: Fee = _FREE) -> None:
        self._fn, self.fee = fn, fee

    def _write(self, transcript: str, instruction: str, max_tokens: float, tab: Tab) -> Routine[str]:
        prompt = f"{transcript}\n{instruction}"
        answer: str = yield Call(self._fn, prompt)
        written = estimate_tokens(answer) if isinstance(answer, str) else 0.0
        tab.usd += (estimate_tokens(prompt) * self.fee.input_mtok + written * self.fee.output_mtok) / 1e6
        return answer_in_text(answer) if isinstance(answer, str) else answer
