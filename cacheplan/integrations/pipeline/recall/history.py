"""Puts the rounds that a caller never saw back into its history, so that the provider gets what it got before.

The caller holds every item of those rounds but the hidden ones. An *outline* holds these, and says where the others
stood. It has no results: they are worked out again from the history, and so can hold nothing that it does not.
"""

import json
import os
import re
from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import accumulate, groupby, takewhile
from operator import attrgetter, eq
from typing import Any, TypeAlias

import orjson

from cacheplan.integrations.kept_rounds import KeptRounds, Reading
from cacheplan.planner.protocols import RECALL_TOOL
from cacheplan.planner.request.declarations import without_tags
from cacheplan.planner.request.prompt import short_hash
from cacheplan.providers.apis import read_message
from cacheplan.providers.blocks import Block, Kind
from cacheplan.providers.dialect import Dialect
from cacheplan.providers.plain import Json, digest_of, to_plain
from cacheplan.providers.replies import Item
from cacheplan.providers.tokens import Sizer
from cacheplan.specialists.recall import Recall

Outline: TypeAlias = list[list[Json | tuple[bool, int]]]
"""For each round, its items: a hidden one itself, or of one that is shown, whether it is thinking and its length."""

MOST_LOOK_UPS = 4
"""The rounds of one call in which the model has the tool."""
_MOST_CALLS_A_ROUND = 8
_ENOUGH = f"\n[Go on with what you have now, and do not call {RECALL_TOOL} again before your next step.]"
_TOO_MANY = f"Not read: at most {_MOST_CALLS_A_ROUND} look-ups are answered at a time."
_LONG_ID, _LEAST_DIGITS_AND_CAPITALS = re.compile(r"[\w+/=-]{15,}"), 8
_MESSAGES_NAMING = 4
"""A conversation's last reading is found by the hashes of this many of its first messages."""
_NO_SIZES = Sizer(len)


