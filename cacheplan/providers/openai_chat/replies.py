"""Joins Chat Completions replies, whole or streamed.

An item is a tool call, one of a message's texts as `{field: text}`, or `{"reasoning_details": detail}`. The texts of
several replies run together.
"""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from cacheplan.providers.openai_chat.reasoning import DETAILS, continues, details_of, whole_details, with_fragment
from cacheplan.providers.plain import Json, dig
from cacheplan.providers.replies import Item, Replies, StreamedReply, limits_left, summed
from cacheplan.providers.role_content import signature_of

# Some other vendors' servers refuse a tool call that comes back without its reasoning.
_TEXTS = ("reasoning_content", "content")
_BETWEEN_TEXTS = "\n\n"


class StreamedCompletion(StreamedReply):
    """A streamed completion. A text's place is its field, a call's is its id, and a detail's is its number."""

    def __init__(self) -> None:
        super().__init__()
        self._latest: dict[Any, str] = {}
        self._latest_sent: dict[Any, str] = {}
        """The call at each index, as read and as rewritten. Some servers give every call the same index."""
        self._details = 0
        self._detail_indexes: dict[Any, int] = {}
        """In the joined stream, by the index that this reply gave."""

    def add(self, event: Json) -> Sequence[Hashable]:
        choice, places = _choice(event), list[Hashable]()
        delta = choice.get("delta") or {}
        for fragment in details_of(delta):
            self._add_detail(fragment)
            places.append(self._details)
        for key in filter(delta.get, _TEXTS):
            self.items[key] = {key: self.items.get(key, {}).get(key, "") + delta[key]}
            places.append(key)
        for part in delta.get("tool_calls") or ():
            place = _place(part, self._latest)
            call, function = self.items.setdefault(place, {"type": "function"}), part.get("function") or {}
            before = call.get("function") or {}
            call |= {key: value for key, value in part.items() if value and key != "index"}
            arguments = before.get("arguments", "") + (function.get("arguments") or "")
            call["function"] = {"name": function.get("name") or before.get("name", ""), "arguments": arguments}
            places.append(place)
        if event.get("usage"):
            self.ending["usage"] = event["usage"]
        if choice.get("finish_reason"):
            self.ending["choices"], self.stopped = [{"finish_reason": choice["finish_reason"]}], True
        return places

    def _add_detail(self, fragment: Json) -> None:
        if self._details and continues(latest := self.items[self._details][DETAILS], fragment):
            fragment = with_fragment(latest, fragment)
        else:
            self._details += 1
        self.items[self._details] = {DETAILS: fragment}

    def opens(self, event: Json) -> bool:
        delta, is_chunk = _choice(event).get("delta") or {}, "choices" in event and not event.get("error")
        has_content = any(value for key, value in delta.items() if key != "role")
        return is_chunk and not (self.items or self.stopped or has_content)

    def response(self) -> Json:
        return self.ending | {"choices": [_choice(self.ending) | {"message": _message(list(self.items.values()))}]}

    def rewritten(self, event: Json, numbers: Mapping[Hashable, int], whole: Json, sent: Json) -> Json | None:
        if event.get("id"):
            event = event | {"id": sent.setdefault("id", event["id"])}
        if event.get("usage"):
            so_far = None if self.stopped else summed(whole["usage"], event["usage"])
            event = event | {"usage": whole["usage"] if whole.get("choices") else so_far}
        if not (choice := _choice(event)):
            return event
        given = choice.get("delta") or {}
        delta = self._shown(given, numbers, sent)
        if choice.get("finish_reason"):
            choice = choice | {"finish_reason": _choice(whole).get("finish_reason")}
        if any(given.values()) and not any(delta.values()) and not choice.get("finish_reason"):
            return None
        # Accumulators run all strings together, so the role is given once.
        role = {} if sent.get("role") else {"role": "assistant"}
        sent["role"] = True
        return event | {"choices": [choice | {"delta": role | delta}]}

    def _shown(self, given: Json, numbers: Mapping[Hashable, int], sent: Json) -> Json:
        delta = {key: value for key, value in given.items() if key != "role" or not sent.get("role")}
        for key in filter(given.get, _TEXTS):
            if key not in numbers:
                del delta[key]
            elif sent.setdefault(key, self) is not self:
                sent[key], delta[key] = self, _BETWEEN_TEXTS + delta[key]
        if fragments := details_of(given):  # accumulators would run together those that have the same index
            delta[DETAILS] = [self._renumbered(fragment, sent) for fragment in fragments]
        if parts := given.get("tool_calls"):
            placed, order = [(part, _place(part, self._latest_sent)) for part in parts], sent.setdefault("calls", {})
            calls = [part | {"index": order.setdefault(at, len(order))} for part, at in placed if at in numbers]
            delta = delta | {"tool_calls": calls} if calls else _without(delta, "tool_calls")
        return delta

    def _renumbered(self, fragment: Json, sent: Json) -> Json:
        if (index := fragment.get("index")) is None:
            return fragment
        if index not in self._detail_indexes:
            self._detail_indexes[index] = sent[DETAILS] = sent.get(DETAILS, -1) + 1
        return fragment | {"index": self._detail_indexes[index]}


