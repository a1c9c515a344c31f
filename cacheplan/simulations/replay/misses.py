"""Judges whether a prompt still meets a recorded agent's needs, and gives back what it has lost.

Only the text that would be sent is looked at. In a shortened block or a summary, a fact counts where it stands with
what gives it meaning: its whole line, its sentence, or its key. A path needs nothing beside it.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

from cacheplan.planner.request.history import History
from cacheplan.planner.request.prompt import PromptView
from cacheplan.providers.blocks import Block, Kind, text_block
from cacheplan.simulations.replay.needs import Fact, Need, readable, without_prefixes

_LONGEST_LINE = 300
_KEY = re.compile(r'"[^"\\\n]{1,80}": ?')
_END_OF_SENTENCE = re.compile(r"(?<=[.!?])\s+|\\n|(?<=。)")
_OCCURRENCES_TRIED = 50


class Miss(NamedTuple):
    """A need that the prompt no longer met, and the logged blocks that the agent would have to fetch again."""

    need: Need
    sources: list[int]


class LoggedBlocks:
    """A log's blocks so far, and where each stands in the replayed history, which also holds what was fetched again."""

    def __init__(self) -> None:
        self.blocks: list[Block] = []
        self._places: list[list[int]] = []
        self._layout_id = self._summary = ""

    def extend(self, blocks: Sequence[Block], start: int) -> None:
        self.blocks += blocks
        self._places += ([place] for place in range(start, start + len(blocks)))

    def rewind(self, logged: int, replayed: int) -> None:
        del self.blocks[logged:]
        self._places = [[place for place in places if place < replayed] for places in self._places[:logged]]

    def fetch_again(self, source: int, place: int, history: History) -> tuple[Block, Block]:
        """A call at `place`, like the one that first gave a logged block, and that block's text as its result."""
        block, call = self.blocks[source], history.callers[self._places[source][0]]
        self._places[source].append(place + 1)
        again, result = fetched(call.tool if call else "read", readable(block), block.tokens, f"missed-{place}")
        return replace(again, text=call.text) if call else again, result

    def misses(self, needs: Iterable[Need], view: PromptView) -> Iterator[Miss]:
        """What one miss brings back meets the same call's other needs."""
        fetched: set[int] = set()
        for need in needs:
            sources = []
            for fact in need.facts:
                if fetched.isdisjoint(holders := fact.holders) and not self._is_sent(fact, need.is_edit, view):
                    fetched.add(holders[-1])
                    sources.append(holders[-1])
            if sources:
                yield Miss(need, sources)

    def _is_sent(self, fact: Fact, is_line: bool, view: PromptView) -> bool:
        holders, hides = fact.holders[::-1], view.layout.hides
        if any(not hides(place) for holder in holders for place in self._places[holder]):
            return True
        spelled = view.spelled
        if view.layout.id != self._layout_id:
            self._layout_id = view.layout.id
            self._summary = "\n".join([spelled.summary, spelled.excerpts, *(note for _, note in spelled.turn_notes)])
        for holder in holders:
            for shown in (self._summary, *(spelled.stubs.get(place, "") for place in self._places[holder])):
                if fact.text in shown and (is_line or stands_whole(fact.text, readable(self.blocks[holder]), shown)):
                    return True
        return False


def fetched(tool: str, text: str, tokens: float, call_id: str) -> tuple[Block, Block]:
    """A call that the log does not have, and its result."""
    return text_block(Kind.CALL, "{}", 0.0, tool or "read", call_id), text_block(Kind.RESULT, text, tokens, "", call_id)


def stands_whole(fact: str, original: str, shown: str) -> bool:
    """Whether `shown` has the fact as `original` had it somewhere."""
    if "/" in fact and fact in shown:
        return True
    keys = {_key_of(line, at) for line, at in _occurrences(fact, shown)} - {""}
    for line, at in _occurrences(fact, original):
        whole = _END_OF_SENTENCE.split(line) if len(line) > _LONGEST_LINE else [without_prefixes(line)]
        if _key_of(line, at) in keys or any(fact in piece and piece.strip() in shown for piece in whole):
            return True
    return False


def _occurrences(fact: str, text: str) -> Iterator[tuple[str, int]]:
    """The line of each, and its place in that line."""
    for found in islice(re.finditer(re.escape(fact), text), _OCCURRENCES_TRIED):
        start, end = text.rfind("\n", 0, found.start()) + 1, text.find("\n", found.end())
        yield text[start : end if end >= 0 else None], found.start() - start


def _key_of(line: str, at: int) -> str:
    return ["", *_KEY.findall(line, max(at - _LONGEST_LINE, 0), at)][-1]
