"""Other tools' rules as policies, so that they are replayed and billed exactly as the planner is.

All get the planner's floor, summary size and cache markers. Their summaries do not copy the user's messages, and none
is made to pay for a summary that would remove next to nothing. All summarize when the window forces it.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields
from functools import partial
from itertools import islice
from math import inf
from typing import ClassVar

from cacheplan.cost_models.models import CacheRules, Usage
from cacheplan.errors import SettingsError
from cacheplan.planner.call import Decision
from cacheplan.planner.decide.candidates import PLACEHOLDER_TOKENS, Edit, Route
from cacheplan.planner.decide.decision import DecisionInput, LeastExpectedCost, Option, Policy, preserving
from cacheplan.planner.decide.horizon import Lifetime
from cacheplan.planner.decide.idle import IdleAction
from cacheplan.providers.blocks import Block, Kind

MIN_REMOVED_TOKENS = 2000
CLAUDE_CODE_RESERVE_TOKENS = 33_000


@dataclass
class CacheOnly:
    """The baseline: caches the whole prompt, and summarizes only when the window is full."""

    long: bool = False
    route: ClassVar[Route] = ""
    """How summaries are requested; by default on the cheaper route."""

    def options(self, inputs: DecisionInput) -> Sequence[Option]:
        edit = None
        if inputs.may_edit:
            edit = self.edit(inputs)
            if (edit.size if edit else inputs.size) > inputs.limit:
                edit = self.summary(inputs)
        lifetime = self.lifetime(inputs)
        return [Option(each, lifetime) for each in (edit, preserving(inputs)) if each]

    def edit(self, inputs: DecisionInput) -> Edit | None:
        return None

    def lifetime(self, inputs: DecisionInput) -> Lifetime:
        return Lifetime.LONG if self.long and inputs.long_lifetime else Lifetime.SHORT

    def summary(self, inputs: DecisionInput, cut: int | None = None) -> Edit | None:
        candidates = inputs.candidates
        cut = candidates.floor if cut is None else min(cut, candidates.floor)
        if cut <= max(candidates.view.layout.cut, candidates.view.anchor):
            return None
        edit = candidates.summarize(cut, self.route, copied=())
        if edit.fee_usd == inf:  # the window has no room for a summary on top of this prefix
            edit = candidates.summarize(cut, "fresh", copied=())
        return edit if edit.size <= inputs.size - MIN_REMOVED_TOKENS else None

    def cleared(self, inputs: DecisionInput, cut: int, route: Route = "blank") -> Edit | None:
        edit = inputs.candidates.compress(min(cut, inputs.candidates.floor), route)
        return edit if edit.size < inputs.size else None


class NoCache(CacheOnly):
    """No caching at all.

    With no marker nothing is written, so nothing is read, even where the real cache cannot be turned off.
    """

    def lifetime(self, inputs: DecisionInput) -> Lifetime:
        return Lifetime.NONE


@dataclass
class Threshold(CacheOnly):
    """Summarizes when the prompt reaches a fixed size."""

    threshold: float = 150_000

    def edit(self, inputs: DecisionInput) -> Edit | None:
        return self.summary(inputs) if inputs.size >= self.threshold else None


class ProviderCompaction(Threshold):
    """Anthropic's server-side compaction at its default trigger. The summary is written on the cached prefix."""

    route = "cached"


class ScaleDownMiddleware(CacheOnly):
    """ScaleDown's LangChain middleware: summarizes at 4,000 tokens and keeps 20 messages.

    It compresses a result only when the model asks, which no recorded model did.
    """

    route = "fresh"

    def edit(self, inputs: DecisionInput) -> Edit | None:
        history = inputs.candidates.view.prompt.history
        cut = history.cut_before(next(islice(_message_starts(history.blocks), 19, None), 0))
        return self.summary(inputs, cut) if inputs.size - inputs.head >= 4000 else None


@dataclass
class _Windowed(CacheOnly):
    window: float = 200_000
    """The rule is told this window where the model's is larger: it then summarizes sooner, which is usually cheaper."""

    def window_of(self, inputs: DecisionInput) -> float:
        return min(self.window, inputs.model.window)


