import gzip
import json
import pickle
from itertools import pairwise

import pytest
import yaml

from cacheplan.cost_models.models import Usage
from cacheplan.errors import LogError
from cacheplan.providers.blocks import Kind
from cacheplan.simulations.readers import files, find_logs, read_log, read_traces


@pytest.fixture
def read(tmp_path):
    def read(content, name="log.jsonl"):
        content = lines(content) if isinstance(content, list) else content
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_log(tmp_path / name)

    return read


def lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def at(second):
    return f"1970-01-01T00:{second // 60:02}:{second % 60:02}Z"


def user(uuid, parent, content, second=0, **more):
    row = {"type": "user", "uuid": uuid, "parentUuid": parent, "timestamp": at(second)}
    return row | {"message": {"role": "user", "content": content}} | more


def assistant(uuid, parent, id, prompt, output=5, part=None, **more):
    usage = {"input_tokens": 1, "cache_read_input_tokens": prompt - 1, "output_tokens": output}
    message = {"id": id, "model": "m", "content": [part or {"type": "text", "text": uuid}], "usage": usage}
    return {"type": "assistant", "uuid": uuid, "parentUuid": parent, "timestamp": at(900), "message": message} | more


def use(id):
    return {"type": "tool_use", "id": id, "name": "Read", "input": {"path": "a.py"}}


def result(id):
    return [{"type": "tool_result", "tool_use_id": id, "content": "x = 1\n" * 100}]


SESSION = [
    user("u1", None, "Fix it", 10),
    assistant("a1", "u1", "m1", 9000, 60, use("t1")),
    user("u2", "a1", result("t1"), 20),
    assistant("a2", "u2", "m2", 9500),
]


def prompts(trace):
    ends, sizes = [sum(block.tokens for block in trace.head)], []
    for call in trace.calls:
        if call.rewound_to is not None:
            del ends[call.rewound_to + 1 :]
        sizes.append(ends[-1] + sum(block.tokens for block in call.added))
        ends.append(sizes[-1] + sum(block.tokens for block in call.reply))
    return [round(size) for size in sizes]


def test_blocks_add_up_to_the_recorded_prompts_and_calls_start_at_their_input(read):
    [trace] = pickle.loads(pickle.dumps(read(SESSION))).traces
    assert prompts(trace) == [9000, 9500]
    assert [call.started for call in trace.calls] == [10, 20]


def test_a_response_on_three_rows_is_one_call_with_the_last_output(read):
    rows = [assistant(f"a{n}", "u1", "m1", 900, output) for n, output in enumerate([2, 2, 150])]
    [call] = read([SESSION[0], *rows, rows[0]]).traces[0].calls
    assert (call.usage, len(call.reply)) == (Usage(1, 899, 0, 0, 150), 3)


def test_a_stale_output_count_is_floored_for_replay_only(read):
    long = {"type": "text", "text": "word " * 1000}
    [call] = read([SESSION[0], assistant("a", "u1", "m", 900, 2, long)]).traces[0].calls
    assert call.usage.output == 2
    assert call.output_tokens > 700


def test_unlogged_growth_is_not_booked_as_a_tool_result(read):
    [trace] = read([*SESSION[:3], assistant("a2", "u2", "m2", 40_000)]).traces
    assert prompts(trace) == [9000, 40_000]
    assert [(b.kind, b.tokens > 1000) for b in trace.calls[1].added] == [(Kind.RESULT, False), (Kind.USER, True)]


def test_a_rewind_cuts_the_history_back(read):
    rows = [*SESSION, user("u3", "a2", "A"), assistant("a3", "u3", "m3", 9520)]
    [trace] = read([*rows, user("u4", "a2", "B"), assistant("a4", "u4", "m4", 9530)]).traces
    assert [call.rewound_to for call in trace.calls] == [None, None, None, 2]
    assert prompts(trace) == [9000, 9500, 9520, 9530]


