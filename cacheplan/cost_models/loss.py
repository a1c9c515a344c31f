"""The price of removing context: some of it is fetched again, and fetching takes extra calls."""

from typing import NamedTuple

from cacheplan.cost_models.models import Amount, PriceList, Usage

EXTRA_CALL_OUTPUT_TOKENS = 300
_CONTEXT_TOKENS, _REFETCHED_TOKENS, _CALLS_THAT_READ_IT = 60_000, 2000, 20


class Loss(NamedTuple):
    """What removing context costs: the share that is fetched again, and the extra calls that this takes."""

    refetched_share: float
    extra_calls_per_1k: float

    def extra_calls(self, removed: Amount) -> Amount:
        return removed * self.extra_calls_per_1k / 1000

    def extra_calls_cost(self, prices: PriceList, removed: Amount, context: Amount) -> Amount:
        """Each extra call reads the edited context. What it fetches is billed as history from then on."""
        return self.extra_calls(removed) * prices.cost(Usage(0, context, 0, 0, EXTRA_CALL_OUTPUT_TOKENS))


STANDARD = Loss(0.10, 0.05)
HARSH = Loss(0.25, 0.27)
SCENARIOS = {"none": Loss(0.0, 0.0), "standard": STANDARD, "harsh": HARSH}


def refetch_cost(prices: PriceList) -> float:
    """Of one typical miss: a call that reads the context, and a result that is written once and read from then on."""
    later_reads = _REFETCHED_TOKENS * _CALLS_THAT_READ_IT
    return float(
        prices.cost(Usage(_REFETCHED_TOKENS, _CONTEXT_TOKENS, 0, 0, EXTRA_CALL_OUTPUT_TOKENS))
        + later_reads * prices.base.read
    )
