import multiprocessing
import sqlite3
from concurrent.futures import ProcessPoolExecutor
from functools import cache

import pytest

from cacheplan.integrations.stores import MemoryStore
from cacheplan.providers.plain import to_plain
from tests.fake_provider import AnthropicAgent, FakeProvider
from tests.integrations.wrapping import Rig, run_until
from tests.messages import unmarked
from tests.redis_server import redis_server  # noqa: F401


@cache
def _rig(store):
    return Rig(window=7000, store=store)


def _call(store, request, serial):
    """One call on this process: the reply, the bodies sent, and the number of summaries among them."""
    rig = _rig(store)
    rig.provider.requests, rig.provider.summaries, rig.provider.log = serial, 0, []
    reply = rig.client().messages.create(**request)
    return reply.to_dict(), rig.provider.log[-1].body, rig.provider.summaries


def _conversation(call):
    from anthropic.types import Message

    agent, bodies, summaries = AnthropicAgent(None, tool_tokens=150, as_dicts=True), [], 0
    for number in range(35):
        for attempt in range(1 + (number % 3 == 0)):
            reply, body, written = call(number + attempt, agent.request(), 10 * number)
            bodies.append(body)
            summaries += written
        agent._append(Message.model_validate(reply))
    return bodies, summaries


@pytest.fixture(scope="module")
def processes():
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context) as first, ProcessPoolExecutor(1, context) as second:
        yield first, second


@pytest.mark.parametrize("kind", ["sqlite", "redis"])
def test_two_processes_taking_turns_and_retrying_send_the_bytes_of_one(kind, processes, tmp_path, request):
    store = request.getfixturevalue("redis_server").url if kind == "redis" else f"sqlite:///{tmp_path}/state.db"
    one_store = MemoryStore()
    alone, summaries = _conversation(lambda _, *call: _call(one_store, *call))
    shared = _conversation(lambda turn, *call: processes[turn % 2].submit(_call, store, *call).result())
    assert summaries and _rig(one_store).planner.totals.summaries == 1
    assert shared == (alone, summaries)


def test_interleaved_conversations_with_one_system_prompt_share_no_content_or_edits():
    rig = Rig(window=7000)
    agents = {name: rig.agent(seed=name, tool_tokens=size) for name, size in (("red", 150), ("blue", 5))}
    for _ in range(35):
        agents["red"].run(1)
        assert "blue" not in str(rig.provider.log[-1].body)
        raw = unmarked(to_plain(agents["blue"].history))
        agents["blue"].run(1)
        assert unmarked(rig.provider.log[-1].body["messages"]) == raw
    assert rig.provider.summaries


def test_a_tenant_never_gets_anothers_summary_and_can_be_forgotten():
    rig = Rig(window=7000, store=MemoryStore())
    agent = run_until(rig.agent(client=rig.client(tenant="a"), tool_tokens=150), "summarize")

    def summary_in_force(tenant):
        return "Summary: " in str(rig.planner.preview(agent.request(), "anthropic", tenant=tenant).request)

    assert summary_in_force("a") and not summary_in_force("b")
    rig.planner.forget("a")
    assert not summary_in_force("a")


def test_calls_go_on_while_redis_is_down_and_other_workers_get_the_edits_afterwards(redis_server):  # noqa: F811
    rig = Rig(window=7000, store=redis_server.url)
    agent = run_until(rig.agent(tool_tokens=150, step_s=5), "summarize")
    summaries = rig.provider.summaries
    redis_server.stop()
    agent.run(2)
    assert "store is unavailable" in rig.plans[-1].explain()
    redis_server.start()
    agent.run(1)
    agent.client = Rig(window=7000, store=redis_server.url, provider=rig.provider).client()
    agent.run(1)
    assert (rig.provider.summaries, rig.provider.rejected) == (summaries, 0)


@pytest.mark.parametrize("damage", ["values", "file"])
def test_a_corrupt_store_loses_no_turn(damage, tmp_path):
    path, provider = tmp_path / "state.db", FakeProvider(window=7000)
    first = Rig(window=7000, store=f"sqlite:///{path}", provider=provider)
    agent = first.agent(model="claude-opus-5-6", tool_tokens=150, user_turns={10}).run(35)
    agent.client = Rig(window=7000, store=f"sqlite:///{path}", provider=provider).client()
    database = sqlite3.connect(path)
    if damage == "values":
        (table,) = database.execute("select name from sqlite_master where type = 'table'").fetchone()
        database.execute(f"update {table} set value = substr(value, 1, 40)")
        database.commit()
    else:
        database.execute("pragma wal_checkpoint(truncate)")
        path.write_bytes(b"not a database" * 1000)
    database.close()
    agent.run(3)
    sent = str(provider.log[-1].body)
    assert provider.rejected == 0 and "Task 0.0" in sent and "Task 0.10" in sent
