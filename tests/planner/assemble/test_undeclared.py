"""Prompts that declare nothing: what they share is split off and marked, and what cannot be fixed is named."""

import logging

import pytest

from cacheplan import Hints, compressible
from cacheplan.integrations.stores import MemoryStore
from tests.fake_provider import filler
from tests.messages import unmarked, user
from tests.planner.assemble.sent import all_text, reply_messages, said
from tests.planner.harness import BOUND, TARGETS, Rig, every_target, thinking_in

DOCUMENT, RULES = filler(6000, "document"), filler(3000, "rules")
with_markers = pytest.mark.parametrize(("api", "model"), TARGETS[:4])


def ask(rig, message, system=None, **parameters):
    rig.call(rig.request([user(message)], system, **parameters), hints=Hints())
    assert all_text(rig.sent, rig.api) == "\0".join(filter(None, [system, message]))
    return rig.bill


@every_target
def test_the_second_question_reads_the_document(api, model):
    rig = Rig(api, model)
    bills = [ask(rig, f"{DOCUMENT}\n\nQuestion {number}?") for number in range(2)]
    assert bills[1].read > 5800
    assert model != "gpt-5.5" or isinstance(rig.sent["input"][0]["content"], str)


@with_markers
def test_a_prefix_is_found_at_any_line_and_the_next_document_is_split_alike(api, model):
    rig = Rig(api, model)
    bills = [ask(rig, f"{text}\nQ: {number}?") for text in (DOCUMENT, filler(5000, "next")) for number in range(3)]
    assert [bill.read > 4900 for bill in bills] == [False, False, True, False, True, True]


@with_markers
def test_each_depth_of_a_system_prompt_is_read(api, model):
    rig, manuals = Rig(api, model), [filler(2500, f"manual {number}") for number in range(4)]
    reads = [ask(rig, "Hi", f"{RULES}\n{manuals[n]}\nUser {at}").read for at, n in enumerate([0, 1, 1, 1, 2, 1, 2, 3])]
    assert [round(read, -2) for read in reads[3:]] == [5500, 3000, 5500, 5500, 3000]


def test_a_prefix_that_returns_slowly_gets_the_long_lifetime_and_one_that_does_not_return_no_write():
    rig, bills = Rig(), []
    for number in range(12):
        rig.clock.advance(900)
        bills.append(ask(rig, f"{DOCUMENT}\n\nQuestion {number}?"))
    assert bills[1].long_write > 5900 and all(bill.read > 5900 for bill in bills[2:])
    rig = Rig()
    assert not [ask(rig, f"{filler(3000, number)}\n\nWhy?") for number in range(12)][-1].written


def test_instructions_that_all_share_are_cached_without_being_moved():
    rig = Rig("openai-responses")
    for number in range(3):
        rig.call({"model": rig.model, "instructions": RULES, "input": f"Question {number}"}, hints=Hints())
    assert rig.sent["instructions"] == RULES and rig.bill.read > 3000
    assert said(rig.sent, rig.api) == [("system", RULES), ("user", "Question 2")]


def test_instructions_are_split_only_for_an_application_that_never_continues_a_stored_response():
    def sent_as_instructions(chains):
        rig = Rig("openai-responses")

        def call(number, history, **more):
            return rig.call({"model": rig.model, "instructions": f"{RULES}\nUser {number}", "input": history, **more})

        first = call(0, [user("Hi")])
        if chains:
            call(0, "And?", previous_response_id=first.id)
        call(0, [user("Hi"), *reply_messages(rig.api, first), user("And?")])
        call(1, [user("Hello")])
        return "instructions" in rig.sent

    assert sent_as_instructions(chains=True) and not sent_as_instructions(chains=False)


def test_a_conversation_keeps_its_blocks_on_a_worker_that_would_split_them():
    rig = Rig(model=BOUND, planner={"store": MemoryStore()})
    history = [user(f"{DOCUMENT}\nWhy?")]
    history += reply_messages(rig.api, rig.call(rig.request(history, f"{RULES}\nUser 0")))
    rig.restart()
    for number in range(1, 4):
        ask(rig, f"{DOCUMENT}\nQuestion {number}", f"{RULES}\nUser {number}")
    assert len(rig.sent["system"]) == 2
    rig.call(rig.request([*history, user("And?")], f"{RULES}\nUser 0"))
    assert thinking_in(rig.sent) and rig.bill.read > 9000


