"""The local specialists."""

import json
from collections.abc import Callable
from statistics import median

from pydantic import BaseModel

from benchmarks.speed.conversations import requests, source
from benchmarks.speed.timing import Scale, Table, shown, timed
from cacheplan.planner.protocols import CompressJob, Excerpt, SummaryJob
from cacheplan.providers.apis import read_blocks
from cacheplan.providers.blocks import Kind
from cacheplan.specialists.classify import LocalClassifier
from cacheplan.specialists.compress_local import LocalCompressor
from cacheplan.specialists.extract_local import LocalExtractor
from cacheplan.specialists.monitor import Monitor
from cacheplan.specialists.recall import Recall
from cacheplan.specialists.summarize_local import LocalSummarizer

_QUESTION = "Where is the header of a message parsed?"
_LABELS = {"parsing": "Reads a header or a message", "network": "Opens a socket or a connection"}


class _Ticket(BaseModel):
    order_id: str
    email: str


def _jobs(tokens: int) -> dict[str, Callable[[], object]]:
    request = requests("anthropic", "files", tokens, 1)[0]
    blocks, text, compress = read_blocks(request, "anthropic")[1], source(0, tokens), LocalCompressor().compress
    old = [Excerpt(block.text, 0.08 * block.tokens) for block in blocks if block.kind == Kind.RESULT]
    rows = json.dumps(
        [{"id": row, "name": f"user_{row}", "active": row % 3 > 0} for row in range(tokens // 25)], indent=2
    )
    log = "".join(f"12:{line % 60:02}:00 INFO worker {line % 7} finished job {line}\n" for line in range(tokens // 16))
    said = {"messages": [{"role": "user", "content": text}]}
    return {
        "compress old results": lambda: compress(CompressJob("old", old)),
        "shrink JSON losslessly": lambda: compress(CompressJob("lossless", [Excerpt(rows, tokens)])),
        "shrink a log losslessly": lambda: compress(CompressJob("lossless", [Excerpt(log, tokens)])),
        "select what is relevant": lambda: compress(CompressJob("relevant", [Excerpt(text, tokens / 4)], _QUESTION)),
        "summarize": lambda: LocalSummarizer().summarize(SummaryJob(blocks, 0, "", 3000, blocks)),
        "extract": lambda: LocalExtractor(_Ticket).extract(said, "anthropic"),
        "classify": lambda: LocalClassifier(_LABELS).classify(text),
        "monitor": lambda: Monitor().check(blocks),
        "recall: read and search": lambda: Recall(request, "anthropic").search(_QUESTION),
    }


def specialists(scale: Scale) -> Table:
    """One job on that many tokens, median ms of three."""
    columns = [_jobs(size) for size in scale.sizes]
    yield "", *scale.headings
    for name in columns[0]:
        yield name, *(shown(median(timed(jobs[name]) for _ in range(3))) for jobs in columns)