class CompletionReplies(Replies):
    """The replies of `chat.completions.create`."""

    streamed = StreamedCompletion

    def can_join(self, request: Mapping[str, Any]) -> bool:
        return (request.get("n") or 1) == 1 and not request.get("audio")

    def forces_tool(self, request: Mapping[str, Any]) -> bool:
        return (request.get("tool_choice") or "auto") not in ("auto", "none")

    def is_structured(self, request: Mapping[str, Any]) -> bool:
        return dig(request.get("response_format"), "type") not in (None, "text")

    def next_parameters(self, request: Mapping[str, Any], whole: Json, spent: int) -> Json:
        return limits_left(request, ["max_completion_tokens", "max_tokens"], spent, 1)

    def items(self, response: Json) -> list[Json]:
        return self.items_in([_choice(response).get("message") or {}])

    def items_in(self, messages: list[Json]) -> list[Json]:
        message = messages[0]
        if isinstance(parts := message.get("content"), list):
            message = message | {"content": "".join(part.get("text") or "" for part in parts)}
        details = [{DETAILS: detail} for detail in whole_details(details_of(message))]
        texts = [{key: message[key]} for key in _TEXTS if message.get(key)]
        return [*details, *texts, *(message.get("tool_calls") or ())]

    def read(self, item: Json) -> Item:
        if "id" in item:
            return Item("call", "", item["id"], dig(item, "function", "name") or "", dig(item, "function", "arguments"))
        if DETAILS in item:
            detail = item[DETAILS]
            return Item("thinking", detail.get("text") or detail.get("summary") or "", signature_of(detail))
        return Item("text", item["content"]) if "content" in item else Item("thinking", item["reasoning_content"])

    def following(self, earlier: Sequence[Json], items: list[Json]) -> list[Json]:
        begun = {key for item in earlier for key in item.keys() & _TEXTS}
        return [item | {key: _BETWEEN_TEXTS + item[key] for key in item.keys() & begun} for item in items]

    def cut(self, item: Json, length: int) -> list[Json]:
        if "id" in item or DETAILS in item:
            return [item]
        return [{key: part} for key, text in item.items() for part in (text[:length], text[length:]) if part]

    def kept(self, item: Json) -> Json:
        return _without(item, "index")

    def joined(self, last: Json, items: list[Json], is_only: bool) -> Json:
        choice = _choice(last)
        if items != self.items(last):
            choice = choice | {"message": self.messages(items, choice["message"])[0]}
        if choice.get("finish_reason") == "tool_calls" and not self.awaits_caller(items):
            choice = choice | {"finish_reason": "stop"}
        return last | {"choices": [choice]} if choice else last

    def messages(self, items: list[Json], given: Json) -> list[Json]:
        return [_without(given, "tool_calls", DETAILS, *_TEXTS) | _message(items)]

    def with_results(self, results: Mapping[str, str], after: list[Any]) -> list[Any]:
        return [*({"role": "tool", "tool_call_id": key, "content": text} for key, text in results.items()), *after]


def _place(fragment: Json, latest: dict[Any, str]) -> str:
    if fragment.get("id"):
        latest[fragment.get("index")] = fragment["id"]
    return latest[fragment.get("index")]


def _message(items: list[Json]) -> Json:
    calls = [item for item in items if "id" in item]
    texts = {key: text for key in _TEXTS if (text := "".join(item.get(key, "") for item in items))}
    details = [item[DETAILS] for item in items if DETAILS in item]
    numbered = [detail | {"index": at} if "index" in detail else detail for at, detail in enumerate(details)]
    lists = {key: listed for key, listed in ((DETAILS, numbered), ("tool_calls", calls)) if listed}
    return {"role": "assistant", "content": None if calls else ""} | texts | lists


def _choice(body: Json) -> Json:
    return next(iter(body.get("choices") or ()), {})


def _without(fields: Json, *names: str) -> Json:
    return {key: value for key, value in fields.items() if key not in names}
