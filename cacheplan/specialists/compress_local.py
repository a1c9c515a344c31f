"""Compression with no model and no network: the same job always gives the same text."""

from cacheplan.planner.protocols import Compressed, CompressJob, Fee
from cacheplan.specialists.facts import clip
from cacheplan.specialists.stubs import stubs


class LocalCompressor:
    fee = Fee()

    def compress(self, job: CompressJob) -> Compressed:
        if job.mode == "old":
            return Compressed(stubs(job.excerpts))
        return Compressed([clip(one.text, one.max_tokens) if job.must_fit else one.text for one in job.excerpts])

    async def acompress(self, job: CompressJob) -> Compressed:
        return self.compress(job)
