"""Calls through OpenRouter, whose upstreams each have their own cache."""

import json
import re

import httpx2
import pytest

import cacheplan
from cacheplan.cost_models.catalog import find_or_guess
from cacheplan.cost_models.terms import Terms
from cacheplan.errors import UnknownModelError
from cacheplan.providers.hosts import host_at
from tests.fake_provider import ChatAgent, Reply, filler
from tests.fake_provider.openrouter import FakeOpenRouter
from tests.integrations.wrapping import Rig, run
from tests.messages import user

SONNET, BOUND, GPT = "anthropic/claude-sonnet-4.6", "anthropic/claude-opus-5.6", "openai/gpt-6.2-sol"
GEMINI, QWEN, OPEN = "google/gemini-3.5-flash", "qwen/qwen3-coder-plus", "z-ai/glm-5.1"


def routed(window=None, **settings):
    models = {name: {"window": window} for name in (SONNET, BOUND, GEMINI)} if window else {}
    return Rig(provider=FakeOpenRouter(window=window), settings={"models": models, **settings})


def bare(model, calls, **options):
    router = FakeOpenRouter()
    ChatAgent(router.openai(), model, clock=router.clock, as_dicts=True, **options).run(calls)
    return router


def upstreams(router):
    return {record.response["provider"] for record in router.log if record.response}


def sent(router):
    return json.dumps([record.body for record in router.log])


@pytest.mark.parametrize(
    ("url", "api", "host"),
    [
        ("https://openrouter.ai/api/v1", "openai-chat", "openrouter"),
        ("https://eu.openrouter.ai/api/v1/chat/completions", "openai-chat", "openrouter"),
        ("https://openrouter.ai/api/v1", "openai-responses", "compatible"),
        ("https://notopenrouter.ai/v1", "openai-chat", "compatible"),
        ("https://gateway.test/openrouter.ai/v1", "openai-chat", "compatible"),
    ],
)
def test_the_address_tells_the_host(url, api, host):
    assert host_at(url, api, SONNET) == host


@pytest.mark.parametrize(
    ("name", "kind", "input_mtok", "write_mtok"),
    [
        ("anthropic/claude-fable-5.1:nitro", "markers", 10, 12.5),
        ("~anthropic/claude-opus-latest", "markers", 4, 5),
        (QWEN, "markers", 0.65, 0.8125),
        ("qwen/qwen3-coder:floor", "automatic", 0.3, 0.3),
        ("~google/gemini-pro-latest", "automatic", 2, 2),
    ],
)
def test_its_names_have_prices_and_cache_rules(name, kind, input_mtok, write_mtok):
    model = find_or_guess(name, terms=Terms(host="openrouter"))
    assert model.priced and model.cache.kind == kind
    assert [model.prices.base.uncached, model.prices.base.write_short] == pytest.approx(
        [input_mtok / 1e6, write_mtok / 1e6]
    )


def test_a_free_variant_is_not_given_the_paid_price():
    with pytest.raises(UnknownModelError):
        find_or_guess("moonshotai/kimi-k2.6:free", terms=Terms(host="openrouter"))


@pytest.mark.parametrize(
    ("model", "streams", "share"),
    [
        (SONNET, False, 0.25),
        (BOUND, True, 0.25),
        (QWEN, False, 0.25),
        (GPT, True, 1),
        (GEMINI, False, 1),
        (OPEN, True, 1),
    ],
)
def test_a_long_loop_is_edited_stays_on_one_upstream_and_costs_less(model, streams, share):
    rig, options = routed(), {"tool_tokens": 2500, "user_turns": {15}, "step_s": 10}
    run(rig.agent(ChatAgent, model, is_async=streams, stream=streams, as_dicts=True, **options), 32)

    router = rig.provider
    assert rig.actions - {"preserve"} and not router.rejected
    assert len(upstreams(router)) == 1
    assert router.cost_usd < share * bare(model, 32, **options).cost_usd
    assert rig.planner.totals.spent_usd == pytest.approx(router.cost_usd)
    assert [plan.observation.person_next for plan in rig.plans] == [call == 14 for call in range(32)]


def test_the_cost_is_the_one_that_it_reports():
    rig = routed(models={SONNET: {"input_mtok": 100}})
    rig.agent(ChatAgent, SONNET).run(3)
    assert rig.planner.totals.calls_usd == pytest.approx(rig.provider.cost_usd)


def test_plan_takes_the_host_and_follows_bound_thinking_through_edits_over_http():
    router = FakeOpenRouter()
    planner = cacheplan.Planner(settings=routed().settings, clock=router.clock)
    agent, plans = ChatAgent(None, BOUND, tool_tokens=3000), []

    def create(**request):
        plans.append(planner.plan(request, "openai-chat", host="openrouter"))
        planner.observe(plans[-1], response := client.chat.completions.create(**plans[-1].request))
        return response

    agent._create = create
    with router.serve() as url, router.openai(base_url=f"{url}/v1", http_client=None) as client:
        agent.run(20)
    assert any("of thinking" in note for plan in plans for note in plan.notes)
    assert "reasoning_details" in json.dumps(router.log[1].body)
    assert len(upstreams(router)) == 1 and not router.rejected


