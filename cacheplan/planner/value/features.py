"""Describes each old passage by the numbers from which its need is estimated. None depends on a tool's name."""

from bisect import bisect_right
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cacheplan.planner.request.history import History
from cacheplan.planner.value.scan import Array, Hashes, Scan
from cacheplan.providers.blocks import Kind

_RECENT_TURNS, _NEIGHBOURS = 3, 4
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
    kinds = np.fromiter([one.kind for one in history.blocks[first:]], np.int8)
    stays = (indexes >= floor) | (np.diff([one.copied for one in history.sums[first:]]) > 0)
    turns_ago = len(history.turns) - np.searchsorted(history.turns, indexes, "right")
    bounds, at = np.concatenate([one.bounds for one in scans]), np.arange(len(block))
    starts, ends = bounds[at + block], bounds[at + block + 1]
    lengths = np.maximum(bounds[np.cumsum(counts + 1) - 1], 1)[block]
    block_tokens = np.array([one.tokens for one in scans])[block] * scale
    tokens = block_tokens * (ends - starts) / lengths

    offsets = np.cumsum(counts) - counts
    near = np.maximum(at - _NEIGHBOURS, offsets[block]), np.minimum(at + _NEIGHBOURS + 1, (offsets + counts)[block])
    places = _Places(block, kinds[block], stays[block], turns_ago[block], near)
    last_said = max(np.flatnonzero(kinds == Kind.USER).tolist(), default=-1)
    by_block, files = _block_features(history, scans, first, turns_ago)
    columns = [
        np.log1p(block_tokens),
        np.log1p(tokens),
        starts / lengths,
        starts == 0,
        np.log1p(np.concatenate([one.definitions for one in scans])),
        *_line_features(_joined([one.lines for one in scans], offsets), places),
        *_name_features(_joined([one.names for one in scans], offsets), places, last_said, files),
    ]
    old = ~places.stays & (places.kind != Kind.THINKING)
    features = np.hstack([by_block[block[old]], np.array(columns, np.float32).T[old]], dtype=np.float32)
    return OldPassages(indexes[block][old], starts[old], ends[old], tokens[old], features)


class _Places(NamedTuple):
    """By passage: its block, that block's kind, whether it stays in the prompt, its age, and its neighbours."""

    block: Array
    kind: Array
    stays: Array
    turns_ago: Array
    near: tuple[Array, Array]

    def total(self, passages: Array, amounts: Array | None = None) -> Array:
        return np.bincount(passages, amounts, len(self.block))

    def around(self, amounts: Array) -> Array:
        """The mean over each passage's neighbours in its block, since work on a file stays near where it was."""
        sums, (low, high) = np.concatenate([[0], np.cumsum(amounts)]), self.near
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
    is_named = np.zeros_like(only_here)
    is_named[only_here & is_path] = np.isin(hashes.values[only_here & is_path], files)
    alone = (
        only_here & is_path,
        only_here & ~is_path,
        only_here * np.log(count),
        only_here * np.log1p(names.count(in_call)),
        only_here * np.log1p(names.count(is_said)),
        is_named,
        (count > 1) * (names.count(places.stays[at]) == 0) / count,
    )
    amounts = [*(places.total(at, one) for one in alone), *topical, *map(places.around, topical)]
    return [np.log1p(one) for one in (*amounts, *map(places.in_block, topical))]


class _Work(NamedTuple):
    """What a call does, and what other calls have done with the file that they name most."""

    writes: bool = False
    is_repeated: bool = False
    files: int = 0
    uses: Sequence[int] = ()
    edits: Sequence[int] = ()
    mentioned_ago: float = _NEVER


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
        elif block.kind != Kind.RESULT and len(one.names.values):
            mentioned.update(dict.fromkeys(one.names.values.tolist(), ago[at]))
    tasks = [
        end - first
        for end in history.turn_ends
        if first <= end < first + len(blocks) and blocks[end - first].kind == Kind.USER
    ]
    writes = [at for at, one in enumerate(scans) if one.writes]
    task_age = ago[tasks[-1]] if tasks else _NEVER
    state = (task_age, ago[writes[-1]] if writes else _NEVER, sum(ago[at] < 10 for at in writes))

    def of_call(call: int) -> _Work:
        files, last = scans[call].files, last_alike[blocks[call].tool, blocks[call].text]
        if not files:
            return _Work(scans[call].writes, last > call)
        uses, edits = (max([by_file.get(file, []) for file in files], key=len) for by_file in (named, written))
        mention = min([mentioned.get(file, _NEVER) for file in files])
        return _Work(scans[call].writes, last > call, len(files), uses, edits, mention)

    work_by_call, no_work = {key: of_call(at) for key, at in call_at.items()}, _Work()
    rows: list[float] = []
    for at, (block, caller, one) in enumerate(zip(blocks, history.callers[first:], scans, strict=True)):
        is_write, is_repeated, files, uses, edits, mention = work_by_call.get(id(caller or block), no_work)
        rows += (
            block.kind == Kind.RESULT,
            block.kind == Kind.CALL,
            one.numbered,
            is_write,
            is_repeated,
            files,
            ago[at],
            max(history.ends[-1] - history.ends[first + at + 1], 0) / 1000,
            len(tasks) - bisect_right(tasks, at),
            len(uses),
            len(edits),
            len(uses) - bisect_right(uses, at),
            len(edits) - bisect_right(edits, at),
            ago[uses[-1]] if uses else _NEVER,
            ago[edits[-1]] if edits else _NEVER,
            mention,
            *state,
        )
    return np.log1p(np.fromiter(rows, float).reshape(len(blocks), -1)), np.array(list(named), np.int64)
