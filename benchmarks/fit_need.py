"""Refits the shipped model of need: python -m benchmarks.fit_need TRACES_DIR

Each interactive conversation is stopped every few calls. A passage before the floor is labelled by whether one of the
next calls needed it, and could have had what it needed from nowhere later. The weights hold no text.
"""

import re
import sys
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice, takewhile
from pathlib import Path

import numpy as np
import orjson

import cacheplan.cost_models
from benchmarks.trace_sets import INTERACTIVE, application
from cacheplan.cost_models.need import CALLS_AHEAD, NeedModel
from cacheplan.planner.request.history import History
from cacheplan.planner.settings import Settings
from cacheplan.planner.value.features import OldPassages
from cacheplan.planner.value.old_text import old_passages
from cacheplan.planner.value.passages import quotable
from cacheplan.planner.value.scan import Array
from cacheplan.providers.blocks import Kind
from cacheplan.routines import run
from cacheplan.simulations.replay.logged_sizes import LOGGED_SIZES
from cacheplan.simulations.replay.needs import Fact, Need, inherited_blocks, needs_of
from cacheplan.simulations.trace import Trace

LEAST_OLD_TOKENS = 20_000
CALLS_BETWEEN_STOPS, CALLS_BEFORE_A_USER_TURN = 10, 4
UNNEEDED_SHARE = 0.1
"""Of the passages that nothing needed, which are nearly all, only this share is fitted on."""
LABELS, HIDDEN, STEPS, BATCH, DECAY = 4, 24, 3000, 1024, 5e-3


def examples(trace: Trace) -> Array:
    """A row for each passage: its features, its labels, and its weight."""
    rng, rows = np.random.default_rng(0), []
    for old, labels in _stops(trace):
        needed = labels.any(axis=1)
        taken = needed | (rng.random(len(needed)) < UNNEEDED_SHARE)
        rows.append(np.column_stack([old.features, labels, np.where(needed, 1, 1 / UNNEEDED_SHARE)])[taken])
    return np.concatenate(rows, dtype=np.float32) if rows else np.zeros((0, 0), np.float32)


def _stops(trace: Trace) -> Iterator[tuple[OldPassages, Array]]:
    settings, needs, inherited = Settings(), needs_of(trace), list(inherited_blocks(trace))
    history, last_stop = History(settings), 0
    for number, call in enumerate(trace.calls):
        history = history.extended(trace.calls[number - 1].reply if number else []).extended(
            call.added, inherited[number]
        )
        pause = CALLS_BEFORE_A_USER_TURN if history.blocks[-1].kind == Kind.USER else CALLS_BETWEEN_STOPS
        floor = history.cut_before(bisect_right(history.ends, history.ends[-1] - settings.keep_tokens) - 1)
        if history.ends[floor] >= LEAST_OLD_TOKENS and number - last_stop >= pause:
            last_stop, old = number, run(old_passages(history, floor, 1.0, LOGGED_SIZES))
            later = takewhile(lambda at, h=history: inherited[at] >= len(h.blocks), range(number + 1, len(needs)))
            ahead = [need for at in (number, *islice(later, CALLS_AHEAD - 1)) for need in needs[at]]
            yield old, np.hstack([_labels(old, history, floor, ahead, only_large) for only_large in (False, True)])


def _labels(old: OldPassages, history: History, floor: int, needs: Iterable[Need], only_large: bool) -> Array:
    """One edit counts once, however many passages its lines span."""
    labels = np.zeros((len(old.blocks), 2))

    def stays(index: int) -> bool:
        return index >= floor or history.is_copied(index) or (only_large and not history.is_shortenable(index))

    for need in needs:
        at_risk = (one for one in need.facts if not any(map(stays, reversed(one.holders))))
        places = [rows for fact in at_risk if (rows := _rows_with(fact, old, history))]
        # A common line stands in many places. The edit meant the one beside its other lines.
        votes = Counter(index for rows in places for index in set(old.blocks[rows]))
        chosen = {max(rows, key=lambda row, votes=votes: (votes[old.blocks[row]], row)) for rows in places}
        for row in chosen:
            labels[row, int(not need.is_edit)] += 1 / len(chosen)
    return np.minimum(labels, 1)


def _rows_with(fact: Fact, old: OldPassages, history: History) -> list[int]:
    rows = []
    for index in fact.holders[-12:]:
        low, high = np.searchsorted(old.blocks, (index, index + 1))
        found = re.finditer(re.escape(fact.text), quotable(history.blocks[index])) if high > low else ()
        rows += [int(low + np.searchsorted(old.ends[low:high], one.start(), "right")) for one in found]
    return rows


def fit(tables: Iterable[Array]) -> NeedModel:
    """Weighted cross-entropy, by Adam on standardised features."""
    table, rng = np.concatenate([one for one in tables if len(one)]), np.random.default_rng(0)
    features, labels, weights = table[:, : -LABELS - 1], table[:, -LABELS - 1 : -1], table[:, -1:]
    mean, spread, width = features.mean(axis=0), features.std(axis=0) + 1e-3, features.shape[1]
    features = (features - mean) / spread
    start = rng.normal(0, width**-0.5, (width, HIDDEN))
    model = NeedModel(
        start, np.zeros(HIDDEN), np.zeros((HIDDEN, LABELS)), np.zeros((width, LABELS)), np.full(LABELS, -5.0)
    )
    moments = [np.zeros((2, *one.shape)) for one in model]
    for step in range(1, STEPS + 1):
        batch = rng.integers(len(features), size=BATCH)
        for values, gradient, moment in zip(
            model, _gradients(model, features[batch], labels[batch], weights[batch]), moments, strict=True
        ):
            moment[:] = 0.9 * moment[0] + 0.1 * gradient, 0.99 * moment[1] + 0.01 * gradient**2
            values -= 0.02 * (1 - step / STEPS) * moment[0] / (np.sqrt(moment[1] / (1 - 0.99**step)) + 1e-8)
    hidden, direct = model.hidden / spread[:, None], model.direct / spread[:, None]
    raw = hidden, model.hidden_bias - mean @ hidden, model.output, direct, model.bias - mean @ direct
    return NeedModel(*(one.round(4).astype(np.float32) for one in raw))


def _gradients(model: NeedModel, features: Array, labels: Array, weights: Array) -> NeedModel:
    hidden = np.maximum(features @ model.hidden + model.hidden_bias, 0)
    errors = (model.chances(features) - labels) * weights / len(features)
    errors[:, ::2] *= 10  # edits are a tenth as many, and would otherwise shape the hidden layer too little
    back = errors @ model.output.T * (hidden > 0)
    return NeedModel(
        features.T @ back + DECAY * model.hidden,
        back.sum(axis=0),
        hidden.T @ errors + DECAY * model.output,
        features.T @ errors + DECAY * model.direct,
        errors.sum(axis=0),
    )


if __name__ == "__main__":
    fitted = fit(examples(trace) for folder in INTERACTIVE for trace in application(Path(sys.argv[1], folder)))
    weights = orjson.dumps(fitted._asdict(), option=orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_APPEND_NEWLINE)
    Path(cacheplan.cost_models.__file__).with_name("need.json").write_bytes(weights)
