"""Describes each old passage by the numbers from which its need is estimated. None depends on a tool's name."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cacheplan.planner.request.history import History
from cacheplan.planner.value.scan import Array, Hashes, Scan
from cacheplan.providers.blocks import Kind

_RECENT_TURNS = 3
_NEVER = 200.0
"""Turns since something that has not happened."""


class OldPassages(NamedTuple):
    """The passages of the blocks that an edit could remove, in order. Each field has a row for each."""

    blocks: Array
    starts: Array
    ends: Array
    tokens: Array
    features: Array


def describe(history: History, scans: Sequence[Scan], first: int, floor: int, scale: float) -> OldPassages:
    """`scans` are of the blocks from `first` to the end. Those from `floor` on, and the user's, stay in the prompt."""
    indexes = np.arange(first, len(history.blocks))
    counts = np.array([len(one.bounds) - 1 for one in scans])
    block = np.arange(len(scans)).repeat(counts)  # by passage
    kinds = np.array([one.kind for one in history.blocks[first:]])
    stays = np.array([index >= floor or history.is_copied(index) for index in indexes.tolist()])
    turns_ago = len(history.turns) - np.searchsorted(history.turns, indexes, "right")
    starts, ends = (np.concatenate([one.bounds[part] for one in scans]) for part in (slice(-1), slice(1, None)))
    lengths = np.array([max(one.bounds[-1], 1) for one in scans])[block]
    block_tokens = np.array([one.tokens for one in scans])[block] * scale
    tokens = block_tokens * (ends - starts) / lengths

    offsets = np.cumsum(counts) - counts
    places = _Places(block, kinds[block], stays[block], turns_ago[block])
    last_said = max(np.flatnonzero(kinds == Kind.USER).tolist(), default=-1)
    by_block, files = _block_features(history, scans, first, turns_ago)
    columns = [
        *by_block[block].T,
        np.log1p(block_tokens),
        np.log1p(tokens),
        starts / lengths,
        starts == 0,
        np.log1p(np.concatenate([one.definitions for one in scans])),
        *_line_features(_joined([one.lines for one in scans], offsets), places),
        *_name_features(_joined([one.names for one in scans], offsets), places, last_said, files),
    ]
    old = ~places.stays & (places.kind != Kind.THINKING)
    features = np.stack(columns, axis=1, dtype=np.float32)[old]
    return OldPassages(indexes[block][old], starts[old], ends[old], tokens[old], features)


class _Places(NamedTuple):
    """By passage: its block, that block's kind, whether it stays in the prompt, and its age."""

    block: Array
    kind: Array
    stays: Array
    turns_ago: Array

    def total(self, passages: Array, amounts: Array | None = None) -> Array:
        return np.bincount(passages, amounts, len(self.block))

    def around(self, amounts: Array) -> Array:
        """The mean over each passage's neighbours in its block, since work on a file stays near where it was."""
        sums, at = np.concatenate([[0], np.cumsum(amounts)]), np.arange(len(amounts))
        low = np.maximum(at - 4, np.searchsorted(self.block, self.block))
        high = np.minimum(at + 5, np.searchsorted(self.block, self.block, "right"))
        return np.asarray((sums[high] - sums[low]) / (high - low))

    def in_block(self, amounts: Array) -> Array:
        return np.asarray(np.bincount(self.block, amounts)[self.block] / np.bincount(self.block)[self.block])


class _Occurrences:
    """Every occurrence of a line or a name, which can be asked about the others like it."""

    def __init__(self, hashes: Hashes, places: _Places) -> None:
        self.passages = hashes.passages
        self._distinct, self._same = np.unique(hashes.values, return_inverse=True)
        self._turns_ago, self.kind = places.turns_ago[self.passages], places.kind[self.passages]
        quotable = np.where(self.kind == Kind.THINKING, -1, self.passages)
        latest = np.full(len(self._distinct), -1)
        np.maximum.at(latest, self._same, quotable)
        self.only_here: Array = (latest[self._same] == self.passages) & (self.count(places.stays[self.passages]) == 0)
        """No later passage has it, and none that stays."""

    def count(self, among: Array | None = None) -> Array:
        return np.bincount(self._same, among, len(self._distinct))[self._same]

    def turns_since(self, among: Array) -> Array:
        least = np.full(len(self._distinct), _NEVER)
        np.minimum.at(least, self._same[among], self._turns_ago[among].astype(float))
        return least[self._same]


def _joined(hashes: Sequence[Hashes], offsets: Array) -> Hashes:
    values, passages = map(np.concatenate, zip(*hashes, strict=True))
    return Hashes(values, passages + offsets.repeat([len(one.values) for one in hashes]))


