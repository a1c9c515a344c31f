"""Joins Messages replies, whole or streamed. An item is a content block."""

import json
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from cacheplan.providers.plain import Json, count_at, dig, to_plain
from cacheplan.providers.replies import Item, Replies, StreamedReply, limits_left, summed
from cacheplan.providers.role_content import signature_of


class StreamedMessage(StreamedReply):
    """A streamed message. Its blocks are numbered by `index`."""

    def __init__(self) -> None:
        super().__init__()
        self._inputs: dict[Hashable, str] = {}

    def add(self, event: Json) -> Sequence[Hashable]:
        kind, index, delta = event.get("type"), event.get("index"), event.get("delta") or {}
        if kind == "message_start":
            self.ending = dict(event["message"])
        elif kind == "message_delta":
            counts = {key: value for key, value in (event.get("usage") or {}).items() if value is not None}
            self.ending |= {**delta, "usage": (self.ending.get("usage") or {}) | counts}
            self.stopped = True
        elif kind == "content_block_start":
            self.items[index] = dict(event["content_block"])
        elif kind == "content_block_delta":
            self._extend(index, delta)
        return () if index is None else (index,)

    def _extend(self, index: Hashable, delta: Json) -> None:
        block = self.items[index]
        for key, value in delta.items():
            if key == "partial_json":
                self._inputs[index] = self._inputs.get(index, "") + value
            elif key == "citation":
                block["citations"] = [*(block.get("citations") or ()), value]
            elif key != "type":
                block[key] = (block.get(key) or "") + value if key in ("text", "thinking") else value

    def opens(self, event: Json) -> bool:
        return event.get("type") == "message_start"

    def response(self) -> Json:
        for index, text in self._inputs.items():
            with suppress(ValueError):  # no arguments, or cut off
                self.items[index]["input"] = json.loads(text)
        return self.ending | {"content": list(self.items.values())}

    def rewritten(self, event: Json, numbers: Mapping[Hashable, int], whole: Json, sent: Json) -> Json | None:
        if "index" in event:
            return event | {"index": numbers[event["index"]]} if event["index"] in numbers else None
        if self.opens(event) and whole.get("usage"):
            return event | {"message": event["message"] | {"usage": summed(whole["usage"], event["message"]["usage"])}}
        if event.get("type") == "message_delta":
            usage = {} if whole.get("usage") == self.ending["usage"] else {"usage": whole["usage"]}
            return event | {"delta": {key: whole.get(key) for key in event["delta"]}} | usage
        return event


class MessageReplies(Replies):
    """The replies of `messages.create`."""

    streamed = StreamedMessage

    def forces_tool(self, request: Mapping[str, Any]) -> bool:
        return dig(request.get("tool_choice"), "type") in ("any", "tool")

    def is_structured(self, request: Mapping[str, Any]) -> bool:
        return bool(request.get("output_format") or dig(request.get("output_config"), "format"))

    def next_parameters(self, request: Mapping[str, Any], whole: Json, spent: int) -> Json:
        changes = limits_left(request, ["max_tokens"], spent, count_at(request.get("thinking"), "budget_tokens") + 1)
        if container := dig(whole, "container", "id"):  # the server's own tools go on with their files
            given = request.get("container")
            changes["container"] = {**given, "id": container} if isinstance(given, Mapping) else container
        return changes

    def items(self, response: Json) -> list[Json]:
        return list(response.get("content") or ())

    def items_in(self, messages: list[Json]) -> list[Json]:
        return _parts(messages[0])

    def read(self, item: Json) -> Item:
        if (kind := item.get("type")) == "tool_use":
            return Item("call", "", item.get("id") or "", item.get("name") or "", item.get("input"))
        if kind in ("thinking", "redacted_thinking"):
            return Item("thinking", id=signature_of(item))
        return Item("text", item.get("text") or "") if kind == "text" else Item("other")

    def joined(self, last: Json, items: list[Json], is_only: bool) -> Json:
        if not is_only and dig(last, "stop_details", "fallback_credit_token"):  # good only for a request of ours
            last = last | {"stop_details": last["stop_details"] | {"fallback_credit_token": None}}
        ends = last.get("stop_reason") == "tool_use" and not self.awaits_caller(items)
        return last | {"content": items} | ({"stop_reason": "end_turn"} if ends else {})

    def messages(self, items: list[Json], given: Json) -> list[Json]:
        content = [item for item in items if item["type"] != "text" or item["text"].strip()]
        return [given | {"role": "assistant", "content": content}] if content else []

    def with_results(self, results: Mapping[str, str], after: list[Any]) -> list[Any]:
        parts = [{"type": "tool_result", "tool_use_id": key, "content": text} for key, text in results.items()]
        if after and dig(after[0], "role") == "user":  # all of a turn's results must be in the next message
            first = to_plain(after[0])
            return [first | {"content": [*parts, *_parts(first)]}, *after[1:]]
        return [{"role": "user", "content": parts}, *after]


def _parts(message: Json) -> list[Json]:
    content = message["content"]
    return [{"type": "text", "text": content}] if isinstance(content, str) else list(content)
