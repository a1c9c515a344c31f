"""Reads a history in time proportional to what is new, by comparing it with a snapshot of the last request.

Comparing by value, not identity, notices changes made in place. A history that was stored and reloaded goes out with
its keys as they were first sent, but only on proof that the snapshot is of the same conversation.
"""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import compress
from operator import attrgetter, eq
from typing import Any, NamedTuple, TypeAlias
from weakref import WeakValueDictionary

from cachetools import LRUCache

from cacheplan.planner.assemble.assembler import Assembler, Propose
from cacheplan.planner.assemble.messages import may_split, ordered, proposals_for, split_up
from cacheplan.planner.effects import Routine, paced
from cacheplan.planner.request import memory
from cacheplan.planner.request.declarations import Message, Signers, read_declared
from cacheplan.planner.request.heads import HeadKeys
from cacheplan.planner.request.history import History
from cacheplan.planner.request.keyring import Keyring
from cacheplan.providers.blocks import Block, Kind
from cacheplan.providers.dialect import Dialect
from cacheplan.providers.plain import Json, faults_at, guard, ordered_hash, plain_object, size_of
from cacheplan.providers.tokens import Sizer

_TIP_MESSAGES = 3
"""A snapshot is found by a message this far from its end, since callers move markers and drop reminders after it."""
_SNAPSHOT_BYTES, _BLOCK_BYTES = 4000, 600
"""Of the lists, keys, hashes and sums that go with the messages."""
_MESSAGES_SPLIT = 64
"""A prefix that conversations share does not reach further than this."""
_message_of = attrgetter("message")


class _Taken(NamedTuple):
    """A message as it was at one moment. Its owner may change it while a long history is being read."""

    plain: Json
    guard: Any
    order: int


_Parse: TypeAlias = Callable[[int], tuple[_Taken, Message]]


@dataclass(slots=True, weakref_slot=True, eq=False)
class Snapshot:
    """A request's messages as they were read, kept to be compared with the next request's."""

    history: History
    messages: list[Json] = field(default_factory=list)
    """Our own copies, without markers or tags. Planned requests share them."""
    given: list[Any] = field(default_factory=list)
    kept: list[Any] = field(default_factory=list)
    """Guards of the caller's messages, and of our copies, which the receiver of a planned request might change."""
    orders: list[int] = field(default_factory=list)
    """For a message whose JSON the model reads, a hash of its keys' order. Otherwise 0."""
    sizes: list[int] = field(default_factory=list)
    size: int = 0
    """In bytes, of each message with all that goes with it, and of them all."""
    markers: dict[int, dict[int, bool]] = field(default_factory=dict)
    """The caller's, by message and part."""
    signers: dict[int, Signers] = field(default_factory=dict)
    shapes: dict[str, str] = field(default_factory=dict)
    """The orders and splits of these messages, as `ordered` and `split_up` take them."""
    were_strings: set[int] = field(default_factory=set)
    """The messages that the caller gave as strings, and that have been shaped."""
    has_parts: bool = False
    """One of them may have been put in another order."""
    head: HeadKeys = field(default_factory=HeadKeys)
    """That came with these messages. Until this snapshot is kept, with the one that it was compared with."""
    proven: bool = False
    """The snapshot that this was compared with is of the same conversation, and does not just open alike."""
    new_turns: int | None = None
    """Model turns added since the last request, or None unless this one keeps it up to its last model turn."""
    root: tuple[Any, ...] = ()
    key: tuple[Any, ...] = ()
    replaces: tuple[Any, ...] = ()

    def first_block(self, message: int) -> int:
        return bisect_left(self.history.blocks, message, key=_message_of)

    def blocks_of(self, message: int) -> list[Block]:
        return self.history.blocks[self.first_block(message) : self.first_block(message + 1)]

    def unchanged(self, messages: Sequence[Any]) -> list[bool]:
        same = list(map(eq, self.given, messages))
        return (
            same
            if self.kept == self.messages
            else [a and b == c for a, b, c in zip(same, self.kept, self.messages, strict=False)]
        )

    def start(self, count: int) -> "Snapshot":
        """A copy with the first `count` messages, whose history is still the whole one."""
        return Snapshot(
            self.history,
            self.messages[:count],
            self.given[:count],
            self.kept[:count],
            self.orders[:count],
            self.sizes[:count],
            self.size - sum(self.sizes[count:]),
            {index: parts for index, parts in self.markers.items() if index < count},
            {index: signers for index, signers in self.signers.items() if index < count},
            self.shapes if count else {},
            {index for index in self.were_strings if index < count},
            self.has_parts and count > 0,
            self.head,
        )

    def put(self, index: int, taken: _Taken, read: Message, keep_copy: bool = False) -> None:
        """Adds a message, or replaces one whose blocks are the same. `keep_copy` keeps our copy of it as well."""
        at, given, blocks = slice(index, index + 1), taken.guard, read.blocks
        self.given[at] = [given]
        if not keep_copy:
            self.messages[at], self.kept[at] = [read.plain], [given if given == read.plain else guard(read.plain)]
            has_json = any(_is_call(block) or block.kind == Kind.SYSTEM for block in blocks)
            self.orders[at] = [taken.order if has_json else 0]
        held = self.blocks_of(index) if index < len(self.sizes) else blocks
        size = size_of(given, self.messages[index], self.kept[index], held, read.signers) + _BLOCK_BYTES * len(blocks)
        self.size += size - sum(self.sizes[at])
        self.sizes[at] = [size]
        self.markers.pop(index, None)
        self.signers.pop(index, None)
        (self.were_strings.add if read.was_string else self.were_strings.discard)(index)
        if read.markers:
            self.markers[index] = read.markers
        if read.signers:
            self.signers[index] = read.signers


