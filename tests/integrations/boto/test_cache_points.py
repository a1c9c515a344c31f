"""Where each model gets its cache points, and what it is billed."""

import pytest

import cacheplan
from cacheplan.providers.apis import dialect_for
from tests.fake_provider import Reply, filler
from tests.integrations.boto.rig import (
    GUARDRAIL,
    LLAMA,
    NOVA,
    OPUS,
    POINT,
    SONNET,
    assistant,
    cache_points,
    document,
    image,
    user,
)

SYSTEM = [{"text": filler(3000, "system")}]
ARN = "arn:aws:bedrock:us-east-1:123456789012"
PROFILE = f"{ARN}:application-inference-profile/abc123"


def test_plan_and_observe_work_without_a_wrapper(rig):
    agent = rig.agent(client=rig.bare).run(1)
    for _ in range(2):
        plan = rig.planner.plan(agent.request(), "bedrock-converse")
        observation = rig.planner.observe(plan, rig.bare.converse(**plan.request))
    assert observation.usage.read == rig.last.bill.read > 2000
    assert observation.cost_usd == pytest.approx(rig.last.cost_usd)


@pytest.mark.parametrize(
    ("model", "is_long"), [(SONNET, True), ("us.anthropic.claude-3-7-sonnet-20250219-v1:0", False), (NOVA, False)]
)
def test_only_a_model_with_two_lifetimes_is_sent_a_ttl(rig, model, is_long):
    request = {
        "modelId": model,
        "system": SYSTEM,
        "messages": [user("Hi", {"cachePoint": {"type": "default", "ttl": "1h"}})],
    }
    rig.client().converse(**request)
    assert rig.provider.rejected == 0
    assert {point.get("ttl") for point in cache_points(rig.last.body)} == {"1h" if is_long else None}
    assert rig.plans[-1].observation.usage.write_long == rig.last.bill.long_write
    assert rig.plans[-1].observation.cost_usd == pytest.approx(rig.last.cost_usd)


@pytest.mark.parametrize(
    ("model", "input_mtok", "read_mtok"),
    [
        (SONNET, 3, 0.3),
        ("eu.anthropic.claude-sonnet-4-6", 3.3, 0.33),
        (f"{ARN}:inference-profile/{SONNET}", 3, 0.3),
        ("arn:aws:bedrock:us-east-1::foundation-model/amazon.nova-pro-v1:0", 0.8, 0.2),
        ("global.amazon.nova-2-lite-v1:0", 0.3, 0.075),
        ("eu.amazon.nova-2-lite-v1:0", 0.33, 0.0825),
        ("us.deepseek.r1-v1:0", 1.35, 1.35),
        ("openai.gpt-oss-120b-1:0", 0.15, 0.15),
    ],
)
def test_profiles_and_arns_have_their_own_prices(model, input_mtok, read_mtok):
    plan = cacheplan.Planner().plan({"modelId": model, "messages": [user("Hi")]}, "bedrock-converse")
    assert plan.source.prompt.model.prices.base[:2] == pytest.approx((input_mtok / 1e6, read_mtok / 1e6))


@pytest.mark.parametrize(("served", "multiple"), [(None, 1.75), ("default", 1), ("flex", 0.5)])
def test_the_tier_that_served_a_call_sets_its_price(served, multiple):
    planner, request = (
        cacheplan.Planner(),
        {"modelId": NOVA, "messages": [user("Hi")], "serviceTier": {"type": "priority"}},
    )
    response = {"usage": {"inputTokens": 1000, "outputTokens": 0}, "serviceTier": {"type": served}}
    assert planner.observe(planner.plan(request, "bedrock-converse"), response).cost_usd == pytest.approx(
        0.0008 * multiple
    )


def test_an_application_profile_passes_through_until_it_is_named(new_rig):
    unknown = new_rig(profiles={PROFILE: SONNET})
    unknown.agent(PROFILE).run(2)
    assert cache_points(unknown.last.body) == []
    assert "`models` setting" in unknown.plans[-1].log.notes[0]

    named = new_rig({"models": {PROFILE: {"like": SONNET}}}, profiles={PROFILE: SONNET})
    named.agent(PROFILE).run(2)
    assert named.last.bill.read > 1500
    assert named.planner.totals.calls_usd == pytest.approx(named.provider.cost_usd)


@pytest.mark.parametrize(
    "changes",
    [
        {"modelId": "us.openai.gpt-5.6-sol"},
        {"modelId": f"{ARN}:default-prompt-router/anthropic.claude:1"},
        {"modelId": f"{ARN}:prompt/ABCDE12345:1"},
        {"additionalModelRequestFields": {"system": "Be brief."}},
    ],
)
def test_a_request_that_cannot_be_planned_is_left_alone(changes):
    request = {"modelId": SONNET, "system": SYSTEM, "messages": [user("Hi", POINT)]} | changes
    plan = cacheplan.Planner().plan(request, "bedrock-converse")
    assert (plan.request, plan.decision) == (request, None)


@pytest.mark.parametrize("model", [LLAMA, "anthropic.claude-3-haiku-20240307-v1:0"])
def test_a_model_without_a_cache_is_sent_what_the_caller_wrote(rig, model):
    agent = rig.agent(model).run(2)
    request = agent.request()
    agent.run(1)
    assert rig.last.body == {key: value for key, value in request.items() if key != "modelId"}
    assert (rig.plans[-1].predicted.read, rig.plans[-1].miss_cause) == (0, "the model has no cache")


