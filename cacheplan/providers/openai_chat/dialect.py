"""OpenAI Chat Completions, and the servers and gateways that imitate it.

https://developers.openai.com/api/docs/guides/prompt-caching
"""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import takewhile
from typing import Any, ClassVar

from cacheplan.cost_models.models import Model
from cacheplan.errors import MalformedRequestError
from cacheplan.providers.blocks import Block, Kind, Sized
from cacheplan.providers.dialect import Parts, Reply, SchemaChange
from cacheplan.providers.openai_chat.events import ChatEvents
from cacheplan.providers.openai_chat.reasoning import DETAILS, claudes_signature, details_of, joined_field
from cacheplan.providers.openai_chat.replies import CompletionReplies
from cacheplan.providers.plain import Json, canonical, dig
from cacheplan.providers.replies import Replies
from cacheplan.providers.role_content import RoleContentDialect, block_of, required_text, signature_of
from cacheplan.providers.streams import StreamEvents
from cacheplan.providers.tokens import Sizer
from cacheplan.providers.tool_search import without_search_tool

ROLES = {"system": Kind.SYSTEM, "developer": Kind.SYSTEM, "user": Kind.USER, "assistant": Kind.ASSISTANT}
_MARKABLE = ("image_url", "file", "input_audio", "input_image", "input_file")
_THINKING_KEYS = ("thinking_blocks", "reasoning_content", "reasoning", DETAILS)
_CLIENT_TOOLS = ("function", "custom", "namespace", "apply_patch", "local_shell", "computer", "computer_use_preview")


