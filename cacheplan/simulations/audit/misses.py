"""Finds the calls that read less from the cache than they could have, and says why."""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from cacheplan.cost_models.models import Amount, Model, PriceList, Usage
from cacheplan.errors import MalformedRequestError
from cacheplan.planner.explain import changed_span
from cacheplan.planner.miss_causes import CallBefore, Cause, FoundCause, find_cause
from cacheplan.providers.blocks import Block, Kind
from cacheplan.providers.cache import billed_as
from cacheplan.providers.cache_lookup import LOOKBACK
from cacheplan.providers.plain import canonical, dig
from cacheplan.simulations.audit.as_sent import SentRequest, read_sent
from cacheplan.simulations.audit.continuations import Continuation, has_thinking, positions_added, starts_turn
from cacheplan.simulations.reports.display import duration
from cacheplan.simulations.trace import LoggedCall, Trace

TOLERANCE = 0.05
"""A difference of this share of the prompt is no miss."""
_LIKELY = 0.9
"""A best-effort cache that is less likely than this to hit has begun to expire."""
_RECENT_REQUESTS = 8
_SHARED_WORDS = 0.9
"""Two heads with this share of their words in common are taken for versions of one."""
_BEFORE_THE_RECORDS_CAUSE = (Cause.MODEL, Cause.MINIMUM, Cause.MAXIMUM)

# The audit groups causes by their fix, under these headings. Any other cause is its own heading.
_HEADINGS = {
    Cause.MODEL: Cause.PARAMETER.value,
    Cause.UPGRADED: Cause.PARAMETER.value,
    Cause.OUR_EDIT: "planned edit",
    Cause.NOT_WRITTEN: "never marked",
    Cause.FIRST_CALL: Cause.UNKNOWN.value,
}
_FIXES = {
    Cause.EXPIRED: "Where a longer lifetime covers the pause, use it; `cacheplan tune` weighs its price.",
    Cause.SYSTEM: "Move the changing text after the history, as `cacheplan.volatile()` does.",
    Cause.TOOLS: "Send the same tools in the same order; load extra ones with `defer_loading`.",
    Cause.HISTORY: "Only append. Make edits rarely, in one batch, and best when the cache is cold.",
    Cause.OUR_EDIT: "None: cacheplan shortened the history to make later calls cheaper, or to fit the window.",
    Cause.PARAMETER: "Keep the model and this parameter the same throughout a conversation.",
    Cause.MINIMUM: "Usually nothing. A prompt just under the minimum can be cheaper with more stable text.",
    Cause.MAXIMUM: "Keep the history below the most that this model caches.",
    Cause.NO_CACHE: "None on this model. A shorter history costs less.",
    Cause.LOOKBACK: "Keep a marker where the previous request ended.",
    Cause.NOT_WRITTEN: "Mark the end of the stable prefix on every request, as `cacheplan.wrap()` does.",
    Cause.UNKNOWN: "Log whole requests to see what changed. Automatic caches also miss by chance.",
}
FIXES = {_HEADINGS.get(cause, cause.value): fix for cause, fix in _FIXES.items()}
AFTER_A_LONG_PAUSE = "After a very long pause, send a shorter history, as `cacheplan.wrap()` does if that pays."
"""The fix for an expired cache, where that in `FIXES` would not have helped."""


class _Finding(NamedTuple):
    cause: Cause
    detail: str = ""


class Lost(NamedTuple):
    """What one call failed to read from the cache, and why."""

    cause: str
    """One of the headings in `FIXES`."""
    detail: str
    tokens: int
    cost_usd: float
    """The call's bill, less what it would have been with those tokens read."""
    fix: str


class Logged(NamedTuple):
    """A call of a known model, in a log that says what the cache served."""

    trace: Trace
    link: Continuation
    model: Model


def find_misses(calls: Sequence[Logged]) -> Iterator[tuple[LoggedCall, Lost]]:
    """`calls` are those of one file, in the order in which they started."""
    places = {id(one.link.call): at for at, one in enumerate(calls)}
    sent = lru_cache(2 * _RECENT_REQUESTS)(lambda at: _sent(calls[at]))
    for at, now in enumerate(calls):
        prompt, earlier = now.link.usage.prompt, now.link.earlier
        if not is_miss(prompt - now.link.usage.read, prompt, now.model):
            continue
        if earlier:
            before, reusable = places.get(id(earlier.call)), min(earlier.usage.prompt, prompt)
        else:
            before, reusable = _sharing_the_head(calls, at, sent)
        lost = round(reusable - now.link.usage.read)
        if before is not None and is_miss(lost, prompt, now.model):
            cause, detail, fix = cause_of(calls[before], now, reusable, sent(before), sent(at))
            usd = float(miss_usd(now.link.usage, reusable, now.model.prices))
            yield now.link.call, Lost(cause, detail, lost, usd, fix)


def is_miss(lost_tokens: Amount, prompt: Amount, model: Model) -> Amount:
    return (lost_tokens > TOLERANCE * prompt) & (lost_tokens > model.cache.step_tokens)


