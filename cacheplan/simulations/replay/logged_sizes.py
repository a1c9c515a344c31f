"""The sizes of a replay, which a log gives exactly, though it may lack the text that goes with them."""

from math import inf

from cacheplan.planner.request.estimates import SizeEstimates
from cacheplan.planner.value.passages import quotable
from cacheplan.providers.blocks import Block
from cacheplan.providers.tokens import estimate_tokens

_MOST_PER_ESTIMATE = 4


class LoggedSizes(SizeEstimates):
    """A summary is charged its whole budget, as if a model had written it. So is the stub of a block without text."""

    measured_error, unmeasured_error, keep_margin = 0.0, 0.0, 1.0

    def lower_bound(self, block: Block, scale: float, measured: bool) -> float:
        return inf  # asked only of a request that is over the window, which is then certain

    def per_estimate(self, block: Block) -> float:
        return _per_estimate(block) or 1.0

    def of_stub(self, text: str, block: Block, budget: float) -> float:
        return estimate_tokens(text) * _per_estimate(block) or budget

    def of_summary(self, text: str, budget: float) -> float:
        return budget


def _per_estimate(block: Block) -> float:
    """0 where the logged text is far too short to be all of the block."""
    ratio = block.tokens / max(estimate_tokens(quotable(block)), 1)
    return ratio if ratio < _MOST_PER_ESTIMATE else 0.0


LOGGED_SIZES = LoggedSizes()