def test_summaries_and_the_calls_after_them_reach_the_same_upstream_under_the_callers_rules():
    rig, rules = routed(window=12_000), {"zdr": True, "data_collection": "deny", "only": ["second", "third"]}
    usual = rig.provider.default_responder
    rig.provider.responder = lambda call: usual(call) if call.is_summary else Reply(filler(900, call.serial))
    rig.agent(ChatAgent, SONNET, max_tokens=1000, extra_body={"provider": rules}).run(25)

    summaries = [record for record in rig.provider.log if record.is_summary]
    assert summaries and all(record.bill.read for record in summaries)
    assert all(record.body["provider"] == rules for record in rig.provider.log)
    assert len(upstreams(rig.provider)) == 1


def test_the_key_is_the_same_on_every_worker_and_too_short_to_name_a_text():
    keys = []
    for _ in range(2):
        (rig := routed()).agent(ChatAgent, SONNET).run(2)
        keys += [record.body["prompt_cache_key"] for record in rig.provider.log]
    assert len(set(keys)) == 1 and re.fullmatch("cacheplan-[0-9a-f]{3}", keys[0])


@pytest.mark.parametrize(("model", "keys"), [(SONNET, 3), (GPT, 1)])
def test_agents_share_a_key_only_where_the_key_divides_the_cache(model, keys):
    rig = routed()
    for seed in range(3):
        rig.agent(ChatAgent, model, seed=seed).run(1)
    assert len({record.body["prompt_cache_key"] for record in rig.provider.log}) == keys


def test_single_questions_under_one_system_prompt_reach_the_upstream_that_holds_it():
    rig, system = routed(), {"role": "system", "content": filler(5000)}
    for number in range(8):
        rig.provider.clock.advance(240)
        rig.client(ChatAgent).chat.completions.create(model=SONNET, messages=[system, user(f"Question {number}?")])
    assert all(record.bill.read >= 5000 for record in rig.provider.log[2:])


@pytest.mark.parametrize(
    ("model", "routing", "pings"), [(SONNET, {}, True), (GPT, {}, False), (GPT, {"order": ["first"]}, True)]
)
def test_no_ping_is_sent_that_could_reach_another_upstream(model, routing, pings):
    rig = routed()
    rig.agent(ChatAgent, model, extra_body={"provider": routing}).run(1)
    if ping := rig.plans[0].source.dialect.ping_request(rig.plans[0].request):
        rig.provider.openai().chat.completions.create(**ping)
    assert bool(rig.provider.log[-1].bill.read) == pings


@pytest.mark.parametrize("theirs", [{"session_id": "s"}, {"prompt_cache_key": "k"}, {"provider": {"order": ["third"]}}])
def test_the_callers_own_routing_is_left_as_it_is(theirs):
    rig = routed()
    rig.agent(ChatAgent, SONNET, extra_body=theirs).run(3)
    for record in rig.provider.log:
        assert {key: record.body[key] for key in record.body.keys() - {"model", "messages", "tools"}} == theirs
    assert rig.provider.log[-1].bill.read


def test_a_session_header_of_the_client_still_decides():
    rig = routed()
    client = rig.wrap(rig.provider.openai(default_headers={"x-session-id": "theirs"}))
    for seed in range(3):
        rig.agent(ChatAgent, SONNET, client, seed=seed).run(1)
    assert len(upstreams(rig.provider)) == 1


def test_observe_only_adds_no_key():
    rig = routed()
    rig.agent(ChatAgent, SONNET, rig.client(ChatAgent, observe_only=True), as_dicts=True).run(3)
    assert sent(rig.provider) == sent(bare(SONNET, 3))


@pytest.mark.parametrize(
    ("minutes", "routing", "buys_an_hour"),
    [(8, {}, True), (25, {}, False), (25, {"order": ["second"]}, True), (25, {"only": ["second"]}, True)],
)
def test_an_hour_is_bought_only_for_pauses_that_the_routing_outlasts(minutes, routing, buys_an_hour):
    rig, options = routed(), {"step_s": 60 * minutes, "user_turns": range(20), "system_tokens": 8000}
    rig.agent(ChatAgent, SONNET, extra_body={"provider": routing}, **options).run(14)
    assert any(record.bill.long_write for record in rig.provider.log[-4:]) == buys_an_hour
    assert rig.provider.cost_usd < (0.6 if buys_an_hour else 1.1) * bare(SONNET, 14, **options).cost_usd


def test_the_hour_that_the_caller_asks_for_is_kept():
    rig = routed()
    rig.agent(ChatAgent, SONNET, extra_body={"cache_control": {"type": "ephemeral", "ttl": "1h"}}).run(3)
    assert all(record.bill.long_write and not record.bill.short_write for record in rig.provider.log)


