"""No specialist or store holds a call past its deadline, and an edit is paid for once. What hangs waits on an event."""

import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest

from cacheplan import Hints
from cacheplan.integrations.jobs import SpecialistJobs
from cacheplan.integrations.runner import Deadline
from cacheplan.integrations.stores import MemoryStore
from cacheplan.planner.protocols import Compressed, Fee, Summary
from cacheplan.threads import in_thread
from tests.fake_provider import AnthropicAgent, ChatAgent, Clock, Reply, filler
from tests.integrations.wrapping import Rig, run, run_until

SUMMARIES = {"summary_price_usd": 0, "wait_price_usd": 0}


def due_for_summary(rig, kind=AnthropicAgent, client=None, **options):
    """A long conversation whose cache has expired, and whose results are too small for stubs."""
    agent = kind(rig.gateway(kind)[0], tool_tokens=350, **options).run(50)
    rig.planner.plan(agent.request(), rig.api(kind), tenant="t", hints=Hints(calls_left=0))
    agent.run(1)
    agent.client = rig.wrap(client or rig.gateway(kind)[0], tenant="t")
    rig.provider.clock.advance(200_000)
    return agent


def is_summary(body):
    return "your summary of it" in str(body)


def holding(released, then=None):
    """A gateway's answer that keeps summary requests waiting."""
    return lambda body: (released.wait(60) and then) or None if is_summary(body) else None


@pytest.mark.parametrize(
    ("deadline", "refused", "seconds"),
    [
        (Deadline(5), False, 1),
        (Deadline(5, specialist_seconds=0.75), False, 0.25),
        (Deadline(5), True, 2.5),
        (Deadline(), False, 120),
        (Deadline(600, is_async=True), False, 0.2),
        (Deadline(600, is_async=True), True, 120),
        (Deadline(5, is_async=True, wait_seconds=30), False, 30),
    ],
)
def test_how_long_a_call_waits(deadline, refused, seconds):
    assert deadline.for_specialist(refused) == seconds


def test_a_late_summary_delays_no_call_and_serves_a_later_one():
    rig, released = Rig(settings=SUMMARIES), threading.Event()
    client, seen = rig.gateway(answer=holding(released))
    agent = due_for_summary(rig, client=client, timeout=1).run(1)
    assert rig.plans[-1].log.summary_pending and not rig.provider.summaries
    released.set()
    rig.planner.run_due()
    assert rig.planner.totals.specialists_usd == pytest.approx(rig.provider.log[-1].cost_usd)
    rig.provider.clock.advance(200_000)
    agent.run(1)
    assert rig.plans[-1].action == "summarize" and sum(is_summary(body) for _, body in seen) == 1
    assert not rig.planner.totals.specialist_failures


def test_one_summary_is_asked_for_however_late_it_is_and_its_failure_backs_off():
    rig, released = Rig(settings=SUMMARIES), threading.Event()
    client, seen = rig.gateway(answer=holding(released, httpx2.Response(529, json={})))
    agent = due_for_summary(rig, client=client, timeout=1)
    agent.run(14)
    released.set()
    rig.planner.run_due()
    agent.clock, agent.step_s = rig.provider.clock, 200_000
    agent.run(12)
    assert sum(is_summary(body) for _, body in seen) == rig.planner.totals.specialist_failures == 1
    assert any("backing off" in note for note in rig.plans[-1].notes)


def test_an_async_call_keeps_a_deadline_that_we_cannot_see():
    rig = Rig(settings=SUMMARIES)
    agent = due_for_summary(rig, client=rig.provider.async_anthropic())
    rig.provider.script(delay_s=100, summaries_only=True)

    async def call():
        await asyncio.wait_for(agent.arun(1), 20)

    asyncio.run(call())
    assert rig.plans[-1].log.summary_pending


def test_a_late_summary_is_not_saved_for_a_forgotten_tenant():
    store, released = MemoryStore(), threading.Event()
    rig = Rig(settings=SUMMARIES, store=store)
    due_for_summary(rig, client=rig.gateway(answer=holding(released))[0], timeout=1).run(1)
    rig.planner.forget("t")
    released.set()
    rig.planner.run_due()
    assert rig.provider.summaries and not [key for key in store._entries if key[0] == "t"]


def test_a_hanging_compressor_is_replaced_and_its_cost_still_booked():
    class Slow:
        fee = Fee()

        def compress(self, job):
            released.wait(60)
            return Compressed(["x"] * len(job.excerpts), 0.25)

        acompress = compress

    rig, released = Rig(settings={"summary_price_usd": 100}, compressor=Slow()), threading.Event()
    run_until(rig.agent(tool_tokens=3000, user_turns={15}, pauses={15: 9000}, timeout=1), "compress")
    assert rig.planner.totals.specialists_usd == 0
    released.set()
    rig.planner.run_due()
    assert rig.planner.totals.specialists_usd == 0.25


@pytest.mark.parametrize("is_async", [False, True])
def test_a_hanging_store_delays_no_call(is_async):
    class Hanging:
        def get(self, *_):
            answered.append(released.wait(30))

        add = put = delete = get

    released, answered = threading.Event(), []
    rig = Rig(store=Hanging())
    run(rig.agent(is_async=is_async, timeout=1), 3)
    assert not answered and rig.plans[-1].observation.usage.read
    released.set()


