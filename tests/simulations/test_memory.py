"""One large file is the usual shape of a gateway's export."""

import json
import tracemalloc

import pytest

from cacheplan import audit
from cacheplan.simulations.readers import read_log


def peak_bytes(function, path):
    function(path)  # imports and caches
    tracemalloc.start()
    try:
        function(path)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(("function", "bytes_a_row"), [(read_log, 600), (audit, 1000)])
def test_usage_rows_become_one_conversation_at_a_time(tmp_path, function, bytes_a_row):
    rows = [f"{chat},{100 * chat + call},gpt-5.4,{9000 + 500 * call},100" for chat in range(200) for call in range(20)]
    path = tmp_path / "usage.csv"
    path.write_text("\n".join(["session,time,model,prompt_tokens,completion_tokens", *rows]))
    assert peak_bytes(function, path) < bytes_a_row * len(rows)


def test_a_request_log_holds_a_history_once_however_often_it_is_sent(tmp_path):
    messages = [{"role": ("user", "assistant")[turn % 2], "content": f"Turn {turn}. " * 500} for turn in range(200)]
    requests = [{"model": "gpt-5.4", "messages": messages[:end]} for end in range(1, 200, 2)]
    path = tmp_path / "requests.jsonl"
    path.write_text("\n".join(json.dumps({"request": request, "response": {}}) for request in requests))
    assert [call.request for call in read_log(path).traces[0].calls] == requests
    assert peak_bytes(read_log, path) < path.stat().st_size / 2
