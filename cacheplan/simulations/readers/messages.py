"""Messages and responses in an API's own shape, read through that API's dialect."""

from typing import Any

from cacheplan.cost_models.prices import Usage
from cacheplan.providers.apis import dialect_for, read_blocks
from cacheplan.providers.blocks import Block, Kind
from cacheplan.simulations.readers.conversation import Conversation
from cacheplan.simulations.readers.fields import count, text
from cacheplan.simulations.readers.sizing import Step

_ANTHROPIC_PARTS = ("tool_use", "tool_result", "thinking", "redacted_thinking", "image", "document")


def is_message_list(value: Any) -> bool:
    return isinstance(value, list) and any(isinstance(one, dict) and "role" in one for one in value[:3])


def api_of(request: dict[str, Any]) -> str:
    """Plain text reads the same in every API, so only the features in use decide."""
    messages = request.get("messages")
    if messages is None or any("role" not in message for message in messages):
        return "openai-responses"
    parts = {part.get("type") for one in messages if isinstance(one.get("content"), list) for part in one["content"]}
    if parts & {"input_text", "output_text"}:
        return "openai-responses"
    return "anthropic" if "system" in request or parts.intersection(_ANTHROPIC_PARTS) else "openai-chat"


def blocks_of(messages: list[Any], api: str) -> list[Block]:
    if not messages:
        return []
    head, history = read_blocks({dialect_for(api).history_key: messages}, api)
    return head + history


def record_bill(conversation: Conversation, step: Step, response: dict[str, Any], api: str) -> None:
    """The pass that read the request is the call's usage; any further passes are side calls."""
    passes = billed(response, api)
    call = step.call
    call.id, call.usage = text(response.get("id")), passes[0] if passes else None
    for number, usage in enumerate(passes[1:], 1):
        conversation.add_side_call(step.time, call.model, usage, call.id and f"{call.id}:{number}")
    if not any(block.kind == Kind.THINKING for block in call.reply):
        details = (response.get("usage") or {}).get("completion_tokens_details") or {}
        step.unkept_output = count(details.get("reasoning_tokens"), "reasoning_tokens")


def billed(response: dict[str, Any], api: str) -> list[Usage]:
    # A dialect takes a bad count for zero, since it must not fail a live call. Here that would falsify a total.
    return [usage for usage in dialect_for(api).billed({"usage": _checked(response.get("usage"))}) if any(usage)]


def _checked(value: Any, name: str = "") -> Any:
    if name.endswith("_tokens"):
        return count(value, name)
    if isinstance(value, dict):
        return {key: _checked(inner, key) for key, inner in value.items()}
    return [_checked(inner) for inner in value] if isinstance(value, list) else value


def api_of_response(response: dict[str, Any]) -> str:
    usage = response.get("usage") or {}
    if "choices" in response or "prompt_tokens" in usage:
        return "openai-chat"
    if isinstance(response.get("output"), list) or "input_tokens_details" in usage:
        return "openai-responses"
    return "anthropic" if response.get("type") == "message" or "input_tokens" in usage else ""