class OpenAIChat(RoleContentDialect):
    """The dialect of `chat.completions.create`."""

    api = "openai-chat"
    path = "/chat/completions"
    output_keys: ClassVar[tuple[str, ...]] = ("max_completion_tokens", "max_tokens")
    prefix_parameters: ClassVar[tuple[str, ...]] = (
        "parallel_tool_calls",
        "response_format",
        "reasoning_effort",
        "verbosity",
        "prompt_cache_key",
        "service_tier",
    )
    events: ClassVar[StreamEvents] = ChatEvents()
    replies: ClassVar[Replies] = CompletionReplies()
    usage_parameter = "stream_options"

    def split(self, request: Mapping[str, Any]) -> Parts:
        messages = self._listed(request, self.history_key, required=True)
        opening = list(takewhile(lambda message: dig(message, "role") in ("system", "developer"), messages))
        return Parts(self._listed(request, "tools"), opening, messages[len(opening) :])

    def history_offset(self, opening: Sequence[Json]) -> int:
        return len(opening)

    def tools_block(self, tools: list[Json], sizer: Sizer) -> Block:
        return block_of(Kind.TOOLS, sizer.json(tools), tools, -1, 0, markable=False)

    def blocks(self, message: Json, index: int, sizer: Sizer) -> list[Block]:
        role = required_text(message, "role", "")
        if role == "tool":
            call_id = required_text(message, "tool_call_id", "")
            self._checked_parts(message)
            return [self._result(message, "content", call_id, index, sizer)]
        if role == "function":
            sized = sizer.content(message.get("content"))
            return [block_of(Kind.RESULT, sized, message, index, 0, markable=False, replaceable=False)]
        if role != "assistant":
            return self._content_blocks(message, index, sizer)
        thinking = _signed_thinking(message, index, sizer)
        text = [] if message.get("content") is None else self._content_blocks(message, index, sizer)
        if not isinstance(message.get("tool_calls") or [], list):
            raise MalformedRequestError(".tool_calls", "expected a list")
        calls = [self._call(call, index, number, sizer) for number, call in enumerate(message.get("tool_calls") or ())]
        blocks = [*thinking, *text, *calls]
        # Claude takes only signed thinking, of which these fields are a copy.
        if blocks and not thinking and not (sizer.model and sizer.model.cache.kind == "markers"):
            blocks[0].reasoning_tokens = _reasoning_tokens(message, sizer)
            blocks[0].tokens += blocks[0].reasoning_tokens
        return blocks or [block_of(Kind.ASSISTANT, sizer.json(message), message, index, 0, markable=False)]

    def _content_blocks(self, message: Json, index: int, sizer: Sizer) -> list[Block]:
        kind = ROLES.get(required_text(message, "role", ""))
        if kind is None:
            raise MalformedRequestError(".role", f"{message['role']!r} is not a role")
        name = {"name": message["name"]} if message.get("name") else {}
        return [
            block_of(
                kind,
                sizer.part(part),
                part | name,
                index,
                number,
                markable=kind != Kind.ASSISTANT and self._markable(part),
            )
            for number, part in enumerate(self._checked_parts(message))
        ]

    def _markable(self, part: Any) -> bool:
        return bool(dig(part, "text")) if dig(part, "type") == self.text_type else dig(part, "type") in _MARKABLE

    def _result(self, message: Json, key: str, call_id: str, index: int, sizer: Sizer) -> Block:
        parts = self.parts(message[key])
        markable = bool(parts) and self._markable(parts[-1])
        sized = sizer.content(parts)
        return block_of(Kind.RESULT, sized, [call_id, parts], index, -1, call_id=call_id, markable=markable)

    def _call(self, call: Any, index: int, number: int, sizer: Sizer) -> Block:
        call_id = required_text(call, "id", f".tool_calls[{number}]")
        target = call.get("function") or call.get("custom")
        tool = required_text(target, "name", f".tool_calls[{number}].function")
        sized: Sized = sizer.text(str(target.get("arguments") or target.get("input") or ""))
        return block_of(Kind.CALL, sized, call, index, 0, call_id=call_id, tool=tool, markable=False)

    def meaning(self, message: Json) -> bytes:
        def parsed(call: Json) -> Json:
            if isinstance(call.get("function"), dict):
                return {**call, "function": parsed(call["function"])}
            with suppress(ValueError, KeyError, TypeError, RecursionError):
                return {**call, "arguments": json.loads(call["arguments"], parse_float=lambda digits: [digits, None])}
            return call

        calls = message.get("tool_calls")
        if not isinstance(calls, list):
            return canonical(parsed(message))
        return canonical({**message, "tool_calls": [parsed(call) for call in calls if isinstance(call, dict)]})

    def join(self, request: Mapping[str, Any], parts: Parts) -> Json:
        tools = {"tools": parts.tools} if parts.tools else {}
        return {**request, **tools, self.history_key: [*parts.opening, *parts.messages]}

    def can_cache(self, request: Mapping[str, Any], model: Model) -> bool:
        return (model.cache.kind != "markers" or self.host == "litellm") and not self._overlaid(request)

    def has_long_lifetime(self, model: Model) -> bool:
        return model.cache.kind == "markers"

    def without_thinking(self, message: Json) -> Json:
        return {key: value for key, value in message.items() if key not in _THINKING_KEYS}

    def spacer(self) -> Json | None:
        return {"role": "system", "content": "\n"}

    def notes_are_system(self, model: Model) -> bool:
        return self.host in ("direct", "azure")

    def tool(self, name: str, description: str, schema: Json) -> Json:
        return {"type": "function", "function": {"name": name, "description": description, "parameters": schema}}

    def with_schemas(self, tool: Mapping[str, Any], change: SchemaChange) -> Mapping[str, Any]:
        if tool.get("type") == "namespace":
            return {**tool, "tools": [self.with_schemas(member, change) for member in tool["tools"]]}
        return self._function_with_schema(tool, change) if tool.get("type") == "function" else tool

    def _function_with_schema(self, tool: Mapping[str, Any], change: SchemaChange) -> Mapping[str, Any]:
        return {**tool, "function": with_parameters(tool["function"], change)} if "function" in tool else tool

    def attachment_part(self, is_image: bool, url: str) -> Json | None:
        if is_image:
            return {"type": "image_url", "image_url": {"url": url}}
        file = {"filename": "attachment.pdf", "file_data": url}
        return {"type": "file", "file": file} if url.startswith("data:") else None

    def has_server_tools(self, request: Mapping[str, Any]) -> bool:
        searches = isinstance(request.get("web_search_options"), dict)
        return searches or not all(map(_runs_on_client, request.get("tools") or ()))

    def can_share_prefix(self, request: Mapping[str, Any]) -> bool:
        output_format = request.get("response_format") or dig(request.get("text") or None, "format")
        return not (
            (output_format and dig(output_format, "type") != "text")
            or any(request.get(key) for key in ("text_format", "function_call", "audio", "prompt"))
            or self.has_server_tools(without_search_tool(request))
            or (request.get("tool_choice") or "auto") not in ("auto", "none")
        )

    def side_request(self, request: Json, max_tokens: int) -> Json:
        # Here, unlike at Anthropic, forbidding tools leaves the cache intact.
        forbid = request.get("tools") and self.host in ("direct", "azure")
        return super().side_request(request, max_tokens) | ({"tool_choice": "none"} if forbid else {})

    def with_usage(self, request: Json) -> Json:
        return {**request, "stream_options": {**(request.get("stream_options") or {}), "include_usage": True}}

    def from_chat_completion(self, response: Any, billed: Json) -> Json:
        return billed | {name: dig(response, name) for name in ("choices", "output", "status")}

    @staticmethod
    def wrote_response(response: Json) -> bool:
        return "choices" in response or "prompt_tokens" in (response.get("usage") or {})

    def reply(self, response: Any) -> Reply:
        choice = next(iter(dig(response, "choices") or ()), None)
        stop = dig(choice, "finish_reason")
        calls_tool = stop == "tool_calls" or bool(dig(choice, "message", "tool_calls"))
        signature = signature_of(next(iter(dig(choice, "message", "thinking_blocks") or ()), None))
        signature = signature or claudes_signature(details_of(dig(choice, "message")) or details_of(response))
        return Reply(dig(choice, "message", "content") or "", stop in ("stop", "tool_calls"), calls_tool, signature)

    def answer(self, response: Any) -> str:
        return answer_of([dig(choice, "message") for choice in (dig(response, "choices") or ())[:1]])

    def reply_messages(self, response: Json) -> list[Json]:
        return [choice["message"] for choice in (response.get("choices") or ())[:1]]


