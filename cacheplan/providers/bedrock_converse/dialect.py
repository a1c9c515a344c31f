"""Bedrock Converse. A request is the keywords of boto3's `converse` or `converse_stream`.

https://docs.aws.amazon.com/bedrock/latest/APIReference/API_runtime_Converse.html
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from cacheplan.cost_models.models import Model, Usage
from cacheplan.cost_models.names import family, vendor_name, version
from cacheplan.cost_models.terms import Terms
from cacheplan.errors import MalformedRequestError
from cacheplan.providers import own_requests
from cacheplan.providers.anthropic.dialect import AnthropicMessages
from cacheplan.providers.bedrock_converse.cache_points import (
    CACHE_POINT,
    is_claude,
    is_long,
    markable_parts,
    take_cache_points,
    with_cache_point,
)
from cacheplan.providers.bedrock_converse.content import REASONING, blocks_of, signature_of, typed
from cacheplan.providers.bedrock_converse.events import ConverseEvents, parts_in
from cacheplan.providers.blocks import Block, Kind
from cacheplan.providers.dialect import Dialect, Host, Parts, Reply, SchemaChange
from cacheplan.providers.limits import MediaLimits
from cacheplan.providers.media import read_attachment
from cacheplan.providers.plain import Json, count_at, dig
from cacheplan.providers.role_content import block_of
from cacheplan.providers.tokens import Sizer
from cacheplan.providers.usage import Pass, Receipt

_NATIVE = "additionalModelRequestFields"
_CLAUDE = AnthropicMessages("bedrock")
"""Reads `additionalModelRequestFields`, which Bedrock hands to the model under its vendor's own names."""
_OVERLAYS = frozenset({"messages", "system", "cache_control"})
_CONTENT_AND_GENERATION = ("messages", "system", "toolConfig", "inferenceConfig", "outputConfig")
_NATIVE_CONTENT_AND_GENERATION = (
    *own_requests.CONTENT,
    *own_requests.GENERATION,
    "reasoning_config",
    "reasoningConfig",
)
_OUTPUT_THAT_MOST_MODELS_ALLOW = 4096


