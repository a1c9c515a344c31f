"""Tables of token counts: which rows are joined, providers' exports, and the ways to hand a table over."""

import csv
import json
from datetime import UTC, datetime
from random import Random

import numpy as np
import pytest
from click.testing import CliRunner

from cacheplan import audit
from cacheplan.cli import main
from cacheplan.errors import LogError, SettingsError
from cacheplan.planner.settings import load_settings
from cacheplan.simulations.audit.calls import CallTable
from cacheplan.simulations.audit.count_pricing import priced_counts
from cacheplan.simulations.audit.pricing import Pricer
from cacheplan.simulations.readers import read_log, read_traces
from cacheplan.simulations.readers.fields import logged_receipt
from cacheplan.simulations.readers.reading import read_source
from cacheplan.simulations.readers.sources import Source

JUNE = datetime(2026, 6, 1, 9, tzinfo=UTC).timestamp()


@pytest.fixture
def file(tmp_path):
    def file(text, name="usage.csv"):
        (tmp_path / name).write_text(text, encoding="utf-8")
        return tmp_path / name

    return file


def call(second, read, written, uncached=3, output=100, **more):
    counts = {"input_tokens": uncached, "cache_read_input_tokens": read, "cache_creation_input_tokens": written}
    return {"time": JUNE + second, "model": "claude-sonnet-4-6", **counts, "output_tokens": output, **more}


def shapes(rows):
    return [(len(trace.calls), trace.is_conversation) for trace in read_traces(rows)]


@pytest.mark.parametrize("users", [1, 100, 250])
@pytest.mark.parametrize("head", [0, 4000])
def test_one_shots_have_a_bill_and_no_misses(users, head):
    random = Random(0)
    rows = [call(9 * n, head, 0, random.randint(500, 9000), user=f"u{n % users}") for n in range(500)]
    result = audit(rows)
    assert (shapes(rows), result.misses, result.calls) == ([(500, False)], [], 500)
    assert result.cost_usd == pytest.approx(sum(3 * row["input_tokens"] + 0.3 * head + 1500 for row in rows) / 1e6)


def test_growing_prompts_are_one_conversation_until_they_start_again():
    rows = [call(600 * n, 0, 9000 + 2000 * (n % 6)) for n in range(12)]
    result = audit(rows)
    assert (shapes(rows), result.causes["expired"].misses) == ([(6, True), (6, True)], 10)
    assert "no conversation id in 12 rows" in result.warnings[0]


def test_overlapping_conversations_are_told_apart_by_what_they_read():
    rows = [
        call(10 * turn + at, turn and start + 700 * (turn - 1), 700 if turn else start)
        for turn in range(4)
        for at, start in enumerate((30_000, 9000))
    ]
    first, second, rest = read_traces([*rows, call(15, 0, 0, 5000)])
    assert [one.usage.read for one in first.calls] == [0, 30_000, 30_700, 31_400]
    assert (len(second.calls), len(rest.calls), rest.is_conversation) == (4, 1, False)


ANTHROPIC = """usage_date_utc,model_version,api_key,workspace,usage_type,context_window,usage_input_tokens_no_cache,\
usage_input_tokens_cache_write_5m,usage_input_tokens_cache_write_1h,usage_input_tokens_cache_read,usage_output_tokens,\
web_search_count
2026-01-05 09:00,claude-sonnet-4-5,ci,Short,standard,≤ 200k,1000000,0,0,2000000000,0,0
2026-01-05 10:00,claude-sonnet-4-5,ci,Long,standard,200k - 1M,1000000,0,0,0,0,100
2026-01-05 11:00,claude-sonnet-4-5,sk-ant-secret-wxyz,Batch,batch,≤ 200k,1000000,0,0,0,0,0
"""


def test_anthropics_sums_are_priced_at_their_stated_context_and_tier(file):
    result = audit(file(ANTHROPIC))
    assert {one[0]: one.cost_usd for one in result.by("project")} == pytest.approx(
        {"Short": 603, "Long": 7, "Batch": 1.5}
    )
    assert [one[0] for one in result.by("user")] == ["ci", "sk-...wxyz"]
    assert (result.calls, result.summed_rows, result.conversations, result.misses) == (0, 3, 0, [])