def miss_usd(usage: Usage, reusable: Amount, prices: PriceList) -> Amount:
    """The bill, less what it would have been with `reusable` tokens read."""
    long_to, written_to = (np.maximum(usage.read + written, reusable) for written in (usage.write_long, usage.written))
    return prices.cost(usage) - prices.cost(billed_as(reusable, long_to, written_to, usage.prompt, usage.output))


def cause_of(
    before: Logged, now: Logged, reusable: float, old: SentRequest | None = None, new: SentRequest | None = None
) -> tuple[str, str, str]:
    """The heading, the detail and the fix of a miss."""
    cause, detail = _diagnose(before, now, old, new, reusable)
    heading, longest = _HEADINGS.get(cause) or cause.value, now.model.cache.long_seconds
    is_hopeless = cause == Cause.EXPIRED and (not longest or _idle_seconds(before, now) > longest)
    return heading, detail, AFTER_A_LONG_PAUSE if is_hopeless else FIXES[heading]


def _idle_seconds(before: Logged, now: Logged) -> float:
    return now.link.call.started - before.link.call.started if now.trace.timed else 0.0


def _sent(logged: Logged) -> SentRequest | None:
    call = logged.link.call
    # The planner's record holds the request as it was before planning.
    if call.request is None or call.action:
        return None
    try:
        return read_sent(call.request, logged.trace.api, logged.model)
    except MalformedRequestError:
        return None  # a conversation may move to another API, and the sizes still say something


def _sharing_the_head(
    calls: Sequence[Logged], at: int, sent: Callable[[int], SentRequest | None]
) -> tuple[int | None, float]:
    """For a conversation's first call: a recent request with much the same tools and system text, and their size."""
    trace, link, model = calls[at]
    # Reading a request is slow, and the trace's own rough size for the head often shows that nothing was lost.
    if sum(block.tokens for block in trace.head) <= max(link.usage.read, model.cache.min_tokens / 2):
        return None, 0
    if (mine := sent(at)) is None:
        return None, 0
    tokens = mine.view.tokens(0) / mine.view.size * link.usage.prompt
    if tokens >= model.cache.min_tokens:
        for before in reversed(range(max(at - _RECENT_REQUESTS, 0), at)):
            if calls[before].model.name == model.name and (theirs := sent(before)) and _has_like_head(mine, theirs):
                return before, tokens
    return None, 0


def _diagnose(
    before: Logged, now: Logged, old: SentRequest | None, new: SentRequest | None, reusable: float
) -> _Finding:
    call, rules = now.link.call, now.model.cache
    idle = _idle_seconds(before, now)
    long = old.writes[max(old.writes)] if old and old.writes else before.link.long
    chance = rules.hit_chance(idle, long and rules.long_seconds > 0)
    wrote = rules.kind == "automatic" or bool(_cached(before.link) or (old and old.writes))
    earlier = CallBefore(before.model.name, wrote, expired=not chance)
    if old and new:
        # A conversation's first call can share only the head with another.
        end = max((at for at in old.writes if now.link.earlier or at <= 0), default=None)
        head, key = old.view.prompt.head, "" if end is None else old.view.key(end)
        earlier = CallBefore(*earlier[:3], head.digests, head.parameters, end, key, head.has_tools)
    found = find_cause(earlier, now.model, reusable, new.view if old and new else None)

    if (recorded := _from_own_record(call)) and not (found and found.cause in _BEFORE_THE_RECORDS_CAUSE):
        return recorded
    if found:
        detail = _detail(found.cause, before.model, now.model, reusable, idle, long)
        return _Finding(found.cause, detail or (_what_changed(found, old, new) if old and new else ""))
    if finding := _from_markers(old, new, earlier.position, now) if old and new else _from_sizes(before, now):
        return finding
    if chance < _LIKELY:
        return _Finding(Cause.EXPIRED, _detail(Cause.EXPIRED, before.model, now.model, reusable, idle, long))
    if old and new:
        return _Finding(Cause.UNKNOWN, "the request begins as the one before did")
    if starts_turn(call):
        return _Finding(Cause.UNKNOWN, "after a user message")
    # A log without text has only stand-ins for its tool calls.
    tools = [block.tool for block in before.link.call.reply if block.kind == Kind.CALL and block.text != "{}"]
    return _Finding(Cause.UNKNOWN, f"after the tool {tools[-1]}" if tools else "")


def _detail(cause: Cause, before: Model, now: Model, reusable: float, idle: float, long: bool) -> str:
    """Empty for a cause that lies in the content."""
    match cause:
        case Cause.NOT_WRITTEN:
            return "the call before wrote nothing"
        case Cause.EXPIRED:
            lifetime = f", with the {'long' if long else 'short'} lifetime" if now.cache.long_seconds else ""
            return f"{duration(idle)} after the call before{lifetime}"
        case Cause.MODEL:
            return f"model: {before.name} became {now.name}"
        case Cause.MINIMUM:
            return f"{reusable:,.0f} tokens; the minimum is {now.cache.min_tokens:,}"
        case Cause.MAXIMUM:
            return f"{reusable:,.0f} tokens; the maximum is {now.cache.max_tokens:,}"
        case Cause.NO_CACHE:
            return now.name
    return ""