class Snapshots:
    """The latest snapshot of each conversation, within a bound on memory."""

    def __init__(self, keyring: Keyring) -> None:
        self._keyring = keyring
        self._by_key: LRUCache[tuple[Any, ...], Snapshot] = LRUCache(memory.HISTORIES_BYTES, getsizeof=_bytes_held)
        self._latest: WeakValueDictionary[tuple[Any, ...], Snapshot] = WeakValueDictionary()
        """By root: the scope and the first message."""

    def read(
        self,
        scope: tuple[str, ...],
        messages: Sequence[Any],
        empty: History,
        dialect: Dialect,
        sizer: Sizer,
        offset: int,
        assembler: Assembler | None,
    ) -> Routine[Snapshot]:
        """`scope` starts with the tenant. `offset` is the first message's place in the caller's list."""

        taken: dict[int, _Taken] = {}

        def place_of(index: int) -> str:
            return f"{dialect.history_key}[{index + offset}]"

        def take(index: int) -> None:
            with faults_at(place_of(index)):
                message = messages[index]
                taken[index] = _Taken(plain_object(message), guard(message), ordered_hash(message))

        def as_given(index: int) -> Message:
            with faults_at(place := place_of(index)):
                read = Message(*dialect.read_message(taken[index].plain, index, sizer))
            return read_declared(dialect, read, sizer, place, self._keyring, empty.settings.data_pattern)

        def parse(index: int) -> tuple[_Taken, Message]:
            take(index)
            read = split_up(dialect, ordered(dialect, as_given(index), old.shapes, sizer), old.shapes, sizer)
            return taken[index], read

        ignored = dialect.unstable_keys
        root = (*scope, _fingerprint(messages[0], ignored) if messages else 0)
        old, same = self._find(root, messages, ignored) or (Snapshot(empty), [])
        for index, signers in old.signers.items():
            if index < len(same) and signers.outdated(self._keyring):
                same[index] = False
        new = _shared_start(old, same, parse, dialect)
        proven = _is_same_conversation(old, len(new.messages), len(messages), parse)
        if not proven:
            with_json = compress(range(len(new.orders)), new.orders)
            reordered = next((at for at in with_json if new.orders[at] != ordered_hash(messages[at])), None)
            new = new if reordered is None else new.start(reordered)

        diverged, added = len(new.messages), list[Block]()
        tip = len(messages) - _TIP_MESSAGES
        new.root, new.key = root, (*root, tip, _fingerprint(messages[tip], ignored)) if tip > 0 else root
        for index in range(diverged, len(messages)):
            take(index)
        unread = yield from paced(as_given, range(diverged, len(messages)))
        if declared := [read for read in unread if read.sections]:
            new.has_parts |= any(one.assembly for read in declared for each in read.sections.values() for one in each)
            if assembler and (
                orders := dict(one for read in declared for one in proposals_for(read, assembler, sizer))
            ):
                new.shapes = new.shapes | (yield from assembler.settled(orders))
            unread = [ordered(dialect, read, new.shapes, sizer) for read in unread]
        goes_on = 0 < diverged == len(old.messages)  # and so shares its new messages with no other conversation
        if assembler and not goes_on and (splits := _split_proposals(unread, new, assembler, dialect, sizer)):
            new.shapes = new.shapes | (yield from assembler.settled(splits))

        def add(index: int) -> None:
            new.put(index, taken[index], read := split_up(dialect, unread[index - diverged], new.shapes, sizer))
            added.extend(read.blocks)

        yield from paced(add, range(diverged, len(messages)))
        if added or diverged < len(old.messages):
            new.history = old.history.extended(added, old.first_block(diverged), dialect.results_come_first)
        if diverged and old.first_block(diverged) >= max(old.history.turn_ends[-1:], default=0):
            new.new_turns = len(new.history.turns) - len(old.history.turns)
        new.proven, new.replaces = proven, old.key if diverged + _TIP_MESSAGES > len(old.messages) else ()
        return new

    def keep(self, snapshot: Snapshot) -> None:
        self._by_key.pop(snapshot.replaces, None)
        if _bytes_held(snapshot) <= 0.9 * self._by_key.maxsize:
            self._by_key[snapshot.key] = self._latest[snapshot.root] = snapshot

    def forget(self, tenant: str) -> None:
        for key in [key for key in self._by_key if key[0] == tenant]:
            self._latest.pop(self._by_key.pop(key).root, None)

    def _find(
        self, root: tuple[Any, ...], messages: Sequence[Any], ignored: tuple[str, ...]
    ) -> tuple[Snapshot, list[bool]] | None:
        latest = self._latest.get(root)
        same = latest.unchanged(messages) if latest else []
        if latest and same.count(False) <= min(_TIP_MESSAGES, len(same) - 2) and len(messages) - len(same) < 8:
            return latest, same
        # Conversations that open alike take turns under the root, and are told apart by their ends.
        for index in range(len(messages) - _TIP_MESSAGES, max(len(messages) - 64, 0), -1):
            if (found := self._by_key.get((*root, index, _fingerprint(messages[index], ignored)))) is not None:
                return found, found.unchanged(messages)
        return (latest, same) if latest else None


