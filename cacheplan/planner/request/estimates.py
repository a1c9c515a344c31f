"""How far the sizes of blocks can be trusted. A replay, which knows them exactly, has a subclass."""

import re

from cacheplan.providers.blocks import Block, Kind
from cacheplan.providers.tokens import estimate_tokens

# The least that a tokenizer is taken to count, as a share of our estimate. Runs of one character cost next to nothing.
_LEAST_SHARE = 0.65
_LEAST_PER_OTHER_CHARACTER = 0.1  # tokenizers differ severalfold on other scripts
_RUN = re.compile(r"(.)\1{3,}", re.DOTALL)


class SizeEstimates:
    """Sizes estimated from text, and scaled by the usage that the provider reports."""

    measured_error, unmeasured_error = 0.02, 0.25
    """How far a size can be short: of text that the provider has counted, and further, of text that it has not."""
    keep_margin = 1.05
    """Multiplies `keep_tokens`, so that an error does not eat into it."""

    def lower_bound(self, block: Block, scale: float, measured: bool) -> float:
        """The fewest tokens that the provider could count for a block."""
        if measured:
            return block.tokens * scale * (1 - self.measured_error)
        if block.images or block.pages or block.kind == Kind.THINKING:  # the sizes of these are guesses
            return 0.0
        text = _RUN.sub(r"\1", block.text)
        ascii_part = text.encode("ascii", "ignore").decode()
        tokens = estimate_tokens(ascii_part) * _LEAST_SHARE + (len(text) - len(ascii_part)) * _LEAST_PER_OTHER_CHARACTER
        return min(block.tokens * _LEAST_SHARE, tokens) * min(scale, 1)

    def per_estimate(self, block: Block) -> float:
        """A block's tokens for each one of `estimate_tokens`, in which specialists count."""
        return 1.0

    def of_stub(self, text: str, block: Block, budget: float) -> float:
        """The size of text that stands for a block, and was written to a budget."""
        return estimate_tokens(text)

    def of_summary(self, text: str, budget: float) -> float:
        """The size of a summary that was written to a budget."""
        return estimate_tokens(text)


ESTIMATES = SizeEstimates()