def test_tools_without_system_text_are_cached_with_no_blank_message():
    rig = routed()
    function = {"name": "read", "parameters": {"type": "object", "description": filler(3000)}}
    for question in ("One?", "Two?"):
        rig.client(ChatAgent).chat.completions.create(
            model=SONNET,
            messages=[user(question)],
            tools=[{"type": "function", "function": function}],
            extra_body={"session_id": "s"},
        )
    assert rig.provider.log[-1].bill.read > 3000 and not rig.provider.rejected


@pytest.mark.parametrize("streams", [False, True])
def test_bound_thinking_survives_a_volatile_clock(streams):
    rig = routed()
    agent = rig.agent(ChatAgent, BOUND, stream=streams, as_dicts=True)
    for minute in range(5):
        agent.history[0] = {"role": "system", "content": f"{agent.system}\n{cacheplan.volatile(f'10:0{minute}')}"}
        agent.run(1)
    last = rig.provider.log[-1]
    assert sum("reasoning_details" in message for message in last.body["messages"]) == 4
    assert last.bill.read > 0.7 * last.bill.prompt and not rig.provider.rejected


def test_thinking_that_an_upstream_refuses_is_dropped():
    rig = routed()
    agent = rig.agent(ChatAgent, BOUND, as_dicts=True).run(3)
    agent.history[0] = {"role": "system", "content": "Other rules.\n" + agent.system}
    agent.client = cacheplan.wrap(rig.provider.openai(), planner=cacheplan.Planner(clock=rig.provider.clock))
    agent.run(2)
    assert [record.status for record in rig.provider.log[3:]] == [400, 200, 200]


def test_a_summary_does_not_change_a_thinking_budget_on_the_cached_prefix():
    request = {"model": "anthropic/claude-haiku-4.5", "messages": [user(filler(6000))], "max_tokens": 9000}
    for reasoning, shares in ((None, True), ({"effort": "high"}, False), ({"max_tokens": 8000}, False)):
        plan = routed().planner.plan(
            request | {"extra_body": {"reasoning": reasoning}}, "openai-chat", host="openrouter"
        )
        assert plan.source.prompt.shares_prefix == shares


@pytest.mark.parametrize("params", [{"model": f"{SONNET}:online"}, {"extra_body": {"plugins": [{"id": "web"}]}}])
def test_a_web_search_passes_through_with_a_warning(params, caplog):
    rig, params = routed(), {"model": SONNET} | params
    rig.agent(ChatAgent, as_dicts=True, **params).run(2)
    assert sent(rig.provider) == sent(bare(calls=2, **params))
    assert caplog.text.count("passes through") == 1


@pytest.mark.parametrize("model", [BOUND, GEMINI])
@pytest.mark.parametrize("streams", [False, True])
def test_recall_sends_the_reasoning_of_hidden_rounds_back(model, streams):
    rig, usual = routed(), FakeOpenRouter().default_responder
    looks_up = Reply(tool_calls=[("recall_history", {"query": "failing"})])
    rig.provider.responder = lambda call: looks_up if call.serial in (2, 3) else usual(call)
    agent = rig.agent(ChatAgent, model, rig.client(ChatAgent, recall=True), stream=streams, as_dicts=True).run(4)

    replies = [message for message in rig.provider.log[-1].body["messages"] if message["role"] == "assistant"]
    assert [len(message["reasoning_details"]) for message in replies] == [1] * 5
    assert "recall_history" not in json.dumps(agent.history) and not rig.provider.rejected


@pytest.mark.parametrize(
    ("model", "ours"), [(SONNET, b"cache_control"), (GPT, b"prompt_cache"), (OPEN, b"prompt_cache")]
)
def test_a_404_for_a_parameter_of_ours_is_recovered_from(model, ours):
    rig = routed()
    inner, refusal = (
        rig.provider.http_client(),
        {"error": {"message": "No endpoints found that can handle the parameters"}},
    )
    transport = httpx2.MockTransport(
        lambda sent: httpx2.Response(404, json=refusal) if ours in sent.content else inner.send(sent)
    )
    ChatAgent(rig.wrap(rig.provider.openai(http_client=httpx2.Client(transport=transport))), model).run(3)
    assert rig.planner.totals.recoveries == 1


def test_reasoning_that_the_sdk_has_accumulated_still_finds_its_hidden_round_in_the_cache():
    rig = routed(keep_tokens=100_000)
    agent = rig.agent(ChatAgent, BOUND, rig.client(ChatAgent, recall=True), stream=True)
    for number in range(4):
        agent.history[0]["content"] = agent.system + cacheplan.volatile(f"It is 12:0{number}.")
        rig.provider.script(reply=Reply(tool_calls=[("recall_history", {"query": "failing"})]), times=number == 2)
        agent.run(1)
    before, last = rig.provider.log[-2:]
    assert last.bill.read >= before.bill.read + before.bill.written and not rig.provider.rejected
