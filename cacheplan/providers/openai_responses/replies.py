"""Joins Responses replies, whole or streamed, and mends a request that goes on from one that the server stores."""

import re
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from cacheplan.providers.plain import Json, dig
from cacheplan.providers.refusals import Refusal
from cacheplan.providers.replies import Item, Replies, StreamedReply, limits_left
from cacheplan.providers.role_content import take_field

_OPENING = ("response.created", "response.queued", "response.in_progress")
_CLOSING = ("response.completed", "response.incomplete", "response.failed")
_UNANSWERED = re.compile(r"No tool output found for function call ([\w-]+)")
_LEAST_OUTPUT_TOKENS = 16


class StreamedResponse(StreamedReply):
    """A streamed response. Its items are numbered by `output_index`, and the last event has them all again."""

    def add(self, event: Json) -> Sequence[Hashable]:
        kind, index = event.get("type"), event.get("output_index")
        if kind in _CLOSING:
            self.ending, self.stopped = event["response"], True
        elif kind in ("response.output_item.added", "response.output_item.done"):
            self.items[index] = event["item"]
        elif kind == "response.output_text.delta":
            text = _text(self.items[index]) + event["delta"]
            self.items[index] = self.items[index] | {"content": [{"text": text}]}
        return () if index is None else (index,)

    def opens(self, event: Json) -> bool:
        return event.get("type") in _OPENING

    def response(self) -> Json:
        # Some servers leave the items out of the last event.
        return self.ending | {"output": self.ending.get("output") or list(self.items.values())}

    def rewritten(self, event: Json, numbers: Mapping[Hashable, int], whole: Json, sent: Json) -> Json | None:
        if (index := event.get("output_index")) is not None:
            if index not in numbers:
                return None
            event = event | {"output_index": numbers[index]}
        if response := event.get("response"):
            response = whole if event.get("type") in _CLOSING else response
            # The SDK refuses a stream whose id changes.
            event = event | {"response": response | {"id": sent.setdefault("id", response.get("id"))}}
        if "sequence_number" in event:
            sent["number"] = sent.get("number", -1) + 1
            event = event | {"sequence_number": sent["number"]}
        return event


class ResponseReplies(Replies):
    """The replies of `responses.create`."""

    streamed = StreamedResponse
    thinking_needs_next = spans_messages = True

    def can_join(self, request: Mapping[str, Any]) -> bool:
        return not request.get("background")

    def forces_tool(self, request: Mapping[str, Any]) -> bool:
        return (request.get("tool_choice") or "auto") not in ("auto", "none")

    def is_structured(self, request: Mapping[str, Any]) -> bool:
        return dig(request.get("text"), "format", "type") not in (None, "text")

    def next_parameters(self, request: Mapping[str, Any], whole: Json, spent: int) -> Json:
        return limits_left(request, ["max_output_tokens"], spent, _LEAST_OUTPUT_TOKENS)

    def as_asked(self, body: Json, request: Mapping[str, Any], tool: str) -> Json:
        if body.get("response"):
            return body | {"response": self.as_asked(body["response"], request, tool)}
        if body.get("object") == "response" and body.get("tools"):
            body = body | {"tools": [one for one in body["tools"] if self.tool_name(one) != tool]}
        limit = body.get("max_output_tokens") and request.get("max_output_tokens")
        return body | {"max_output_tokens": limit} if limit else body

    def items(self, response: Json) -> list[Json]:
        return list(response.get("output") or ())

    def items_in(self, messages: list[Json]) -> list[Json]:
        return messages

    def read(self, item: Json) -> Item:
        kind = item.get("type") or "message"
        if kind == "reasoning":
            return Item("thinking", id=item.get("id") or "")
        if kind == "message":
            return Item("text", _text(item))
        if item.get("call_id") and not kind.endswith("_output"):
            own = kind == "function_call" and not item.get("namespace")
            return Item("call", "", item["call_id"], item.get("name", "") if own else "", item.get("arguments"))
        return Item("other")

    def awaits_caller(self, items: Sequence[Json]) -> bool:
        run_by_server = {item.get("call_id") for item in items if str(item.get("type")).endswith("_output")}
        calls = {one.id for one in map(self.read, items) if one.kind == "call"}
        return bool(calls - run_by_server) or any(item.get("type") == "mcp_approval_request" for item in items)

    def kept(self, item: Json) -> Json:
        if item.get("type") != "reasoning":
            return item
        # Its readable text may quote what was recalled.
        return {key: value for key, value in item.items() if key != "content"} | {"summary": []}

    def without_its_thinking(self, item: Json) -> Json:
        return item if item.get("type") == "reasoning" else {key: value for key, value in item.items() if key != "id"}

    def joined(self, last: Json, items: list[Json], is_only: bool) -> Json:
        return last | {"output": items}

    def messages(self, items: list[Json], given: Json) -> list[Json]:
        return items

    def with_results(self, results: Mapping[str, str], after: list[Any]) -> list[Any]:
        outputs = ({"type": "function_call_output", "call_id": key, "output": text} for key, text in results.items())
        return [*outputs, *after]

    def stored_id(self, request: Mapping[str, Any], response: Json) -> str:
        return "" if request.get("store") is False else response.get("id") or ""

    def continues(self, request: Mapping[str, Any]) -> str:
        return str(request.get("previous_response_id") or "")

    def continued(self, request: Json, stored_id: str, results: Mapping[str, str]) -> Json:
        take_field(request := dict(request), "previous_response_id")
        given = request.get("input") or ()
        items = [{"role": "user", "content": given}] if isinstance(given, str) else list(given)
        answered = {dig(item, "call_id") for item in items}
        missing = {key: text for key, text in results.items() if key not in answered}
        request["previous_response_id"] = stored_id
        return request | {"input": self.with_results(missing, items)} if missing else request

    def unanswered(self, refusal: Refusal) -> str:
        return found[1] if (found := _UNANSWERED.search(refusal.text)) else ""


def _text(message: Json) -> str:
    content = message.get("content") or ""
    return content if isinstance(content, str) else "".join(part.get("text") or "" for part in content)
