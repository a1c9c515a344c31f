"""An agent's requests, in the words of each API."""

from cacheplan.providers.plain import Json

MODELS = {"anthropic": "claude-sonnet-4-6", "openai-chat": "gpt-5.5", "openai-responses": "gpt-6.2-sol"}
_TOOL = {"name": "read_file", "description": "Reads a file."}
_SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}}


def request_of(api: str, system: str, history: list[Json], max_tokens: int = 1000) -> Json:
    if api == "anthropic":
        tools = [_TOOL | {"input_schema": _SCHEMA}]
        return {"model": MODELS[api], "max_tokens": max_tokens, "system": system, "tools": tools, "messages": history}
    history, tool = [{"role": "system", "content": system}, *history], _TOOL | {"parameters": _SCHEMA}
    if api == "openai-chat":
        return {"model": MODELS[api], "tools": [{"type": "function", "function": tool}], "messages": history}
    return {"model": MODELS[api], "tools": [{"type": "function", **tool}], "input": history}