def test_without_a_store_a_restart_sends_no_thinking_that_a_split_may_have_bound():
    rig = Rig(model=BOUND, keep_tokens=20_000)
    for number in range(2):
        reply = rig.call(rig.request([user("Hi")], f"{RULES}\nUser {number}"))
    rig.restart()
    rig.call(rig.request([user("Hi"), *reply_messages(rig.api, reply), user("And?")], f"{RULES}\nUser 1"))
    assert not rig.provider.rejected


@every_target
@pytest.mark.parametrize(
    ("prompt", "place", "remedy"),
    [
        (
            lambda n: (f"Question {n}?\n\n{DOCUMENT}", None),
            "the message changes from call to call at line 1",
            "question=",
        ),
        (
            lambda n: (f"Ask {n}", f"Be brief.\nIt is 9:{n}.\n{DOCUMENT}"),
            "the system prompt changes from call to call at line 2",
            "changing=",
        ),
        (
            lambda n: (f"{DOCUMENT}\n\nAsk {n}", f"It is 9:{n}."),
            "the system prompt changes from call to call at line 1",
            "changing=",
        ),
    ],
)
def test_what_only_the_user_can_fix_is_not_written_and_draws_one_warning(api, model, prompt, place, remedy, caplog):
    rig = Rig(api, model)
    bills = [ask(rig, *prompt(number)) for number in range(12)]
    (warning,) = [record.message for record in caplog.records if record.levelno == logging.WARNING]
    assert warning.startswith(place) and f"cacheplan.assemble({remedy}" in warning
    assert "It is" not in warning and "Question" not in warning
    usd = float(warning.partition("$")[2].split()[0])
    prices = rig.provider.models[model]
    assert usd == pytest.approx(6000 * prices.input_usd * (1 - prices.read_factor) / 1e6, rel=0.25)
    assert not any(bill.written for bill in bills[8:])


def test_a_clock_at_the_end_of_the_system_prompt_costs_only_the_history(caplog):
    rig, history = Rig(), []
    for minute in range(8):
        history.append(user(filler(900, minute)))
        history += reply_messages(rig.api, rig.call(rig.request(list(history), f"{RULES}\nIt is 9:0{minute}.")))
    assert rig.bill.read > 2990 and not rig.bill.written
    assert caplog.text.count(f"the system prompt changes on every call, at line {RULES.count(chr(10)) + 2}") == 1


def test_a_document_without_a_line_break_before_the_question_is_named(caplog):
    rig, document = Rig(), DOCUMENT.replace("\n", ". ")
    for number in range(5):
        ask(rig, f"{document}. Question {number}?")
    assert caplog.text.count("the message cannot be split where it changes") == 1


@every_target
def test_prompts_that_are_cached_or_share_nothing_draw_no_warning(api, model, caplog):
    rig = Rig(api, model)
    for number in range(8):
        ask(rig, f"{DOCUMENT}\nQuestion {number}?", "Be brief.")
        ask(rig, filler(3000, number), RULES)
    assert not caplog.text


def test_a_shared_system_prompt_before_a_long_new_history_draws_no_warning(caplog):
    rig = Rig()
    for number in range(8):
        history = [user(f"Task {number}."), {"role": "assistant", "content": filler(1500, number)}, user("Go on.")]
        rig.call(rig.request(history, filler(4000, "rules")))
    assert not caplog.text


def documents_bill(order, gap=1.0):
    rig, manuals = Rig(), [filler(4000, number) for number in range(max(order) + 1)]
    for question, number in enumerate(order):
        rig.clock.advance(gap)
        rig.call(rig.request([user(f"Which row has {question}?")], compressible(manuals[number])), hints=Hints())
    return rig.actions


def test_compressible_documents_that_come_back_stay_whole_in_any_order():
    assert set(documents_bill(sorted([*range(8)] * 5)) + documents_bill([*range(8)] * 5)) == {"preserve"}


def test_compressible_documents_are_cut_once_earlier_ones_have_not_come_back():
    actions = documents_bill(range(40), gap=600)
    assert set(actions[:7]) == {"preserve"} and set(actions[-10:]) == {"compress"}


def test_a_worker_that_has_not_seen_a_conversation_sends_the_same_head():
    first, other = Rig("openai-responses", keep_tokens=50_000), Rig("openai-responses", keep_tokens=50_000)
    first.agent(seed=1).run(1)
    agent = first.agent(seed=2).run(3)
    assert unmarked(other.plan(agent.request()).request) == unmarked(first.plan(agent.request()).request)
