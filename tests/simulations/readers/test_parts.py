"""A log that lies in several files."""

import gzip
import json
from collections import Counter

import pytest

from cacheplan import audit
from cacheplan.errors import LogError
from cacheplan.simulations.readers import read_traces, recognition, search
from tests.simulations.readers.written_logs import CLAUDE, START, write


def row(turn, sent="prompt_tokens"):
    return {"session": "a", "time": START + turn, "model": CLAUDE, sent: 9000 + 500 * turn, "completion_tokens": 10}


def lengths(*arguments):
    return [len(trace.calls) for trace in read_traces(*arguments)]


@pytest.mark.parametrize(
    "names",
    [
        ("usage-1.jsonl", "usage-2.jsonl", "usage-3.jsonl"),
        ("usage.log.2.gz", "usage.log.1", "usage.log"),
        ("usage.jsonl-20260601.gz", "usage.jsonl.2026-06-02", "usage.jsonl"),
    ],
)
def test_a_conversation_goes_on_from_part_to_part(tmp_path, names):
    for turn, name in enumerate(names):
        line = json.dumps(row(turn)).encode()
        (tmp_path / name).write_bytes(gzip.compress(line) if name.endswith(".gz") else line)
    result = audit(tmp_path)
    assert (lengths(tmp_path), result.conversations, result.files) == ([3], 1, 3)


def test_parts_are_compared_by_the_columns_that_the_user_named(tmp_path):
    write(tmp_path, [row(0, "Sent") | {"in": 1}], "usage-1.csv")
    write(tmp_path, [row(1, "Sent")], "usage-2.csv")
    assert lengths(tmp_path, {"input": "Sent"}) == [2]


def test_a_damaged_part_is_named(tmp_path):
    write(tmp_path, [row(0)], "usage-1.csv")
    write(tmp_path, [row(1) | {"prompt_tokens": -1}], "usage-2.csv")
    with pytest.raises(LogError, match=r"usage-2\.csv, line 2"):
        lengths(tmp_path)


def test_a_file_is_opened_once_before_it_is_read(tmp_path, monkeypatch):
    opened = Counter()

    def counting(records, named):
        opened[records.source.path.name] += 1
        return recognition.recognise(records, named)

    monkeypatch.setattr(search, "recognise", counting)
    monkeypatch.setattr("cacheplan.simulations.readers.logs._TINY_BYTES", 0)
    for turn in (1, 2):
        write(tmp_path, [row(turn)], f"usage-{turn}.csv")
    assert (audit(tmp_path).calls, opened) == (2, {"usage-1.csv": 1, "usage-2.csv": 1})
