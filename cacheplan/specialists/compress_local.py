"""Compression with no model and no network: the same job always gives the same text."""

from cacheplan.planner.protocols import Compressed, CompressJob, Excerpt, Fee
from cacheplan.planner.value.file_contents import shows_file_contents
from cacheplan.providers.tokens import estimate_tokens
from cacheplan.specialists.lossless import shrink
from cacheplan.specialists.relevant import select
from cacheplan.specialists.stubs import stub


class LocalCompressor:
    """The default compressor: makes stubs, rewrites losslessly or keeps the relevant lines."""

    fee = Fee()

    def compress(self, job: CompressJob) -> Compressed:
        if job.mode == "old":
            return Compressed([stub(excerpt) for excerpt in job.excerpts])
        return Compressed([_shorten(excerpt, job) for excerpt in job.excerpts])

    async def acompress(self, job: CompressJob) -> Compressed:
        return self.compress(job)


def _shorten(excerpt: Excerpt, job: CompressJob) -> str:
    text = excerpt.text
    is_file = shows_file_contents(excerpt.tool, excerpt.arguments)
    if is_file and not job.must_fit:
        return text
    if job.mode == "relevant" and estimate_tokens(text) <= excerpt.max_tokens:
        return text
    if job.mode == "lossless" or job.must_fit:
        complete = text if is_file else shrink(text)
        if not job.must_fit or estimate_tokens(complete) <= excerpt.max_tokens:
            return complete
    # When only the window asks for the cut, the question is a guess, so all the room is used.
    return select(text, job.question, excerpt.max_tokens, verbatim=is_file, fill=job.must_fit)
