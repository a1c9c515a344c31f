"""What one account's edits have shown: how much they keep and miss, and which tools' results are fetched again."""

from dataclasses import dataclass, field
from typing import NamedTuple

from cachetools import LRUCache

from cacheplan.cost_models.need import NeedModel, shipped_need_model

_MEMORY = 0.8
_STEP = 0.3
_PRIOR_RESULTS = 2.0
_MOST_CORRECTION = 8.0
_TOOLS_REMEMBERED = 64


class TypicalEdit(NamedTuple):
    """What an edit keeps for its value, in tokens, and what it misses."""

    kept: float
    risk: float
    """Misses over the square root of the tokens removed: a larger batch is older, and less of it is needed."""


_FIRST_GUESS = {"compress": TypicalEdit(7000, 0.007), "summarize": TypicalEdit(12_000, 0.011)}


@dataclass(slots=True)
class ValueStats:
    """Corrections to the model of need, and the typical edit, by which those not yet appraised are priced."""

    own_model: NeedModel | None = None
    """In place of the shipped one."""
    typical: dict[str, TypicalEdit] = field(default_factory=_FIRST_GUESS.copy)
    """By action."""
    _by_tool: LRUCache[int, tuple[float, float]] = field(default_factory=lambda: LRUCache(_TOOLS_REMEMBERED))
    """By the hash of a tool's name, how many removed results were expected to be fetched again, and how many were."""

    @property
    def need_model(self) -> NeedModel:
        return self.own_model or shipped_need_model()

    def appraised(self, action: str, found: TypicalEdit) -> None:
        """Moves quickly: if later edits always looked better than the one at hand, none would ever be made."""
        self.typical[action] = TypicalEdit(
            *(old + _STEP * (new - old) for old, new in zip(self.typical[action], found, strict=True))
        )

    def refetched(self, tool: str, expected: float, seen: float) -> None:
        before = self._by_tool.get(hash(tool), (0.0, 0.0))
        self._by_tool[hash(tool)] = _MEMORY * before[0] + expected, _MEMORY * before[1] + seen

    def correction(self, tool: str) -> float:
        """Never under 1: an agent can pay for lost context in ways that we cannot see."""
        expected, seen = self._by_tool.get(hash(tool), (0.0, 0.0))
        return min(max((seen + _PRIOR_RESULTS) / (expected + _PRIOR_RESULTS), 1.0), _MOST_CORRECTION)
