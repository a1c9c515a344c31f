"""A long plan lets other calls go on, and a finished call leaves nothing for the garbage collector."""

import asyncio
import gc
import weakref
from functools import partial

import pytest

import cacheplan
from benchmarks.speed.conversations import requests
from benchmarks.speed.timing import planner
from cacheplan.integrations.context import LAST_PLAN
from tests.fake_provider import FakeProvider
from tests.messages import unmarked

[HUGE], [SMALL] = (requests("anthropic", "files", tokens, 1) for tokens in (600_000, 3000))


def test_a_small_call_is_planned_while_a_huge_one_is():
    async def main():
        one = planner()
        huge = asyncio.create_task(one.aplan(HUGE, "anthropic"))
        await asyncio.sleep(0)
        small = await one.aplan(SMALL, "anthropic", tenant="other", account="other")
        assert small.decision and not huge.done()
        return await huge

    plan = asyncio.run(main())
    assert plan.action == "compress" and plan.request == planner().plan(HUGE, "anthropic").request


def test_a_huge_plan_that_is_cancelled_is_not_made_again_by_the_retry():
    async def main():
        one = planner()
        huge = asyncio.create_task(one.aplan(HUGE, "anthropic"))
        await asyncio.sleep(0)
        huge.cancel()
        with pytest.raises(asyncio.CancelledError):
            await huge
        return await one.aplan(HUGE, "anthropic")

    retry = asyncio.run(main())
    assert retry.decision.retry and retry.decision.view.layout.id and not retry.log.runs


def test_a_huge_plan_needs_no_asyncio():
    with pytest.raises(StopIteration) as done:
        planner().aplan(HUGE, "anthropic").send(None)
    assert done.value.value.action == "compress"


@pytest.mark.parametrize("stream", [False, True])
def test_a_plan_is_freed_as_soon_as_its_call_is_over(stream):
    class Note(str):
        pass

    def leave_note(plan):
        plan.log.notes.append(note := Note())
        notes.append(weakref.ref(note))

    notes = []
    client = cacheplan.wrap(FakeProvider().anthropic(), planner=planner(), on_plan=leave_note)
    gc.disable()
    try:
        list(client.messages.create(**SMALL, stream=stream))
        LAST_PLAN.set(None)
        assert notes[0]() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("change", [list.clear, lambda history: history[4].update(content="Redacted.")])
def test_a_history_that_is_changed_in_mid_plan_is_sent_as_it_was_and_later_as_it_is(change):
    provider, history = FakeProvider(), []
    for turn in range(600):
        history += {"role": "user", "content": f"Secret {turn}."}, {"role": "assistant", "content": "Noted."}
    history.append({"role": "user", "content": "Go on."})
    given = unmarked(history)

    async def main():
        create = partial(cacheplan.wrap(provider.async_anthropic(), planner=planner()).messages.create, **SMALL)
        first = asyncio.create_task(create(messages=history))
        for _ in range(2):
            await asyncio.sleep(0)
        change(history)
        await first
        assert unmarked(provider.log[-1].body["messages"]) == given
        if history:
            await create(messages=history)
            assert unmarked(provider.log[-1].body["messages"]) == history

    asyncio.run(main())


def test_a_tenant_that_is_forgotten_in_mid_plan_stays_forgotten():
    async def main():
        one = planner()
        huge = asyncio.create_task(one.aplan(HUGE, "anthropic", tenant="gone"))
        await asyncio.sleep(0)
        one.forget("gone")
        await huge
        return await one.aplan(HUGE, "anthropic", tenant="gone")

    assert not asyncio.run(main()).decision.retry


def test_a_cancelled_plan_that_cannot_fit_ends_as_cancelled():
    async def main():
        request = HUGE | {"messages": [*HUGE["messages"], {"role": "user", "content": "word " * 300_000}]}
        one = cacheplan.Planner(settings={"models": {HUGE["model"]: {"window": 50_000}}})
        huge = asyncio.create_task(one.aplan(request, "anthropic"))
        await asyncio.sleep(0)
        huge.cancel()
        with pytest.raises(asyncio.CancelledError):
            await huge

    asyncio.run(main())
