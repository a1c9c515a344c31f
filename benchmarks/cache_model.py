"""Checks the cache model against usage that providers recorded: `python -m benchmarks.cache_model TRACES_DIR`."""

import sys
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.own_policy import HIT_SHARE, Comparison, replay_own_policy
from cacheplan.cost_models.catalog import ModelOverride, find_model
from cacheplan.cost_models.models import Model
from cacheplan.cost_models.rules import BEST_EFFORT
from cacheplan.errors import MalformedRequestError
from cacheplan.providers.cache import PrefixCache, billed_as
from cacheplan.providers.plain import dig
from cacheplan.simulations.audit.as_sent import read_sent
from cacheplan.simulations.audit.continuations import Continuation, linked, starts_turn
from cacheplan.simulations.audit.misses import TOLERANCE
from cacheplan.simulations.readers import read_traces
from cacheplan.simulations.trace import Trace

CASSETTES = ("cassettes-rig", "cassettes-pydantic-ai")
LOGS = {
    "Anthropic": ("entire-cli-claude-code", "entire-gitsync-claude-code", "claude-code-log"),
    "OpenAI": ("entire-gitsync-codex",),
}
_ALIASES = {"claude-4.6-sonnet-20260217": ModelOverride(like="claude-sonnet-4-6")}


class Exchange(NamedTuple):
    name: str
    modelled: Comparison
    always_hits: Comparison

    @property
    def provider(self) -> str:
        name = self.modelled.model.name
        return "Anthropic" if "claude" in name else "OpenAI" if name.startswith("gpt") else "other"


def follow_up_requests(folder: Path) -> Iterator[Exchange]:
    """Every request of a cassette but its first, which may hit what an earlier test left in the cache."""
    for trace in read_traces(folder / name for name in CASSETTES):
        models = _models(trace)
        caches = {model.name: PrefixCache(model.cache) for model in models.values()}
        last: Continuation | None = None
        for number, link in enumerate(linked(trace), 1):
            model, prompt = models[link.call.model], link.usage.prompt
            try:
                sent = read_sent(link.call.request or {}, trace.api, model)
            except MalformedRequestError:  # the conversation has moved to another API
                continue
            predicted = sent.predicted(caches[model.name], prompt) if sent else billed_as(0, 0, 0, prompt)
            if last:
                read = min(last.usage.prompt, prompt)
                naive = billed_as(read, read, read if model.cache.kind == "automatic" else prompt, prompt)
                name = f"{trace.name.rpartition(':')[0]} #{number}"
                yield Exchange(name, Comparison(link, model, predicted), Comparison(link, model, naive))
            last = link


def replayed(folder: Path, provider: str) -> list[list[Comparison]]:
    """By conversation. A call that two files hold is compared once."""
    seen: set[str] = set()
    conversations = []
    for trace in read_traces(folder / name for name in LOGS[provider]):
        calls = [one for one in replay_own_policy(trace, _models(trace)) if one.link.call.id not in seen]
        seen.update(one.link.call.id for one in calls)
        conversations += [calls] if calls else []
    return conversations


def bill_error(calls: Sequence[Comparison]) -> float:
    return sum(one.predicted_usd for one in calls) / sum(one.recorded_usd for one in calls) - 1


def residual_cause(one: Comparison) -> str:
    call, earlier = one.link.call, one.link.earlier
    if earlier is None:
        return "first call: another conversation had cached the system text"
    if call.compacted or call.rewound_to is not None or call.model != earlier.call.model:
        return "compaction, rewind or change of model"
    if one.close:
        return "within the tolerance"
    predicted_hit = one.predicted.read >= HIT_SHARE * earlier.usage.prompt
    if predicted_hit and one.link.usage.read < one.predicted.read:
        return f"read less than predicted, after {'a user message' if starts_turn(call) else 'a tool result'}"
    if one.link.usage.read >= HIT_SHARE * earlier.usage.prompt:
        return "read more than predicted"
    return "a miss as predicted, but another share of the prompt was still cached"


def read_shares(traces: Iterable[Trace]) -> list[tuple[int, float]]:
    """For each class of `BEST_EFFORT`, and for longer gaps: the calls, and the share of reusable tokens read."""
    totals = np.zeros((len(BEST_EFFORT) + 1, 3))
    for trace in traces:
        for call, usage, earlier, _ in linked(trace):
            if earlier and not call.compacted and call.rewound_to is None and call.model == earlier.call.model:
                slot = bisect_left([edge for edge, _ in BEST_EFFORT], call.started - earlier.call.started)
                reusable, step = min(earlier.usage.prompt, usage.prompt), find_model(call.model).cache.step_tokens
                totals[slot] += 1, usage.read, reusable - reusable % step
    return [(int(calls), read / max(reusable, 1)) for calls, read, reusable in totals]


def _models(trace: Trace) -> dict[str, Model]:
    return {call.model: find_model(call.model, _ALIASES, call.started or None) for call in trace.calls if call.usage}


