"""What an API must say for several of its replies to be passed off as one, and taken apart again later.

A reply is a list of *items*, as plain JSON: its thinking, its texts and its tool calls.
"""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, ClassVar, Literal, NamedTuple

from cacheplan.providers.plain import Json, dig
from cacheplan.providers.refusals import Refusal


class Item(NamedTuple):
    """What one item of a reply is."""

    kind: Literal["thinking", "text", "call", "other"]
    text: str = ""
    id: str = ""
    """A call's id, or what the provider identifies thinking by."""
    tool: str = ""
    arguments: Any = None
    """An object, or JSON text."""


class StreamedReply(ABC):
    """Builds up the items of one streamed reply, and rewrites its events for a stream of which it is only a part."""

    def __init__(self) -> None:
        self.items: dict[Hashable, Json] = {}
        """By their place in the stream, in order."""
        self.ending: Json = {}
        """The response less its items, as far as it is known."""
        self.stopped = False
        """The event that says why the model stopped has come."""

    @abstractmethod
    def add(self, event: Json) -> Sequence[Hashable]:
        """Takes in an event, and gives the places of the items that it is about."""

    @abstractmethod
    def opens(self, event: Json) -> bool:
        """Whether it only announces a response."""

    @abstractmethod
    def response(self) -> Json:
        """The whole response."""

    @abstractmethod
    def rewritten(self, event: Json, numbers: Mapping[Hashable, int], whole: Json, sent: Json) -> Json | None:
        """The event as the joined stream has it, or None. The given one is left as it is.

        `numbers`: by place, the index in the joined reply of each item that is shown.
        `whole`: the joined response, from the stop on. Until then it has only the earlier replies' `usage`.
        `sent`: for this method's notes on what the joined stream has had so far.
        """


class Replies(ABC):
    """How one API's replies are read as items, joined, and written back into a history."""

    streamed: ClassVar[type[StreamedReply]]
    thinking_needs_next: ClassVar[bool] = False
    """Thinking is refused in a history that lacks the item which it led to."""
    spans_messages: ClassVar[bool] = False
    """In a history, each item is a message of its own."""

    # Requests

    def can_join(self, request: Mapping[str, Any]) -> bool:
        """Whether the request is answered by one reply, within the call."""
        return True

    def tool_name(self, tool: Any) -> str:
        return str(dig(tool, "name") or dig(tool, "function", "name") or "")

    @abstractmethod
    def forces_tool(self, request: Mapping[str, Any]) -> bool: ...

    @abstractmethod
    def is_structured(self, request: Mapping[str, Any]) -> bool:
        """Whether the reply's text must be one JSON value."""

    @abstractmethod
    def next_parameters(self, request: Mapping[str, Any], whole: Json, spent: int) -> Json:
        """The parameters that change when `whole`, which took `spent` output tokens, is to be gone on from."""

    def as_asked(self, body: Json, request: Mapping[str, Any], tool: str) -> Json:
        """A response or an event that repeats parameters, without our `tool` and with this request's limits."""
        return body

    # Items

    @abstractmethod
    def items(self, response: Json) -> list[Json]: ...

    @abstractmethod
    def items_in(self, messages: list[Json]) -> list[Json]:
        """Of one reply as a history holds it."""

    @abstractmethod
    def read(self, item: Json) -> Item: ...

    def awaits_caller(self, items: Sequence[Json]) -> bool:
        """Whether the caller has to answer any of them."""
        return any(self.read(item).kind == "call" for item in items)

    def following(self, earlier: Sequence[Json], items: list[Json]) -> list[Json]:
        """A reply's items as they are shown after those of earlier replies."""
        return items

    def cut(self, item: Json, length: int) -> list[Json]:
        """Where `joined` makes one text of several: its first `length` characters, and any rest."""
        return [item]

    def kept(self, item: Json) -> Json:
        """A hidden item with no more than the provider needs back."""
        return item

    def without_its_thinking(self, item: Json) -> Json:
        """An item as it can be sent when the thinking that led to it is not."""
        return item

    # Responses and histories

    @abstractmethod
    def joined(self, last: Json, items: list[Json], is_only: bool) -> Json:
        """The last response, with these items in place of its own. `is_only`: none came before it."""

    @abstractmethod
    def messages(self, items: list[Json], given: Json) -> list[Json]:
        """A reply for a history. It keeps the other fields of `given`, which is the caller's message or empty."""

    @abstractmethod
    def with_results(self, results: Mapping[str, str], after: list[Any]) -> list[Any]:
        """The messages `after` a reply, led by these results of its calls, by id."""

    # Replies that the server stores

    def stored_id(self, request: Mapping[str, Any], response: Json) -> str:
        """By which a later request may go on from the response without sending it."""
        return ""

    def continues(self, request: Mapping[str, Any]) -> str:
        """The id of the stored response that the request goes on from, if any."""
        return ""

    def continued(self, request: Json, stored_id: str, results: Mapping[str, str]) -> Json:
        """Such a request, going on from this response instead, and with these results where it has none."""
        return request

    def unanswered(self, refusal: Refusal) -> str:
        """The id of the stored call for want of whose result such a request was refused, if that is why."""
        return ""


def summed(first: Any, second: Any) -> Any:
    """Two usages as one. Counts are added and lists joined. Of anything else, the later holds."""
    if isinstance(first, dict) and isinstance(second, dict):
        return {key: summed(first.get(key), second.get(key)) for key in first | second}
    counts = type(first) in (int, float) and type(second) in (int, float)
    if counts or (isinstance(first, list) and isinstance(second, list)):
        return first + second
    return first if second is None else second


def limits_left(request: Mapping[str, Any], keys: Sequence[str], spent: int, least: int) -> Json:
    """Those of the output limits `keys` that the request sets, less what was spent."""
    return {key: max(limit - spent, least) for key in keys if isinstance(limit := request.get(key), int)}
