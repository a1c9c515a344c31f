"""Requests for the tests of the cache model and the audit."""

MARK = {"cache_control": {"type": "ephemeral"}}
LONG_MARK = {"cache_control": {"type": "ephemeral", "ttl": "1h"}}
RULES = " ".join(f"Rule {number} applies." for number in range(1200))


def part(text, mark=None):
    return {"type": "text", "text": text, **(mark or {})}


def tool(name):
    return {"name": name, "description": f"Runs {name}.", "input_schema": {"type": "object"}}


def chat(turns, system=RULES, mark=MARK, **more):
    """An Anthropic request of `turns` long user turns, marked after the system text and at its end."""
    messages = []
    for turn in range(turns):
        messages.append({"role": "assistant", "content": [part(f"Answer {turn - 1}.")]})
        messages.append({"role": "user", "content": [part(f"Question {turn}. " + "Some detail. " * 600)]})
    messages[-1]["content"][-1].update(mark or {})
    return {"model": "claude-sonnet-4-6", "system": [part(system, mark)], "messages": messages[1:], **more}
