"""What the tests of remote back ends share."""

import asyncio

from cacheplan.providers.blocks import Kind, text_block
from cacheplan.providers.tokens import estimate_tokens

CLAUDE, GPT = "claude-opus-5-6", "gpt-5.5"


def model_of(provider, vendor):
    """A client and a model name."""
    return getattr(provider, vendor)(), CLAUDE if "anthropic" in vendor else GPT


def run(specialist, method, *arguments, use_async=False):
    if use_async:
        return asyncio.run(getattr(specialist, "a" + method)(*arguments))
    return getattr(specialist, method)(*arguments)


def block(kind, text, tool="", call_id=""):
    return text_block(kind, text, estimate_tokens(text), tool, call_id)


def exchange(number, arguments, result):
    return [block(Kind.CALL, arguments, "shell", f"c{number}"), block(Kind.RESULT, result, call_id=f"c{number}")]


def chat(*contents):
    """A request whose messages alternate, starting with the user."""
    return {"messages": [{"role": ("user", "assistant")[n % 2], "content": one} for n, one in enumerate(contents)]}
