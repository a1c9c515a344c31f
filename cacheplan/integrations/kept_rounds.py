"""Keeps what a call's look-ups leave for later calls: records in the store, and answers in this process only."""

import json
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

from cachetools import LRUCache

from cacheplan.integrations.forking import ForkSafe
from cacheplan.integrations.runner import Deadline, EffectRunner, Services
from cacheplan.planner.effects import Load, Save
from cacheplan.planner.engine import CallOptions
from cacheplan.planner.plan import Plan
from cacheplan.planner.state.records import Note
from cacheplan.routines import Routine

_ANSWER_CHARS, _ENTRY_CHARS = 4_000_000, 300


class KeptRounds(ForkSafe):
    """One planner's records of hidden rounds, as JSON in notes. `load` and `save` give an awaitable if `is_async`."""

    def __init__(self, services: Services, clock: Callable[[], float], ttl_seconds: float) -> None:
        super().__init__()
        self._services, self._clock, self._ttl_seconds = services, clock, ttl_seconds
        self._answers: LRUCache[tuple[str, Hashable], str] = LRUCache(_ANSWER_CHARS, lambda t: len(t) + _ENTRY_CHARS)

    def load(self, keys: Sequence[str], options: CallOptions, is_async: bool) -> Any:
        """By key, the records that were found."""
        return self._run(self._load(keys), options, is_async)

    def save(self, records: Mapping[str, Any], options: CallOptions, is_async: bool) -> Any:
        return self._run(self._save(records), options, is_async)

    def answer(self, tenant: str, key: Hashable, work_out: Callable[[], str]) -> str:
        """Every later call resends an answer, and a search of a long history is slow."""
        with self._lock:
            text = self._answers.get((tenant, key))
        if text is None:
            text = work_out()
            with self._lock:
                self._answers[tenant, key] = text
        return text

    def forget(self, tenant: str) -> None:
        with self._lock:
            for key in [key for key in self._answers if key[0] == tenant]:
                del self._answers[key]

    def _load(self, keys: Sequence[str]) -> Routine[dict[str, Any]]:
        notes = (yield Load(keys)) if keys else ()
        found = {key: json.loads(note.text) for key, note in zip(keys, notes, strict=True) if note}
        # A conversation may go on for longer than a record is kept.
        oldest = self._clock() - self._ttl_seconds / 2
        yield from self._save({key: record for key, (saved_at, record) in found.items() if saved_at < oldest})
        return {key: record for key, (_, record) in found.items()}

    def _save(self, records: Mapping[str, Any]) -> Routine[None]:
        for key, record in records.items():
            yield Save(key, Note(json.dumps([self._clock(), record])))

    def _run(self, routine: Routine[Any], options: CallOptions, is_async: bool) -> Any:
        plan, deadline = Plan({}, "", options.get("tenant", "")), Deadline(options.get("timeout_seconds"))
        runner = EffectRunner(self._services, plan, None, deadline)
        return runner.arun(routine) if is_async else runner.run(routine)
