"""The planner's records in a store. A store that is down or damaged costs money at worst, never a call."""

import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from math import inf
from operator import itemgetter
from typing import TypeVar

from cachetools import LRUCache

from cacheplan.integrations.forking import ForkSafe
from cacheplan.integrations.stores import MemoryStore
from cacheplan.planner.protocols import Store
from cacheplan.planner.request import memory
from cacheplan.planner.request.keyring import KEY_RECORD, OWN_KEY
from cacheplan.planner.state.records import Layout, Note, Record, Step, decode, encode

T = TypeVar("T")
RETRY_AFTER_SECONDS = 2.0
_KEYS_TENANT = "cacheplan:signing-keys"
_KEY_SECONDS = 90 * 86400.0
"""A history with declarations may be resumed long after its state has expired."""
_PUBLISH_EVERY_SECONDS = 600.0
_STEP_BYTES = 4000
_log = logging.getLogger("cacheplan")


class RecordStore(ForkSafe):
    """Loads and saves records. All are also kept in this process, which answers when the shared store cannot."""

    def __init__(self, shared: Store | None, clock: Callable[[], float], ttl_seconds: float) -> None:
        self._shared, self._clock, self._ttl_seconds = shared, clock, ttl_seconds
        self._local = MemoryStore(memory.STATE_BYTES if shared is None else memory.STANDBY_BYTES, clock)
        self._steps: LRUCache[bytes, Step] = LRUCache(memory.DECODED_BYTES // 4, lambda _: _STEP_BYTES)
        """The latest that were saved, by their encoding, since they are read back at once."""
        self._layouts: LRUCache[tuple[str, str], tuple[Layout, int]] = LRUCache(
            memory.DECODED_BYTES * 3 // 4, itemgetter(1)
        )
        super().__init__()
        self._failed_at: float | None = None
        self._published_at = self._offered_at = -inf
        if shared is not None:
            OWN_KEY.publish_with(self._offer_key)

    @property
    def may_block(self) -> bool:
        return self._shared is not None and not isinstance(self._shared, MemoryStore)

    def load(self, tenant: str, keys: Sequence[str], notes: list[str]) -> list[Record | None]:
        if keys and KEY_RECORD in keys[0]:
            tenant, keys = _KEYS_TENANT, [key[key.index(KEY_RECORD) :] for key in keys]
        if len(keys) == 1:
            with self._lock:  # layouts never change, and are too large to decode on every call
                if kept := self._layouts.get((tenant, keys[0])):
                    return [kept[0]]
        shared = self._ask(lambda store: store.get(tenant, keys), notes)
        records, restored = [], shared is None
        for key, theirs, ours in zip(keys, shared or [None] * len(keys), self._local.get(tenant, keys), strict=True):
            record = self._decoded(tenant, key, theirs, notes)
            if record is None and isinstance(record := self._decoded(tenant, key, ours, notes), Step) and not restored:
                restored = True
                self._restore_layout(tenant, key, record, notes)
            records.append(record)
        return records

    def save(self, tenant: str, key: str, record: Record, if_absent: bool, notes: list[str]) -> Record | None:
        value, ttl = encode(record), self._ttl_seconds * (2 if isinstance(record, Layout) else 1)
        if KEY_RECORD in key:
            tenant, key, ttl = _KEYS_TENANT, key[key.index(KEY_RECORD) :], max(2 * ttl, _KEY_SECONDS)
        elif self._shared is not None and OWN_KEY.random_was_used:
            self._publish_key()
        if isinstance(record, Step):
            with self._lock:
                self._steps[value] = record
        if if_absent:
            theirs = self._ask(lambda store: store.add(tenant, key, value, ttl), notes)
            if theirs is None:
                return self._decoded(tenant, key, self._local.add(tenant, key, value, ttl), notes)
            if (first := self._decoded(tenant, key, theirs, notes)) is not None:
                self._local.put(tenant, key, theirs, ttl)
                return first
        self._ask(lambda store: store.put(tenant, key, value, ttl), notes)
        self._local.put(tenant, key, value, ttl)
        self._keep_decoded(tenant, key, record, value)
        return None

    def delete(self, tenant: str, keys: Sequence[str], notes: list[str]) -> None:
        self._ask(lambda store: store.delete(tenant, keys), notes)
        self._local.delete(tenant, keys)

    def delete_tenant(self, tenant: str) -> None:
        """Raises if the shared store does: whoever asks for a deletion must know that it failed."""
        self._local.delete(tenant)
        with self._lock:
            self._steps.clear()
            for key in [key for key in self._layouts if key[0] == tenant]:
                del self._layouts[key]
        if self._shared is not None:
            self._shared.delete(tenant)

    def _offer_key(self) -> None:
        """Runs in the caller's own code, on any thread, so a store that is down is not tried again soon."""
        if self._clock() - self._offered_at > _PUBLISH_EVERY_SECONDS:
            self._publish_key()
            self._offered_at = self._clock()

    def _publish_key(self) -> None:
        """Again and again, since the store may have been emptied."""
        if self._clock() - self._published_at > _PUBLISH_EVERY_SECONDS:
            notes: list[str] = []
            self.save("", KEY_RECORD + OWN_KEY.random.id, Note(OWN_KEY.random.secret.hex()), False, notes)
            self._published_at = -inf if notes else self._clock()

    def _restore_layout(self, tenant: str, step_key: str, step: Step, notes: list[str]) -> None:
        """The store has lost a step that we still have. The next step will name its edits, so others need them too."""
        key = f"{step_key.partition('step:')[0]}layout:{step.layout}"
        if value := self._local.get(tenant, [key])[0]:
            self._ask(lambda store: store.put(tenant, key, value, 2 * self._ttl_seconds), notes)

    def _ask(self, operation: Callable[[Store], T], notes: list[str]) -> T | None:
        if self._shared is None:
            return None
        if self._failed_at is None or not 0 <= self._clock() - self._failed_at < RETRY_AFTER_SECONDS:
            try:
                answer = operation(self._shared)
            except Exception as error:
                if self._failed_at is None:
                    _log.warning(
                        "the store failed (%s); using this process's own state until it is back", type(error).__name__
                    )
                self._failed_at = self._clock()
            else:
                self._failed_at = None
                return answer
        _note(notes, "the store is unavailable, so only this process's own state was used")
        return None

    def _decoded(self, tenant: str, key: str, value: bytes | None, notes: list[str]) -> Record | None:
        if value is None:
            return None
        with self._lock:
            if step := self._steps.get(value):
                return step
        try:
            record = decode(value)
        except ValueError:
            _note(notes, "a stored record is damaged or from a later release, and was ignored")
            return None
        self._keep_decoded(tenant, key, record, value)
        return record

    def _keep_decoded(self, tenant: str, key: str, record: Record, encoded: bytes) -> None:
        if isinstance(record, Layout) and key.endswith(f"layout:{record.id}"):
            with self._lock, suppress(ValueError):  # too large to keep
                self._layouts[tenant, key] = record, _decoded_bytes(encoded)


def _decoded_bytes(encoded: bytes) -> int:
    """On the high side: each comma ends a value, which becomes an object."""
    return 2000 + (1 if encoded.isascii() else 4) * len(encoded) + 60 * encoded.count(b",")


def _note(notes: list[str], note: str) -> None:
    if note not in notes:
        notes.append(note)