def _exchange_cause(exchange: Exchange) -> str:
    link, predicted = exchange.modelled.link, exchange.modelled.predicted
    if any(str(tool.get("type")).startswith("code_execution") for tool in (link.call.request or {}).get("tools", ())):
        return "a server tool: the usage adds up several model passes"
    if dig(link.call.request, "reasoning", "mode") == "pro":
        return "pro reasoning mode: most of the billed prompt is not in the request"
    if link.usage.read and not predicted.read:
        return "read what this cassette had not written"
    if link.usage.read:
        return "part of the prefix was read, and its size was misjudged"
    return "unknown"


def _share(flags: Iterable[bool]) -> str:
    values = list(flags)
    return f"{sum(values):,} of {len(values):,} ({np.mean(values):.1%})"


def _table(title: str, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print(f"### {title}\n")
    for row in (columns, ["---"] * len(columns), *rows):
        print("|", " | ".join(map(str, row)), "|")
    print()


def _print_cassettes(folder: Path) -> None:
    exchanges = list(follow_up_requests(folder))
    target = [one for one in exchanges if one.provider != "other"]
    groups = {name: [one for one in exchanges if one.provider == name] for name in LOGS}
    groups |= {"Both": target, "DeepSeek": [one for one in exchanges if one.provider == "other"]}
    _table(
        f"Follow-up requests with reads and writes within {TOLERANCE:.0%} of the prompt",
        ("Provider", "Cache model", "Always hits"),
        (
            (name, _share(one.modelled.close for one in some), _share(one.always_hits.close for one in some))
            for name, some in groups.items()
        ),
    )
    _table(
        "The rest, at Anthropic and OpenAI",
        ("Request", "Prompt", "Read, written", "Predicted", "Cause"),
        (
            (
                one.name,
                one.modelled.link.usage.prompt,
                *(f"{use.read:.0f}, {use.written:.0f}" for use in (one.modelled.link.usage, one.modelled.predicted)),
                _exchange_cause(one),
            )
            for one in target
            if not one.modelled.close
        ),
    )


def _print_fidelity(folder: Path, provider: str) -> None:
    conversations = replayed(folder, provider)
    calls = [one for some in conversations for one in some]
    later = [(one, one.link.earlier) for one in calls if one.link.earlier]
    recorded, errors = sum(one.recorded_usd for one in calls), np.array([bill_error(some) for some in conversations])
    spread = ", ".join(f"{error:+.1%}" for error in np.quantile(errors, [0, 0.1, 0.5, 0.9, 1]))
    _table(
        f"{provider}: the logs' own policy, replayed",
        ("Measure", "Result"),
        (
            ("Recorded input bill", f"${recorded:,.2f} in {len(calls):,} calls"),
            ("Error of the replayed bill", f"{bill_error(calls):+.1%}"),
            ("Errors by call, added without their signs", f"{sum(map(_gross, calls)) / recorded:.1%}"),
            ("Error by conversation: least, 10%, median, 90%, most", spread),
            ("Conversations within 10%", _share(abs(errors) <= 0.1)),
            (f"Hit (reads {HIT_SHARE:.0%} of the last prompt) or miss", _share(one.same_verdict for one, _ in later)),
            ("The same, always saying hit", _share(o.link.usage.read >= HIT_SHARE * e.usage.prompt for o, e in later)),
            (f"Reads and writes within {TOLERANCE:.0%} of the prompt", _share(one.close for one, _ in later)),
        ),
    )
    causes: dict[str, list[float]] = defaultdict(list)
    for one in calls:
        causes[residual_cause(one)].append((one.predicted_usd - one.recorded_usd) / recorded)
    ranked = sorted(causes.items(), key=lambda item: -abs(sum(item[1])))
    rows = ((cause, len(shares), f"{sum(shares):+.1%}") for cause, shares in ranked)
    _table(f"{provider}: residual by cause", ("Cause", "Calls", "Share of the recorded bill"), rows)


def _gross(one: Comparison) -> float:
    return abs(one.predicted_usd - one.recorded_usd)


def _print_best_effort(folder: Path) -> None:
    traces = list(read_traces(folder / name for name in LOGS["OpenAI"]))
    fitted, held_out = traces[1::2], traces[0::2]
    classes = [*((f"up to {edge / 60:.0f} min", share) for edge, share in BEST_EFFORT), ("longer", 0.0)]
    rows = [
        (*shipped, *(f"{share:.3f} ({calls} calls)" for calls, share in halves))
        for shipped, *halves in zip(classes, read_shares(fitted), read_shares(held_out), strict=True)
    ]
    errors = (
        bill_error([one for trace in half for one in replay_own_policy(trace, _models(trace))])
        for half in (fitted, held_out)
    )
    rows.append(("error of the replayed bill", "", *(f"{error:+.1%}" for error in errors)))
    _table("OpenAI: share of the last prompt read, by gap", ("Gap", "Shipped", "Fitted half", "Other half"), rows)


def main(folder: Path) -> None:
    _print_cassettes(folder)
    for provider in LOGS:
        _print_fidelity(folder, provider)
    _print_best_effort(folder)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
