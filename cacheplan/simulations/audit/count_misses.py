"""Finds the misses in a table of token counts. Only a call that missed is looked at by itself, for its cause."""

import sys
from math import isnan

import numpy as np
from numpy.typing import NDArray

from cacheplan.cost_models.models import Model, Usage
from cacheplan.simulations.audit.continuations import Continuation
from cacheplan.simulations.audit.misses import Logged, Lost, cause_of, is_miss, miss_usd
from cacheplan.simulations.readers.count_table import CountTable, as_lists
from cacheplan.simulations.readers.sizing import SHORTENED
from cacheplan.simulations.trace import LoggedCall, Trace


def misses_in(counts: CountTable, models: list[Model], model_of_row: NDArray[np.intp]) -> dict[int, Lost]:
    """By row."""
    rows, usage = counts.rows, Usage(*counts.rows["tokens"].T)
    prompt, priced = usage.prompt, np.array([model.priced for model in models], bool)[model_of_row]
    continues = (rows["trace"] == np.roll(rows["trace"], 1)) & (rows["trace"] < counts.conversations)
    continues[:1] = False
    reusable = np.minimum(np.roll(prompt, 1), prompt) * (continues & priced & np.roll(priced, 1))
    lost, missed, usd = reusable - usage.read, np.zeros(len(rows), bool), np.zeros(len(rows))
    for place, model in enumerate(models):
        own = np.flatnonzero((model_of_row == place) & is_miss(lost, prompt, model))
        missed[own], usd[own] = True, miss_usd(Usage(*rows["tokens"][own].T), reusable[own], model.prices)

    wrote = np.maximum.accumulate(np.where((usage.written > 0) | ~continues, np.arange(len(rows)), 0))
    long = (usage.written[wrote] > 0) & (usage.write_short[wrote] == 0)
    compacted = prompt < SHORTENED * np.roll(prompt, 1)
    facts = (
        np.arange(len(rows)),
        missed,
        rows["time"],
        rows["tokens"],
        model_of_row,
        long,
        compacted,
        reusable,
        lost,
        usd,
    )
    timed, untimed = Trace("", "", [], []), Trace("", "", [], [], timed=False)
    misses, before = {}, None
    for row, is_missed, time, tokens, place, is_long, is_compacted, could, lacked, cost in as_lists(
        *facts, where=missed | np.roll(missed, -1)
    ):
        call = LoggedCall(time, "", [], [], 0, compacted=is_compacted)
        link = Continuation(call, Usage._make(map(int, tokens)), None, is_long)
        now = Logged(untimed if isnan(time) else timed, link, models[place])
        if before and is_missed:
            cause, detail, fix = cause_of(before, now, could)
            misses[row] = Lost(cause, sys.intern(detail), int(lacked), cost, fix)
        before = now
    return misses
