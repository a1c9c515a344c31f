"""Reads a streamed response on its way to the caller: its usage, its thinking's signatures, and any refusal."""

from collections.abc import Callable

import orjson

from cacheplan.integrations.guard import contained
from cacheplan.providers.dialect import Dialect
from cacheplan.providers.plain import Json
from cacheplan.providers.refusals import Refusal
from cacheplan.providers.streams import framing_of


class StreamReader:
    """Reads a streamed response: it is fed the bytes, and gives those to pass on.

    The events that only announce a response wait for the next one. A refusal that follows them is then still unseen,
    and the request can be sent again.
    """

    def __init__(
        self, dialect: Dialect, content_type: str, hide_usage: bool, edit: Callable[[str], str] | None, hold: bool
    ) -> None:
        self._dialect, self._framing = dialect, framing_of(content_type)
        self._hide_usage, self._edit, self._hold = hide_usage, edit, hold
        self._buffer, self._held = bytearray(), bytearray()
        self.response: Json = {}
        """As much of the whole response as says what was billed, why it stopped and how its thinking is signed."""
        self.refusal: Refusal | None = None
        self.began = False
        """Whether the caller has been given any data."""
        self.ended = False

    def feed(self, chunk: bytes) -> bytes:
        return b"".join(map(self._passed, self._framing.split(self._buffer, chunk)))

    def rest(self) -> bytes:
        """Gives up whatever is held back."""
        self.began = True
        rest = bytes(self._held + self._buffer)
        self._held, self._buffer = bytearray(), bytearray()
        return rest

    def _passed(self, event: bytes) -> bytes:
        data, events = "", self._dialect.events
        with contained("reading a stream"):
            if not (data := self._framing.data(event)):
                return event
            self.ended = self.ended or bool(events.ends.search(data))
            read = refusal = None
            if events.worth_reading.search(data):
                refusal = self._dialect.refusal_in(read := orjson.loads(data))
                self.refusal = self.refusal or refusal
                events.add(self.response, read)
            edited = events.without_usage(data, None if refusal else read) if self._hide_usage else data
            if edited is None:
                return b""
            edited = self._edit(edited) if self._edit else edited
            event = event if edited == data else self._framing.with_data(event, edited)
        if self.began:
            return event
        self._held += event
        if self.refusal or (self._hold and events.opens and events.opens.search(data)):
            return b""
        self.began, held, self._held = True, self._held, bytearray()
        return bytes(held)
