"""Calls to vLLM, SGLang, llama.cpp and Ollama, which have no prices."""

import json

import httpx2
import pytest

import cacheplan
from cacheplan.providers.hosts import Server
from cacheplan.providers.openai_chat.servers import Serving, ask_server
from cacheplan.routines import run as run_routine
from tests.fake_provider import ChatAgent, FakeProvider, Reply, filler
from tests.fake_provider.self_hosted import MODEL, SOFTWARE, FakeServer
from tests.integrations.wrapping import Rig, run
from tests.messages import user

LOOP = {"tool_tokens": 700, "system_tokens": 800, "user_turns": {12}, "step_s": 5, "as_dicts": True}
each_server = pytest.mark.parametrize("software", SOFTWARE)


def serving(software, settings=None, **options):
    return Rig(provider=FakeServer(software, **options), settings=settings)


def bare(software, calls, **options):
    server = FakeServer(software, **options)
    ChatAgent(server.openai(), MODEL, clock=server.clock, **LOOP).run(calls)
    return server


def behind(rig, answer):
    """A wrapped client whose every GET is answered by this function."""
    inner = rig.provider.http_client()
    transport = httpx2.MockTransport(lambda request: (answer if request.method == "GET" else inner.send)(request))
    return rig.wrap(rig.provider.openai(http_client=httpx2.Client(transport=transport, follow_redirects=True)))


@each_server
@pytest.mark.parametrize("streams", [False, True])
def test_a_loop_outgrows_the_window_with_no_refusal_and_no_dollars(software, streams, caplog):
    rig = serving(software, window=8000)
    run(rig.agent(ChatAgent, MODEL, is_async=streams, stream=streams, **LOOP), 24)

    server, totals = rig.provider, rig.planner.totals
    assert rig.actions - {"preserve"} and not (server.rejected or server.shortened or caplog.text)
    prefill = sum(record.bill.plain for record in server.log if not record.is_summary)
    assert totals.prefill_tokens == pytest.approx(prefill, rel=0.1)
    assert totals.estimated_prefill_tokens == totals.prefill_tokens * (software != "llamacpp")
    assert totals.spent_usd == totals.saved_usd == totals.assumed_loss_usd == totals.surprise_misses == 0
    explanations = "".join(plan.explain() for plan in rig.plans)
    assert "tokens of prefill" in explanations and "$" not in explanations and "USD" not in explanations


def test_ollama_prefills_less_and_keeps_the_task():
    rig, direct = serving("ollama", window=8000), bare("ollama", 30, window=8000)
    rig.agent(ChatAgent, MODEL, **LOOP).run(30)
    assert rig.provider.prefill_tokens < 0.5 * direct.prefill_tokens
    assert "Task 0.12" in json.dumps(rig.provider.log[-1].body) and direct.shortened and not rig.provider.shortened


def test_edits_save_prefill_where_the_cache_is_seen_to_miss():
    options = {"window": 100_000, "reports_reads": True, "caches": False}
    rig = serving("vllm", **options)
    rig.agent(ChatAgent, MODEL, **LOOP).run(40)
    assert rig.provider.prefill_tokens < 0.7 * bare("vllm", 40, **options).prefill_tokens


@pytest.mark.parametrize("reports_reads", [False, True])
def test_a_cache_that_works_is_never_given_up(reports_reads):
    rig = serving("vllm", window=100_000, reports_reads=reports_reads)
    rig.agent(ChatAgent, MODEL, **LOOP).run(40)
    direct = bare("vllm", 40, window=100_000)
    assert [record.body for record in rig.provider.log] == [record.body for record in direct.log]


@pytest.mark.parametrize("software", ["vllm", "sglang", "llamacpp"])
def test_a_refusal_gives_the_window_that_the_server_did_not(software):
    rig = serving(software, window=8000)
    listing = {"data": [{"id": MODEL, "owned_by": software}]}
    rig.agent(ChatAgent, MODEL, behind(rig, lambda _: httpx2.Response(200, json=listing)), **LOOP).run(24)
    assert rig.provider.rejected == 1
    least = 7000 if software == "vllm" else 8000  # it does not say by how much the estimate was wrong
    assert least <= rig.plans[-1].decision.step.limit <= 8000


@each_server
def test_a_stream_holds_what_it_would_without_us(software):
    def chunks(client):
        return [
            one.to_dict() for one in client.chat.completions.create(model=MODEL, messages=[user("Hi")], stream=True)
        ]

    def without_null_usage(listed):
        return [{key: value for key, value in one.items() if (key, value) != ("usage", None)} for one in listed]

    rig = serving(software)
    assert without_null_usage(chunks(rig.client(ChatAgent))) == without_null_usage(
        chunks(FakeServer(software).openai())
    )
    assert rig.planner.totals.measured_calls == 1