def test_openais_sums_count_their_requests_and_are_priced_at_their_average_size(file):
    text = """start_time,project_id,num_model_requests,user_id,api_key_id,model,batch,input_tokens,output_tokens,\
input_cached_tokens,input_uncached_tokens
1780000000,,,,,,,,,,
1780003600,short,100.0,,key_1,gpt-5.4,False,3000000.0,0.0,2000000.0,1000000.0
1780007200,long,2.0,ann,key_1,gpt-5.4,False,1000000.0,0.0,0.0,1000000.0
1780010800,batch,10.0,ann,key_1,gpt-5.4,True,1000000.0,0.0,0.0,1000000.0
"""
    result = audit(file(text))
    assert {one[0]: one.cost_usd for one in result.by("project")} == pytest.approx(
        {"short": 3, "long": 5, "batch": 1.25}
    )
    assert (result.calls, result.skipped_lines, len(result.warnings)) == (112, 0, 1)


def test_the_usage_apis_buckets_are_sums(file):
    row = {"model": "claude-sonnet-4-5", "uncached_input_tokens": 10**6, "output_tokens": 0}
    row |= {"cache_creation": {"ephemeral_1h_input_tokens": 10**6}}
    page = {"data": [{"starting_at": "2026-01-05T00:00:00Z", "results": [row, row]}], "has_more": False}
    result = audit(file(json.dumps(page), "usage.json"))
    assert (result.cost_usd, result.summed_rows) == (pytest.approx(18), 2)


def test_rows_too_large_for_calls_are_sums(file):
    result = audit(file("date,model,in,out\n2026-06-01,gpt-5.4,1000000,0\n2026-06-02,gpt-5.4,9000000,0"))
    assert (result.cost_usd, result.summed_rows) == (pytest.approx(25), 2)


def test_openrouters_own_costs_are_the_bill(file):
    text = """generation_id,created_at,model_permaslug,app_name,tokens_prompt,tokens_completion,tokens_cached,cost_total
gen-1,2026-03-01 09:00:00,anthropic/claude-4.5-sonnet-20250929,Shop,12000,300,0,0.5
gen-2,2026-03-01 09:00:09,acme/unheard-of,Shop,9000,100,4096,0.25
gen-3,2026-03-01 09:00:19,acme/unheard-of:free,Shop,9000,100,0,0
"""
    assert [(one[0], one.cost_usd) for one in audit(file(text)).by("project")] == [("Shop", pytest.approx(0.75))]


def varied_rows():
    random, rows = Random(1), []
    for number in range(600):
        read = random.choice([0, 500, 20_000, 250_000])
        row = call(number * random.choice([1, 40]), read, random.choice([0, 900, 21_000]), session=f"s{number % 40}")
        row["model"] = random.choice(["claude-sonnet-4-5"] * 4 + ["gpt-5.4", "unheard-of"])
        if number % 40 == 7:
            del row["time"]
        extras = [{"batch": True}, {"cost_total": 0.1}, {"session": ""}, {"requests": 5}, {"cache_write_1h": 21_000}]
        rows.append(row | random.choice([*extras, {"stop": "end_turn"}, {"request_id": f"r{number}"}, *[{}] * 20]))
    passes = [{"type": kind, "input_tokens": 900, "output_tokens": 9} for kind in ("compaction", "message")]
    return [*rows, {"session": "s1", "model": "claude-opus-4-6", "usage": {"input_tokens": 900, "iterations": passes}}]


@pytest.mark.parametrize("model", [None, "claude-opus-4-6"])
def test_pricing_by_column_gives_what_pricing_by_call_does(tmp_path, model, monkeypatch):
    monkeypatch.setattr("cacheplan.simulations.readers.count_table._outside_their_ids", lambda rows: [])
    log, pricer = read_source(Source(tmp_path, rows=varied_rows())), Pricer(load_settings(None), model)

    def facts(table):
        order = np.argsort(np.array(table.trace_names)[table.trace], kind="stable")
        misses = [table.misses.get(row) for row in order.tolist()]
        rows = table.rows[order]
        numbers = np.column_stack([rows[name] for name in rows.dtype.names] + [table.miss_usd[order]])
        return numbers, [table.models.at(order), table.keys[order].tolist(), [one and one[:3] for one in misses]]

    by_column, by_call = facts(priced_counts(pricer, log.traces)), facts(CallTable.of(pricer(log), ()))
    assert by_column[1] == by_call[1]
    assert len({one[0] for one in by_call[1][2] if one}) >= 4
    np.testing.assert_allclose(by_column[0], by_call[0], rtol=1e-12)