def test_a_model_whose_cache_we_do_not_know_keeps_the_callers_points():
    request = {"modelId": "global.amazon.ergo-1.0", "system": [*SYSTEM, POINT], "messages": [user("Hi")]}
    plan = cacheplan.Planner().plan(request, "bedrock-converse")
    assert plan.decision and plan.request == request


def test_nova_is_not_expected_to_read_more_than_it_caches(new_rig):
    rig = new_rig({"keep_tokens": 100_000}, responder=lambda call: Reply("Noted."))
    client, history = rig.client(), []
    for number in range(7):
        history.append(user(filler(4500, number)))
        history.append(client.converse(modelId=NOVA, messages=history)["output"]["message"])
    assert 15_000 < rig.last.bill.read <= 20_000
    assert rig.plans[-1].predicted.read == pytest.approx(rig.last.bill.read, rel=0.05)


def test_the_callers_own_points_are_kept_within_the_limit_of_four(rig):
    request = rig.agent().request()
    request["toolConfig"]["tools"][0]["toolSpec"]["description"] = filler(1500)
    request["toolConfig"]["tools"].append(POINT)
    request |= {
        "system": [*SYSTEM, POINT],
        "messages": [user(filler(900), POINT, "Why?", POINT), assistant("So."), user(POINT, "And?")],
    }
    rig.client().converse(**request)
    assert rig.provider.rejected == 0
    assert len(cache_points(rig.last.body)) == 4
    assert rig.last.body["messages"][-1]["content"] == [{"text": "And?"}, POINT]


@pytest.mark.parametrize("model", [SONNET, OPUS, NOVA])
@pytest.mark.parametrize(
    "attachment", [image(), image(kind=bytearray), document(filler(2000))], ids=["bytes", "array", "md"]
)
def test_an_attachment_arrives_whole_and_is_read_from_the_cache(rig, model, attachment):
    rig.bare.converse(modelId=model, messages=(history := [user(filler(2000), attachment)]))
    expected, client = rig.last.body["messages"][0]["content"], rig.client()
    for _ in range(3):
        history += [client.converse(modelId=model, system=SYSTEM, messages=history)["output"]["message"], user("And?")]
    assert [part for part in rig.last.body["messages"][0]["content"] if part != POINT] == expected
    assert rig.provider.rejected == 0
    assert rig.last.bill.read > 0.95 * rig.last.bill.prompt


def test_the_callers_point_stays_in_a_place_where_we_would_put_none(rig):
    client = rig.client()
    for number in range(4):
        client.converse(modelId=SONNET, messages=[user(filler(3000), POINT, document(filler(300, number)), "Why?")])
        assert rig.last.bill.read == 3000 * bool(number)


@pytest.mark.parametrize("model", [SONNET, NOVA])
def test_a_ping_reads_the_cache_for_little_output(rig, model):
    rig.agent(model, stream=True).run(1)
    dialect, request = rig.plans[0].source.dialect, rig.plans[0].request
    rig.bare.converse(**dialect.ping_request(request))
    assert (rig.last.bill.written, rig.last.body["inferenceConfig"]) == (0, {"maxTokens": 16})
    assert rig.last.bill.read > 1500
    for obstacle in (
        {"guardrailConfig": GUARDRAIL},
        {"toolConfig": request["toolConfig"] | {"toolChoice": {"any": {}}}},
        {"toolConfig": {"tools": [{"systemTool": {"name": "nova_grounding"}}]}},
        {"additionalModelRequestFields": {"thinking": {"type": "enabled", "budget_tokens": 2000}}},
    ):
        assert dialect.ping_request(request | obstacle) is None


@pytest.mark.parametrize(("reasoning", "limit"), [({"type": "enabled", "budget_tokens": 8000}, 8500), ("low", 500)])
def test_our_own_requests_leave_room_for_a_budget_under_bedrocks_name(reasoning, limit):
    request = {"modelId": SONNET, "additionalModelRequestFields": {"reasoning_config": reasoning}}
    dialect = dialect_for("bedrock-converse")
    assert dialect.side_request(request, 500)["inferenceConfig"] == {"maxTokens": limit}
    assert (dialect.ping_request(request) is None) == (limit > 500)


def test_a_message_with_bytes_is_read_only_once():
    planner, history = cacheplan.Planner(), [user("What is this?", image())]
    first = planner.plan({"modelId": SONNET, "messages": history}, "bedrock-converse")
    assert first.source.prompt.history.blocks[1].text == "[image, 600x400]"
    snapshots = planner._engine._reader._snapshots._by_key.values()
    assert [one.unchanged(history) for one in snapshots] == [[True]]


@pytest.mark.parametrize(
    ("message", "place"),
    [
        ({"role": "user", "content": "Hi"}, r"messages\[0\].content"),
        (user({"type": "text", "text": "Hi"}), r"messages\[0\].content\[0\]"),
        (user({"toolResult": {"content": []}}), "toolResult.toolUseId"),
        ({"role": "tool", "content": [{"text": "Hi"}]}, "role"),
    ],
)
def test_plan_names_the_place_of_a_fault(message, place):
    with pytest.raises(cacheplan.MalformedRequestError, match=place):
        cacheplan.Planner().plan({"modelId": SONNET, "messages": [message]}, "bedrock-converse")
