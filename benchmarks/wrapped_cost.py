"""Checks the replay against a bill that it has no part in: python -m benchmarks.wrapped_cost TRACES_DIR

The sizes and pauses of recorded conversations go through real SDK clients, bare and wrapped, to the tests' imitation
provider, which counts and bills by its own code. The text is filler and nothing is fetched again, so the replay beside
it is charged no loss either. Both planners start from the default settings.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

import click

import cacheplan
from benchmarks.markdown import table
from benchmarks.messages import MODELS, request_of
from benchmarks.trace_sets import BATCH, INTERACTIVE, application
from cacheplan.cost_models.loss import SCENARIOS
from cacheplan.providers.blocks import Block, Kind
from cacheplan.providers.plain import Json
from cacheplan.simulations.replay.baselines import policy_named
from cacheplan.simulations.replay.replayer import Scenario, replay
from cacheplan.simulations.trace import Trace
from tests.fake_provider import FakeProvider, Reply, filler
from tests.messages import create, tool_call, tool_result, user

_DAY = 86_400
_SETTINGS = cacheplan.Settings(miss_price=0)  # filler has nothing worth keeping, and the logs' text has


def _messages(api: str, blocks: Sequence[Block], seeds: Iterator[int], open_calls: list[str]) -> Iterator[Json]:
    """One reply or one turn of input. A reply's calls become one, and so do their results."""

    def text(*kinds: Kind) -> str:
        return filler(max(sum(block.tokens for block in blocks if block.kind in kinds), 1), next(seeds))

    kinds = {block.kind for block in blocks}
    if Kind.CALL in kinds:
        open_calls.append(f"call_{next(seeds)}")
        yield tool_call(api, open_calls[-1], {"path": text(*Kind)})
    elif blocks[0].kind.from_model:
        yield {"role": "assistant", "content": text(*Kind)}
    elif open_calls:
        yield tool_result(api, open_calls.pop(), text(Kind.RESULT))
        yield from [user(text(Kind.USER, Kind.SYSTEM))] if kinds - {Kind.RESULT} else ()
    else:
        yield user(text(*Kind))


def _bill(traces: Sequence[Trace], api: str, wrapped: bool) -> float:
    provider, seeds = FakeProvider(summary_tokens=3000, keep_log=False), count()
    client: Any = getattr(provider, api.partition("-")[0])()
    if wrapped:
        client = cacheplan.wrap(client, planner=cacheplan.Planner(settings=_SETTINGS, clock=provider.clock))
    caching = {"cache_control": {"type": "ephemeral"}} if api == "anthropic" and not wrapped else {}
    reply = Reply()
    provider.responder = lambda call: provider.default_responder(call) if call.is_summary else reply
    for trace in traces:
        offset = provider.clock.now + _DAY - trace.calls[0].started
        system = filler(max(sum(block.tokens for block in trace.head), 1), next(seeds))
        history: list[Json] = []
        open_calls: list[str] = []
        for call in trace.calls:
            provider.clock.now = call.started + offset
            history += _messages(api, call.added, seeds, open_calls)
            reply = Reply(filler(max(call.output_tokens, 1)))
            create(client, api, request_of(api, system, list(history), max_tokens=20_000) | caching)
            history += _messages(api, call.reply, seeds, open_calls)
    assert not provider.rejected
    return provider.cost_usd


def _unbranched(trace: Trace) -> Trace:
    end = next((number for number, call in enumerate(trace.calls) if call.rewound_to is not None), None)
    return replace(trace, calls=trace.calls[:end])


def compared(applications: Sequence[Sequence[Trace]], api: str) -> tuple[float, float, float]:
    """Plain caching's bill, and the planner's share of it: billed, and replayed."""
    scenario = Scenario(_SETTINGS, MODELS[api], SCENARIOS["none"], misses=False)
    plain, wrapped = (sum(_bill(traces, api, wrap) for traces in applications) for wrap in (False, True))
    cache_only, planner = (
        sum(result.cost_usd for traces in applications for result in replay(traces, scenario, policy_named(name)))
        for name in ("cache-only", "planner")
    )
    return plain, wrapped / plain, planner / cache_only


@click.command(help=__doc__)
@click.argument("traces", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--every", default=1, type=click.IntRange(min=1), help="Take one conversation in this many.")
def main(traces: Path, every: int) -> None:
    rows = []
    for name, folders in (("interactive", INTERACTIVE), ("batch", BATCH)):
        applications = [[*map(_unbranched, application(traces / folder)[::every])] for folder in folders]
        for api, model in MODELS.items():
            plain, billed, replayed = compared(applications, api)
            rows.append((name, model, f"${plain:,.0f}", f"{billed:.3f}", f"{replayed:.3f}"))
    click.echo(table(("conversations", "model", "plain caching", "wrapped / plain", "the same, replayed"), *rows))


if __name__ == "__main__":
    main()