def test_it_answers_over_http():
    rig = serving("llamacpp", window=8000)
    with rig.provider.serve() as url:
        client = rig.wrap(rig.provider.openai(base_url=f"{url}/v1", http_client=None))
        rig.agent(ChatAgent, MODEL, client, stream=True, **LOOP).run(14)
    assert rig.provider.pages_asked == ["/v1/models", "/props"] * 2  # the second time, after a minute
    assert rig.actions - {"preserve"} and not rig.provider.rejected


def test_a_vendors_price_for_the_same_weights_is_not_used_but_the_users_own_is():
    for models, is_priced in (({}, False), ({"deepseek-chat": {"input_mtok": 1, "output_mtok": 2}}, True)):
        rig = serving("vllm", {"models": models}, model="deepseek-chat", window=9000)
        rig.agent(ChatAgent, "deepseek-chat").run(2)
        assert (rig.planner.totals.spent_usd > 0) == is_priced
        assert rig.plans[-1].source.prompt.model.window == 9000


def test_ollamas_window_is_found_once_it_has_loaded_the_model_and_kept_when_it_unloads():
    rig = serving("ollama", window=8000)
    agent = rig.agent(ChatAgent, MODEL).run(3)
    rig.provider.is_loaded = False
    rig.provider.clock.advance(600)
    agent.run(1)
    assert [plan.source.prompt.model.window for plan in rig.plans] == [1_000_000, 8000, 8000, 8000]


def test_a_window_that_changes_is_noticed_and_one_that_cannot_be_asked_for_holds():
    rig, statuses = serving("vllm"), iter([(200, 9000), (503, 0), (200, 20_000)])

    def answer(request):
        status, window = next(statuses)
        return httpx2.Response(status, json={"data": [{"id": MODEL, "owned_by": "vllm", "max_model_len": window}]})

    rig.agent(ChatAgent, MODEL, behind(rig, answer), step_s=61).run(3)
    assert [plan.source.prompt.model.window for plan in rig.plans] == [9000, 9000, 20_000]


def test_only_the_clients_own_server_is_asked_and_no_redirect_is_followed():
    rig, asked = serving("vllm"), []

    def answer(request):
        asked.append((str(request.url), request.headers["authorization"], request.content))
        return httpx2.Response(302, headers={"location": "http://provider.test/elsewhere"})

    rig.agent(ChatAgent, MODEL, behind(rig, answer), step_s=100).run(3)
    assert asked == [("http://provider.test/v1/models", "Bearer test-key", b"")]
    assert rig.planner.totals.unplanned_calls == 3


def test_a_known_vendor_is_not_asked():
    asked, planner = [], cacheplan.Planner()
    for url in ("https://api.deepseek.com/v1", "https://mine.modal.run/v1"):
        options = {"host": "compatible", "server": Server(url, lambda page, seconds: asked.append(page))}
        assert run_routine(planner.servers.serving("openai-chat", "deepseek-chat", options, is_async=False)) is None
    assert asked == ["https://mine.modal.run/v1/models"]


def test_another_vendors_stream_is_not_asked_for_usage():
    rig = Rig(provider=FakeProvider())
    rig.provider.models["deepseek-chat"] = rig.provider.models["gpt-5.5"]
    rig.agent(ChatAgent, "deepseek-chat", stream=True).run(1)
    assert "stream_options" not in rig.provider.log[0].body


@pytest.mark.parametrize(
    ("listed", "model", "expected"),
    [
        ([{"id": "a.gguf", "owned_by": "llamacpp", "meta": {"n_ctx": 2048}}], "any", Serving("llamacpp", 2048)),
        ([{"id": name, "owned_by": "llamacpp"} for name in "ab"], "b", Serving("llamacpp", 0)),
        (
            [{"id": "base", "owned_by": "vllm", "max_model_len": 4096}, {"id": "lora", "owned_by": "vllm"}],
            "lora",
            Serving("vllm", 4096),
        ),
        ([{"id": "qwen3:8b", "owned_by": "library"}], "qwen3:8b", Serving("ollama", 0, is_loaded=False)),
        ([{"id": "gpt-oss:120b-cloud", "owned_by": "library"}], "gpt-oss:120b-cloud", None),
        ([{"id": "house", "owned_by": "openai"}], "house", None),
        ([None, 3], "house", None),
        ("text", "house", None),
    ],
)
def test_what_a_listing_says(listed, model, expected):
    pages = {"http://server.test/v1/models": {"data": listed}, "http://server.test/api/ps": {"models": []}}
    assert run_routine(ask_server("http://server.test/v1/", model, pages.get)) == expected