class BedrockConverse(Dialect):
    """The dialect of `converse` and `converse_stream`."""

    api = "bedrock-converse"
    path = "/model/{modelId}/converse"
    history_key = "messages"
    system_key = "system"
    tools_key = "toolConfig"
    unstable_keys = (CACHE_POINT,)
    prefix_parameters = ("outputConfig.textFormat", *(f"{_NATIVE}.{name}" for name in _CLAUDE.prefix_parameters))
    message_parameters = (
        "toolConfig.toolChoice",
        "outputConfig.effort",
        *(f"{_NATIVE}.{name}" for name in (*_CLAUDE.message_parameters, "reasoning_config", "reasoningConfig")),
    )
    system_follows_user = True
    instruction_strips_thinking = True
    passes_markers_on = True
    events = ConverseEvents()

    def __init__(self, host: Host = "direct") -> None:
        super().__init__("bedrock")

    # A request's parameters

    def model_name(self, request: Mapping[str, Any]) -> str:
        return name if isinstance(name := request.get("modelId"), str) else ""

    def terms(self, request: Mapping[str, Any]) -> Terms:
        return _terms_of(request)

    def check_parameters(self, request: Mapping[str, Any]) -> None:
        for key in ("inferenceConfig", _NATIVE):
            if not isinstance(request.get(key) or {}, Mapping):
                raise MalformedRequestError(key, "expected an object")

    def held_by_server(self, request: Mapping[str, Any]) -> str:
        """A managed prompt brings its own system text, tools and opening messages."""
        return "modelId" if ":prompt/" in self.model_name(request) else ""

    def edited_by_server(self, request: Mapping[str, Any]) -> bool:
        return _CLAUDE.edited_by_server(_native(request))

    def screens_user_text(self, request: Mapping[str, Any]) -> bool:
        """https://docs.aws.amazon.com/bedrock/latest/userguide/guardrails-use-converse-api.html"""
        return bool(request.get("guardrailConfig"))

    def output_reserve(self, request: Mapping[str, Any]) -> int:
        return count_at(request, "inferenceConfig", "maxTokens")

    def media_limits(self, request: Mapping[str, Any], model: Model) -> MediaLimits:
        return _CLAUDE.media_limits(_betas(request), model) if is_claude(model) else MediaLimits()

    def window(self, request: Mapping[str, Any], model: Model) -> int:
        return _CLAUDE.window(_betas(request), model)

    def has_server_tools(self, request: Mapping[str, Any]) -> bool:
        built_in = any(dig(tool, "systemTool") for tool in self.tools_of(request))
        return built_in or _CLAUDE.has_server_tools(_native(request))

    # Reading messages

    def split(self, request: Mapping[str, Any]) -> Parts:
        system, messages = _listed(request.get("system"), "system"), _listed(request.get("messages"), "messages")
        if not messages:
            raise MalformedRequestError("messages", "expected a list with at least one item")
        return Parts(self.tools_of(request), [{"role": "system", "content": system}] if system else [], messages)

    def take_markers(self, message: Json) -> dict[int, bool]:
        if message.keys() == {CACHE_POINT}:  # among the tools
            return {0: is_long(message.pop(CACHE_POINT))}
        return take_cache_points(parts) if isinstance(parts := message.get("content"), list) else {}

    def read_message(self, message: Json, index: int, sizer: Sizer) -> tuple[Json, list[Block], dict[int, bool]]:
        markers = self.take_markers(message)
        blocks = blocks_of(message, index, sizer)
        for block in blocks:  # the caller may know of a place that our rules leave out
            block.markable |= block.part in markers and block.kind != Kind.THINKING
        return message, blocks, markers

    def tools_block(self, tools: list[Json], sizer: Sizer) -> Block:
        markable = sizer.model is None or is_claude(sizer.model) or sizer.model.cache.kind == "automatic"
        return block_of(Kind.TOOLS, sizer.json(tools), tools, -1, 0, markable=markable)

    def parts_of(self, message: Json) -> list[Json]:
        return list(message["content"])

    def with_parts(self, message: Json, parts: list[Json]) -> Json:
        return {**message, "content": parts}

    def text_part(self, text: str) -> Json:
        return {"text": text}

    def text_of(self, part: Json) -> str | None:
        """Guarded text is not text to us: splitting or moving it would change what the guardrail assesses."""
        return text if isinstance(text := part.get("text"), str) else None

    def with_texts(self, message: Json, texts: Iterator[str]) -> list[Json]:
        old = self.parts_of(message)
        new = [part if self.text_of(part) is None else self.text_part(next(texts)) for part in old]
        kept = [part for part, before in zip(new, old, strict=True) if part == before or part["text"].strip()]
        return [self.with_parts(message, kept)] if kept else []

    def read_part(self, part: Json) -> str | tuple[bool, str]:
        known = typed(part)
        return read_attachment(known) if "source" in known else super().read_part(known)

    @staticmethod
    def is_sealed(part: Mapping[str, Any]) -> bool:
        return len(part) == 1 and REASONING in part

    # Markers

    def can_cache(self, request: Mapping[str, Any], model: Model) -> bool:
        """GPT takes its breakpoints only through other APIs, and a router may choose a model that has no cache."""
        is_routed = "prompt-router/" in self.model_name(request)
        return model.cache.kind != "breakpoints" and not is_routed and _OVERLAYS.isdisjoint(_native(request))

    def marked_parts(self, parts: list[Json], index: int, model: Model, long: bool) -> list[Json]:
        """For a summary's message. That can end in an attachment which takes none, so it may go earlier, or nowhere."""
        end = max((at + 1 for at, may in enumerate(markable_parts(parts, model)[: index + 1]) if may), default=0)
        return with_cache_point(parts, end, long) if end else parts

    def marked(self, message: Json, part: int, model: Model, long: bool) -> Json:
        return self.with_parts(message, with_cache_point(message["content"], part + 1, long))

    def marked_tools(self, tools: list[Json], model: Model, long: bool) -> list[Json]:
        return with_cache_point(tools, len(tools), long)

    # Writing messages

    def join(self, request: Mapping[str, Any], parts: Parts) -> Json:
        joined = {**request, "messages": _alternating(parts.messages)}
        if parts.opening:
            joined["system"] = parts.opening[0]["content"]
        elif request.get("system"):
            del joined["system"]
        return self.with_tools(joined, parts.tools) if parts.tools else joined

    def replaced(self, message: Json, block: Block, text: str) -> Json:
        parts, new = self.parts_of(message), self.text_part(text)
        if block.kind == Kind.RESULT:
            new = {"toolResult": {**parts[block.part]["toolResult"], "content": [new]}}
        parts[block.part] = new
        return self.with_parts(message, parts)

    def without_thinking(self, message: Json) -> Json:
        kept = [part for part in message["content"] if REASONING not in part]
        return self.with_parts(message, kept or [self.text_part("[reasoning omitted]")])

    def carried(self, message: Json, parts: Sequence[int]) -> Json:
        is_whole = message["role"] == "system"
        return message if is_whole else self.with_parts(message, [message["content"][part] for part in parts])

    def summary_messages(self, before: list[Json], carried: list[Json], parts: list[Json], model: Model) -> list[Json]:
        turns = [message for message in (*before, *carried) if message["role"] != "system"]
        if turns and not before:
            turns[:0] = self.with_user_text([], "[Earlier turns omitted]")
        # A system message must follow a user's, so those in force become one, after the summary.
        system = [part for one in (*before, *carried) if one["role"] == "system" for part in one["content"]]
        return [*self.with_user_text(turns, parts), *([{"role": "system", "content": system}] if system else [])]

    def with_user_text(self, messages: list[Json], text: str | list[Json]) -> list[Json]:
        """Before any closing system messages. `join` makes it one with a user's message that it follows."""
        end = next((at for at in range(len(messages), 0, -1) if messages[at - 1]["role"] != "system"), 0)
        parts = [self.text_part(text)] if isinstance(text, str) else text
        return [*messages[:end], {"role": "user", "content": parts}, *messages[end:]]

    def takes_user_text_anywhere(self, model: Model) -> bool:
        """Llama and Mistral refuse text in a message that holds a tool's result."""
        return is_claude(model) or model.cache.kind == "markers"

    def with_tail(self, messages: list[Json], text: str, model: Model, note: Json | None = None) -> list[Json]:
        *parts, last = messages[-1]["content"] if messages else [{}]
        if "toolResult" not in last or self.takes_user_text_anywhere(model):
            return self.with_user_text(messages, text)
        result = {**last["toolResult"], "content": [*last["toolResult"]["content"], self.text_part(text)]}
        return [*messages[:-1], self.with_parts(messages[-1], [*parts, {"toolResult": result}])]

    # Tools

    def tools_of(self, request: Mapping[str, Any]) -> list[Any]:
        return _listed(dig(request, "toolConfig", "tools"), "toolConfig.tools")

    def with_tools(self, request: Mapping[str, Any], tools: Sequence[Any]) -> Json:
        return {**request, "toolConfig": {**request.get("toolConfig", {}), "tools": tools}}

    def tool(self, name: str, description: str, schema: Json) -> Json:
        return {"toolSpec": {"name": name, "description": description, "inputSchema": {"json": schema}}}

    def with_schemas(self, tool: Mapping[str, Any], change: SchemaChange) -> Mapping[str, Any]:
        if (schema := dig(spec := tool.get("toolSpec", {}), "inputSchema", "json")) is None:
            return tool
        return {"toolSpec": {**spec, "inputSchema": {"json": change(spec["name"], schema, bool(spec.get("strict")))}}}

    # Requests of our own

    def can_share_prefix(self, request: Mapping[str, Any]) -> bool:
        """A guardrail bills for each request that it assesses."""
        choice = dig(request, "toolConfig", "toolChoice")
        return _CLAUDE.can_share_prefix(_native(request)) and not (
            self.has_server_tools(request)
            or self.screens_user_text(request)
            or dig(request, "outputConfig", "textFormat")
            or (choice and "auto" not in choice)
        )

    def side_request(self, request: Json, max_tokens: int) -> Json:
        name = vendor_name(self.model_name(request))
        limit = max_tokens + _thinking_budget(request)
        if family(name) != "claude" or version(name) < (3, 7):  # a limit above the model's own is refused
            limit = min(limit, max(self.output_reserve(request), _OUTPUT_THAT_MOST_MODELS_ALLOW))
        config = {key: value for key, value in request.get("inferenceConfig", {}).items() if key != "stopSequences"}
        side = {key: value for key, value in request.items() if key != "stream"}
        if guardrail := side.get("guardrailConfig"):
            side["guardrailConfig"] = {key: value for key, value in guardrail.items() if key != "streamProcessingMode"}
        return side | {"inferenceConfig": config | {"maxTokens": limit}}

    def fresh_request(self, callers: Mapping[str, Any], prompt: str, max_tokens: int) -> Json:
        options = {key: value for key, value in callers.items() if key not in (*_CONTENT_AND_GENERATION, _NATIVE)}
        if native := {k: v for k, v in _native(callers).items() if k not in _NATIVE_CONTENT_AND_GENERATION}:
            options[_NATIVE] = native
        return self.side_request(options | {"messages": self.with_user_text([], prompt)}, max_tokens)

    def summary_request(self, side_request: Json, instruction: str) -> Json:
        return {**side_request, "messages": _alternating(self.with_instruction(side_request["messages"], instruction))}

    def ping_request(self, request: Json) -> Json | None:
        """With a thinking budget, the least output that may be asked for is that budget."""
        return None if _thinking_budget(request) else super().ping_request(request)

    def text_request(self, model_name: str, prompt: str, max_tokens: int, attached: Sequence[Json] = ()) -> Json:
        messages = self.with_user_text([], [*attached, self.text_part(prompt)])
        return self.side_request({"modelId": model_name, "messages": messages}, max_tokens)

    # Reading a response

    def receipt(self, response: Any, expected_prompt: float = 0) -> Receipt:
        """`inputTokens` leaves out what was read and written."""
        if not (usage := dig(response, "usage")):
            return Receipt()
        names = ("inputTokens", "cacheReadInputTokens", "cacheWriteInputTokens", "outputTokens")
        uncached, read, written, output = (count_at(usage, name) for name in names)
        long = sum(count_at(detail, "inputTokens") for detail in dig(usage, "cacheDetails") or () if is_long(detail))
        return Receipt((Pass(Usage(uncached, read, max(written - long, 0), long, output)),), _terms_of(response))

    def reply(self, response: Any) -> Reply:
        parts, stop = parts_in(response), dig(response, "stopReason")
        signature = next((signature_of(part[REASONING]) for part in parts if REASONING in part), "")
        text = "".join(self.text_of(part) or "" for part in parts)
        return Reply(text, stop in ("end_turn", "tool_use"), stop == "tool_use", signature)

    def reply_messages(self, response: Json) -> list[Json]:
        return [{"role": "assistant", "content": parts_in(response)}]

    # Logs

    def recorded(self, request: Mapping[str, Any], tools: list[Json]) -> Json:
        content = {"modelId": request["modelId"], **super().recorded(request, tools)}
        return self.with_tools(content, tools) if tools else content

    @staticmethod
    def wrote_request(request: Mapping[str, Any]) -> bool:
        """Nova's own body, for `invoke_model`, has the same shape without the id."""
        system = request.get("system")
        is_untyped = isinstance(system, list) and any(isinstance(one, Mapping) and "type" not in one for one in system)
        return "messages" in request and ("modelId" in request or is_untyped)


