"""How a caller declares what its text is, and how a message's declarations are read.

Declarations are tags in the text itself, so they survive frameworks and JSON. They are signed, so that text from
elsewhere cannot declare anything about itself.
"""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar, cast

from cacheplan.errors import MalformedRequestError
from cacheplan.planner.assemble.data import FindSpans, with_recognised, without_system_data
from cacheplan.planner.assemble.pieces import LATER_PART, PART_SEPARATOR, Section, is_part, outermost, sections_of
from cacheplan.planner.request.keyring import OWN_KEY, Keyring
from cacheplan.planner.request.tags import (
    COMPRESSIBLE,
    DATA,
    PART,
    PINNED,
    TAG_START,
    VOLATILE,
    Span,
    has_tags,
    rewritten,
    stripped,
    tagged,
    verified,
)
from cacheplan.providers.apis import dialect_of_request, read_message
from cacheplan.providers.blocks import Block, Kind
from cacheplan.providers.dialect import Dialect
from cacheplan.providers.plain import Json, digest_of, may_hold
from cacheplan.providers.tokens import Sizer

Request = TypeVar("Request", bound=Mapping[str, Any])

MOST_PARTS = 64
_NOT_IN_NAMES, _LONGEST_NAME = re.compile(r"\W", re.ASCII), 48
_UNKNOWN_KEYS_A_MESSAGE = 4


def volatile(text: str) -> str:
    """Text that changes between calls. In a system prompt it moves to the tail; in the newest turn it is not cached."""
    return _declared(VOLATILE, text)


def pinned(text: str) -> str:
    """Text that no stub or summary replaces, such as a skill returned by a tool."""
    return _declared(PINNED, text)


def compressible(text: str) -> str:
    """System-prompt context that is cached whole, or cut to each question and moved to the tail, as is cheaper."""
    return _declared(COMPRESSIBLE, text)


def data(text: str) -> str:
    """Text that the user did not write. It is never sent as system text, and once old it may be shortened."""
    return _declared(DATA, text)


def assemble(**parts: str | None) -> str:
    """Parts that may go in any order, with a blank line between them. One that is None or blank is left out.

    The names are for explanations, and should be the same on every call.
    """
    if len(parts) > MOST_PARTS:
        raise ValueError(f"assemble() takes at most {MOST_PARTS} parts, not {len(parts)}")
    assembly, names, texts = digest_of(ascii(sorted(parts)).encode())[:4].hex(), set(), list[str]()
    for number, (given, text) in enumerate(parts.items(), 1):
        if not isinstance(text, str | None):
            raise TypeError(f"assemble() takes strings, and `{given}` is a {type(text).__name__}")
        name = _NOT_IN_NAMES.sub("_", given)[:_LONGEST_NAME]
        names.add(name := f"{name}_{number}" if name in names or not name else name)
        if text and stripped(text).strip():
            texts.append(_declared(f"{PART}.{assembly}{LATER_PART if texts else ''}_{name}", text))
    return PART_SEPARATOR.join(texts)


def _declared(kind: str, text: str) -> str:
    if not isinstance(text, str):
        raise TypeError(f"{kind}() takes a string, not {type(text).__name__}")
    return tagged(kind, text, OWN_KEY.for_signing())


def without_tags(request: Request) -> Request:
    """For a request that is sent unplanned. The same object if it has no tags.

    Declared text stays where it is, except that `data` leaves the system prompt.
    """
    try:
        if not (may_hold(request, TAG_START) and has_tags(request)):
            return request
        if may_hold(request, f"{TAG_START}{DATA}:"):
            request = _without_system_data(request)
        return cast(Request, rewritten(request))
    except RecursionError:  # the SDK has its own error for a request that contains itself
        return request


def _without_system_data(value: Any) -> Any:
    """Of a request, or of each request in a batch."""
    if isinstance(value, list | tuple):
        return [*map(_without_system_data, value)]
    if not isinstance(value, Mapping):
        return value
    if (dialect := dialect_of_request(value)) is None:
        return {key: _without_system_data(item) for key, item in value.items()}
    with suppress(MalformedRequestError):  # the provider has its own error for that
        return without_system_data(dialect, dict(value), span_finder(Keyring(), None))
    return value