def _line_features(hashes: Hashes, places: _Places) -> list[Array]:
    """Whether the lines have been superseded, fetched again, or quoted in a call."""
    lines = _Occurrences(hashes, places)
    at, only_here = lines.passages, lines.only_here
    count, alone = np.maximum(places.total(at), 1), places.total(at, only_here)
    in_call = lines.kind == Kind.CALL
    quoted = places.total(at, lines.count(in_call) > in_call) / count
    just_quoted = places.total(at, 1 / (1 + lines.turns_since(in_call) / 8) * ~in_call) / count
    again = places.total(at, only_here * np.log(np.maximum(lines.count(lines.kind == Kind.RESULT), 1))) / count
    share = alone / count
    return [
        np.log1p(alone),
        share,
        places.in_block(share),
        quoted,
        places.around(quoted),
        places.around(just_quoted),
        again,
    ]


def _name_features(hashes: Hashes, places: _Places, last_said: int, files: Array) -> list[Array]:
    """How many names only this passage has, and how much it has to do with what the agent and the user say."""
    names = _Occurrences(hashes, places)
    at, only_here, kind, is_path = names.passages, names.only_here, names.kind, hashes.values & 1 == 1
    count, in_call, is_said = names.count(), kind == Kind.CALL, (kind == Kind.ASSISTANT) | (kind == Kind.THINKING)
    rarity = 1 / np.sqrt(count)
    older = places.turns_ago[at] > _RECENT_TURNS
    of_agent = rarity / (1 + names.turns_since((in_call | is_said) & places.stays[at]) / 2) ** 2
    of_user = rarity * (names.count(places.block[at] == last_said) > 0)
    of_tools = rarity * (names.count(~older & (kind == Kind.RESULT)) > 0)
    topical = [places.total(at, amounts) for amounts in (of_agent, of_user, of_tools)]
    alone = (
        only_here & is_path,
        only_here & ~is_path,
        only_here * np.log(count),
        only_here * np.log1p(names.count(in_call)),
        only_here * np.log1p(names.count(is_said)),
        only_here * np.isin(hashes.values, files),
        (count > 1) * (names.count(places.stays[at]) == 0) / count,
    )
    amounts = [*(places.total(at, one) for one in alone), *topical, *map(places.around, topical)]
    return [np.log1p(one) for one in (*amounts, *map(places.in_block, topical))]


def _block_features(history: History, scans: Sequence[Scan], first: int, turns_ago: Array) -> tuple[Array, Array]:
    """A row for each block: its kind and age, the work on its file, and where the task stands. Also every file."""
    blocks, ago = history.blocks[first:], turns_ago.tolist()
    named: dict[int, list[int]] = {}
    written: dict[int, list[int]] = {}
    call_at, last_alike, mentioned = {}, {}, {}
    for at, (block, one) in enumerate(zip(blocks, scans, strict=True)):
        if block.kind == Kind.CALL:
            call_at[id(block)] = last_alike[block.tool, block.text] = at
            for file in one.files:
                named.setdefault(file, []).append(at)
                if one.writes:
                    written.setdefault(file, []).append(at)
        elif block.kind != Kind.RESULT:
            mentioned.update(dict.fromkeys(one.names.values.tolist(), ago[at]))
    tasks = [
        end - first
        for end in history.turn_ends
        if first <= end < first + len(blocks) and blocks[end - first].kind == Kind.USER
    ]
    writes = [at for at, one in enumerate(scans) if one.writes]
    task_age = ago[tasks[-1]] if tasks else _NEVER
    state = (task_age, ago[writes[-1]] if writes else _NEVER, sum(ago[at] < 10 for at in writes))

    rows = []
    for at, (block, one) in enumerate(zip(blocks, scans, strict=True)):
        call = call_at.get(id(history.callers[first + at] or block))
        files = () if call is None else scans[call].files
        uses, edits = (
            max((by_file.get(file, []) for file in files), key=len, default=[]) for by_file in (named, written)
        )
        rows.append(
            (
                block.kind == Kind.RESULT,
                block.kind == Kind.CALL,
                one.numbered,
                call is not None and scans[call].writes,
                call is not None and last_alike[blocks[call].tool, blocks[call].text] > call,
                len(files),
                ago[at],
                max(history.ends[-1] - history.ends[first + at + 1], 0) / 1000,
                len(tasks) - bisect_right(tasks, at),
                len(uses),
                len(edits),
                len(uses) - bisect_left(uses, at + 1),
                len(edits) - bisect_left(edits, at + 1),
                ago[uses[-1]] if uses else _NEVER,
                ago[edits[-1]] if edits else _NEVER,
                min((mentioned.get(file, _NEVER) for file in files), default=_NEVER),
                *state,
            )
        )
    return np.log1p(np.array(rows, float)), np.array(list(named), np.int64)