class LangChainSummary(_Windowed):
    """LangChain's summarization middleware, as Deep Agents configures it. LangChain has no default trigger."""

    route = "fresh"

    def edit(self, inputs: DecisionInput) -> Edit | None:
        window = self.window_of(inputs)
        if inputs.size < 0.85 * window:
            return None
        return self.summary(inputs, inputs.candidates.view.floor_cut(0.10 * window))


@dataclass
class LangChainContextEditing(CacheOnly):
    """LangChain's context editing: clears all but the latest tool results above a threshold.

    It edits a copy of the history, so once the trigger is passed it stays passed.
    """

    threshold: float = 100_000
    kept_results: ClassVar[int] = 3

    def edit(self, inputs: DecisionInput) -> Edit | None:
        view = inputs.candidates.view
        history = view.prompt.history
        if history.ends[-1] * view.scale <= self.threshold:
            return None
        results = [i for i in range(view.layout.frontier, len(history.blocks)) if history.blocks[i].kind == Kind.RESULT]
        return self.cleared(inputs, results[-self.kept_results]) if len(results) > self.kept_results else None


class ObservationMasking(CacheOnly):
    """Masks results older than ten turns (arXiv 2508.21433)."""

    def edit(self, inputs: DecisionInput) -> Edit | None:
        turns = inputs.candidates.view.prompt.history.turns
        return self.cleared(inputs, turns[-10]) if len(turns) > 10 else None


class ClaudeCode(_Windowed):
    """Claude Code's auto-compaction: summarizes a fixed distance below the window."""

    route = "cached"

    def edit(self, inputs: DecisionInput) -> Edit | None:
        return self.summary(inputs) if inputs.size >= self.window_of(inputs) - CLAUDE_CODE_RESERVE_TOKENS else None


class Pi(_Windowed):
    """The Pi agent's compaction: summarizes just below the window, without reading the cache."""

    route = "fresh"

    def edit(self, inputs: DecisionInput) -> Edit | None:
        return self.summary(inputs) if inputs.size > self.window_of(inputs) - 16_384 else None


@dataclass
class SolPi(Pi):
    """SoL-Pi's rule: as Pi, and also summarizes when the rewrite will be repaid.

    Its horizon comes from the agent's plan, which logs lack: a user turn stands for a step of the plan.
    """

    steps_left: int = 5

    def __post_init__(self) -> None:
        self._steps = self._last_call = 0
        self._rewrite = self._saving = 0.0

    def edit(self, inputs: DecisionInput) -> Edit | None:
        step_done = inputs.call > 1 and inputs.candidates.view.prompt.history.blocks[-1].kind == Kind.USER
        self._steps += step_done
        saving, rewrite = inputs.size - inputs.head - 21_000, inputs.size * 11.5
        edit = super().edit(inputs)
        if edit is None and step_done and saving > 0 and self._repays(inputs, saving, rewrite):
            edit = self.summary(inputs)
        if edit:
            self._last_call, self._rewrite, self._saving = inputs.call, rewrite, saving
        return edit

    def _repays(self, inputs: DecisionInput, saving: float, rewrite: float) -> bool:
        growth = max(inputs.candidates.view.prompt.history.ends[-1] / inputs.call, 1)
        until_full = (self.window_of(inputs) - inputs.size) / growth
        horizon = 1 + int((inputs.call - 1) / self._steps * self.steps_left)
        if not self._last_call:
            return rewrite / saving <= min(2 * horizon, until_full)
        since = inputs.call - self._last_call
        unrepaid = max(self._rewrite - since * self._saving, 0)
        return since >= 2 and max(1.5 * rewrite, rewrite + unrepaid) / saving <= min(horizon, until_full)


