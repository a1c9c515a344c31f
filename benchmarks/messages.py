"""An agent's requests, in the words of each API."""

import json
from typing import Any

from cacheplan.providers.plain import Json

MODELS = {"anthropic": "claude-sonnet-4-6", "openai-chat": "gpt-5.5", "openai-responses": "gpt-6.2-sol"}
_TOOL = {"name": "read_file", "description": "Reads a file."}
_SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}}


def said(role: str, content: str | list[Json]) -> Json:
    return {"role": role, "content": content}


def tool_call(api: str, call_id: str, arguments: Json) -> Json:
    if api == "anthropic":
        return said("assistant", [{"type": "tool_use", "id": call_id, "name": _TOOL["name"], "input": arguments}])
    function = {"name": _TOOL["name"], "arguments": json.dumps(arguments)}
    if api == "openai-chat":
        calls = [{"id": call_id, "type": "function", "function": function}]
        return {"role": "assistant", "content": None, "tool_calls": calls}
    return {"type": "function_call", "call_id": call_id, **function}


def tool_result(api: str, call_id: str, text: str) -> Json:
    if api == "anthropic":
        return said("user", [{"type": "tool_result", "tool_use_id": call_id, "content": text}])
    if api == "openai-chat":
        return {"role": "tool", "tool_call_id": call_id, "content": text}
    return {"type": "function_call_output", "call_id": call_id, "output": text}


def request_of(api: str, system: str, history: list[Json], max_tokens: int = 1000) -> Json:
    if api == "anthropic":
        tools = [_TOOL | {"input_schema": _SCHEMA}]
        return {"model": MODELS[api], "max_tokens": max_tokens, "system": system, "tools": tools, "messages": history}
    history, tool = [said("system", system), *history], _TOOL | {"parameters": _SCHEMA}
    if api == "openai-chat":
        return {"model": MODELS[api], "tools": [{"type": "function", "function": tool}], "messages": history}
    return {"model": MODELS[api], "tools": [{"type": "function", **tool}], "input": history}


def create(client: Any, api: str, request: Json) -> Any:
    if api == "anthropic":
        return client.messages.create(**request)
    return (client.chat.completions if api == "openai-chat" else client.responses).create(**request)
