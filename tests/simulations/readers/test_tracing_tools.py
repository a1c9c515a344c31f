import csv
import gzip
import io
import json

import pytest
from langchain_core.load import dumpd
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage

from cacheplan.cost_models.models import Usage
from cacheplan.errors import LogError
from cacheplan.providers.blocks import Kind
from cacheplan.simulations.audit.bill import audit
from cacheplan.simulations.readers import read_log
from tests.simulations.readers.written_logs import CLAUDE, RULES, START, audited, calls_of, chat, read, usages, write

TIME = "2026-06-01T09:00:00Z"
both_forms = pytest.mark.parametrize("name", ["log.jsonl", "log.csv"])


def generation(details, **more):
    row = {"id": "g1", "traceId": "t1", "type": "GENERATION", "startTime": TIME, "model": CLAUDE}
    return row | {"usageDetails": details} | more


@both_forms
@pytest.mark.parametrize(
    "details",
    [
        {"input": 900, "cache_read_input_tokens": 100, "output": 50},
        {"input": 880, "input_audio": 20, "input_cached_tokens": 100, "output": 30, "output_reasoning_tokens": 20},
        {
            "input": 1000,
            "prompt_details.cache_read": 100,
            "output": 50,
            "completion_details.reasoning": 9,
            "total": 1050,
        },
    ],
)
def test_langfuses_classes_do_not_overlap_unless_the_total_says_so(tmp_path, name, details):
    assert usages(read(tmp_path, [generation(details)], name)) == [Usage(900, 100, output=50)]


def test_langfuses_trace_gives_the_owner_and_adds_nothing(tmp_path):
    observations = [generation({"input": 9, "output": 1}, totalCost=0.5, parentObservationId="t1")]
    observations.append(generation({"input": 9, "output": 1}, id="t1", type="AGENT", totalCost=0.5))
    trace = {"id": "t1", "userId": "ada", "projectId": "shop", "totalCost": 0.5, "observations": observations}
    [call] = calls_of(read(tmp_path, [trace]))
    assert (call.project, call.user, call.receipt.reported_usd) == ("shop", "ada", 0.5)


def test_langfuses_blob_export_and_older_api_pages(tmp_path):
    blob = {"id": "a", "trace_id": "t", "start_time": "2026-06-01 09:00:00.000000", "provided_model_name": CLAUDE}
    [call] = calls_of(read(tmp_path, [blob | {"usage_details": {"input": 9, "output": 1}}], "observations.csv"))
    page = {"data": [generation(None, usage={"input": 9, "output": 1, "unit": "TOKENS"})], "meta": {"page": 1}}
    assert (call.model, [call.usage]) == (CLAUDE, usages(read(tmp_path, [page])))


def run(id, kind, prompt, **more):
    row = {"id": id, "trace_id": "t1", "run_type": kind, "start_time": TIME, "end_time": TIME, "session_name": "shop"}
    return row | {"prompt_tokens": prompt, "completion_tokens": 10, "total_tokens": prompt + 10} | more


@both_forms
def test_langsmiths_parents_are_not_added_to_their_children(tmp_path, name):
    extra = {"metadata": {"ls_model_name": CLAUDE, "user_id": "ada"}}
    details = {"cache_read": 600, "cache_creation": 0, "ephemeral_1h_input_tokens": 300}
    child = run("b", "llm", 1000, parent_run_id="a", extra=extra, prompt_token_details=details)
    [call] = calls_of(read(tmp_path, [run("a", "chain", 1000), child], name))
    assert (call.usage, call.model, call.project, call.user) == (Usage(100, 600, 0, 300, 10), CLAUDE, "shop", "ada")


def test_langsmiths_parents_do_not_count_from_another_file(tmp_path):
    parents = write(tmp_path, [run("a", "chain", 1000, total_cost="0.5")], "roots.jsonl")
    children = write(tmp_path, [run("b", "llm", 1000, total_cost="0.5", parent_run_id="a")])
    result = audit([parents, children], workers=1)
    assert result.cost_usd == pytest.approx(0.5)
    assert "export the runs of type llm" in " ".join(result.warnings)


def test_langsmiths_posted_run_is_completed_by_its_patch(tmp_path):
    posted = {"id": "a", "trace_id": "a", "run_type": "llm", "start_time": TIME}
    posted["inputs"] = {"model": "gpt-5.4", "messages": chat("Hi")}
    usage = {"input_tokens": 90, "output_tokens": 5, "input_token_details": {"cache_read": 64}}
    patch = {"id": "a", "trace_id": "a", "end_time": TIME, "outputs": {"usage_metadata": usage}}
    [call] = calls_of(read(tmp_path, [{"post": [posted]}, {"patch": [patch]}]))
    assert (call.usage, call.request) == (Usage(26, 64, output=5), posted["inputs"])