def span_finder(keyring: Keyring, data_pattern: re.Pattern[str] | None) -> FindSpans:
    return lambda text: with_recognised(Signers().verify(text, keyring), stripped(text), data_pattern)


@dataclass(slots=True)
class Signers:
    """The ids of the keys that the tags of one message, or of the system prompt, name."""

    known: set[str] = field(default_factory=set)
    unknown: set[str] = field(default_factory=set)
    failed: bool = False
    """A tag does not match its text."""
    ignored: set[str] = field(default_factory=set)
    """Why some declarations have no effect where they stand."""
    has_system_data: bool = False

    def verify(self, text: str, keyring: Keyring) -> list[Span]:
        def secret_of(key_id: str) -> bytes | None:
            if secret := keyring.secret_of(key_id):
                self.known.add(key_id)
            elif len(self.unknown) < _UNKNOWN_KEYS_A_MESSAGE:
                self.unknown.add(key_id)
            return secret

        spans, failed = verified(text, secret_of)
        self.failed |= failed
        if len(spans) > 1:
            parts, holders = [*filter(is_part, spans)], (s for s in spans if s.kind == DATA or is_part(s))
            if len(parts) > sum(map(is_part, outermost(holders))):
                self.ignored.add("`assemble` inside a part or inside `data` keeps the order that it was given")
        return spans

    def outdated(self, keyring: Keyring) -> bool:
        """A key has been found since."""
        return any(map(keyring.secret_of, self.unknown))


class Message(NamedTuple):
    """One message of a history, as it was read."""

    plain: Json
    """Our own copy, without markers or tags."""
    blocks: list[Block]
    markers: dict[int, bool]
    signers: Signers | None = None
    sections: Mapping[int, Sequence[Section]] = {}
    """By part, a user's text that has parts or data, until it is shaped."""
    was_string: bool = False
    """It has been shaped, and the caller gave it as a string."""


def read_declared(
    dialect: Dialect, read: Message, sizer: Sizer, place: str, keyring: Keyring, data_pattern: re.Pattern[str] | None
) -> Message:
    """The message without its tags. A block's text, size and digest are the same even if they cannot be verified."""
    plain, blocks, with_tags, signers, sections = read.plain, read.blocks, read.blocks, None, {}
    if blocks and may_hold(plain, TAG_START) and has_tags(plain):
        index, signers = blocks[0].message, Signers()
        with_tags = read_message(dialect, rewritten(plain, lambda text: text), index, sizer, place)[1]
        plain, blocks, _ = read_message(dialect, rewritten(plain), index, sizer, place)
    elif data_pattern is None:
        return read
    for block, written in zip(blocks, with_tags, strict=True):
        spans = signers.verify(written.text, keyring) if signers else []
        kinds = {span.kind.partition(".")[0] for span in spans}
        block.pinned, block.volatile = PINNED in kinds, VOLATILE in kinds
        is_users_text = block.kind == Kind.USER and dialect.text_of(dialect.parts_of(plain)[block.part]) is not None
        if is_users_text:
            spans = with_recognised(spans, block.text, data_pattern)
            if any(span.kind == DATA or is_part(span) for span in spans):
                sections[block.part] = sections_of(block.text, spans)
        if block.kind == Kind.SYSTEM and with_recognised([], block.text, data_pattern):
            signers = signers or Signers()
            signers.has_system_data = True
        if signers:
            signers.ignored.update(_without_effect(kinds, block.kind, is_users_text))
            signers.has_system_data |= block.kind == Kind.SYSTEM and DATA in kinds
    return Message(plain, blocks, read.markers, signers, sections)


def _without_effect(kinds: set[str], place: Kind, is_users_text: bool) -> list[str]:
    reasons = (
        (COMPRESSIBLE, True, "`compressible` works only in the system prompt; in a message, use `data`"),
        (VOLATILE, place > Kind.USER, "`volatile` has no effect in a tool's result or in the model's turn"),
        (
            PART,
            not is_users_text,
            "`assemble` orders parts only in the system prompt and in the text of a user's message",
        ),
        (DATA, place.from_model, "`data` has no effect in the model's turn"),
        (DATA, place == Kind.USER and not is_users_text, "`data` has no effect in an attachment"),
    )
    return [reason for kind, applies, reason in reasons if applies and kind in kinds]