@pytest.mark.parametrize(
    "usage",
    [
        {"input_tokens": 5, "cache_read_input_tokens": 90, "cache_creation_input_tokens": 30, "output_tokens": 2}
        | {"cache_creation": {"ephemeral_1h_input_tokens": 30}, "server_tool_use": {"web_search_requests": 2}},
        {"input_tokens": 99, "input_tokens_details": {"cached_tokens": 90}, "output_tokens": 2, "total_tokens": 101},
        {"prompt_tokens": 99, "completion_tokens": 2, "total_tokens": 111, "reasoning_tokens": 10},
        {"prompt_tokens": 99, "completion_tokens": 2, "prompt_cache_hit_tokens": 90, "cost": 0.5, "speed": "fast"},
    ],
)
def test_a_usage_object_in_a_row_reads_as_it_does_in_a_response(usage):
    [trace], expected = read_traces([{"usage": usage}]), logged_receipt({"usage": usage})
    assert trace.calls[0].usage == expected.passes[0].usage
    assert (trace.calls[0].receipt or expected._replace(web_searches=0, reported_usd=None)) == expected


ROWS = [call(0, 0, 80_000, session="a"), call(1200, 0, 81_000, session="a")]


def figures(result):
    return round(result.cost_usd, 6), [(miss.cause, miss.time) for miss in result.misses]


def test_frames_parquet_and_standard_input_give_one_audit(tmp_path):
    pandas, polars = pytest.importorskip("pandas"), pytest.importorskip("polars")
    rows = [row | {"time": datetime.fromtimestamp(row["time"], UTC), "project": None} for row in ROWS]
    pandas.DataFrame(rows).to_parquet(tmp_path / "usage.parquet")
    tables = [rows, pandas.DataFrame(rows).convert_dtypes().set_index("time"), polars.LazyFrame(rows), tmp_path]
    for table in tables:
        assert figures(audit(table)) == (0.606768, [("expired", "2026-06-01T09:20:00+00:00")])
    for piped in ("\n".join(map(json.dumps, ROWS)), (tmp_path / "usage.parquet").read_bytes()):
        printed = CliRunner().invoke(main, ["audit", "-", "--json"], input=piped).stdout
        assert json.loads(printed)["cost_usd"] == pytest.approx(0.606768)


def test_named_columns_make_any_table_a_log(tmp_path):
    rows = [{"Sent": 1000, "meta": {"got": 5}, "Hit": 800, "Team name": "web", "model": "gpt-5.4"}]
    columns = {"input": "sent", "output": "meta.got", "cache_read": "Hit", "project": "Team name"}
    [trace] = read_traces(rows, columns)
    assert (tuple(trace.calls[0].usage), trace.calls[0].project) == ((200, 800, 0, 0, 5), "web")
    with (tmp_path / "a.csv").open("w") as table:
        csv.writer(table).writerows([["a", "b"], [1_000_000, 0]])
    options = ["--column", "input=a", "--column", "output=b", "--model", "claude-haiku-4-5", "--json"]
    assert json.loads(CliRunner().invoke(main, ["audit", str(tmp_path), *options]).stdout)["cost_usd"] == 1
    overwriting = CliRunner().invoke(main, ["audit", str(tmp_path), "--csv", str(tmp_path / "a.csv"), *options])
    assert "would be overwritten" in overwriting.stderr
    with pytest.raises(LogError, match="no column is titled 'snet'; the titles are: Sent"):
        audit(rows, columns=columns | {"input": "snet"})
    with pytest.raises(SettingsError, match="no column can mean 'size'; the meanings are input"):
        audit(rows, columns={"size": "Sent"})