def test_langchains_messages_are_threaded(tmp_path):
    usage = {"input_tokens": 4000, "output_tokens": 20, "total_tokens": 4020}
    asked = AIMessage("", tool_calls=[{"id": "c1", "name": "find", "args": {"q": 1}}], usage_metadata=usage)
    history = [SystemMessage(RULES), HumanMessage("Look"), asked, ToolMessage("found", tool_call_id="c1")]

    def llm(id, messages, reply):
        content = {"inputs": {"messages": [dumpd(messages)]}, "outputs": {"generations": [[{"message": dumpd(reply)}]]}}
        return {"id": id, "run_type": "llm", "start_time": TIME} | content

    children = [llm("b", history[:2], asked), llm("c", history, AIMessage("Done", usage_metadata=usage))]
    [trace] = read(tmp_path, [run("a", "chain", 8000, child_runs=children)])
    assert usages([trace]) == [Usage(4000, output=20)] * 2
    assert [call.reply[0].kind for call in trace.calls] == [Kind.CALL, Kind.ASSISTANT]
    assert (trace.calls[1].added[0].kind, trace.calls[1].added[0].text) == (Kind.RESULT, "found")


def test_langsmiths_wrapper_for_anthropic_keeps_its_request(tmp_path):
    use = {"role": "assistant", "content": [{"type": "tool_use", "id": "c1", "name": "find", "input": {}}]}
    result = {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c1", "content": "found"}]}
    inputs = {"model": CLAUDE, "messages": [{"role": "system", "content": "Be brief"}, *chat("Look"), use, result]}
    [trace] = read(tmp_path, [run("a", "llm", 90, inputs=inputs)])
    assert (trace.api, trace.calls[0].request) == ("anthropic", inputs)


LITELLM_USAGE = {"prompt_tokens": 1000, "completion_tokens": 10, "cache_read_input_tokens": 900}


def spend(id, **more):
    metadata = {"usage_object": LITELLM_USAGE, "user_api_key_team_alias": "shop", "user_api_key_alias": "ada"}
    row = {"request_id": id, "call_type": "acompletion", "model": CLAUDE, "spend": 0.25, "startTime": TIME}
    return row | {"prompt_tokens": 1000, "completion_tokens": 10, "metadata": json.dumps(metadata)} | more


@both_forms
def test_litellm_bills_what_reached_a_provider(tmp_path, name):
    image = spend("d", call_type="aimage_generation", model="an-image-model", prompt_tokens=0, completion_tokens=0)
    rows = [spend("a"), spend("b", cache_hit="True", spend=0), spend("c", status="failure", spend=0)]
    [call] = calls_of(read(tmp_path, rows, name))
    assert (call.usage, call.project, call.user) == (Usage(100, 900, output=10), "shop", "ada")
    assert audited(tmp_path, [*rows, image | {"metadata": "{}"}], name).cost_usd == pytest.approx(0.5)


def test_litellms_payload_and_spend_log_of_a_call_count_once(tmp_path):
    response = {"choices": [{"message": {"role": "assistant", "content": "Hello"}}], "usage": LITELLM_USAGE}
    payload = {"id": "a", "call_type": "completion", "model": CLAUDE, "response_cost": 0.25, "startTime": START}
    payload |= {"messages": chat("Hi"), "response": response}
    [trace] = read(tmp_path, [payload])
    assert (trace.format, trace.calls[0].reply[0].text) == ("litellm", "Hello")
    result = audit([tmp_path / "log.jsonl", write(tmp_path, [spend("a")], "spend.csv")], workers=1)
    assert (result.calls, result.cost_usd) == (1, pytest.approx(0.25))


def test_litellms_cut_metadata_is_refused(tmp_path):
    with pytest.raises(LogError, match="metadata"):
        read(tmp_path, [spend("a", metadata='{"usage_object": {"prompt_tok')])


def invocation(id, body=None, answer=None, operation="InvokeModel", **counts):
    entry = {"schemaType": "ModelInvocationLog", "timestamp": TIME, "requestId": id, "operation": operation}
    entry |= {"modelId": f"arn:aws:bedrock:us-east-1:1:inference-profile/us.anthropic.{CLAUDE}", "accountId": "1"}
    entry |= {
        "identity": {"arn": "arn:aws:iam::1:user/ada"},
        "output": {"outputTokenCount": 10, "outputBodyJson": answer},
    }
    return entry | {"input": {"inputTokenCount": 1000, "inputBodyJson": body} | counts}


@both_forms
@pytest.mark.parametrize("wrap", [dict, lambda entry: {"@timestamp": TIME, "@message": json.dumps(entry), "@log": "a"}])
def test_bedrocks_input_count_leaves_out_the_cache_and_a_region_costs_more(tmp_path, name, wrap):
    records = [wrap(invocation("a", cacheReadInputTokenCount=500))]
    [call] = calls_of(read(tmp_path, records, name))
    assert (call.usage, call.project, call.user) == (Usage(1000, 500, output=10), "1", "arn:aws:iam::1:user/ada")
    assert audited(tmp_path, records, name).cost_usd == pytest.approx(1.1 * (1000 * 3 + 500 * 0.3 + 10 * 15) / 1e6)


def as_csv(*rows):
    csv.writer(text := io.StringIO()).writerows(rows)
    return text.getvalue()


CLOUDWATCH = {
    "000000.gz": lambda entries: "".join(f"2026-06-01T09:00:00.000Z {one}\n" for one in entries),
    "tail.log": lambda entries: "".join(f"2026-06-01T09:00:00+00:00 aws/bedrock/calls {one}\n" for one in entries),
    "insights.csv": lambda entries: as_csv(["@timestamp", "@message"], *([TIME, one] for one in entries)),
    "messages.csv": lambda entries: as_csv(["@message"], *([one] for one in entries)),
    "query.json": lambda entries: json.dumps({"results": [[{"field": "@message", "value": one}] for one in entries]}),
    "events.json": lambda entries: json.dumps({"events": [{"message": one} for one in entries]}),
}


@pytest.mark.parametrize("name", CLOUDWATCH)
def test_each_of_cloudwatchs_exports_gives_the_bill(tmp_path, name):
    entries = [json.dumps(invocation(id, {"messages": chat("One, two, three")})) for id in "ab"]
    text = CLOUDWATCH[name](["Permissions are correctly set for Amazon Bedrock logs.", *entries]).encode()
    (tmp_path / name).write_bytes(gzip.compress(text) if name.endswith(".gz") else text)
    result = audit(tmp_path)
    assert (result.calls, result.cost_usd) == (2, pytest.approx(2 * 1.1 * (1000 * 3 + 10 * 15) / 1e6))


def test_the_time_before_a_line_dates_a_record_that_has_none(tmp_path):
    (tmp_path / "app.log").write_text(f'{TIME} INFO {{"prompt_tokens": 9, "completion_tokens": 1}}')
    assert str(audit(tmp_path).covered) == "2026-06-01 09:00 UTC"


def test_bedrocks_logged_stream_gives_the_cache_counts(tmp_path):
    usage = {"input_tokens": 1000, "output_tokens": 1, "cache_creation": {"ephemeral_1h_input_tokens": 4000}}
    events = [{"type": "message_start", "message": {"type": "message", "usage": usage}}]
    events.append({"type": "message_delta", "usage": {"output_tokens": 10}})
    assert usages(read(tmp_path, [invocation("a", {"messages": chat("Hi")}, events)])) == [Usage(1000, 0, 0, 4000, 10)]


def test_bedrocks_converse_bodies_give_a_miss_its_cause(tmp_path):
    def converse(id, day, *texts):
        messages = [one | {"content": [{"text": one["content"]}]} for one in chat(*texts)]
        body = {"system": [{"text": day + RULES}, {"cachePoint": {"type": "default"}}], "messages": messages}
        answer = {
            "output": {"message": {"role": "assistant", "content": [{"text": "Hello"}]}},
            "stopReason": "end_turn",
        }
        return invocation(id, body, answer, "Converse", cacheWriteInputTokenCount=4000)

    result = audited(tmp_path, [converse("a", "Monday. ", "Hi"), converse("b", "Tuesday. ", "Hi", "Hello", "More")])
    assert (result.conversations, ["Tuesday" in miss.detail for miss in result.misses]) == (1, [True])


def test_a_spans_own_counts_win_over_langfuses_sum_of_them(tmp_path):
    span = {"gen_ai.usage.input_tokens": "900", "gen_ai.usage.output_tokens": "50", "gen_ai.usage.cached_tokens": "100"}
    details = {"input": 900, "output": 50, "cached_tokens": 100, "total": 1050}
    row = generation(details, metadata=json.dumps({"attributes": span}))
    assert usages(read(tmp_path, [row])) == [Usage(800, 100, output=50)]


def test_long_json_in_cells_does_not_hide_the_delimiter(tmp_path):
    row = generation(json.dumps({"input": 90, "output": 5}), input=json.dumps(chat("one, two, " * 20_000)))
    with (tmp_path / "log.csv").open("w", newline="") as file:
        csv.writer(file, delimiter=";").writerows([row, row.values()])
    assert usages(read_log(tmp_path / "log.csv").traces) == [Usage(90, output=5)]
