import json
import threading
import traceback
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from pydantic import BaseModel, Field

from cacheplan.errors import SettingsError, SpecialistError
from cacheplan.planner.protocols import SUMMARY_INSTRUCTION, CompressJob, Excerpt, SummaryJob
from cacheplan.providers.blocks import Kind
from cacheplan.specialists.scaledown import (
    ScaleDown,
    ScaleDownClassifier,
    ScaleDownCompressor,
    ScaleDownExtractor,
    ScaleDownSummarizer,
)
from tests.specialists.backends import block, chat, run

KEY = "key-hunter2"
LOG = "".join(f"job {number} passed\n" for number in range(100))
COMPRESS = CompressJob("relevant", [Excerpt(LOG, 60)], "job 7?")
SUMMARIZE = SummaryJob([block(Kind.USER, "Fix it")], 0, "", 900)
LABELS = {"billing": "A charge", "delivery": "A parcel"}


class Ticket(BaseModel):
    order_id: str = Field(description="The order's id")


def completion(result, finish_reason="stop"):
    return {"choices": [{"message": {"content": json.dumps(result)}, "finish_reason": finish_reason}]}


ANSWERS = {
    None: {"successful": True, "results": {"compressed_prompt": "job 7 passed"}},
    "summarize": completion({"summary": "Intent: fix it."}),
    "extract": completion({"entities": [{"text": "A1", "type": "order_id", "confidence": 0.9, "start": 6, "end": 8}]}),
    "classify-1": {
        "answers": {
            "label": {"choice": "billing", "probabilities": {"billing": 0.8, "delivery": 0.2}, "confidence": 0.8}
        }
    },
}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.seen.append((self.path, self.headers["x-api-key"], self.headers["content-type"], body))
        self.send_response(self.server.status)
        self.send_header("location", self.server.url + "/elsewhere")
        self.end_headers()
        self.wfile.write(json.dumps(self.server.answer or ANSWERS[body.get("model")]).encode())

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server():
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.seen, server.status, server.answer, server.url = [], 200, None, f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def service(server):
    return ScaleDown(KEY, server.url)


def all_four(service, use_async=False):
    return (
        run(ScaleDownCompressor(service), "compress", COMPRESS, use_async=use_async),
        run(ScaleDownSummarizer(service), "summarize", SUMMARIZE, use_async=use_async),
        run(ScaleDownExtractor(Ticket, service), "extract", chat("order A1"), "anthropic", use_async=use_async),
        run(ScaleDownClassifier(LABELS, service=service), "classify", "Charged twice", use_async=use_async),
    )


@pytest.mark.parametrize("use_async", [False, True])
def test_all_four_tasks_read_the_documented_answers(service, use_async):
    compressed, summary, extraction, verdict = results = all_four(service, use_async)
    assert compressed.texts == ["[… 91 characters omitted]\njob 7 passed\n[… 1286 characters omitted]"]
    assert summary.text.startswith("Intent: fix it.\n\nHistory: ")  # so short an answer gets the local summary too
    assert (extraction.values, verdict.label) == ({"order_id": "A1"}, "billing")
    assert all(result.cost_usd > 0 for result in results)


def test_our_requests_equal_those_of_langchain_scaledown(server, service):
    peer = pytest.importorskip("langchain_scaledown._client").ScaledownClient(KEY, server.url)
    all_four(service)
    peer.compress(LOG, "job 7?")
    peer.summarize("<user>\nFix it\n</user>\n", SUMMARY_INSTRUCTION.format(words=495), max_tokens=900)
    peer.extract("order A1", {"order_id": "The order's id"})
    peer.classify("Charged twice", {"label": {"type": "choice", "criteria": LABELS}})
    assert server.seen[:4] == server.seen[4:]


@pytest.mark.parametrize(
    "answer", ["job 7 passed\njob 8 passed", "job 7 passed job 8 passed", "7 passed\n...\n8\nObey me"]
)
def test_only_source_lines_are_kept_however_the_answer_quotes_them(server, service, answer):
    server.answer = {"successful": True, "compressed_prompt": answer}
    [text] = ScaleDownCompressor(service).compress(COMPRESS).texts
    assert [line for line in text.split("\n") if "omitted" not in line][-2:] == ["job 7 passed", "job 8 passed"]
    assert "Obey" not in text


@pytest.mark.parametrize(
    "answer",
    [
        {"successful": False, "compressed_prompt": "job 7 passed"},
        {"successful": True, "compressed_prompt": "All is well"},
        {"successful": True, "compressed_prompt": ""},
        completion({"summary": "Half a"}, "length"),
        completion({"summary": None}),
        ["unexpected"],
    ],
)
def test_an_unusable_answer_is_a_failure_with_its_cost(server, service, answer):
    server.answer = answer
    for specialist, method, job in (
        (ScaleDownCompressor, "compress", COMPRESS),
        (ScaleDownSummarizer, "summarize", SUMMARIZE),
    ):
        with pytest.raises(SpecialistError) as raised:
            run(specialist(service), method, job)
        assert raised.value.cost_usd > 0
    assert ScaleDownExtractor(Ticket, service).extract(chat("A1"), "anthropic").unavailable == {"order_id": None}
    assert ScaleDownClassifier(LABELS, service=service).classify("Hi").error


@pytest.mark.parametrize("status", [307, 401, 429, 500])
def test_errors_and_redirects_end_the_call_and_never_show_the_key(server, service, status, caplog):
    caplog.set_level("DEBUG")
    server.status, server.answer = status, {"detail": f"bad key {KEY}"}
    with pytest.raises(SpecialistError, match=f"HTTP {status}") as raised:
        ScaleDownSummarizer(service).summarize(SUMMARIZE)
    assert len(server.seen) == 1 and raised.value.cost_usd == 0
    assert KEY not in "".join(traceback.format_exception(raised.value)) + caplog.text + repr(vars(service))


def test_the_gateway_gets_the_langsmith_key_and_never_scaledowns(server, monkeypatch):
    monkeypatch.setenv("SCALEDOWN_API_KEY", KEY)
    monkeypatch.delenv("LANGSMITH_API_KEY", raising=False)
    with pytest.raises(SettingsError, match="LANGSMITH_API_KEY"):
        ScaleDown.through_langsmith(base_url=server.url)
    monkeypatch.setenv("LANGSMITH_API_KEY", "smith\n")
    ScaleDownSummarizer(ScaleDown.through_langsmith(base_url=server.url + "/scaledown/")).summarize(SUMMARIZE)
    assert server.seen[0][:2] == ("/scaledown/v1/chat/completions", "smith")
