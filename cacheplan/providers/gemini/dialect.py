"""Gemini's `generateContent`. A request is the REST body, with the `model` that belongs in its path.

A part that has a thought signature is sent as it came, or left out with its whole turn.

https://ai.google.dev/gemini-api/docs/caching
https://ai.google.dev/gemini-api/docs/thought-signatures
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any, ClassVar

from cacheplan.cost_models.models import Model
from cacheplan.cost_models.terms import Terms
from cacheplan.errors import MalformedRequestError
from cacheplan.providers.blocks import Block, Kind
from cacheplan.providers.dialect import Dialect, Parts, Reply
from cacheplan.providers.gemini.contents import SYSTEM_ROLE, blocks_of
from cacheplan.providers.gemini.events import GeminiEvents
from cacheplan.providers.gemini.fields import (
    enum_name,
    field,
    in_camel_case,
    key_in,
    repeated,
    with_field,
    without_fields,
)
from cacheplan.providers.gemini.media import attachment_in, base64_of, mime_type
from cacheplan.providers.gemini.responses import first_candidate, receipt_in, reply_in, terms_named
from cacheplan.providers.gemini.results import with_result_text, with_text_appended
from cacheplan.providers.plain import Json, to_plain
from cacheplan.providers.refusals import Refusal
from cacheplan.providers.role_content import block_of
from cacheplan.providers.streams import StreamEvents
from cacheplan.providers.tokens import Sizer
from cacheplan.providers.usage import Receipt

_CONFIG = "generationConfig"
_SCHEMAS = ("responseSchema", "responseJsonSchema", "responseFormat")
_CLIENT_TOOLS = {"functionDeclarations", "computerUse"}
_ANSWER_SHAPE = ("stopSequences", "candidateCount", "responseLogprobs", "logprobs")
_CONTENT = ("contents", "systemInstruction", "tools", "toolConfig", "cachedContent")
_ROUTING = ("routingConfig", "modelConfig")
_MAKES_MEDIA = re.compile(r"image|banana|tts|omni")
_DATA_URL = re.compile(r"(?s)data:([^;,]+);base64,(.*)")


class Gemini(Dialect):
    """The dialect of `generateContent` and `streamGenerateContent`. Its cache is implicit, so it has no markers."""

    api = "gemini"
    path = ":generateContent"
    history_key = "contents"
    system_key = "systemInstruction"
    tools_key = "tools"
    prefix_parameters = ("toolConfig", *(f"{_CONFIG}.{name}" for name in (*_SCHEMAS, "mediaResolution")))
    results_come_first = False
    instruction_strips_thinking = True
    events: ClassVar[StreamEvents] = GeminiEvents()

    # A request's parameters

    def fields(self, request: Mapping[str, Any]) -> Mapping[str, Any]:
        fields = in_camel_case(request)
        return fields | {_CONFIG: in_camel_case(config)} if isinstance(config := fields.get(_CONFIG), dict) else fields

    def system_key_in(self, request: Mapping[str, Any]) -> str:
        return key_in(request, self.system_key)

    def model_name(self, request: Mapping[str, Any]) -> str:
        return re.sub(r"^(.*/)?models/", "", name) if isinstance(name := request.get("model"), str) else ""

    def terms(self, request: Mapping[str, Any]) -> Terms:
        return terms_named(field(request, "serviceTier"))

    def check_parameters(self, request: Mapping[str, Any]) -> None:
        if "config" in request:
            raise MalformedRequestError("config", "expected the REST body; for the SDK's keywords, use `wrap`")
        if not isinstance(request.get(_CONFIG, {}), Mapping):
            raise MalformedRequestError(_CONFIG, "expected an object")

    def held_by_server(self, request: Mapping[str, Any]) -> str:
        return "cachedContent" if field(request, "cachedContent") else ""

    def output_reserve(self, request: Mapping[str, Any]) -> int:
        return limit if isinstance(limit := field(request, _CONFIG, "maxOutputTokens"), int) else 0

    def as_configured(self, request: Mapping[str, Any], model: Model) -> Model:
        """Gemini's limit is on the input alone, so the output takes nothing from it."""
        return replace(model, window=model.max_input + output) if (output := self.output_reserve(request)) else model

    def has_server_tools(self, request: Mapping[str, Any]) -> bool:
        """The rest of a long answer is like such a call: its prompt's count takes in all that was written so far."""
        tools = (in_camel_case(to_plain(tool)) for tool in repeated(request, "tools"))
        return bool(field(request, "continuationToken")) or any(tool.keys() - _CLIENT_TOOLS for tool in tools)

    def can_cache(self, request: Mapping[str, Any], model: Model) -> bool:
        is_off = enum_name(field(request, "cacheControl", "mode")).endswith("off")
        modalities = {*map(enum_name, field(request, _CONFIG, "responseModalities") or ())}
        writes_text = modalities <= {"text"} and not _MAKES_MEDIA.search(model.name)
        return model.cache.kind == "automatic" and writes_text and not is_off

    # Reading messages

    def split(self, request: Mapping[str, Any]) -> Parts:
        if not (contents := repeated(request, self.history_key)):
            raise MalformedRequestError(self.history_key, "expected a list with at least one item")
        if isinstance(system := field(request, self.system_key), str):
            raise MalformedRequestError(self.system_key, "expected an object with `parts`")
        parts = repeated(system, "parts", f"{self.system_key}.")
        return Parts(repeated(request, "tools"), [{"role": SYSTEM_ROLE, "parts": parts}] if parts else [], contents)

    def take_markers(self, message: Json) -> dict[int, bool]:
        return {}

    def read_message(self, message: Json, index: int, sizer: Sizer) -> tuple[Json, list[Block], dict[int, bool]]:
        return message, blocks_of(message, index, sizer), {}

    def tools_block(self, tools: list[Json], sizer: Sizer) -> Block:
        return block_of(Kind.TOOLS, sizer.json(tools), tools, -1, 0, markable=False)

    def parts_of(self, message: Json) -> list[Json]:
        return list(repeated(message, "parts"))

    def with_parts(self, message: Json, parts: list[Json]) -> Json:
        return {**message, "parts": parts}

    def text_part(self, text: str) -> Json:
        return {"text": text}

    def text_of(self, part: Json) -> str | None:
        return text if isinstance(text := field(part, "text"), str) else None

    def with_text(self, part: Json, text: str) -> Json:
        return {**part, "text": text}

    def with_texts(self, message: Json, texts: Iterator[str]) -> list[Json]:
        old = self.parts_of(message)
        new = [part if self.text_of(part) is None else self.with_text(part, next(texts)) for part in old]
        kept = [part for part, before in zip(new, old, strict=True) if part == before or part["text"].strip()]
        return [self.with_parts(message, kept)] if kept else []

    def is_string(self, message: Json) -> bool:
        """A lone text part stands for one, so that what is split for the planner's sake is sent in one piece."""
        parts = self.parts_of(message)
        return len(parts) == 1 and _is_only_text(parts[0])

    def as_string(self, message: Json) -> Json:
        return self.with_parts(message, _texts_joined(self.parts_of(message), ""))

    def read_part(self, part: Json) -> str | tuple[bool, str]:
        if (text := self.text_of(part)) is not None:
            return text
        kind, data = mime_type(attachment_in(part)), base64_of(attachment_in(part))
        is_image = kind.startswith("image/")
        return is_image, f"data:{kind};base64,{data}" if data and (is_image or kind == "application/pdf") else ""

    # Writing messages

    def marked_parts(self, parts: list[Json], index: int, model: Model, long: bool) -> list[Json]:
        return parts

    def join(self, request: Mapping[str, Any], parts: Parts) -> Json:
        joined = {**request, self.history_key: parts.messages, **({"tools": parts.tools} if parts.tools else {})}
        given = field(request, self.system_key)
        if system := [part for message in parts.opening for part in self.parts_of(message)]:
            return with_field(joined, self.system_key, self.with_parts(to_plain(given) or {}, system))
        return without_fields(joined, (self.system_key,)) if field(given, "parts") else joined

    def replaced(self, message: Json, block: Block, text: str) -> Json:
        parts = self.parts_of(message)
        is_result = field(parts[block.part], "functionResponse") is not None
        parts[block.part] = with_result_text(parts[block.part], text) if is_result else self.text_part(text)
        return self.with_parts(message, parts)

    def summary_messages(self, before: list[Json], carried: list[Json], parts: list[Json], model: Model) -> list[Json]:
        return self.with_user_text([*before, *carried], _texts_joined(parts, "\n\n"))

    def with_user_text(self, messages: list[Json], text: str | list[Json]) -> list[Json]:
        return [*messages, {"role": "user", "parts": [self.text_part(text)] if isinstance(text, str) else text}]

    def takes_user_text_anywhere(self, model: Model) -> bool:
        return True

    def with_tail(self, messages: list[Json], text: str, model: Model, note: Json | None = None) -> list[Json]:
        """In a tool loop it goes inside the last result, as Google advises: a user's text would end the turn."""
        parts = self.parts_of(messages[-1]) if messages else []
        if not parts or field(parts[-1], "functionResponse") is None:
            return self.with_user_text(messages, text)
        return [*messages[:-1], self.with_parts(messages[-1], [*parts[:-1], with_text_appended(parts[-1], text)])]

    def tool(self, name: str, description: str, schema: Json) -> Json:
        return {"functionDeclarations": [{"name": name, "description": description, "parametersJsonSchema": schema}]}

    # Requests of our own

    def can_share_prefix(self, request: Mapping[str, Any]) -> bool:
        config = field(request, _CONFIG)
        return not (
            any(field(config, name) for name in _SCHEMAS)
            or field(config, "responseMimeType") not in (None, "text/plain")
            or enum_name(field(request, "toolConfig", "functionCallingConfig", "mode")) == "any"
            or self.has_server_tools(request)
        )

    def side_request(self, request: Json, max_tokens: int) -> Json:
        # The tools stay callable: forbidding them changes the prompt, and so loses the cache.
        config = without_fields(field(request, _CONFIG) or {}, _ANSWER_SHAPE)
        return with_field(request, _CONFIG, with_field(config, "maxOutputTokens", max_tokens))

    def own_request(self, request: Mapping[str, Any]) -> Json:
        return without_fields(request, ("continuationToken",))

    def fresh_request(self, callers: Mapping[str, Any], prompt: str, max_tokens: int) -> Json:
        question = self.text_request(callers["model"], prompt, max_tokens)
        config = in_camel_case(field(callers, _CONFIG) or {})
        question[_CONFIG] |= {name: config[name] for name in _ROUTING if name in config}
        return self.own_request(without_fields(callers, (*_CONTENT, _CONFIG))) | question

    def text_request(self, model_name: str, prompt: str, max_tokens: int, attached: Sequence[Json] = ()) -> Json:
        contents = self.with_user_text([], [*attached, self.text_part(prompt)])
        return {"model": model_name, self.history_key: contents, _CONFIG: {"maxOutputTokens": max_tokens}}

    def attachment_part(self, is_image: bool, url: str) -> Json | None:
        inline = _DATA_URL.fullmatch(url)
        return {"inlineData": {"mimeType": inline[1], "data": inline[2]}} if inline else None

    # Reading a response

    def receipt(self, response: Any, expected_prompt: float = 0) -> Receipt:
        return receipt_in(response)

    def reply(self, response: Any) -> Reply:
        return reply_in(response)

    def refusal_in(self, body: Any) -> Refusal | None:
        return Refusal.stated(error) if (error := field(body, "error")) else None

    def reply_messages(self, response: Json) -> list[Json]:
        content = field(first_candidate(response), "content")
        return [content] if content else []

    # Logs

    def recorded(self, request: Mapping[str, Any], tools: list[Json]) -> Json:
        # A server's tool, such as an MCP server or a search engine, can carry a key.
        declared = [{"functionDeclarations": own} for tool in tools if (own := field(tool, "functionDeclarations"))]
        content = super().recorded(in_camel_case(request), tools)
        return {"model": request["model"], **content, **({"tools": declared} if declared else {})}


def _is_only_text(part: Json) -> bool:
    return part.keys() == {"text"}


def _texts_joined(parts: list[Json], separator: str) -> list[Json]:
    """With each run of plain texts as one part."""
    joined: list[Json] = []
    for is_text, run in groupby(parts, _is_only_text):
        alike = list(run)
        joined += [{"text": separator.join(part["text"] for part in alike)}] if is_text else alike
    return joined