def planned_by_hand(server, calls, **options):
    planner, client = cacheplan.Planner(clock=server.clock), server.openai()
    agent, plans = ChatAgent(client, MODEL, clock=server.clock, **LOOP), []

    def create(**request):
        plans.append(planner.plan(request, "openai-chat", host="self-hosted", **options))
        planner.observe(plans[-1], response := client.chat.completions.create(**plans[-1].request))
        return response

    agent._create = create
    agent.run(calls)
    return plans


def test_plan_takes_the_host_and_the_window():
    plans = planned_by_hand(server := FakeServer("ollama", window=8000), 20, window=8000)
    assert {plan.action for plan in plans} - {"preserve"} and not server.shortened


def test_a_prompt_that_was_shortened_in_silence_is_reported_and_not_learned_from(caplog):
    plans = planned_by_hand(server := FakeServer("ollama", window=8000), 20)
    assert caplog.text.count("may have dropped part of the prompt") == 1
    assert sum("dropped part" in " ".join(plan.notes) for plan in plans) >= server.shortened - 1 > 0
    assert plans[-1].predicted.prompt == pytest.approx(bare("ollama", 20).log[-1].bill.prompt, rel=0.1)


def test_reasoning_that_a_template_leaves_out_is_not_taken_for_shortening(caplog):
    planner, history = cacheplan.Planner(), [user(filler(1500))]
    for turn in range(4):
        plan = planner.plan({"model": MODEL, "messages": history}, "openai-chat", host="self-hosted")
        planner.observe(plan, {"usage": {"prompt_tokens": 1500 + 10 * turn, "completion_tokens": 3000}})
        history = [*history, {"role": "assistant", "content": "Yes.", "reasoning": filler(3000, turn)}, user("And?")]
    assert plan.observation and not caplog.text


def test_a_volatile_clock_moves_without_breaking_a_strict_template():
    rig, system = serving("sglang"), filler(2000)
    agent = rig.agent(ChatAgent, MODEL, **LOOP)
    for minute in range(6):
        agent.history[0] = {"role": "system", "content": f"{cacheplan.volatile(f'It is 10:0{minute}.')}\n{system}"}
        agent.run(1)
    last = rig.provider.log[-1]
    assert "10:05" in last.body["messages"][-1]["content"]
    assert last.bill.read > 0.8 * last.bill.prompt and not rig.provider.rejected


def test_a_chat_whose_own_messages_outgrow_ollamas_window_is_never_cut_by_the_server():
    rig = serving("ollama", window=4096)
    server, client, history = rig.provider, rig.wrap(rig.provider.openai()), []
    server.is_loaded = True
    server.responder = lambda call: (
        server.default_responder(call) if call.is_summary else Reply(filler(250, call.serial))
    )
    for number in range(30):
        history.append(user(f"Paragraph {number}: {filler(150, number)}"))
        history.append(client.chat.completions.create(model=MODEL, messages=history).choices[0].message.to_dict())
        assert f"Paragraph {number}:" in json.dumps(server.log[-1].body)
    assert not server.shortened


def test_a_constraint_on_the_callers_answer_is_not_put_on_a_summary():
    rig, constraints = (
        serving("sglang", window=8000),
        {"regex": "yes|no", "ebnf": "root ::= x", "allowed_token_ids": [1]},
    )
    agent = ChatAgent(
        rig.wrap(rig.provider.openai()),
        MODEL,
        clock=rig.provider.clock,
        extra_body=constraints,
        **LOOP | {"tool_tokens": 300},
    )
    agent.run(60)
    summaries = [record.body for record in rig.provider.log if record.is_summary]
    assert summaries and not any(constraints.keys() & body.keys() for body in summaries)


@each_server
def test_a_history_of_many_windows_is_made_to_fit_after_one_refusal(software):
    rig, turns = serving(software, window=12_000), [user("Hi")]
    for number in range(60):
        turns += [{"role": "assistant", "content": "Go on."}, user(filler(3000, number))]
    rig.client(ChatAgent).chat.completions.create(model=MODEL, messages=turns)
    assert rig.provider.rejected <= 1 and turns[-1]["content"] in rig.provider.log[-1].body["messages"][-1]["content"]
