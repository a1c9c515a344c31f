import asyncio
import json
import os
import re
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cacheplan.planner.protocols import CompressJob, Excerpt
from cacheplan.providers.tokens import estimate_tokens
from cacheplan.specialists.compress_local import LocalCompressor

LOG = "\n".join(f"10:00:{n % 60:02} worker handled job {n} without trouble" for n in range(400))
CLAUSES = [f"Clause {n} lets the buyer, if he asks in writing and in time, return nothing at all." for n in range(90)]


def compress(mode, text, max_tokens, question="", tool="bash", arguments="", must_fit=False):
    job = CompressJob(mode, [Excerpt(text, max_tokens, tool, arguments)], question, must_fit)
    return LocalCompressor().compress(job).texts[0]


def omitted(text, noun):
    return sum(map(int, re.findall(rf"(\d+) {noun}s?\b[^\]\n]*omitted", text)))


def stub(text, max_tokens, keep=(), tool="lookup", arguments="", question=""):
    spans = [(text.index(piece), text.index(piece) + len(piece)) for piece in keep]
    job = CompressJob("old", [Excerpt(text, max_tokens, tool, arguments, question, spans)])
    return asyncio.run(LocalCompressor().acompress(job)).texts[0]


def test_a_stub_of_a_log_has_its_start_its_error_and_its_end_as_whole_lines_between_gaps():
    text = f"{LOG}\nValueError: no rate for zone\n{LOG}\n3 jobs left"
    lines = stub(text, 220).split("\n")
    assert set(lines) - set(text.split("\n")) == {"[…]"}
    error = lines.index("ValueError: no rate for zone")
    assert (lines[0], lines[-1]) == (LOG.split("\n")[0], "3 jobs left")
    assert "[…]" in lines[:error] and "[…]" in lines[error:]


def test_a_stub_of_prose_has_whole_sentences_and_the_one_that_was_asked_about():
    kept = stub(" ".join(CLAUSES), 60, question="clause 41")
    assert kept == f"{CLAUSES[0]} […] {CLAUSES[41]} […]"


def test_a_sentence_is_not_kept_just_because_it_fits():
    assert stub(" ".join([CLAUSES[0], "And " + "so on and " * 90 + "forth.", "He signed."]), 60) == f"{CLAUSES[0]} […]"


def test_a_chance_match_with_the_question_does_not_displace_the_start():
    text = " ".join([*CLAUSES, "The buyer may also ask the seller in writing to paint the garden fence green."])
    assert stub(text, 30, question="which team won the final on the green pitch last summer") == f"{CLAUSES[0]} […]"


@pytest.mark.parametrize("max_tokens", [0, 100])
def test_what_the_planner_wants_is_kept_whatever_the_budget(max_tokens):
    kept = stub(" ".join(CLAUSES), max_tokens, keep=[CLAUSES[70], CLAUSES[30]])
    assert f"[…] {CLAUSES[30]}[…] {CLAUSES[70]}[…]" in kept
    assert (CLAUSES[0] in kept) == bool(max_tokens)


def test_a_stub_of_a_file_has_only_what_the_planner_wants():
    line = LOG.split("\n")[217] + "\n"
    assert stub(LOG, 200, [line], "read", '{"path": "jobs.log"}') == f"[…]\n{line}[…]"


@pytest.mark.parametrize("indent", [None, 2])
def test_a_field_is_kept_inside_its_own_record(indent):
    order = {"seller": {"name": "Ana", "motto": "a } b", "town": "Porto"}, "buyer": {"name": "Bo", "age": 5, "vip": 1}}
    text = json.dumps({"order": 7, "note": "none"} | order | {"total": 3, "paid": False}, indent=indent)
    kept = stub(text, 0, ['"town": "Porto"', '"vip": 1', '"paid": false'])
    assert "".join(kept.replace("[…]", "").split()) == (
        '{"order":7,"seller":{"name":"Ana","town":"Porto"},"buyer":{"name":"Bo","vip":1},"paid":false'
    )