@pytest.mark.parametrize("racers", ["threads", "tasks", "workers"])
def test_racing_calls_pay_for_one_summary(racers, tmp_path):
    options = {"settings": SUMMARIES | {"summary_wait_seconds": 60}}
    if racers == "workers":
        options["store"] = f"sqlite:///{tmp_path}/state.db"
    rig = Rig(**options)
    request = due_for_summary(rig).request()
    rig.provider.script(delay_s=1, summaries_only=True, times=4)
    rigs = [Rig(provider=rig.provider, **options) if racers == "workers" else rig for _ in range(4)]
    creates = [one.client(is_async=racers == "tasks", tenant="t").messages.create for one in rigs]

    async def together():
        await asyncio.gather(*(create(**request) for create in creates))

    if racers == "tasks":
        asyncio.run(together())
    else:
        list(ThreadPoolExecutor(4).map(lambda create: create(**request), creates))
    assert rig.provider.summaries == 1
    assert all("<conversation_history>" in str(record.body) for record in rig.provider.log[-4:])


def test_a_dead_leader_frees_the_others():
    clock, started = Clock(), []
    store = MemoryStore(clock=clock)
    store.add("t", "job:key", b"working", 10)
    job = SpecialistJobs(store, clock).start(
        "t", "key", lambda: in_thread(lambda: started.append(1) or Summary("Ours", 1.0))
    )
    time.sleep(0.1)
    assert not started
    clock.advance(11)
    assert job.answer.result(30) == Summary("Ours", 1.0)


@pytest.mark.parametrize(("status", "message"), [(400, "Unexpected role 'user' after role 'tool'"), (500, "Jinja")])
def test_a_template_that_refuses_the_cached_form_gets_the_fresh_one(status, message):
    def template(body):
        if [one["role"] for one in body["messages"][-2:]] == ["tool", "user"]:
            refused.append(body)
            return httpx2.Response(status, json={"error": {"message": message}})
        return None

    rig, refused = Rig(window=9000), []
    rig.agent(ChatAgent, client=rig.wrap(rig.gateway(ChatAgent, template)[0]), tool_tokens=150).run(45)
    assert refused and rig.provider.summaries and not rig.planner.totals.specialist_failures


def test_only_the_answer_becomes_the_summary():
    rig = Rig(settings=SUMMARIES)
    agent = due_for_summary(rig)
    rig.provider.script(
        reply=Reply("<think>Private doubts.</think>\nIntention: corriger le test."), summaries_only=True
    )
    agent.run(1)
    asked, sent = (str(record.body) for record in rig.provider.log[-2:])
    assert "language" in asked and "corriger le test" in sent and "Private doubts" not in sent


LOCAL = {"models": {"gpt-oss-local": {"input_mtok": 3, "output_mtok": 15, "window": 100_000, "cache": "self-hosted"}}}


def on_own_server(is_async, **options):
    """A long chat with a model that may be self-hosted, and the time-out of each summary request."""
    rig, timeouts = Rig(settings=SUMMARIES | LOCAL), []

    def server(request):
        if is_summary(request.content):
            timeouts.append(request.extensions["timeout"]["read"])
        message = {"role": "assistant", "content": filler(200)}
        return httpx2.Response(200, json={"choices": [{"message": message, "finish_reason": "stop"}]})

    http_client = (httpx2.AsyncClient if is_async else httpx2.Client)(transport=httpx2.MockTransport(server))
    client = rig.wrap(getattr(rig.provider, "async_" * is_async + "openai")(http_client=http_client))
    history = [{"role": "user", "content": "Hi"}]
    for turn in range(12):
        history += [{"role": "assistant", "content": filler(3000, turn)}, {"role": "user", "content": f"And {turn}?"}]
        answer = client.chat.completions.create(model="gpt-oss-local", messages=history, **options)
        if is_async:
            asyncio.run(answer)
    rig.planner.run_due()
    return rig, timeouts


def test_a_summary_leaves_a_server_with_one_slot_when_the_wait_ends():
    _, timeouts = on_own_server(is_async=False, timeout=10)
    assert timeouts and max(timeouts) <= 2


def test_such_a_server_is_not_asked_for_a_summary_that_the_call_cannot_wait_for():
    rig, timeouts = on_own_server(is_async=True)
    assert not timeouts and "summary_wait_seconds" in str([plan.log.runs for plan in rig.plans])


@pytest.mark.parametrize("answer", ["Dabei kann ich leider nicht helfen.", "Sure, let me look into that."])
def test_the_history_does_not_depend_on_an_answer_too_short_to_be_a_summary(answer):
    rig = Rig(settings=SUMMARIES)
    agent = due_for_summary(rig)
    rig.provider.script(reply=Reply(answer), summaries_only=True)
    agent.run(1)
    sent = str(rig.provider.log[-1].body["messages"][0])
    assert answer in sent and "excerpts copied from earlier turns" in sent
    assert rig.planner.totals.specialists_usd and not rig.planner.totals.specialist_failures
