"""Whether the next call will find what this one does. An edit or a write is repaid only if it does.

It will not when the caller rewrites its history on every call (a sliding window), when each call gets a new planner, or
when workers take turns without sharing a store. Each call would then pay for an edit that no other call uses.
"""

import logging
from collections.abc import Sequence
from dataclasses import replace

from cachetools import LRUCache

from cacheplan.planner.decision import LeastExpectedCost, Option, Situation, preserving
from cacheplan.planner.effects import Steps
from cacheplan.planner.horizon import Lifetime
from cacheplan.planner.occasion import Occasion
from cacheplan.planner.past import assume_unedited_since, find_past, was_extended
from cacheplan.planner.reading import Source

_MEMORY = 0.95
_SCATTERED_SHARE = 0.08  # two missed calls close together, not one
_ENDINGS_REMEMBERED = 10_000
_NO_STORE = "other workers seem to serve these conversations too; until they share a `store`, no optional edit is made"
_log = logging.getLogger("cacheplan")


class PlainCaching:
    def options(self, situation: Situation) -> Sequence[Option]:
        return [Option(preserving(situation), Lifetime.SHORT)]


class _NoEdits:
    def options(self, situation: Situation) -> Sequence[Option]:
        return LeastExpectedCost().options(replace(situation, may_edit=False))


class Continuity:
    def __init__(self, has_store: bool, tenants: int) -> None:
        self._has_store, self._warned = has_store, False
        self._missed: LRUCache[str, float] = LRUCache(tenants)
        """By tenant, the share of recent calls that followed one which we never saw."""
        self._endings: LRUCache[int, bool] = LRUCache(_ENDINGS_REMEMBERED)
        """Of calls whose past was unknown. An ending identifies a call however its start is changed later."""

    def forget(self, tenant: str) -> None:
        self._missed.pop(tenant, None)

    def adjusted(self, occasion: Occasion, source: Source, tenant: str, notes: list[str]) -> Steps[Occasion]:
        prompt, new_turns = source.prompt, source.new_turns
        unknown = missed = False
        # The usual call is one turn on from the last that this process read, and costs no look-up here.
        if len(prompt.history.turns) > 1 and (new_turns is None or (new_turns > 1 and not self._has_store)):
            past = yield from find_past(prompt)
            unknown = past.step is None or past.turns_ago > 1
            missed = unknown and new_turns is not None and was_extended(past, prompt)
            if missed and not occasion.preview:
                yield from assume_unedited_since(past, prompt, occasion.now)
        share = self._missed.get(tenant, 0.0)
        if (missed or (share and new_turns)) and not occasion.preview:
            share = self._missed[tenant] = _MEMORY * share + (1 - _MEMORY) * missed

        if share > _SCATTERED_SHARE:
            notes.append(_NO_STORE)
            if not self._warned:
                self._warned = True
                _log.warning(_NO_STORE)
            return occasion._replace(policy=PlainCaching())
        if not unknown:
            return occasion
        blocks = prompt.history.blocks
        before, last, this = (blocks[end - 1].digest for end in (*prompt.history.turns[-2:], len(blocks)))
        if not occasion.preview:
            self._endings[hash((tenant, last, this))] = True
        if not missed and hash((tenant, before, last)) in self._endings:
            notes.append("earlier turns change on every call, so nothing is edited or written for the next one")
            return occasion._replace(policy=_NoEdits(), hints=replace(occasion.hints, last_call=True))
        notes.append("there is no record of this conversation's last call, so optional edits wait for the next one")
        return occasion._replace(policy=_NoEdits())
