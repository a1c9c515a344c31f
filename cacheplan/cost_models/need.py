"""The chance that an old passage is needed again: a small network, fitted by `benchmarks.fit_need`."""

from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple

import numpy as np
import orjson
from numpy.typing import NDArray

CALLS_AHEAD = 40
"""How far ahead the chances look, which is about how long an edit stays in force."""


class NeedModel(NamedTuple):
    """Logistic regression on a passage's features and on one hidden layer over them."""

    hidden: NDArray[Any]
    hidden_bias: NDArray[Any]
    output: NDArray[Any]
    direct: NDArray[Any]
    bias: NDArray[Any]

    def chances(self, features: NDArray[Any]) -> NDArray[Any]:
        """For each row: that a file edit aims at its lines, and that a call needs another fact that only it has.

        First if all old turns go, as in a summary, and then the same if only the large results and calls do.
        """
        hidden = np.maximum(features @ self.hidden + self.hidden_bias, 0)
        return np.asarray(0.5 + 0.5 * np.tanh((hidden @ self.output + features @ self.direct + self.bias) / 2))


@cache
def shipped_need_model() -> NeedModel:
    weights = orjson.loads(files(__package__).joinpath("need.json").read_bytes())
    return NeedModel(**{name: np.array(values, np.float32) for name, values in weights.items()})
