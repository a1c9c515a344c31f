import json

import pytest

from cacheplan.planner.settings import Settings
from cacheplan.providers.blocks import Kind, text_block
from cacheplan.providers.tokens import estimate_tokens
from cacheplan.simulations.replay.baselines import policy_named
from cacheplan.simulations.replay.misses import stands_whole
from cacheplan.simulations.replay.replayer import Scenario, replay
from cacheplan.simulations.trace import LoggedCall, Trace
from tests.fake_provider import filler
from tests.simulations.conversations import SONNET

RECORD = json.dumps({"order_id": "A17", "notes": "x " * 200, "refund_id": "R42"})
CODE = "import os\nlimit = read_limit(config)\n"
PROSE = "The court sat in spring. " * 20 + "It dismissed claim B12 with costs. Nobody appealed."


@pytest.mark.parametrize(
    ("fact", "original", "shown", "counts"),
    [
        ("R42", RECORD, '[…] "refund_id": "R42"}', True),
        ("R42", RECORD, "order_id refund_id A17 R42", False),
        ("R42", RECORD, '"order_id": "R42"', False),
        ("read_limit", CODE, "[…]\nlimit = read_limit(config)\n", True),
        ("read_limit", CODE, "[fragments] read_limit config", False),
        ("B12", PROSE, "[…] It dismissed claim B12 with costs. […]", True),
        ("B12", PROSE, "claim B12 with", False),
        ("src/a.py", "ok src/a.py 12", "Files: src/a.py", True),
    ],
)
def test_a_fact_counts_only_with_what_gives_it_meaning(fact, original, shown, counts):
    assert stands_whole(fact, original, shown) == counts


def agent_that_edits_its_first_read(edits):
    source = "".join(f"    price_{n} = lookup(table, {n}) * rate\n" for n in range(200))
    old = json.dumps({"old_string": "price_7 = lookup(table, 7) * rate"})
    later = json.dumps({"old_string": "price_90 = lookup(table, 90) * rate"})
    calls, added = [], text_block(Kind.USER, "Fix the prices.", 5)
    for number in range(24):
        arguments = {20: old, 22: later}.get(number, "{}") if edits else "{}"
        reply = text_block(Kind.CALL, arguments, 20, "tool", f"c{number}")
        calls.append(LoggedCall(10.0 * number, SONNET, [added], [reply], 20))
        text = filler(6000, number) if number else source
        added = text_block(Kind.RESULT, text, estimate_tokens(text), call_id=f"c{number}")
    return Trace("trace", "test", [], calls)


def summarized(trace, **scenario):
    return next(
        replay(
            [trace],
            Scenario(Settings(loss="none"), timeline=True, filler_summaries=True, **scenario),
            policy_named("threshold", threshold=90_000),
        )
    )


def test_a_miss_costs_a_call_and_the_return_of_the_content_which_then_meets_later_needs():
    blind, free = (
        summarized(agent_that_edits_its_first_read(True)),
        summarized(agent_that_edits_its_first_read(True), misses=False),
    )
    assert (blind.edit_misses, blind.other_misses, free.edit_misses) == (1, 0, 0)
    assert blind.loss_usd - free.loss_usd > 300 * 15e-6
    assert blind.timeline[21].usage.prompt - free.timeline[21].usage.prompt > 2000
    assert summarized(agent_that_edits_its_first_read(False)).edit_misses == 0


def test_rules_keep_20000_tokens_unless_the_settings_say_otherwise():
    assert Scenario().for_rules.settings.keep_tokens == 20_000 > Settings().keep_tokens
    assert Scenario(Settings(keep_tokens=10_000)).for_rules.settings.keep_tokens == 10_000
