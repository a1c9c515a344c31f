"""Running totals of one planner in one process."""

from dataclasses import dataclass


@dataclass(slots=True)
class Totals:
    """What a planner has done, spent and saved."""

    calls: int = 0
    unplanned_calls: int = 0
    """Passed through unchanged. Their cost is not counted."""
    measured_calls: int = 0
    """Planned, and their usage was seen. Costs and tokens below are of these."""
    unpriced_calls: int = 0
    """Their usage was seen, but a model in them has no known price. No dollar figure holds a guess at it."""
    compressions: int = 0
    summaries: int = 0
    recoveries: int = 0
    """Rejected requests that were planned again."""
    recall_rounds: int = 0
    """Further requests within calls, each after a look-up. They count in costs and tokens, but not as calls."""

    calls_usd: float = 0.0
    specialists_usd: float = 0.0
    idle_usd: float = 0.0
    prewarm_usd: float = 0.0
    explicit_caches_usd: float = 0.0
    """Creation and storage. Storage is booked in advance, and what a deletion saves comes back."""
    plain_caching_usd: float = 0.0
    """An estimate of the same calls as they were written, with the provider's automatic caching."""
    assumed_loss_usd: float = 0.0
    """What the loss model charges for the text that edits removed."""

    prompt_tokens: int = 0
    read_tokens: int = 0
    predicted_read_tokens: int = 0
    predicted_hits: int = 0
    """Calls expected to read most of their prompt from the cache."""
    surprise_misses: int = 0
    """Those of them that read less than half of what was expected."""

    prefill_tokens: int = 0
    """Of calls to self-hosted models: the prompt tokens that were not read from the cache."""
    estimated_prefill_tokens: int = 0
    """Those of them that rest on our prediction, because the server reported no cached tokens."""

    specialist_calls: int = 0
    specialist_failures: int = 0
    specialist_seconds: float = 0.0
    pings: int = 0
    prewarms: int = 0
    burst_waits: int = 0
    """Calls that waited for another to write their prefix."""
    burst_wait_seconds: float = 0.0

    observe_only_calls: int = 0
    """Sent untouched, and their usage was seen. They count only in the fields below."""
    observe_only_usd: float = 0.0
    observe_only_plain_caching_usd: float = 0.0
    simulated_usd: float = 0.0
    """What they would have cost if planned, summaries and assumed loss included."""

    @property
    def spent_usd(self) -> float:
        return self.calls_usd + self.specialists_usd + self.idle_usd + self.prewarm_usd + self.explicit_caches_usd

    @property
    def saved_usd(self) -> float:
        """Against plain caching, and net of the planner's own calls. Can be negative."""
        return self.plain_caching_usd - self.spent_usd

    @property
    def would_save_usd(self) -> float:
        """Simulated, for observe-only calls: against plain caching, or against what they cost if that was less."""
        return min(self.observe_only_usd, self.observe_only_plain_caching_usd) - self.simulated_usd

    def __str__(self) -> str:
        """The main figures in one line. `repr` has them all."""
        planned = (
            f"Planned calls: {self.measured_calls:,}, with ${self.spent_usd:,.4f} spent, "
            f"about ${abs(self.saved_usd):,.4f} {'more' if round(self.saved_usd, 4) < 0 else 'less'} "
            "than with the provider's automatic caching"
        )
        observed = (
            f"Observed calls: {self.observe_only_calls:,}, with ${self.observe_only_usd:,.4f} spent, "
            f"and planning would have saved ${self.would_save_usd:,.4f} (simulated)"
        )
        parts = {
            planned: self.measured_calls or not self.observe_only_calls,
            observed: self.observe_only_calls,
            f"Unplanned calls, which are not counted: {self.unplanned_calls:,}": self.unplanned_calls,
            f"Calls with no known price: {self.unpriced_calls:,}": self.unpriced_calls,
        }
        return ". ".join(part for part, applies in parts.items() if applies)
