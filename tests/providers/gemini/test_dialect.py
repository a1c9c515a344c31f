import base64
import io
import json

import httpx2
import pytest
from PIL import Image

import cacheplan
from cacheplan import Planner, assemble, data, volatile
from cacheplan.cost_models.models import Usage
from cacheplan.errors import MalformedRequestError
from cacheplan.integrations.pipeline.streams import StreamReader
from cacheplan.providers.apis import dialect_for
from cacheplan.providers.refusals import Overflow, Refusal
from tests.fake_provider import FakeProvider, Reply, filler
from tests.providers.gemini.rest import MODEL, SYSTEM, TOOLS, RestLoop, said, snake_case

GEMINI = dialect_for("gemini")
PRO = "gemini-3.1-pro-preview"


def small(model=MODEL, window=30_000):
    return {"keep_tokens": 4000, "summary_tokens": 300, "models": {model: {"window": window}}}


def parts_in(request):
    return [part for content in request["contents"] for part in content["parts"]]


def model_parts(request):
    return [part for content in request["contents"] if content["role"] == "model" for part in content["parts"]]


@pytest.mark.parametrize("spell", [dict, snake_case])
def test_a_request_that_needs_no_edit_is_sent_as_it_is_and_its_bill_is_known(spell):
    loop = RestLoop(spell=spell).run(4)
    plan = loop.plan(request := loop.request())
    assert plan.decision and json.dumps(plan.request) == json.dumps(request)
    assert loop.planner.totals.calls_usd == pytest.approx(loop.provider.cost_usd)
    assert loop.plans[3].predicted.read == pytest.approx(loop.provider.log[3].bill.read, rel=0.1)


@pytest.mark.parametrize(
    ("model", "host", "spell", "with_ids"),
    [(MODEL, "direct", dict, True), (MODEL, "vertex", snake_case, False), (PRO, "direct", dict, False)],
)
def test_stubs_keep_parallel_calls_paired_and_signed_parts_as_they_came(model, host, spell, with_ids):
    def two_reads(call):
        both = Reply(tool_calls=[("read_file", {"path": f"{call.serial}{name}"}) for name in "ab"])
        return loop.provider.default_responder(call) if call.is_summary else both

    loop = RestLoop(model, host, small(model), spell, window=30_000, responder=two_reads)
    loop.run(12, with_ids=with_ids)
    assert "compress" in loop.actions and not loop.provider.rejected
    written = model_parts(loop.request())
    assert all(part in written for plan in loop.plans for part in model_parts(plan.request))
    history = loop.plans[-1].source.prompt.history
    assert [json.loads(call.text)["path"] for call in history.callers if call][:4] == ["1a", "1b", "2a", "2b"]


@pytest.mark.parametrize("model", [MODEL, PRO])
def test_the_model_summarizes_in_the_middle_of_a_signed_tool_loop(model):
    def wordy(call):
        reply = Reply(filler(2500, call.serial), [("read_file", {"path": str(call.serial)})])
        return loop.provider.default_responder(call) if call.is_summary else reply

    settings = small(model) | {"keep_tokens": 3000}
    loop = RestLoop(model, settings=settings, window=30_000, responder=wordy)
    request = loop.request
    loop.request = lambda: request(generation_config=None, generationConfig={"maxOutputTokens": 4000}, store=False)
    loop.run(16, result=lambda seed: {"output": "ok"})
    assert loop.provider.summaries and not loop.provider.rejected
    sent = json.dumps(loop.plans[-1].request["contents"])
    assert "Summary: " in sent and "Find the failing test." in sent
    assert all(record.body["store"] is False for record in loop.provider.log)
    assert loop.planner.totals.spent_usd == pytest.approx(loop.provider.cost_usd)


def test_the_counts_of_a_long_answers_later_requests_are_not_taken_for_the_prompts_size():
    planner, request = Planner(), {"model": MODEL, "contents": [{"parts": [{"text": filler(20_000)}]}]}
    for written in range(0, 300_000, 65_536):
        plan = planner.plan(request | ({"continuationToken": str(written)} if written else {}), "gemini")
        planner.observe(plan, {"usageMetadata": {"promptTokenCount": 20_000 + written}})
    another = {"model": MODEL, "contents": [{"parts": [{"text": filler(20_000, "another")}]}]}
    assert all(planner.plan(one, "gemini").decision.view.size < 26_000 for one in (request, another))