def with_parameters(function: Mapping[str, Any], change: SchemaChange) -> Mapping[str, Any]:
    if "parameters" not in function:
        return function
    return {**function, "parameters": change(function["name"], function["parameters"], bool(function.get("strict")))}


def answer_of(messages: Sequence[Any]) -> str:
    texts = []
    for message in messages:
        content = dig(message, "content") or ()
        parts = [{"type": "text", "text": content}] if isinstance(content, str) else content
        if dig(message, "refusal") or any(dig(part, "type") == "refusal" for part in parts):
            return ""
        if dig(message, "phase") != "commentary":
            texts += [dig(part, "text") or "" for part in parts if dig(part, "type") in ("text", "output_text")]
    return "".join(texts)


def _runs_on_client(tool: Any) -> bool:
    if dig(tool, "type") == "shell":
        return dig(tool, "environment", "type") in (None, "local")
    return dig(tool, "type") in _CLIENT_TOOLS or dig(tool, "execution") == "client"


def _signed_thinking(message: Json, index: int, sizer: Sizer) -> list[Block]:
    """Claude's, as LiteLLM or OpenRouter gives it."""

    def block(content: Any, text: str, sealed: str, signature: str) -> Block:
        sized = sizer.reasoning(text, sealed)
        return block_of(Kind.THINKING, sized, content, index, 0, markable=False, signature=signature)

    if parts := message.get("thinking_blocks"):
        return [block(one, dig(one, "thinking") or "", dig(one, "signature") or "", signature_of(one)) for one in parts]
    if signature := claudes_signature(details := details_of(message)):
        # A stream's accumulator may keep the fragments, or repeat their other fields.
        text, sealed = joined_field(details, "text"), "".join(map(signature_of, details))
        return [block([text, sealed], text, sealed, signature)]
    return []


def _reasoning_tokens(message: Json, sizer: Sizer) -> float:
    """Of the fields in which other vendors return reasoning. A gateway may fill several with the same."""
    sizes = [
        sizer.count(text) for key in ("reasoning_content", "reasoning") if isinstance(text := message.get(key), str)
    ]
    if details := details_of(message):
        sizes.append(sizer.reasoning(joined_field(details, "text"), joined_field(details, "data")).tokens)
    return max(sizes, default=0.0)