def test_files_and_rows_that_are_left_out_are_named(file, tmp_path):
    file("session,model,in,out\na,gpt-5.4,900,5\na,gpt-5.4,,5\na,gpt-5.4,990,NULL")
    file('{"tokens_sent": 5}', "other.jsonl")
    others, no_input, no_output = audit(tmp_path).warnings[:3]
    assert "passed over 1 file" in others and "other.jsonl" in others
    assert "leaves out 1 row" in no_input and "(line 3)" in no_input
    assert "output count is empty" in no_output and "(line 4)" in no_output
    with pytest.raises(LogError, match=r"under: tokens_sent\. .*--column.*supported formats are: .*codex"):
        read_log(tmp_path / "other.jsonl")


@pytest.mark.parametrize(
    "times", ["01/03/2026 9:30;14/03/2026", "3/1/2026 9:30 AM;3/14/2026", "01.03.2026 09:30;14 Mar 2026"]
)
def test_a_spreadsheets_dates_are_read_where_the_column_shows_their_order(file, times):
    [trace] = read_log(file("session;time;in;out\na;{};9;9\na;{};9;9".format(*times.split(";")))).traces
    assert [f"{datetime.fromtimestamp(one.started, UTC):%m-%d %H}" for one in trace.calls] == ["03-01 09", "03-14 00"]


def test_a_spreadsheets_day_numbers_and_grouping_points_are_read(file):
    [trace] = read_log(file("date;in;out\n46174,375;1.200.000;1.000,0")).traces
    assert (trace.calls[0].started, tuple(trace.calls[0].usage)) == (JUNE, (1_200_000, 0, 0, 0, 1000))


def test_an_ambiguous_date_is_refused_at_its_line(file):
    with pytest.raises(LogError, match="line 3: the time '01/02/2026' may begin with the day or the month"):
        read_log(file("time,in,out\n01/01/2026,9,9\n01/02/2026,9,9\n02/02/2026,9,9"))


def loosely_titled(model, inputs):
    """A growing conversation. `inputs` says what its input count holds besides 3 uncached tokens."""
    counts = [(turn and 8000 + 700 * turn, 700 if turn else 8700) for turn in range(12)]
    return [
        {"session": model, "model": model, "input_tokens": 3 + inputs(read, written), "output_tokens": 9}
        | {"cache_read_tokens": read, "cache_write_tokens": written}
        for read, written in counts
    ]


@pytest.mark.parametrize("inputs", [lambda read, written: read + written, lambda read, _: read, lambda *_: 0])
def test_the_counts_show_what_a_loosely_titled_input_includes(inputs):
    rows = loosely_titled("gpt-5.4", inputs) + loosely_titled("claude-sonnet-4-6", lambda *_: 0)
    assert [one.usage.uncached for trace in read_traces(rows) for one in trace.calls] == [3] * 24


def test_an_input_count_that_could_mean_either_is_refused_until_it_is_named():
    rows = [{"input_tokens": 5000 + 90 * at, "cache_read_tokens": 4900, "output_tokens": 9} for at in range(6)]
    with pytest.raises(LogError, match=r"rows: neither .* --column input=input_tokens .* uncached=input_tokens"):
        audit(rows)
    for meaning, uncached in (("input", 100), ("uncached", 5000)):
        assert next(read_traces(rows, {meaning: "input_tokens"})).calls[0].usage == (uncached, 4900, 0, 0, 9)


def test_a_second_model_is_refused(file):
    result = CliRunner().invoke(main, ["audit", str(file(ANTHROPIC)), "--model", "gpt-5.4", "--model", "gpt-5"])
    assert (result.exit_code, "give one model" in result.stderr) == (2, True)


def test_a_settings_value_may_be_in_any_case():
    settings = load_settings({"loss": "Harsh", "models": {"Own": {"like": "gpt-5.4", "cache": "AUTOMATIC"}}})
    assert (settings.loss, settings.models["Own"].cache) == ("harsh", "automatic")
    with pytest.raises(SettingsError, match="or two numbers") as refusal:
        load_settings({"loss": "mild"})
    assert "tuple" not in str(refusal.value)