def test_the_rest_of_an_answer_is_asked_for_with_the_same_contents():
    loop = RestLoop(settings=small(), window=30_000)
    for _ in range(10):
        first = loop.plan(loop.request())
        loop.planner.observe(first, response := loop.send(first.request))
        assert loop.plan(loop.request(continuationToken="AAAA")).request == first.request | {
            "continuationToken": "AAAA"
        }
        loop.call = lambda response=response: response
        loop.run(1)
    assert "compress" in loop.actions


def test_a_stub_drops_a_results_images_and_keeps_what_the_server_checks():
    Image.new("RGB", (8, 8)).save(png := io.BytesIO(), "PNG")
    shot = {"inlineData": {"mimeType": "image/png", "data": base64.b64encode(png.getvalue()).decode()}}
    loop = RestLoop(settings=small(), window=30_000)
    for _ in range(9):
        loop.run(1, result=lambda seed: {"url": "https://example.test", "page": filler(3000, seed)})
        loop.history[-1]["parts"][0]["functionResponse"]["parts"] = [shot]
    stub = loop.plans[-1].request["contents"][2]["parts"][0]["functionResponse"]
    assert stub.keys() == {"name", "id", "response"} and stub["response"]["url"] == "https://example.test"
    assert len(stub["response"]["output"]) < 3000


@pytest.mark.parametrize("spell", [dict, snake_case])
@pytest.mark.parametrize("result", [{"output": "ok"}, {"exit": 0, "lines": ["ok"]}], ids=["text", "object"])
def test_volatile_text_goes_inside_the_last_result_so_the_turn_goes_on(spell, result):
    loop = RestLoop(PRO, spell=spell)
    for minute in range(4):
        loop.system = f"Time: {volatile(f'12:0{minute}')}\n{SYSTEM}"
        loop.run(1, result=lambda seed: result)
    last = loop.provider.log[-1]
    assert len(last.body["contents"]) == 7 and json.dumps(last.body).count("12:03") == 1
    assert "12:03" in json.dumps(last.body["contents"][-1]) and "cacheplan:" not in json.dumps(last.body)
    assert last.bill.read > 4900 and not loop.plans[-1].notes


def test_assembled_parts_are_reordered_and_data_leaves_the_system_instruction():
    loop = RestLoop()
    for number in range(5):
        found = data(filler(300, f"found{number}"))
        loop.system = assemble(clock=f"It is 12:0{number}.", passages=found, policy=SYSTEM)
        loop.history = [said(assemble(question=f"Question {number}?", notes=data(filler(200, "notes"))))]
        loop.call()
    last = loop.provider.log[-1]
    assert last.bill.read > 4900 and "cacheplan:" not in json.dumps([record.body for record in loop.provider.log])
    assert any(filler(300, "found4") in part["text"] for part in parts_in(last.body))
    assert filler(300, "found4") not in "".join(part["text"] for part in last.body["systemInstruction"]["parts"])


@pytest.mark.parametrize(
    "more",
    [
        {"cached_content": "cachedContents/theirs"},
        {"cacheControl": {"mode": "OFF"}},
        {"generationConfig": {"responseModalities": ["IMAGE"]}},
        {"model": "tunedModels/mine"},
    ],
    ids=str,
)
def test_what_cannot_be_planned_passes_through_without_tags(more):
    request = {"model": MODEL, "contents": [said(cacheplan.pinned("Hi"))], **more}
    plan = Planner().plan(request, "gemini")
    assert plan.decision is None and plan.request == request | {"contents": [said("Hi")]}


def test_a_history_with_a_video_is_not_edited():
    loop = RestLoop(settings={"keep_tokens": 1000})
    loop.history[0]["parts"].insert(0, {"fileData": {"fileUri": "https://example.test/talk"}})
    assert loop.run(25).actions == {"preserve"}


def test_a_lone_object_is_read_as_a_list():
    loop = RestLoop()
    request = {"model": MODEL, "contents": {"parts": {"text": "Hi"}}, "system_instruction": {"parts": {"text": SYSTEM}}}
    loop.send(loop.plan(request | {"tools": TOOLS[0]}).request)
    assert loop.plans[0].predicted.prompt == pytest.approx(loop.provider.log[0].bill.prompt, rel=0.2)


@pytest.mark.parametrize(
    ("change", "place"),
    [
        ({"contents": "Hi"}, "contents"),
        ({"contents": []}, "contents"),
        ({"contents": [{"role": "assistant", "parts": [{"text": "Hi"}]}]}, "contents[0].role"),
        ({"contents": [{"parts": ["Hi"]}]}, "contents[0].parts[0]"),
        ({"contents": [{"parts": [{"functionResponse": {"name": "f", "response": {}}}]}]}, "contents[0]"),
        ({"systemInstruction": "Be brief."}, "systemInstruction"),
        ({"generationConfig": 5}, "generationConfig"),
        ({"config": {"system_instruction": "Be brief."}}, "config"),
    ],
)
def test_a_malformed_request_is_named_by_its_place(change, place):
    with pytest.raises(MalformedRequestError) as raised:
        Planner().plan({"model": MODEL, "contents": [said("Hi")]} | change, "gemini")
    assert raised.value.place == place