@dataclass
class BashAgent(_Windowed):
    """bash-agent's rule: scores each cut at a user message, with its own fixed prices.

    Its code and its docs differ on whether the summary reads the cache, so it gets the cheaper route.
    """

    least_kept: float = 0.25
    """Share of the messages. Earlier releases had 0.12."""

    def __post_init__(self) -> None:
        self._calls = self._user_turns = 0
        self._input_tokens = 0.0

    def edit(self, inputs: DecisionInput) -> Edit | None:
        view = inputs.candidates.view
        blocks = view.prompt.history.blocks
        self._calls += 1
        self._user_turns += blocks[-1].kind == Kind.USER
        self._input_tokens += inputs.size
        start, sent = view.layout.cut, len(blocks) - view.layout.cut
        latest = len(blocks) - max(int(self.least_kept * sent), 3)
        users = (i for i in range(start + sent // 4, latest + 1) if blocks[i].kind == Kind.USER)
        cuts = {min(view.prompt.history.cut_before(i), inputs.candidates.floor) for i in users}
        gain, cut = max(((self._gain(inputs, cut), cut) for cut in cuts if cut > start), default=(0.0, 0))
        if gain > 0:
            return self.summary(inputs, cut)
        if inputs.size > 0.9 * self.window_of(inputs):
            return self.summary(inputs, view.prompt.history.cut_before(latest))
        return None

    def _gain(self, inputs: DecisionInput, cut: int) -> float:
        uncached, read, output, head, summary = 3.0, 0.3, 15.0, 5000, 500
        window, total = self.window_of(inputs), inputs.size - inputs.head
        kept = inputs.size - inputs.candidates.view.tokens(cut)
        dropped = total - kept
        calls_left = max(8 - self._user_turns, 4) * (self._calls / self._user_turns if self._user_turns else 5)
        forgotten = 1 - max(0.8 ** (inputs.generation + 1), 0.37)
        crowding = ((head + total) ** 2 - (head + kept) ** 2) / window if total > 0.3 * window else 0.0
        return (
            (calls_left - 1) * read * dropped
            - (summary + kept) * (uncached - read)
            - (read * head + uncached * (dropped + 70) + output * summary)
            - 0.03 * forgotten * calls_left * self._input_tokens / self._calls * uncached
            + 0.2 * uncached * crowding
        )


class Headroom(CacheOnly):
    """Headroom's rule for when compression pays, in front of our local compressor."""

    def edit(self, inputs: DecisionInput) -> Edit | None:
        removed = inputs.candidates.stubs_would_remove(inputs.candidates.floor, results_only=True)
        edit = self.cleared(inputs, inputs.candidates.floor, "stubs") if removed >= 250 else None
        if edit is None:
            return None
        long = self.lifetime(inputs) == Lifetime.LONG
        write, read, calls_left = 2.0 if long else 1.25, 0.1, 10
        warm = max(0.0, 1 - inputs.idle_seconds / _lifetime_seconds(inputs.model.cache, long))
        pays = removed * (write + read * (calls_left - 1)) > warm * (write - read) * (inputs.size - edit.intact)
        return edit if pays else None


@dataclass
class CtxSlim(CacheOnly):
    """ctx-slim's rule: clears each tool result that repays, by itself, the rewrite of all that follows it.

    The defaults are its `balanced` preset. It is told the model's real prices, and what it clears stays cleared.
    """

    payback_calls: float = 12
    kept_messages: int = 2
    """Its `aggressive` preset has 40 and 1, and `cache-preserving` 4 and 4."""
    keeps_floor: bool = True
    """The results that repay soonest are the latest, so the floor forbids most of what this rule would do."""
    spared: ClassVar[re.Pattern[str]] = re.compile("error|exception|traceback", re.IGNORECASE)

    def edit(self, inputs: DecisionInput) -> Edit | None:
        view = inputs.candidates.view
        blocks = view.prompt.history.blocks
        chosen = frozenset(self._repaying(inputs))
        if not chosen:
            return None
        removed = sum(blocks[i].tokens - PLACEHOLDER_TOKENS for i in chosen) * view.scale
        cut, lost = max(chosen) + 1, removed * inputs.settings.unrepeatable_loss
        return Edit("compress", inputs.size - removed, view.tokens(min(chosen)), cut, "blank", lost, only=chosen)

    def _repaying(self, inputs: DecisionInput) -> Iterator[int]:
        view, prices = inputs.candidates.view, inputs.model.prices.at(inputs.size)
        history, blocks = view.prompt.history, view.prompt.history.blocks
        write = prices.write_long if self.lifetime(inputs) == Lifetime.LONG else prices.write_short
        end = next(islice(_message_starts(blocks), self.kept_messages - 1, None), 0)
        for i in range(
            max(view.layout.cut, view.anchor), min(end, inputs.candidates.floor) if self.keeps_floor else end
        ):
            block = blocks[i]
            if block.kind != Kind.RESULT or block.tokens <= PLACEHOLDER_TOKENS or i in view.layout.stubs:
                continue
            own, onward = block.tokens * view.scale, inputs.size - view.tokens(i)
            repays = write * (onward - own) - prices.read * onward <= self.payback_calls * prices.read * own
            if repays and not history.is_copied(i) and not self.spared.search(block.text):
                yield i


class PiKeepAlive(Pi):
    """Pi, with pings that keep the cache warm during a pause."""

    def idle_action(self, decision: Decision, person_next: bool, renewed_at: float) -> IdleAction | None:
        model, size = decision.inputs.model, decision.view.size
        long = decision.chosen.lifetime == Lifetime.LONG
        seconds = _lifetime_seconds(model.cache, long)
        at = renewed_at + min(0.9 * seconds, seconds - 10)
        returns, patience = (0.15, 1800) if person_next else (1.0, 3600)
        per_token, ping_usd = model.prices.at(size), model.prices.cost(Usage(read=size, output=1))
        miss_premium = (per_token.write_long if long else per_token.write_short) - per_token.read
        gain = returns * size * miss_premium - ping_usd
        return IdleAction("ping", at, ping_usd, gain) if gain >= 0.05 and at - decision.step.at <= patience else None


@dataclass
class ClaudeCodeIdle(ClaudeCode):
    """Claude Code, also compacting a context of over 200,000 tokens just before the one-hour cache expires."""

    long: bool = True
    window: float = inf

    def edit(self, inputs: DecisionInput) -> Edit | None:
        ready = inputs.candidates.ready
        return inputs.candidates.summarize(ready.cut, "ready", copied=()) if ready else super().edit(inputs)

    def idle_action(self, decision: Decision, person_next: bool, renewed_at: float) -> IdleAction | None:
        return IdleAction("summarize", renewed_at + 54 * 60, 0.0, 0.0) if decision.view.size >= 200_000 else None


def _message_starts(blocks: Sequence[Block]) -> Iterator[int]:
    """Latest first. A reply is one message, and so is each result."""
    later = range(len(blocks) - 1, 0, -1)
    return (i for i in later if not (blocks[i].kind.from_model and blocks[i - 1].kind.from_model))


def _lifetime_seconds(rules: CacheRules, long: bool) -> float:
    """A best-effort cache is documented to last at least five minutes."""
    return rules.long_seconds if long else max(rules.short_seconds, 300)


PEERS: dict[str, type[CacheOnly]] = {
    "langchain-summary": LangChainSummary,
    "langchain-context-editing": LangChainContextEditing,
    "scaledown": ScaleDownMiddleware,
    "observation-masking": ObservationMasking,
    "claude-code": ClaudeCode,
    "sol-pi": SolPi,
    "bash-agent": BashAgent,
    "headroom": Headroom,
    "ctx-slim": CtxSlim,
    "provider-compaction": ProviderCompaction,
}
IDLE_PEERS: dict[str, type[CacheOnly]] = {"pi-keep-alive": PiKeepAlive, "claude-code-idle": ClaudeCodeIdle}
"""They act between calls only where the scenario's settings have an idle budget."""
_RULES: dict[str, type[CacheOnly]] = {
    "no-cache": NoCache,
    "cache-only": CacheOnly,
    "threshold": Threshold,
    **PEERS,
    "pi": Pi,
    **IDLE_PEERS,
}
POLICIES: dict[str, Callable[[], Policy]] = {"planner": LeastExpectedCost, **_RULES}


def policy_named(name: str, long: bool = False, threshold: float | None = None, **own: float) -> Callable[[], Policy]:
    """A picklable factory of the named policy.

    `long` and `threshold` apply to the rules that have them; `own` sets the rule's other fields.
    """
    if name not in POLICIES:
        raise SettingsError(f"no policy is named {name!r}; choose from {', '.join(POLICIES)}")
    if name not in _RULES:
        return POLICIES[name]
    rule = _RULES[name]
    if threshold is not None and any(field.name == "threshold" for field in fields(rule)):
        own["threshold"] = threshold
    return partial(rule, **own, **({"long": True} if long else {}))  # type: ignore[arg-type]