def test_a_compaction_is_marked_and_its_summary_left_out(read):
    boundary = {"type": "system", "subtype": "compact_boundary", "uuid": "b", "parentUuid": None}
    rows = [*SESSION, boundary, user("s", "b", "So far", isCompactSummary=True), assistant("a3", "s", "m3", 9100)]
    call = read(rows).traces[0].calls[2]
    assert (call.compacted, call.recorded_summary, [block.text for block in call.added]) == (True, "So far", [""])


def test_sidechains_are_traces_and_nested_calls_are_side_calls(read):
    side = [user("s1", None, "Look", isSidechain=True), assistant("s2", "s1", "m9", 500, isSidechain=True)]
    nested = {"type": "progress", "parentUuid": "a1", "data": {"message": assistant("n", None, "m8", 700)}}
    main, agent = read([*SESSION[:2], *side, nested, nested, *SESSION[2:]]).traces
    assert [[call.id for call in calls] for calls in (main.calls, main.side_calls, agent.calls)] == [
        ["m1", "m2"],
        ["m8"],
        ["m9"],
    ]


def codex_turn(second, total, last):
    def usage(tokens):
        return {"input_tokens": tokens, "cached_input_tokens": tokens // 2, "output_tokens": 4}

    tally = {"type": "token_count", "info": {"total_token_usage": usage(total), "last_token_usage": usage(last)}}
    said = [("response_item", {"type": "message", "role": role, "content": "Hi"}) for role in ("user", "assistant")]
    rows = [("turn_context", {"model": "gpt-5.4"}), *said, ("event_msg", tally), ("event_msg", tally)]
    return [{"timestamp": at(second), "type": kind, "payload": payload} for kind, payload in rows]


def test_a_fork_does_not_count_its_parents_calls_again(read):
    meta = {"timestamp": at(100), "type": "session_meta", "payload": {"id": "b", "forked_from_id": "a"}}
    [trace] = read([meta, *codex_turn(101, 1000, 1000), *codex_turn(110, 2200, 1200)]).traces
    assert [(call.model, call.usage) for call in trace.calls] == [("gpt-5.4", Usage(600, 600, 0, 0, 4))]
    assert prompts(trace) == [1200]


def test_codex_calls_that_only_a_usage_record_shows_are_billed_once(read):
    def row(kind, payload):
        return {"timestamp": at(5), "type": kind, "payload": payload}

    def record(tokens):
        usage = {"input_tokens": tokens, "cached_input_tokens": tokens // 2, "output_tokens": 4}
        return row("token_usage_record", {"response_id": f"resp_{tokens}", "usage": usage})

    whole, interrupted = codex_turn(1, 1000, 1000), codex_turn(9, 0, 0)[:3]
    compaction = [record(1100), row("compacted", {"message": ""}), row("world_state", {"full": True})]
    log = read([*whole[:3], record(1000), *whole[3:], *compaction, *interrupted, record(600)])
    [trace] = log.traces
    assert [call.usage.prompt for call in trace.calls] == [1000, 600]
    assert ([call.usage.prompt for call in trace.side_calls], log.skipped_lines) == ([1100], 0)


def said(*texts):
    return [{"role": ("user", "assistant")[number % 2], "content": text} for number, text in enumerate(texts)]


def test_mini_swe_agents_tool_output_is_user_text(read):
    messages = said("Task", "ls", "a.py", "done", "never sent")
    for message, prompt in ((messages[1], 100), (messages[3], 120)):
        message["extra"] = {"response": {"model": "m", "usage": {"prompt_tokens": prompt, "completion_tokens": 3}}}
    record = {"trajectory_format": "mini-swe-agent-1", "messages": messages, "info": {"resolved": True}}
    [trace] = read(json.dumps(record, indent=2), "a.traj.json").traces
    assert (prompts(trace), trace.succeeded, trace.calls[1].added[0].kind) == ([100, 120], True, Kind.USER)


def test_a_message_list_gets_assumed_gaps(read):
    [trace] = read([{"traj": said("Hi", [use("t")], result("t"), "Done", "Thanks", "Bye"), "reward": 0.0}]).traces
    assert [call.started for call in trace.calls] == [0, 5, 25]
    assert (trace.timed, trace.succeeded, trace.cache_recorded) == (False, False, False)


def exchange(system, messages, answer):
    response = {"type": "message", "content": [{"type": "text", "text": answer}], "usage": {"input_tokens": 500}}
    return {"request": {"model": "m", "system": system, "messages": messages}, "response": response}


def test_requests_stay_in_their_conversation_when_system_text_or_history_changes(read):
    rows = [
        exchange("9:00", said("A"), "a1"),
        exchange("9:00", said("B"), "b1"),
        exchange("9:01", said("A", "a1", "more"), "a2"),
        exchange("9:02", said("edited", "a1", "more", "a2", "again"), "a3"),
    ]
    first, second = read(rows).traces
    assert [call.request for call in first.calls] == [rows[number]["request"] for number in (0, 2, 3)]
    assert (first.api, len(second.calls)) == ("anthropic", 1)


def test_a_cassettes_stream_gives_its_final_usage(read):
    start = {"message": {"id": "m1", "type": "message", "usage": {"input_tokens": 7, "output_tokens": 1}}}
    stream = "".join(f"data: {json.dumps(event)}\n\n" for event in (start, {"usage": {"output_tokens": 30}}))
    when = {"path": "/v1/messages", "body": json.dumps({"model": "m", "messages": said("Hi")})}
    [trace] = read(yaml.dump({"when": when, "then": {"body": stream}}), "a.yaml").traces
    assert trace.calls[0].usage == Usage(7, 0, 0, 0, 30)


@pytest.mark.parametrize(
    ("table", "usage"),
    [
        ("input_tokens,cached_tokens,output_tokens\n1000,800,5", Usage(200, 800, 0, 0, 5)),
        ("input_tokens,cache_read_input_tokens,output_tokens\n1000,800,5", Usage(1000, 800, 0, 0, 5)),
        ("Usage\n\nPrompt Tokens;Cache Read Tokens;Completion Tokens\n1,000;800;5", Usage(200, 800, 0, 0, 5)),
    ],
)
def test_the_columns_say_whether_input_includes_cached_tokens(read, table, usage):
    [trace] = read(table, "a.csv").traces
    assert (trace.calls[0].usage, trace.cache_recorded) == (usage, True)


def test_sizes_alone_give_paired_blocks_and_no_claim_about_the_cache(read):
    [trace] = read("t,in,out,stop\n0,900,50,tool_use\n9,1500,20,end_turn\n99,1600,9,end_turn", "a.csv").traces
    assert (prompts(trace), trace.cache_recorded) == ([900, 1500, 1600], False)
    assert [call.added[0].kind for call in trace.calls] == [Kind.USER, Kind.RESULT, Kind.USER]


def test_our_own_record_is_replayed_at_its_size_before_edits(read):
    row = {"cacheplan": 1, "conversation": "c", "model": "m", "head_tokens": 800, "usage": {"read": 700, "output": 9}}
    later = {"time": 2, "after": "tool", "raw_tokens": 5000, "result_tokens": 3991, "specialists_usd": 0.5}
    [trace] = read([row | {"time": 1, "after": "person", "raw_tokens": 1000}, row | later]).traces
    assert prompts(trace) == [1000, 5000]
    assert (trace.calls[1].usage.prompt, trace.calls[1].specialists_usd) == (700, 0.5)


@pytest.mark.parametrize(
    "save",
    [
        lambda text: gzip.compress(text.encode()),
        lambda text: text.replace("\n", "\r\n\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: "\n".join(json.dumps(row, indent=2) for row in SESSION),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(read, save):
    assert read(save(lines(SESSION))) == read(SESSION)


@pytest.mark.parametrize(
    ("name", "text"),
    [("a.csv", "session,in,out\ncafé,900,5\ncafè,990,5"), ("a.jsonl", '{"in": 9, "out": 5}\n{"session": "café"}')],
)
def test_another_encoding_is_named_instead_of_misread(read, name, text):
    with pytest.raises(LogError, match="line 2: the text is not UTF-8"):
        read(text.encode("cp1252"), name)


def test_a_line_torn_inside_a_character_is_only_skipped(read):
    log = read((lines(SESSION) + '{"type": "é').encode()[:-1])
    assert (log.skipped_lines, log.traces) == (1, read(SESSION).traces)


def test_torn_and_unknown_lines_are_skipped_and_counted(read):
    log = read('rn"}\n' + lines([*SESSION, {"type": "new"}, 7, {"type": "user", "message": 3}]) + '{"type": "as')
    assert (log.skipped_lines, prompts(log.traces[0])) == (5, [9000, 9500])


def test_a_spreadsheets_odd_spaces_split_no_conversation(read):
    assert len(read("session,in,out\nchat 1,900,5\nchat\u00a01,990,5", "a.csv").traces) == 1


@pytest.mark.parametrize(
    "row", ["1549.5;12000", "1,549.5;12,000", "1 549,5;12 000,0", "15495E-01;1.2E+04", "1'549.5;12'000.00"]
)
def test_numbers_read_the_same_however_a_spreadsheet_wrote_them(read, row):
    [call] = read(f"t;in;out\n{row};5", "a.csv").traces[0].calls
    assert (call.started, call.usage.prompt) == (1549.5, 12_000)


def test_half_an_emoji_does_not_lose_the_line(read):
    assert read([user("u1", None, "cut \ud83d"), *SESSION[1:]]).traces[0].calls[0].added[0].text == "cut ?"


@pytest.mark.parametrize("bad", [-1, float("nan"), "many", [1], True, 1.5, 10**30])
def test_an_impossible_count_names_file_line_and_field(read, bad):
    with pytest.raises(LogError, match=r"log.jsonl, line 2: output_tokens is"):
        read([SESSION[0], assistant("a", "u1", "m", 900, bad)])


@pytest.mark.parametrize(
    ("content", "name", "cause"),
    [
        (lambda: "", "a.json", "empty"),
        (lambda: "// a, b, c\n{\n}", "a.json", "line 1: not valid JSON"),
        (lambda: "t;in;out\n1,549;9;9", "a.csv", "the time is '1,549'"),
        (lambda: "day,model,tokens\n1,m,5", "a.csv", "input_tokens and output_tokens, under: day, model, tokens"),
        (lambda: '{\n"messages": [\n,', "a.json", "line 3: not valid JSON"),
        (lambda: lines(SESSION) + "[" * 5000 + "]" * 5000, "a.jsonl", "line 5: nested deeper"),
        (lambda: "[" * 300 + "]" * 300, "a.yaml", "nested deeper"),
        (lambda: gzip.compress(lines(SESSION).encode())[:-20], "a.gz", "damaged gzip"),
        (lambda: gzip.compress((b" " * 2**20 + b"\n") * 20), "a.gz", "expands more than"),
        (lambda: "x" * 2**22, "a.jsonl", "over the limit"),
    ],
)
def test_an_unreadable_file_names_its_cause(read, monkeypatch, content, name, cause):
    monkeypatch.setattr(files, "MAX_RECORD_CHARS", 2**21)
    with pytest.raises(LogError, match=cause):
        read(content(), name)


def test_a_folder_gives_each_log_once_and_nothing_else(tmp_path):
    (tmp_path / "sub").mkdir()
    log = tmp_path / "sub" / "a.jsonl"
    log.write_text(lines(SESSION))
    (tmp_path / "z.jsonl").symlink_to(log)
    for name, text in {"LICENSE.txt": "MIT", "MANIFEST.tsv": "a\tb", "package.json": '{"name": "x"}'}.items():
        (tmp_path / name).write_text(text)
    assert find_logs([log, tmp_path]) == [log]


def test_recorded_conversations_keep_the_promises_of_a_trace(traces):
    for folder in (path for path in traces.iterdir() if path.is_dir()):
        for trace in read_traces(find_logs(folder)[:2]):
            assert all(c.added and c.reply and min(b.tokens for b in c.added + c.reply) >= 0 for c in trace.calls)
            for before, after in pairwise(trace.calls):
                assert before.started <= after.started
                if after.rewound_to is None:
                    asked = {block.call_id for block in before.reply if block.kind == Kind.CALL}
                    assert asked == {block.call_id for block in after.added if block.kind == Kind.RESULT}