def test_a_stub_of_a_record_prefers_ids_that_the_call_did_not_have():
    filler = {f"remark_{letter}": "nothing of any note was said about this one by anyone at all" for letter in "abcdef"}
    kept = stub(json.dumps(filler | {"booking": "QX7P2M"}), 45)
    assert '"booking": "QX7P2M"' in kept and kept.count("remark_") == kept.count('at all"')


def test_output_is_the_same_in_every_process():
    script = (
        "import inspect, argparse; from cacheplan.specialists.compress_local import *\n"
        "for mode in ('old', 'relevant', 'lossless'):\n"
        "    job = CompressJob(mode, [Excerpt(inspect.getsource(argparse)[:30000], 300)], 'help width', True)\n"
        "    print(ascii(LocalCompressor().compress(job)))"
    )
    runs = [
        subprocess.check_output([sys.executable, "-c", script], env={**os.environ, "PYTHONHASHSEED": seed})
        for seed in "12"
    ]
    assert runs[0] == runs[1]


@pytest.mark.parametrize("mode", ["old", "relevant", "lossless"])
@given(st.text(max_size=40) | st.just("\ud800 a_b"), st.integers(0, 300), st.integers(0, 200), st.booleans())
def test_a_forced_result_fits_its_budget(mode, piece, times, max_tokens, as_json):
    text = json.dumps([{"k": piece}] * times) if as_json else piece * times
    kept = compress(mode, text, max_tokens, piece, must_fit=True)
    assert estimate_tokens(kept) <= max_tokens or (mode, kept.strip()) == ("old", "[…]")


def test_relevant_lines_come_with_gaps_that_add_up():
    kept = compress("relevant", LOG, 150, "what happened to job 217?")
    assert "job 217 " in kept
    assert omitted(kept, "line") + kept.count("worker handled") == 400


def test_json_that_lacks_rows_says_how_many_and_keeps_its_total():
    text = json.dumps({"people": [{"name": f"person{n}", "team": "ops"} for n in range(200)], "total": 200})
    kept = compress("relevant", text, 150, "team of person17")
    assert '{"name":"person17","team":"ops"}' in kept and '"total":200' in kept
    assert omitted(kept, "record") + kept.count('"name"') == 200


@pytest.mark.parametrize("as_value", [False, True])
def test_a_long_line_is_cut_between_sentences_and_a_value_keeps_its_key(as_value):
    text = json.dumps({"id": 1, "terms": " ".join(CLAUSES)}) if as_value else " ".join(CLAUSES)
    kept = compress("relevant", text, 130, "clause 41")
    assert CLAUSES[41] in kept and kept.count("Clause") == sum(clause in kept for clause in CLAUSES)
    assert ('"terms":' in kept) == as_value


def test_an_answer_is_found_in_one_huge_line_of_chinese():
    text = "今天天气很好。" * 5000 + "退款金额是三百元。" + "今天天气很好。" * 5000
    kept = compress("relevant", text, 300, "退款金额是多少")
    assert "退款金额是三百元" in kept
    assert omitted(kept, "character") > 69_000


@pytest.mark.parametrize("mode", ["lossless", "relevant"])
def test_a_printed_file_is_exact_unless_it_cannot_fit(mode):
    text = json.dumps([{"name": n} for n in range(300)], indent=2)
    call = {"arguments": json.dumps({"command": "wc -l a.json && cat a.json"}), "question": "name 7"}
    assert compress(mode, text, 100, **call) == text
    forced = compress(mode, text, 100, must_fit=True, **call)
    assert omitted(forced, "line") > 800
    assert all(line in text.split("\n") for line in forced.split("\n") if "omitted" not in line)


def test_a_forced_cut_loses_no_more_than_it_must():
    tokens = estimate_tokens(LOG)
    assert estimate_tokens(compress("relevant", LOG, tokens / 4, "217", must_fit=True)) > tokens / 5
    records = json.dumps([{"name": n} for n in range(300)], indent=2)
    assert compress("relevant", records, estimate_tokens(records) / 2, "7", must_fit=True).startswith("[Complete")