def _native(request: Mapping[str, Any]) -> Mapping[str, Any]:
    return fields if isinstance(fields := request.get(_NATIVE), Mapping) else {}


def _thinking_budget(request: Mapping[str, Any]) -> int:
    """Bedrock takes Claude's under a name of its own too."""
    return max(count_at(_native(request), name, "budget_tokens") for name in ("thinking", "reasoning_config"))


def _betas(request: Mapping[str, Any]) -> Json:
    return {"betas": _native(request).get("anthropic_beta")}


def _terms_of(holder: Any) -> Terms:
    """Of a request or a response."""
    return Terms(tier if isinstance(tier := dig(holder, "serviceTier", "type"), str) else "")


def _listed(value: Any, place: str) -> list[Any]:
    if not isinstance(value, list | tuple | None):
        raise MalformedRequestError(place, "expected a list")
    return value if type(value) is list else list(value or ())


def _alternating(messages: list[Json]) -> list[Json]:
    """Most models refuse two user messages in a row, and the others read them as one."""
    joined: list[Json] = []
    for message in messages:
        if joined and message["role"] == "user" == joined[-1]["role"]:
            joined[-1] = {**joined[-1], "content": [*joined[-1]["content"], *message["content"]]}
        else:
            joined.append(message)
    return joined
