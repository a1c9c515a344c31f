"""How a stream's bytes are split into events, and what an API must say about its events."""

import re
import zlib
from abc import ABC, abstractmethod
from base64 import b64decode, b64encode
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, ClassVar, Protocol

import orjson

from cacheplan.providers.plain import Json

_END_OF_EVENT = re.compile(rb"\r\n\r\n|\n\n|\r\r")
_DATA = re.compile(rb"(?:^|(?<=[\r\n]))data: ?([^\r\n]*)(?:\r\n|\r|\n)?")


class CallEditor(Protocol):
    """Changes the arguments of tool calls in place. A `place` tells apart the calls that a stream has open."""

    def whole(self, call_id: str, name: str, holder: Any, key: str) -> None:
        """Complete arguments, as JSON text or an object, under `key` of a dict or an SDK object."""

    def begin(self, place: Hashable, call_id: str | None, name: str | None) -> None: ...

    def fragment(self, place: Hashable, holder: Json, key: str) -> None: ...

    def repeated(self, place: Hashable, holder: Json, key: str) -> None:
        """All the fragments of an open call, once more."""


class StreamEvents(ABC):
    """One API's streamed events. The patterns search an event's JSON text, so that most events are never parsed.

    Quotes inside a JSON string are escaped, so a pattern with quotes matches only real keys.
    """

    worth_reading: ClassVar[re.Pattern[str]]
    """It may be an error, or have something for `add`."""
    about_calls: ClassVar[re.Pattern[str]]
    ends: ClassVar[re.Pattern[str]]
    opens: ClassVar[re.Pattern[str] | None] = None
    """It only announces a response, which may still be refused."""

    @abstractmethod
    def add(self, response: Json, event: Json) -> None:
        """Builds up what the whole response says of its usage, why it stopped and how its thinking is signed."""

    @abstractmethod
    def edit_event(self, event: Json, editor: CallEditor) -> None:
        """Shows the editor the tool calls in one event."""

    @abstractmethod
    def edit_response(self, response: Any, editor: CallEditor) -> None:
        """Shows the editor the tool calls in a whole response."""

    def without_usage(self, data: str, event: Json | None) -> str | None:
        """An event's text as it would be had we not asked for usage, or None if it would not be there at all."""
        return data

    def wrote(self, event: Json) -> bool:
        """Whether a logged event is one of this API's."""
        return False

    def logged(self, events: Sequence[Json]) -> Json:
        """A logged stream's response. Its text may be missing: the next request repeats it."""
        response: Json = {}
        for event in events:
            self.add(response, event)
        return response


class ServerSentEvents:
    """The framing of `text/event-stream`."""

    def split(self, buffer: bytearray, chunk: bytes) -> Iterator[bytes]:
        """Adds the chunk to the buffer, and takes out each event that is then whole."""
        searched = len(buffer)
        buffer += chunk
        while length := self.length(buffer, searched):
            yield bytes(buffer[:length])
            del buffer[:length]
            searched = 0

    def length(self, buffer: bytearray, searched: int) -> int:
        """Of the first event; 0 until it is all there."""
        found = _END_OF_EVENT.search(buffer, max(searched - 3, 0))
        return found.end() if found else 0

    def data(self, event: bytes) -> str:
        return b"\n".join(_DATA.findall(event)).decode()

    def with_data(self, event: bytes, data: str) -> bytes:
        lines = [line for line in event.splitlines() if line and not line.startswith(b"data:")]
        return b"\n".join([*lines, *(b"data: " + line for line in data.encode().split(b"\n")), b"\n"])


class BedrockEvents(ServerSentEvents):
    """Bedrock's framing: a frame's length, its headers' length, a checksum, the headers, JSON and a checksum."""

    def length(self, buffer: bytearray, searched: int) -> int:
        length = int.from_bytes(buffer[:4])
        return length if len(buffer) >= max(length, 4) else 0

    def data(self, event: bytes) -> str:
        payload = orjson.loads(event[12 + int.from_bytes(event[4:8]) : -4])
        return (b64decode(payload["bytes"]) if "bytes" in payload else orjson.dumps({"error": payload})).decode()

    def with_data(self, event: bytes, data: str) -> bytes:
        rest = event[12 : 12 + int.from_bytes(event[4:8])] + b'{"bytes":"%s"}' % b64encode(data.encode())
        lengths = (len(rest) + 16).to_bytes(4) + event[4:8]
        frame = lengths + zlib.crc32(lengths).to_bytes(4) + rest
        return frame + zlib.crc32(frame).to_bytes(4)


def framing_of(content_type: str) -> ServerSentEvents:
    return BedrockEvents() if "amazon.eventstream" in content_type else ServerSentEvents()
