"""Messages and calls in the words of each API, for the tests and the benchmarks."""

import base64
import json

_MARKERS = ("cache_control", "prompt_cache_breakpoint")


def user(content):
    return {"role": "user", "content": content}


def tool_call(api, call_id, arguments, tool="read_file"):
    if api == "anthropic":
        return {"role": "assistant", "content": [{"type": "tool_use", "id": call_id, "name": tool, "input": arguments}]}
    function = {"name": tool, "arguments": json.dumps(arguments)}
    if api == "openai-chat":
        call = {"id": call_id, "type": "function", "function": function}
        return {"role": "assistant", "content": None, "tool_calls": [call]}
    return {"type": "function_call", "call_id": call_id, **function}


def tool_result(api, call_id, result):
    if api == "anthropic":
        return user([{"type": "tool_result", "tool_use_id": call_id, "content": result}])
    if api == "openai-chat":
        return {"role": "tool", "tool_call_id": call_id, "content": result}
    return {"type": "function_call_output", "call_id": call_id, "output": result}


def png_part(api, png):
    data = base64.b64encode(png).decode()
    if api == "anthropic":
        return {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": data}}
    url = f"data:image/png;base64,{data}"
    if api == "openai-chat":
        return {"type": "image_url", "image_url": {"url": url}}
    return {"type": "input_image", "image_url": url}


def create(client, api, request):
    if api == "anthropic":
        return (client.beta if request.get("betas") else client).messages.create(**request)
    return (client.chat.completions if api == "openai-chat" else client.responses).create(**request)


def unmarked(value):
    """Without markers, and with a lone text part spelled as the string that providers take it for."""
    if isinstance(value, dict):
        return {key: unmarked(item) for key, item in value.items() if key not in _MARKERS}
    if not isinstance(value, list):
        return value
    items = [unmarked(item) for item in value]
    lone = len(items) == 1 and isinstance(items[0], dict) and items[0].keys() == {"type", "text"}
    return items[0]["text"] if lone else items
