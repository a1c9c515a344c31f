import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cacheplan import Planner, assemble, audit, wrap
from tests.fake_provider import FakeProvider, filler
from tests.simulations.audit.test_audit import request_log, usage
from tests.simulations.sent_requests import MARK, RULES, chat, part, tool

DOCUMENT = filler(4000, "document")


def joined(**parts):
    return "\n\n".join(parts.values())


def question_first(join, n, history):
    return {"messages": [{"role": "user", "content": join(question=f"What is in row {n}?", document=DOCUMENT)}]}


def question_last(join, n, history):
    return {"messages": [{"role": "user", "content": joined(document=DOCUMENT, question=f"What is in row {n}?")}]}


def clock_first(join, n, history):
    system = join(greeting="Be brief.", clock=f"It is 9:{n:02}.", rules=DOCUMENT)
    return {"system": system, "messages": [{"role": "user", "content": f"Ticket {n}"}]}


def clock_in_a_chat(join, n, history):
    history.append({"role": "user", "content": filler(300, n)})
    return clock_first(join, n, history) | {"messages": list(history)}


def run(prompt, calls=20, gap=10, fixed=False, model="claude-sonnet-4-6"):
    provider, history = FakeProvider(), []
    client = wrap(provider.anthropic(), planner=Planner(clock=provider.clock)) if fixed else provider.anthropic()
    for n in range(calls):
        provider.clock.advance(gap)
        reply = client.messages.create(model=model, max_tokens=50, **prompt(assemble if fixed else joined, n, history))
        history.append({"role": "assistant", "content": reply.content[0].text})
    return provider


def logged(provider, folder):
    rows = [{"timestamp": one.at, "request": one.body, "response": one.response} for one in provider.log]
    (folder / "log.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return folder / "log.jsonl"


@pytest.mark.parametrize(
    ("prompt", "problem", "line_to_write"),
    [
        (question_first, "The message changes from call to call at line 1", "assemble(question=question"),
        (question_last, "no cache marker ends that text", "cacheplan.wrap(client)"),
        (clock_first, "The system prompt changes from call to call at line 3", "assemble(changing="),
        (clock_in_a_chat, "The system prompt changes from call to call at line 3", "assemble(changing="),
    ],
)
def test_layout_advice_names_the_place_and_saves_what_following_it_saves(prompt, problem, line_to_write, tmp_path):
    plain = run(prompt)
    [fix] = audit(logged(plain, tmp_path)).fixes
    assert (fix.kind, fix.calls) == ("layout", 19)
    assert problem in fix.problem and line_to_write in fix.fix
    saved = plain.cost_usd - run(prompt, fixed=True).cost_usd
    assert fix.saving_usd == pytest.approx(saved, rel=0.05)


@pytest.mark.parametrize(("calls", "gap"), [(3, 10), (6, 7200)])
def test_no_advice_for_a_chance_repeat_or_for_text_that_would_have_expired(calls, gap, tmp_path):
    assert audit(logged(run(question_first, calls, gap), tmp_path)).fixes == []


def test_no_advice_for_prompts_that_are_cached_or_share_nothing(tmp_path):
    def cached(join, n, history):
        return {"messages": [{"role": "user", "content": [part(DOCUMENT, MARK), part(f"Row {n}?")]}]}

    def unrelated(join, n, history):
        return {"messages": [{"role": "user", "content": filler(3000, n)}]}

    assert [audit(logged(run(prompt, 6), tmp_path)).fixes for prompt in (cached, unrelated)] == [[], []]


def test_only_the_calls_of_the_period_count(tmp_path):
    path = logged(run(question_first, 10, gap=60), tmp_path)
    middle = list(audit(path).each_call())[5].time
    assert [fix.calls for fix in audit(path, since=middle).fixes] == [5]


TOOLS = [tool(f"tool_{n}") | {"description": filler(400, n)} for n in range(12)]


def test_tools_that_missed_the_cache_are_not_saved_twice(tmp_path):
    calls = [(900 * n, chat(n + 1, "Be brief.", tools=TOOLS), usage(written=7000 + 1800 * n)) for n in range(5)]
    result = audit(request_log(tmp_path, *calls))
    expired, tools = result.fixes
    assert expired.saving_usd == pytest.approx(result.miss_cost_usd)
    # Only the first call still writes the tools. The other four would read them.
    assert tools.saving_usd == pytest.approx(result.tool_deferrals[0].saved_tokens * (3.75 + 4 * 0.3) / 1e6, rel=0.01)


CALLS = st.tuples(st.sampled_from([1, 900]), st.booleans(), st.integers(1, 2), st.sampled_from(["uncached", "written"]))


@settings(max_examples=15, deadline=None)
@given(st.lists(CALLS, min_size=4, max_size=6), st.sampled_from([None, 0.0001]), st.sampled_from([2000, 12_000]))
def test_no_saving_exceeds_the_bill(tmp_path_factory, calls, stated_usd, tokens):
    rows, seconds = [], 0
    for n, (gap, has_clock, turns, paid_as) in enumerate(calls):
        request = chat(turns, f"At 9:0{n * has_clock}.\n{RULES}", tools=TOOLS)
        rows.append((seconds := seconds + gap, request, usage(**{paid_as: tokens}) | {"cost": stated_usd}))
    result = audit(request_log(tmp_path_factory.mktemp("log"), *rows))
    savings = sum(fix.saving_usd for fix in result.fixes), result.miss_cost_usd, result.deferral_saving_usd
    assert 0 <= min(savings) <= max(savings) <= result.cost_usd + 1e-12
    assert [fix.saving_usd for fix in result.fixes] == sorted((fix.saving_usd for fix in result.fixes), reverse=True)


@pytest.mark.parametrize(
    ("model", "pause", "is_covered"),
    [("claude-sonnet-4-6", 900, True), ("claude-sonnet-4-6", 9000, False), ("gemini-2.5-pro", 9000, False)],
)
def test_a_longer_lifetime_is_advised_only_for_a_pause_that_it_covers(model, pause, is_covered):
    counts = {"prompt_tokens": 50_000, "cached_tokens": 0, "cache_write_tokens": 50_000, "completion_tokens": 9}
    result = audit([{"session": "a", "model": model, "time": 1_780_000_000 + at} | counts for at in (0, pause)])
    [miss], [fix] = result.misses, result.fixes
    assert (miss.cause, "longer lifetime" in miss.fix) == ("expired", is_covered)
    assert fix.fix == miss.fix == result.causes["expired"].fix
