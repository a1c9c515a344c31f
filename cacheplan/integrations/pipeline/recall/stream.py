"""Makes one stream of the streams of a call's rounds: one start, one end, and no hidden item between them."""

from collections import deque
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import orjson

from cacheplan.integrations.guard import contained
from cacheplan.integrations.pipeline.recall.rounds import RecallRounds
from cacheplan.providers.plain import Json
from cacheplan.providers.streams import framing_of


class _Event(NamedTuple):
    """An event as it came, and as it was read."""

    frame: bytes
    data: Json | None
    """None where it is not ours to read, such as `[DONE]`."""
    places: Sequence[Hashable] = ()


class JoinedStream:
    """Is fed each round's bytes, and gives those to pass on.

    An event waits only while it is not known whether the caller gets it: the opening ones until there is something to
    show, those of an undecided item until it is decided, and the closing ones until the round turns out to be the last.
    """

    def __init__(self, rounds: RecallRounds, content_type: str) -> None:
        self._rounds, self._framing = rounds, framing_of(content_type)
        self._sent: Json = {}
        self._began = False
        self._start_round()

    def _start_round(self) -> None:
        self._reply, self._first_number = self._rounds.replies.streamed(), len(self._rounds.shown)
        self._buffer = bytearray()
        self._opening: list[_Event] = []
        self._waiting: deque[_Event] = deque()
        self._closing: list[_Event] = []

    def feed(self, chunk: bytes) -> bytes:
        return b"".join(map(self._take, self._framing.split(self._buffer, chunk)))

    def end_round(self) -> tuple[bytes, Json | None]:
        """What is shown whether or not a round follows, and the response unless it broke off."""
        passed = self._release(ended=True)
        self._rounds.announced_id = self._sent.get("id") or ""
        return passed, self._reply.response() if self._reply.stopped else None

    def next_round(self) -> bytes:
        """Gives any part of the last reply that came in one event with its stop."""
        passed = self._written([event for event in self._closing if event.places])
        self._start_round()
        return passed

    def close(self) -> bytes:
        """Gives the end of the stream."""
        return self._written(self._closing, even_if_empty=True) + bytes(self._buffer)

    def _take(self, frame: bytes) -> bytes:
        event, text = _Event(frame, None), ""
        with contained("reading a stream"):
            if (text := self._framing.data(frame)).startswith("{"):
                event = _Event(frame, data := orjson.loads(text), self._reply.add(data))
        if not text:  # a comment that keeps the connection open
            return frame
        if self._reply.stopped:
            self._closing.append(event)
        elif event.data and not event.places and self._reply.opens(event.data):
            self._opening.append(event)
        else:
            self._waiting.append(event)
        return self._release(ended=False)

    def _release(self, ended: bool) -> bytes:
        items, ready = self._reply.items, []
        verdicts = dict(zip(items, self._rounds.visible(list(items.values()), ended), strict=True))
        shown = (place for place, verdict in verdicts.items() if verdict)
        self._numbers = {place: number for number, place in enumerate(shown, self._first_number)}
        while self._waiting and all(verdicts.get(place, True) is not None for place in self._waiting[0].places):
            ready.append(self._waiting.popleft())
        return self._written(ready)

    def _written(self, events: list[_Event], even_if_empty: bool = False) -> bytes:
        if not self._began:
            if not (even_if_empty or any(map(self._is_shown, events))):
                return b""
            self._began, events = True, self._opening + events
        return b"".join(map(self._rewritten, events))

    def _is_shown(self, event: _Event) -> bool:
        return not event.places or any(place in self._numbers for place in event.places)

    def _rewritten(self, event: _Event) -> bytes:
        if event.data is not None:
            with contained("joining a stream"):
                data = self._reply.rewritten(event.data, self._numbers, self._rounds.whole, self._sent)
                if data is None:
                    return b""
                if (data := self._rounds.as_asked(data)) != event.data:
                    return self._framing.with_data(event.frame, orjson.dumps(data).decode())
        return event.frame