def test_the_output_limit_takes_nothing_from_the_window():
    loop = RestLoop(settings=small())
    assert loop.plan(loop.request(generationConfig={"maxOutputTokens": 14_000})).source.prompt.limit == 30_000


@pytest.mark.parametrize("host", ["direct", "vertex"])
def test_an_overflow_is_read_in_either_hosts_words(host):
    loop = RestLoop(host=host, window=5000)
    refusal = Refusal(400, loop.post(loop.request()).text)
    tokens = loop.post(loop.request(), "countTokens").json()["totalTokens"]
    assert refusal.overflow == Overflow("tokens", tokens, 5000)


def test_thoughts_a_tier_searches_and_server_tool_input_are_billed():
    counts = {"prompt": 10_000, "cachedContent": 8000, "candidates": 100, "thoughts": 900, "toolUsePrompt": 4000}
    usage = {f"{name}TokenCount": tokens for name, tokens in counts.items()} | {"trafficType": "ON_DEMAND_FLEX"}
    grounded = {"groundingMetadata": {"webSearchQueries": ["a", "b"]}}
    loop = RestLoop()
    response = {"usageMetadata": usage, "candidates": [grounded], "modelVersion": MODEL}
    observed = loop.planner.observe(loop.plan(loop.request()), response)
    assert observed.usage == Usage(2000, 8000, output=1000)
    assert observed.cost_usd == pytest.approx((6000 * 1.5 + 8000 * 0.15 + 1000 * 7.5) / 2e6 + 2 * 0.014)


@pytest.mark.parametrize("path", ["/v1beta", "/v1/projects/p/locations/global/publishers/google"])
def test_a_stream_from_the_server_is_passed_on_unchanged_and_billed_only_when_whole(path):
    provider = FakeProvider(responder=lambda call: Reply("Reading it.", [("read_file", {"path": "a"})]))
    with provider.serve() as url:
        target = f"{url}{path}/models/{MODEL}:streamGenerateContent?alt=sse"
        response = httpx2.post(target, json={"contents": [said("Hi")], "tools": TOOLS}, trust_env=False)
    reader = StreamReader(GEMINI, response.headers["content-type"], False, None, True)
    passed = b"".join(reader.feed(bytes([byte])) for byte in response.content[:-1])
    assert reader.began and not reader.ended and not GEMINI.billed(reader.response)
    assert passed + reader.feed(response.content[-1:]) == response.content and reader.ended
    bill = provider.log[0].bill
    assert GEMINI.billed(reader.response) == [Usage(bill.plain, output=bill.output)]
    assert GEMINI.reply(reader.response).calls_tool


def test_an_error_that_opens_a_stream_is_held_back():
    reader = StreamReader(GEMINI, "text/event-stream", False, None, True)
    assert reader.feed(b'data: {"error": {"code": 503, "message": "Overloaded"}}\r\n\r\n') == b""
    assert reader.refusal.status == 503


def test_a_fresh_request_has_the_callers_options_and_none_of_their_content():
    options = {"labels": {"team": "a"}, "safety_settings": [], "cacheControl": {"mode": "OFF"}}
    callers = RestLoop(spell=snake_case).request(continuation_token="AAAA", tool_config={}) | options
    assert GEMINI.fresh_request(callers, "Question", 50) == options | {
        "model": MODEL,
        "contents": [said("Question")],
        "generationConfig": {"maxOutputTokens": 50},
    }


@pytest.mark.parametrize(
    ("damage", "complaint"),
    [
        (lambda contents: contents[1]["parts"][0].pop("thoughtSignature"), "missing a thought_signature"),
        (lambda contents: contents[1]["parts"][0]["functionCall"].update(args={}), "Corrupted"),
        (lambda contents: contents.pop(0), "function call turn comes immediately after"),
        (lambda contents: contents.pop(1), "function response turn comes immediately after"),
        (lambda contents: contents.pop(2), "number of function response parts"),
        (lambda contents: contents[0]["parts"][0].update(type="text"), "Unknown name"),
    ],
)
def test_the_fake_refuses_what_gemini_does(damage, complaint):
    loop = RestLoop(settings=None).run(2)
    damage(loop.history)
    response = loop.post(loop.request())
    assert response.status_code == 400 and complaint in response.json()["error"]["message"]
