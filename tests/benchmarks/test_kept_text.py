import json

import pytest

from benchmarks.kept_text import kept_rows, main
from benchmarks.kept_text_bills import bill_rows, misses_in
from benchmarks.kept_text_cases import Question, chat_cases, prose_case
from cacheplan.simulations.readers import read_traces

SENTENCES = [f"Visitors of kind {n} walk slowly through the old town and look at its walls." for n in range(20)]
SENTENCES[15] = "The lighthouse was built from granite by the harbour guild, long before the walls."
QUESTION = Question("who built the lighthouse", " ".join(SENTENCES), [SENTENCES[15]])
LOOSE_TERMS = """
class LocalCompressor:
    def compress(self, job):
        self.texts = ["voucher_9" for _ in job.excerpts]
        return self
"""
PROTOCOLS = """
from collections import namedtuple
Excerpt, CompressJob = namedtuple("E", "text size tool arguments"), namedtuple("J", "mode excerpts")
"""


@pytest.fixture
def chat_file(tmp_path):
    def round_of(number, arguments, result):
        function = {"name": "look_up", "arguments": json.dumps(arguments)}
        return [
            {"role": "assistant", "tool_calls": [{"id": f"c{number}", "type": "function", "function": function}]},
            {"role": "tool", "tool_call_id": f"c{number}", "content": json.dumps(result)},
        ]

    messages = [
        {"role": "user", "content": "Refund my order."},
        *round_of(0, {}, {"voucher": "voucher_9", "remarks": SENTENCES}),
        *(message for n in range(1, 16) for message in round_of(n, {}, {"remarks": SENTENCES})),
        *round_of(16, {"pay": "voucher_9"}, "ok"),
        *round_of(17, {"pay": "voucher_9"}, "ok"),
    ]
    (path := tmp_path / "chats.json").write_text(json.dumps([{"traj": messages}]))
    return path


def kept(cases, release=None):
    return {name: [cell.split()[0] for cell in cells] for name, *cells in kept_rows(cases, release)}


def test_a_late_sentence_is_kept_only_when_the_search_was_for_it():
    asked, unrelated = (kept([prose_case(QUESTION, query)]) for query in (QUESTION.text, "tomorrow's weather"))
    assert asked["Compressor alone"] == ["100%"] * 3 and asked["Edit"][-1] == "100%"
    assert asked["Start"] == unrelated["Compressor alone"] == ["0%"] * 3


def test_half_a_sentence_does_not_count():
    case = prose_case(QUESTION, "")
    assert [case.wanted[0].is_in(case.history, {2: SENTENCES[15][:end]}) for end in (-9, None)] == [False, True]


def test_another_release_runs_its_own_compressor_and_its_loose_terms_do_not_count(chat_file, tmp_path):
    files = {"__init__": "", "planner/protocols": PROTOCOLS, "specialists/compress_local": LOOSE_TERMS}
    for name, code in files.items():
        (path := tmp_path / "cacheplan" / f"{name}.py").parent.mkdir(parents=True, exist_ok=True)
        path.write_text(code)
    (case,) = chat_cases(next(read_traces(chat_file)))
    rows = {name: cells for name, *cells in kept_rows([case], tmp_path)}
    assert rows["Start"][:2] == ["100% in 10%", "100% in 25%"]
    assert rows["Release"] == ["0% in 1%"] * 3


def test_a_small_window_forces_edits(chat_file):
    whole, *small = bill_rows(list(read_traces(chat_file)), chat_file, None)
    assert whole[4:] == ("0", "0") and len(small) == 4 and all(int(row[4]) for row in small)


@pytest.mark.parametrize(("sent", "misses"), [("", 0), ('"voucher": "voucher_9"', 0), ("terms: voucher_9", 1)])
def test_a_value_that_another_release_loses_is_missed_once(chat_file, sent, misses):
    trace = next(read_traces(chat_file))
    assert misses_in(trace, [sent] * len(trace.calls)) == misses


def test_the_command_reads_clapnq(tmp_path, capsys):
    row = {
        "input": QUESTION.text,
        "passages": [{"text": QUESTION.passage}],
        "output": [{"selected_sentences": SENTENCES[:2]}, {"selected_sentences": SENTENCES[1:3]}],
    }
    (path := tmp_path / "questions.jsonl").write_text(json.dumps(row))
    main(["--prose", str(path), "--half", "AB"])
    assert capsys.readouterr().out.count(": 3 in 1 edits.") == 2
