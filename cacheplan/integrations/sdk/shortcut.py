"""Spares the Anthropic SDK its walk over a history that is plain JSON already, which costs about what planning does."""

from copy import copy
from functools import partial
from inspect import iscoroutinefunction
from typing import Any

import orjson

_STRICT = orjson.OPT_PASSTHROUGH_DATACLASS | orjson.OPT_PASSTHROUGH_DATETIME | orjson.OPT_PASSTHROUGH_SUBCLASS


class PlannedMessages(list[Any]):
    """The planner's own copies, which the caller cannot change while the SDK retries."""


def add_shortcut(client: Any) -> None:
    prepare = getattr(type(client), "_copy_and_prepare", None)
    # Middleware is entitled to a copy of its own.
    if prepare and not getattr(client, "_middleware", True):
        client._copy_and_prepare = partial(_aprepare if iscoroutinefunction(prepare) else _prepare, client, prepare)


def _prepare(client: Any, prepare: Any, options: Any) -> Any:
    rest, messages = _split(options)
    return _joined(prepare(client, rest), messages)


async def _aprepare(client: Any, prepare: Any, options: Any) -> Any:
    rest, messages = _split(options)
    return _joined(await prepare(client, rest), messages)


def _split(options: Any) -> tuple[Any, list[Any] | None]:
    body = options.json_data
    if not isinstance(body, dict) or not isinstance(body.get("messages"), PlannedMessages):
        return options, None
    messages = list(body["messages"])
    try:
        orjson.dumps(messages, option=_STRICT)
    except TypeError:  # a file, a date or `omit`, which the SDK knows how to send
        return options, None
    rest = copy(options)
    rest.json_data = {**body, "messages": []}
    return rest, messages


def _joined(options: Any, messages: list[Any] | None) -> Any:
    if messages is not None:
        options.json_data["messages"] = messages
    return options
