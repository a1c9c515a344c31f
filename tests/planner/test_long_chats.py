"""Chats in which the user's own messages come to more than the window."""

import pytest

import cacheplan
from cacheplan import pinned
from cacheplan.integrations.stores import MemoryStore
from tests.fake_provider import FakeProvider, Reply, filler
from tests.messages import user

MODEL, WINDOW = "claude-sonnet-4-6", 10_000


def said(turn):
    return f"Turn {turn}. {filler(80, turn)}"


def planner_for(provider, window=WINDOW, store=None):
    settings = {"keep_tokens": 500, "summary_tokens": 200, "models": {MODEL: {"window": window}}}
    return cacheplan.Planner(settings=settings, clock=provider.clock, store=store)


def chat(turns, message=said, real_window=WINDOW, history=None, **planner):
    """For each call, its plan and the text that was answered. And how many requests were refused."""
    provider = FakeProvider(window=real_window, summary_tokens=100)
    provider.responder = lambda call: Reply(text=filler(100 if call.is_summary else 60, call.serial))
    provider.clock.advance(86_400 if history else 0)  # an earlier refusal is believed for an hour
    client = cacheplan.wrap(provider.anthropic(), planner=planner_for(provider, **planner))
    history, calls = [] if history is None else history, []
    for turn in range(len(history) // 2, turns):
        history.append(user(message(turn)))
        reply = client.messages.create(model=MODEL, max_tokens=100, messages=history)
        history.append({"role": "assistant", "content": reply.content[0].text})
        calls.append((cacheplan.last_plan(), str(provider.log[-1].body).replace("\\n", "\n")))
        provider.clock.advance(20)
    return calls, provider.rejected


@pytest.fixture(scope="module")
def long_chat():
    return chat(300, lambda turn: pinned("Call me Captain.") if turn == 7 else said(turn))


def test_it_does_not_stay_at_the_windows_edge(long_chat):
    calls, refused = long_chat
    later = [plan for plan, _ in calls[150:]]
    assert sum(plan.predicted.prompt for plan in later) / len(later) < 0.7 * WINDOW
    assert sum(plan.action != "preserve" for plan in later) <= 8
    assert refused == 1


def test_the_first_message_pinned_text_and_the_latest_messages_stay_whole(long_chat):
    for turn, (_, sent) in list(enumerate(long_chat[0]))[30:]:
        assert "Call me Captain." in sent
        assert all(said(one) in sent for one in (0, *range(turn - 20, turn + 1)))


def test_every_message_stays_while_they_leave_room_to_go_on(long_chat):
    _, sent = long_chat[0][70]
    assert "Earlier messages, verbatim" in sent and all(said(one) in sent for one in range(71) if one != 7)


def test_the_caller_and_the_model_are_told_of_what_is_left_out(long_chat):
    summaries = [(plan, sent) for plan, sent in long_chat[0][150:] if plan.action == "summarize"]
    assert summaries
    for plan, sent in summaries:
        assert any("were left out" in note for note in plan.notes) and "The others no longer fit" in sent


@pytest.mark.parametrize("tokens", [900, 5000])
def test_a_document_outlasts_the_ordinary_messages_around_it(tokens):
    parts = [{"type": "text", "text": filler(tokens // 6, f"clause {number}")} for number in range(6)]
    calls, _ = chat(160, lambda turn: parts if turn == 3 else said(turn))
    assert all(part["text"] in calls[-1][1] for part in parts) and said(50) not in calls[-1][1]
    assert sum(plan.action != "preserve" for plan, _ in calls[100:]) <= 8


def test_a_chat_of_long_messages_does_not_stay_at_the_edge_either():
    calls, refused = chat(100, lambda turn: f"Turn {turn}. {filler(260, turn)}")
    assert refused == 1 and sum(plan.action != "preserve" for plan, _ in calls[40:]) <= 8


def test_nothing_is_left_out_when_the_real_window_is_larger_than_we_think():
    calls, _ = chat(130, real_window=200_000)
    assert all(said(turn) in calls[-1][1] for turn in range(130))


def test_the_messages_come_back_with_the_next_summary_when_the_window_has_grown():
    store, history = MemoryStore(), []
    assert said(5) not in chat(110, history=history, store=store)[0][-1][1]
    calls, _ = chat(220, real_window=25_000, history=history, store=store, window=25_000)
    assert all(said(turn) in calls[-1][1] for turn in range(220))
