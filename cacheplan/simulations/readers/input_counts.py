"""Finds whether a table's `input_tokens` includes the cached tokens, as at OpenAI, or not, as at Anthropic."""

from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from cacheplan.cost_models.models import Usage
from cacheplan.simulations.readers.files import WholeFileError
from cacheplan.simulations.readers.loose_records import plain
from cacheplan.simulations.readers.row_batch import RowBatch

_TELLING_ROWS = 5
_NEARLY_ALL = 0.8
"""A cached count that keeps reaching this share of the input, and never passes it, is a part of it."""


class Doubt(IntEnum):
    """How far a row's titles leave its input count open. Until that is settled, it is taken as uncached."""

    NONE = 0
    ANTHROPICS_TITLES = 1
    OTHER_TITLES = 2


def doubts(counts: RowBatch) -> NDArray[np.int_]:
    titles = counts.columns
    if not (titles.input and titles.read_beside) or titles.prompt or titles.read_within:
        return np.zeros(len(counts.rows), int)
    is_anthropics = plain(str(titles.read_beside)).endswith("cachereadinputtokens")
    is_told = counts.filled(titles.uncached) | (counts.counts(titles.total, "the total count") > 0)
    return np.where(is_told, Doubt.NONE, Doubt.ANTHROPICS_TITLES if is_anthropics else Doubt.OTHER_TITLES)


def settle(rows: NDArray[np.void], models: list[str], titles: dict[int, str]) -> dict[str, int]:
    """Corrects `rows` in place, and gives warnings with their numbers of rows. `titles` are the input's, by `Doubt`.

    A log may copy each provider's own counts into the same columns, so Claude's rows are judged apart.
    """
    is_claude = np.array(["claude" in name.lower() for name in models], bool)[rows["model"]]
    warnings: dict[str, int] = {}
    for doubt, title in titles.items():
        for family in (is_claude, ~is_claude):
            own = np.flatnonzero((rows["doubt"] == doubt) & family)
            usage = Usage(*rows["tokens"][own].T)
            if (included := _included(usage)) is not None:
                rows["tokens"][own, 0] -= included
                warning = (
                    f"{title!r} in {{}} is taken to include cached tokens, since they follow it and never pass it. "
                    f"If it does not, give --column uncached={title}"
                )
            elif not (warning := _undecided(usage, doubt, title)):
                continue
            warnings[warning] = warnings.get(warning, 0) + len(own)
    return warnings


def _included(usage: Usage) -> NDArray[np.float64] | None:
    """The cached tokens within each input count, if the counts show them. Some logs include only the reads."""
    for cached in map(np.asarray, (usage.read + usage.written, usage.read)):
        close = cached[cached >= _NEARLY_ALL * usage.uncached]
        if (cached <= usage.uncached).all() and len(np.unique(close)) >= _TELLING_ROWS:
            return cached
    return None


def _undecided(usage: Usage, doubt: int, title: str) -> str:
    """A warning, unless the counts show that cached tokens are left out. Raises where nothing favours a reading."""
    reads = np.count_nonzero(usage.read)
    if not reads or np.any(usage.uncached < usage.read + usage.written):
        return ""
    if reads >= _TELLING_ROWS and doubt == Doubt.OTHER_TITLES:
        raise WholeFileError(
            f"neither the titles nor the counts show whether {title!r} includes the cached tokens, and the bill "
            f"depends on it. Give --column input={title} if it does, or --column uncached={title} if it does not"
        )
    if reads < _TELLING_ROWS and doubt == Doubt.ANTHROPICS_TITLES:
        return ""
    return (
        f"{title!r} in {{}} is taken to leave cached tokens out, as Anthropic's does, but is never less than they "
        f"are. If it includes them, the bill is too high: give --column input={title}"
    )
