"""What one account's edits have shown: how much they keep and miss, and which tools' results are fetched again."""

from dataclasses import dataclass, field
from math import sqrt

from cachetools import LRUCache

from cacheplan.cost_models.need import NeedModel, shipped_need_model
from cacheplan.planner.state.records import TypicalEdit

_MEMORY = 0.8
_APPRAISAL_WEIGHT = 0.1
_PRIOR_RESULTS = 2.0
_MOST_CORRECTION = 8.0
_TOOLS_REMEMBERED = 64


_FIRST_GUESS = {"compress": TypicalEdit(7000, 0.01), "summarize": TypicalEdit(12_000, 0.016)}
"""At a `miss_price` of 1. What is kept grows about as its square root."""


@dataclass(slots=True)
class ValueStats:
    """Corrections to the model of need, and the typical edit, by which those not yet appraised are priced."""

    typical: dict[str, TypicalEdit]
    """By action. Each conversation starts from these."""
    own_model: NeedModel | None = None
    """In place of the shipped one."""
    _by_tool: LRUCache[int, tuple[float, float]] = field(default_factory=lambda: LRUCache(_TOOLS_REMEMBERED))
    """By the hash of a tool's name, how many removed results were expected to be fetched again, and how many were."""

    @classmethod
    def at(cls, miss_price: float) -> "ValueStats":
        return cls({action: one._replace(kept=one.kept * sqrt(miss_price)) for action, one in _FIRST_GUESS.items()})

    @property
    def need_model(self) -> NeedModel:
        return self.own_model or shipped_need_model()

    def appraised(self, action: str, found: TypicalEdit) -> None:
        self.typical[action] = self.typical[action].toward(found, _APPRAISAL_WEIGHT)

    def refetched(self, tool: str, expected: float, seen: float) -> None:
        before = self._by_tool.get(hash(tool), (0.0, 0.0))
        self._by_tool[hash(tool)] = _MEMORY * before[0] + expected, _MEMORY * before[1] + seen

    def correction(self, tool: str) -> float:
        """Never under 1: an agent can pay for lost context in ways that we cannot see."""
        expected, seen = self._by_tool.get(hash(tool), (0.0, 0.0))
        return min(max((seen + _PRIOR_RESULTS) / (expected + _PRIOR_RESULTS), 1.0), _MOST_CORRECTION)