class CallersHistory:
    """One request's history, read for the replies in it and for what can be recalled."""

    def __init__(self, dialect: Dialect, request: Json, kept: KeptRounds, tenant: str) -> None:
        self._dialect, self._replies, self._remembered = dialect, dialect.replies, partial(kept.answer, tenant)
        self.parts = dialect.split(request)
        self._blocks: dict[int, list[Block]] = {}
        self._recalled: list[Block] = []
        """The hidden calls and results so far, since a result that was shortened in its turn can be recalled too."""
        self._head = _extended(b"", [block for message in self.parts.opening for block in self._read(message)])
        hashes = [self._head, *map(_exact_hash, self.parts.messages)]
        known = kept.reading(name := (tenant, dialect.api, *hashes[:_MESSAGES_NAMING]))
        same = max(sum(takewhile(bool, map(eq, known.hashes, hashes))) - 1, 0)
        new = [*map(self._blocks_of, range(same, len(self.parts.messages)))]
        self._chain = [*known.chain[:same], *accumulate(new, _extended, initial=known.chain[same])]
        from_model = [*known.from_model[:same], *(not blocks or blocks[0].kind.from_model for blocks in new)]
        self._spans = list(self._find_replies(from_model))
        settled = bisect_left(self._spans, same, key=attrgetter("stop"))
        later = (self.key(self._items(span), turn) for turn, span in enumerate(self._spans[settled:], settled))
        self.keys = [*known.keys[:settled], *later]
        """For each reply in the history, the key that its outline would have."""
        kept.keep_reading(name, Reading(hashes, self._chain, from_model, self.keys))

    def key(self, items: Sequence[Json], turn: int | None = None) -> str:
        """Of a reply as the caller has it; by default, the reply to this request.

        Thinking, or a call's id with the earlier turns, proves whose it is. Any other reply is filed
        under all that the model saw, since a hidden call's arguments may quote any of that.
        """
        turn = len(self._spans) if turn is None else turn
        read = [self._replies.read(item) for item in items]
        # Another vendor's server may make its ids from the call itself.
        trusts_calls = turn and self._dialect.host not in ("compatible", "self-hosted", "litellm")
        if any(_has_unique_id(one) and (trusts_calls or one.kind == "thinking") for one in read):
            seen = self._chain[self._spans[turn - 1].stop if turn else 1]
        else:
            seen = self._head + self._chain[self._spans[turn].start if turn < len(self._spans) else -1]
        return "recall:" + short_hash(seen.hex(), *(f"{one.kind}:{one.id or one.text}" for one in read))

    def restored(self, outlines: Sequence[Outline | None]) -> list[Any]:
        """The messages with the hidden rounds of each reply. `outlines` are in the order of `keys`."""
        done, rest, at = [], list(self.parts.messages), 0
        for span, outline in zip(self._spans, outlines, strict=True):
            if outline:
                done += rest[: span.start - at]
                given = to_plain(self.parts.messages[span.start])
                rounds, results = self._rounds(outline, self._items(span), span.start, given)
                done += rounds
                rest, at = rest[span.stop - at :], span.stop
                if results:  # the caller has answered its own calls of that round
                    merged = self._replies.with_results(results, rest)
                    added = len(merged) - len(rest)
                    done, rest = done + merged[:added], merged[added:]
        return done + rest

    def continuation(self, outline: Outline, shown: list[Json]) -> list[Json]:
        """The messages that follow the history after these rounds of the reply to it."""
        earlier = len(self._recalled)
        rounds, results = self._rounds(outline, shown, len(self.parts.messages), {})
        del self._recalled[earlier:]
        return rounds + self._replies.with_results(results, [])

    def _rounds(
        self, outline: Outline, shown: list[Json], start: int, given: Json
    ) -> tuple[list[Json], Mapping[str, str]]:
        """One reply's messages, and the results that are to follow the last of them."""
        replies, messages = self._replies, []
        results: dict[str, str] = {}
        for number, items in enumerate(self._split(outline, shown)):
            messages += replies.with_results(results, []) if results else []
            messages += replies.messages(items, given if number == len(outline) - 1 else {})
            calls = [item for item in items if replies.read(item).tool == RECALL_TOOL]
            results = self._answers([replies.read(call) for call in calls], number, start)
            if calls:
                hidden = replies.messages(calls, {}) + replies.with_results(results, [])
                self._recalled += [block for message in hidden for block in self._read(message)]
        return messages, results

    def _split(self, outline: Outline, shown: list[Json]) -> Iterator[list[Json]]:
        """Each round's items. The caller may have left out the thinking."""
        replies = self._replies
        left: dict[bool, list[Json]] = {True: [], False: []}
        for item in shown:
            left[replies.read(item).kind == "thinking"].append(item)
        for entries in outline:
            items, lacks_thinking = [], False
            for entry in entries:
                if isinstance(entry, dict):
                    items.append(replies.without_its_thinking(entry) if lacks_thinking else entry)
                elif queue := left[entry[0]]:
                    first, *rest = replies.cut(queue[0], entry[1])
                    queue[:1] = rest
                    items.append(first)
                else:
                    lacks_thinking = True
            yield items

    def _answers(self, calls: Sequence[Item], number: int, start: int) -> dict[str, str]:
        """By id, from what stood before message `start`."""

        def answer(arguments: Any) -> str:
            with suppress(TypeError, ValueError):
                arguments = json.loads(arguments)
            before = (block for index in range(start) for block in self._blocks_of(index))
            return Recall.from_blocks([*before, *self._recalled]).answer(arguments)

        source, ending = _extended(self._chain[start], self._recalled), _ENOUGH * (number >= MOST_LOOK_UPS - 2)
        return {
            call.id: self._remembered((source, repr(call.arguments)), partial(answer, call.arguments)) + ending
            if index < _MOST_CALLS_A_ROUND
            else _TOO_MANY
            for index, call in enumerate(calls)
        }

    def _blocks_of(self, index: int) -> list[Block]:
        if index not in self._blocks:
            self._blocks[index] = self._read(self.parts.messages[index])
        return self._blocks[index]

    def _read(self, message: Any) -> list[Block]:
        """As the planner reads it, so that the ids are those in its stubs. Callers may drop old thinking."""
        blocks = read_message(self._dialect, without_tags(to_plain(message)), 0, _NO_SIZES, "history")[1]
        return [block for block in blocks if block.kind != Kind.THINKING]

    def _find_replies(self, from_model: Sequence[bool]) -> Iterator[range]:
        for is_reply, group in groupby(range(len(from_model)), from_model.__getitem__):
            if is_reply and (run := list(group)):
                whole = self._replies.spans_messages
                yield from [range(run[0], run[-1] + 1)] if whole else (range(at, at + 1) for at in run)

    def _items(self, span: range) -> list[Json]:
        return self._replies.items_in(to_plain(self.parts.messages[span.start : span.stop]))


def _has_unique_id(item: Item) -> bool:
    """Unlike `call_0` or `call_read_file_0`, which some servers give to every conversation, it looks random."""
    marks = sum(map(len, re.findall(r"[A-Z\d]+", item.id.replace(item.tool, ""))))
    return bool(_LONG_ID.match(item.id)) and marks >= _LEAST_DIGITS_AND_CAPITALS


def _extended(chain: bytes, blocks: Sequence[Block]) -> bytes:
    return digest_of(chain + b"".join(block.digest for block in blocks)) if blocks else chain


def _exact_hash(message: Any) -> bytes:
    try:
        return digest_of(orjson.dumps(message, default=to_plain))
    except TypeError:  # not plain JSON, so it is read every time
        return os.urandom(16)
