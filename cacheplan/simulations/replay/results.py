"""What a simulation found."""

from dataclasses import asdict, dataclass, field
from math import fsum
from typing import Any

from cacheplan.simulations.replay.corpus import Coverage
from cacheplan.simulations.replay.replayer import ReplayResult, Scenario
from cacheplan.simulations.workloads import Workload

BASELINE = "cache-only"
COSTS = ("input_usd", "reads_usd", "writes_usd", "output_usd", "specialists_usd", "loss_usd", "idle_usd")


@dataclass(frozen=True, slots=True)
class PolicyTotals:
    """One policy's totals over some conversations. A ratio is None where there is nothing to divide by."""

    cost_usd: float
    input_usd: float
    reads_usd: float
    writes_usd: float
    output_usd: float
    specialists_usd: float
    loss_usd: float
    idle_usd: float
    saving_usd: float
    """Against `cache-only`, net of specialists, loss and idle actions."""
    saving_share: float | None
    hit_rate: float | None
    """The share of prompt tokens read from the cache."""
    compressions: int
    summaries: int
    specialists_share: float | None
    edits_per_100_calls: float | None
    waited_seconds: float
    cost_per_success_usd: float | None
    """Over the conversations whose outcome is logged, taking those outcomes as they were."""
    facts_kept_share: float | None
    edit_misses: int
    other_misses: int
    """File edits, and other uses of the history, whose content was no longer in the prompt."""

    @classmethod
    def of(cls, results: list[ReplayResult], baseline: list[ReplayResult]) -> "PolicyTotals":
        def total(name: str) -> float:
            return fsum(getattr(result, name) for result in results)

        cost, plain = total("cost_usd"), fsum(result.cost_usd for result in baseline)
        judged = [result for result in results if result.succeeded is not None]
        return cls(
            cost_usd=cost,
            **{name: total(name) for name in COSTS},
            saving_usd=plain - cost,
            saving_share=_ratio(plain - cost, plain),
            hit_rate=_ratio(total("read_tokens"), total("prompt_tokens")),
            compressions=round(total("compressions")),
            summaries=round(total("summaries")),
            specialists_share=_ratio(total("specialists_usd"), cost),
            edits_per_100_calls=_ratio(100 * (total("compressions") + total("summaries")), total("calls")),
            waited_seconds=total("waited_seconds"),
            cost_per_success_usd=_ratio(
                fsum(result.cost_usd for result in judged), sum(bool(result.succeeded) for result in judged)
            ),
            facts_kept_share=_ratio(total("needs") - total("edit_misses") - total("other_misses"), total("needs")),
            edit_misses=round(total("edit_misses")),
            other_misses=round(total("other_misses")),
        )

    def as_dict(self) -> dict[str, Any]:
        return asdict(self)


@dataclass(repr=False)
class Simulation:
    """What `simulate` returns: each conversation's cost under each policy."""

    scenario: Scenario
    results: dict[str, list[ReplayResult]]
    """By policy. Each list has the same conversations in the same order."""
    what_if: dict[str, Any]
    """The options that were given."""
    workload: Workload | None = None
    """Set when the conversations were generated."""
    models: set[str] = field(default_factory=set)
    coverage: Coverage = field(default_factory=Coverage)
    cost_by_threshold: dict[float, float] = field(default_factory=dict)

    @property
    def policies(self) -> dict[str, PolicyTotals]:
        return {name: PolicyTotals.of(results, self.results[BASELINE]) for name, results in self.results.items()}

    @property
    def conversations(self) -> int:
        return len(self.results[BASELINE])

    @property
    def calls(self) -> int:
        return sum(result.calls for result in self.results[BASELINE])

    def as_dict(self) -> dict[str, Any]:
        return {
            "simulated": True,
            "generated_workload": self.workload and self.workload.model_dump(),
            "what_if": self.what_if,
            "loss": self.scenario.loss._asdict(),
            "models": sorted(self.models),
            "conversations": self.conversations,
            "calls": self.calls,
            **asdict(self.coverage),
            "policies": {name: totals.as_dict() for name, totals in self.policies.items()},
        }

    def __repr__(self) -> str:
        costs = ", ".join(f"{name} ${totals.cost_usd:,.2f}" for name, totals in self.policies.items())
        return f"<Simulation of {self.calls:,} calls: {costs}>"


def _ratio(part: float, whole: float) -> float | None:
    return part / whole if whole else None
