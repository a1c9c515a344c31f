"""Chats in which the user's own messages come to more than the window."""

import pytest

import cacheplan
from cacheplan import pinned
from tests.fake_provider import FakeProvider, Reply, filler
from tests.messages import user

MODEL, WINDOW = "claude-sonnet-4-6", 10_000


def chat(turns, message=lambda turn: f"Turn {turn}. {filler(80, turn)}"):
    """For each call, its plan and the text that was answered. And how many requests were refused."""
    provider = FakeProvider(window=WINDOW, summary_tokens=100)
    provider.responder = lambda call: Reply(text=filler(100 if call.is_summary else 60, call.serial))
    settings = {"keep_tokens": 500, "summary_tokens": 200, "models": {MODEL: {"window": WINDOW}}}
    client = cacheplan.wrap(provider.anthropic(), planner=cacheplan.Planner(settings=settings, clock=provider.clock))
    history, calls = [], []
    for turn in range(turns):
        history.append(user(message(turn)))
        reply = client.messages.create(model=MODEL, max_tokens=100, messages=history)
        history.append({"role": "assistant", "content": reply.content[0].text})
        calls.append((cacheplan.last_plan(), str(provider.log[-1].body)))
        provider.clock.advance(20)
    return calls, provider.rejected


@pytest.fixture(scope="module")
def long_chat():
    return chat(400, lambda turn: pinned("Call me Captain.") if turn == 7 else f"Turn {turn}. {filler(80, turn)}")


def test_it_does_not_stay_at_the_windows_edge(long_chat):
    calls, refused = long_chat
    later = [plan for plan, _ in calls[200:]]
    assert sum(plan.predicted.prompt for plan in later) / len(later) < 0.7 * WINDOW
    assert sum(plan.action != "preserve" for plan in later) <= 10
    assert refused == 0


def test_the_first_message_pinned_text_and_the_latest_messages_stay_whole(long_chat):
    for turn, (_, sent) in list(enumerate(long_chat[0]))[30:]:
        assert "Call me Captain." in sent
        assert all(
            f"Turn {one}. {filler(80, one)}" in sent.replace("\\n", "\n") for one in (0, *range(turn - 20, turn + 1))
        )


def test_every_message_stays_while_they_leave_room_to_go_on(long_chat):
    _, sent = long_chat[0][70]
    assert "<conversation_history" in sent
    assert all(f"Turn {one}. {filler(80, one)}" in sent.replace("\\n", "\n") for one in range(71) if one != 7)


def test_a_document_that_fits_outlasts_the_ordinary_messages_around_it():
    document = filler(1000, "contract")
    calls, _ = chat(200, lambda turn: document if turn == 3 else f"Turn {turn}. {filler(80, turn)}")
    sent = calls[-1][1].replace("\\n", "\n")
    assert document in sent and f"Turn 50. {filler(80, 50)}" not in sent
