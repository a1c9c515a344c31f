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


def compress(mode, text, max_tokens, question="", tool="bash", arguments="", must_fit=False):
    job = CompressJob(mode, [Excerpt(text, max_tokens, tool, arguments)], question, must_fit)
    return LocalCompressor().compress(job).texts[0]


def omitted(text, noun):
    return sum(map(int, re.findall(rf"(\d+) {noun}s?\b[^\]\n]*omitted", text)))


def test_an_old_result_keeps_its_error_and_paths_and_says_that_it_is_partial():
    text = LOG + "\nValueError: no rate for zone\nsee src/billing/tax.py and computeRate\n"
    stub = compress("old", text, 60)
    for kept in ("fragments only", "ValueError: no rate for zone", "src/billing/tax.py", "computeRate"):
        assert kept in stub


def test_an_old_result_does_not_repeat_its_arguments_or_another_stub():
    text = "plain words " * 200 + "src/tax.py shared_name "
    excerpts = [Excerpt(text, 40, "read", '{"path": "/repo/src/tax.py"}'), Excerpt(text + "own_name", 40)]
    first, second = asyncio.run(LocalCompressor().acompress(CompressJob("old", excerpts))).texts
    assert "shared_name" in first and "tax.py" not in first
    assert "own_name" in second and "shared_name" not in second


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
    assert estimate_tokens(compress(mode, text, max_tokens, piece, must_fit=True)) <= max_tokens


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
    clauses = [
        f"Clause {n} lets the buyer, if he asks in writing and in time, return nothing at all." for n in range(90)
    ]
    text = json.dumps({"id": 1, "terms": " ".join(clauses)}) if as_value else " ".join(clauses)
    kept = compress("relevant", text, 130, "clause 41")
    assert clauses[41] in kept and kept.count("Clause") == sum(clause in kept for clause in clauses)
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


@pytest.mark.parametrize("gutter", ["\t", "→"])
def test_the_line_numbers_of_a_listing_are_not_facts(gutter):
    stub = compress("old", "\n".join(f"  {n}{gutter}wait(8080)" for n in range(1000, 1200)), 40)
    assert re.findall(r"\d+", stub) == ["8080"]


def test_a_stub_leaves_out_terms_that_stay_in_the_prompt():
    result = Excerpt("kept_name lost_name " + "word " * 500, 40)
    (stub,) = LocalCompressor().compress(CompressJob("old", [result], kept=["I renamed kept_name."])).texts
    assert "lost_name" in stub and "kept_name" not in stub