def _from_own_record(call: LoggedCall) -> _Finding | None:
    if call.miss_cause:
        named = (cause for cause in Cause if call.miss_cause.startswith(cause))
        return _Finding(next(named, Cause.UNKNOWN), call.miss_cause)
    return None if call.action in ("", "preserve") else _Finding(Cause.OUR_EDIT, call.action)


def _what_changed(found: FoundCause, old: SentRequest, new: SentRequest) -> str:
    if found.cause == Cause.PARAMETER:
        name = found.parameters[0]
        return f"{name}: {_value(old, name):.80} became {_value(new, name):.80}"
    if found.cause == Cause.HISTORY:
        was, is_now = ([block for at, block in one.blocks.items() if at > 0] for one in (old, new))
        same = len(list(takewhile(lambda pair: pair[0].digest == pair[1].digest, zip(was, is_now, strict=False))))
        return _difference(was[same : same + 1], is_now[same : same + 1])
    kind = Kind.TOOLS if found.cause == Cause.TOOLS else Kind.SYSTEM
    was, is_now = ([block for block in one.view.prompt.head.blocks if block.kind == kind] for one in (old, new))
    return _tool_names_changed(old.tool_names, new.tool_names) or _difference(was, is_now)


def _value(sent: SentRequest, parameter: str) -> str:
    if parameter == "images":
        return "present" if sent.view.prompt.media.images else "unset"
    value = dig(sent.fields, *parameter.split("."))
    return "unset" if value is None else canonical(value).decode()


def _from_markers(old: SentRequest, new: SentRequest, written: int | None, now: Logged) -> _Finding | None:
    """For a request that begins as the one before did, which wrote up to position `written`."""
    reusable = [at for at in old.blocks if now.link.earlier or at <= 0]
    marked = [at for at in reusable if written is not None and at <= written]
    if sum(old.blocks[at].tokens for at in reusable[len(marked) :]) * old.view.scale > TOLERANCE * new.view.size:
        detail = f"the request before marked only {len(marked)} of {len(reusable)} reusable blocks"
        return _Finding(Cause.NOT_WRITTEN, detail)
    if written is None or written in new.lookups:
        return None
    if all(at < written for at in new.writes):
        return _Finding(Cause.NOT_WRITTEN, "this request has no marker at or after the cached prefix")
    return _Finding(Cause.LOOKBACK, f"no marker reaches back to block {len(marked)}")


def _from_sizes(before: Logged, now: Logged) -> _Finding | None:
    call, usage, rules = now.link.call, now.link.usage, now.model.cache
    if call.compacted:
        return _Finding(Cause.HISTORY, "the application compacted the history")
    if call.rewound_to is not None:
        return _Finding(Cause.HISTORY, "the conversation was rewound")
    if not now.model.keeps_thinking and starts_turn(call):
        kept = _before_thinking(before.link)
        if kept is not None and usage.read >= kept - TOLERANCE * usage.prompt:
            return _Finding(Cause.HISTORY, "the provider drops earlier thinking at a user message")
    if usage.prompt < (1 - TOLERANCE) * before.link.usage.prompt:
        return _Finding(Cause.HISTORY, f"the prompt shrank by {before.link.usage.prompt - usage.prompt:,} tokens")
    if rules.kind != "automatic" and _cached(before.link) - usage.read <= TOLERANCE * usage.prompt:
        return _Finding(Cause.NOT_WRITTEN, f"the call before left {before.link.usage.uncached:,} tokens unwritten")
    if rules.kind == "markers" and (added := positions_added(before.link.call, call)) >= LOOKBACK:
        return _Finding(Cause.LOOKBACK, f"{added} blocks were added at once")
    return None


def _before_thinking(link: Continuation | None) -> float | None:
    """The size of the prompt before the first thinking of this user turn, if there was any."""
    tokens = None
    while link:
        tokens = link.usage.prompt if has_thinking(link.call.reply) else tokens
        link = None if starts_turn(link.call) else link.earlier
    return tokens


def _tool_names_changed(was: list[str], is_now: list[str]) -> str:
    changes = [f"added {name}" for name in is_now if name not in was]
    changes += [f"removed {name}" for name in was if name not in is_now]
    return ", ".join(changes)[:160] or ("in another order" if was != is_now else "")


def _difference(old: list[Block], new: list[Block]) -> str:
    was, is_now = ("".join(block.text for block in blocks) for blocks in (old, new))
    if was == is_now:
        return "the text is the same, but ids, media or the split into blocks differ"
    return f"{changed_span(is_now, was)!r} became {changed_span(was, is_now)!r}"


def _cached(link: Continuation) -> float:
    return float(link.usage.read + link.usage.written)


def _has_like_head(one: SentRequest, other: SentRequest) -> bool:
    texts = ["".join(block.text for block in sent.view.prompt.head.blocks) for sent in (one, other)]
    if texts[0] == texts[1]:
        return True
    words, others = (set(text.split()) for text in texts)
    return len(words & others) >= _SHARED_WORDS * max(len(words), len(others))
