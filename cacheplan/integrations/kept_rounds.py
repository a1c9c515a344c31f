"""Keeps what a call's look-ups leave for later calls: records in the store, and answers in this process only."""

import json
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

from cachetools import LRUCache

from cacheplan.integrations.forking import ForkSafe
from cacheplan.integrations.runner import Deadline, EffectRunner, Services
from cacheplan.planner.effects import Load, Save
from cacheplan.planner.engine import CallOptions
from cacheplan.planner.plan import Plan
from cacheplan.planner.state.records import Note
from cacheplan.routines import Routine

_ANSWER_CHARS, _ENTRY_CHARS = 4_000_000, 300
_MESSAGES_REMEMBERED, _MESSAGES_AN_ENTRY = 25_000, 4
"""Each takes about 200 bytes."""


class Reading(NamedTuple):
    """What one request's messages were found to be. It has no text, and spares the next request reading them again."""

    hashes: Sequence[bytes] = ()
    """Of the system text, and then of each message exactly as it was given."""
    chain: Sequence[bytes] = (b"",)
    from_model: Sequence[bool] = ()
    keys: Sequence[str] = ()


class KeptRounds(ForkSafe):
    """One planner's records of hidden rounds, as JSON in notes. `load` and `save` give an awaitable if `is_async`."""

    def __init__(self, services: Services, clock: Callable[[], float], ttl_seconds: float) -> None:
        super().__init__()
        self._services, self._clock, self._ttl_seconds = services, clock, ttl_seconds
        self._answers: LRUCache[tuple[Hashable, ...], str] = LRUCache(_ANSWER_CHARS, lambda t: len(t) + _ENTRY_CHARS)
        self._readings: LRUCache[tuple[Hashable, ...], Reading] = LRUCache(
            _MESSAGES_REMEMBERED, lambda one: min(len(one.hashes) + _MESSAGES_AN_ENTRY, _MESSAGES_REMEMBERED)
        )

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

    def reading(self, key: tuple[Hashable, ...]) -> Reading:
        """`key` starts with the tenant."""
        with self._lock:
            return self._readings.get(key) or Reading()

    def keep_reading(self, key: tuple[Hashable, ...], reading: Reading) -> None:
        with self._lock:
            self._readings[key] = reading

    def forget(self, tenant: str) -> None:
        with self._lock:
            for held in (self._answers, self._readings):
                for key in [key for key in held if key[0] == tenant]:
                    del held[key]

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