def _split_proposals(
    unread: Sequence[Message], start: Snapshot, assembler: Assembler, dialect: Dialect, sizer: Sizer
) -> dict[str, Propose]:
    """For the messages that follow `start`."""
    proposals: dict[str, Propose] = {}
    if (count := len(start.messages)) >= _MESSAGES_SPLIT:
        return proposals
    before = [block.whole or block.digest for block in start.history.blocks[: start.first_block(count)]]
    for read in unread[: _MESSAGES_SPLIT - count]:
        for block in read.blocks:
            if block.call_id:
                return proposals
            if block.kind == Kind.USER and may_split(dialect, read, block, sizer):
                proposals[block.digest.hex()] = assembler.splitting(block, hash(frozenset(before)) >> 2)
            before.append(block.digest)
    return proposals


def _shared_start(old: Snapshot, same: list[bool], parse: _Parse, dialect: Dialect) -> Snapshot:
    """The messages that mean what they did, whatever became of their markers and the order of their keys."""
    new = old.start(len(same))
    for index in [index for index, unchanged in enumerate(same) if not unchanged] if False in same else ():
        (taken, read), before, copy = parse(index), old.blocks_of(index), new.messages[index]
        equal = new.kept[index] == copy and dialect.meaning(read.plain) == dialect.meaning(copy)
        compared = attrgetter("pinned", "volatile", "is_data", *(() if equal else ("digest",)))
        if [*map(compared, read.blocks)] != [*map(compared, before)]:
            return new.start(index)
        new.put(index, taken, read, keep_copy=equal)
    return new


def _is_same_conversation(old: Snapshot, shared: int, count: int, parse: _Parse) -> bool:
    """Whether the first `shared` of `count` messages hold what only one conversation was sent: thinking, or a call."""
    if old.history.sums[old.first_block(shared)].thinking:
        return True
    if not any(_is_call(block) for index in compress(range(shared), old.orders) for block in old.blocks_of(index)):
        return False
    # Calls that are followed by different questions are the application's own examples.
    return shared in (len(old.messages), count) or not any(block.kind == Kind.USER for block in parse(shared)[1].blocks)


def _is_call(block: Block) -> bool:
    return bool(block.call_id) and block.kind.from_model


def _bytes_held(snapshot: Snapshot) -> int:
    return _SNAPSHOT_BYTES + snapshot.size + snapshot.history.scan_bytes + snapshot.history.spelled.bytes_held


def _fingerprint(value: Any, ignored: tuple[str, ...], depth: int = 0) -> int:
    """Cheap, and the same whatever the key order. A collision only costs a wasted comparison."""
    if isinstance(value, str):
        return hash((len(value), value[:80], value[-80:]))
    if isinstance(value, list | tuple):
        items = value[:4]
    else:
        fields = value if isinstance(value, dict) else getattr(value, "__dict__", {})
        items = [item for key, item in fields.items() if key not in ignored]
    return sum(_fingerprint(item, ignored, depth + 1) for item in items if item) if depth < 4 else 0
