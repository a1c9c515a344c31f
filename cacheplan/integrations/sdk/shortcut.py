"""Spares the SDKs slow work on a history that is plain JSON already, which wins back the time that planning takes.

Anything out of the ordinary, in the client or in the request, takes the SDK's own path.
"""

from copy import copy
from functools import partial
from inspect import iscoroutinefunction
from math import isfinite
from typing import Any

import orjson

from cacheplan.providers.apis import DIALECTS

HISTORY_KEYS = {dialect.history_key for dialect in DIALECTS.values()}
_STRICT = orjson.OPT_PASSTHROUGH_DATACLASS | orjson.OPT_PASSTHROUGH_DATETIME | orjson.OPT_PASSTHROUGH_SUBCLASS


class PlannedHistory(list[Any]):
    """The planner's own copies, which the caller cannot change while the SDK retries."""


def add_shortcuts(client: Any) -> None:
    prepare, build = (getattr(type(client), name, None) for name in ("_copy_and_prepare", "_build_request"))
    # Middleware is entitled to a copy of its own, and a subclass's own method, such as Azure's, may read the body.
    if _is_stock(prepare) and not getattr(client, "_middleware", True):
        client._copy_and_prepare = partial(_aprepare if iscoroutinefunction(prepare) else _prepare, client, prepare)
    if _is_stock(build):
        client._build_request = partial(_build, client, build)


def _is_stock(method: object) -> bool:
    return getattr(method, "__module__", "") in ("anthropic._base_client", "openai._base_client")


def _build(client: Any, build: Any, options: Any, **how: Any) -> Any:
    key = _history_key(options)
    if key and hasattr(options, "content") and not options.extra_json:
        body = {**options.json_data, key: list(options.json_data[key])}
        # orjson would send a parameter of NaN as null, where the SDK raises.
        if all(isfinite(value) for value in body.values() if type(value) is float) and (content := _encoded(body)):
            options = copy(options)
            options.content, options.json_data, options.extra_json = content, None, None
    return build(client, options, **how)


def _prepare(client: Any, prepare: Any, options: Any) -> Any:
    rest, history = _split(options)
    return _joined(prepare(client, rest), history)


async def _aprepare(client: Any, prepare: Any, options: Any) -> Any:
    rest, history = _split(options)
    return _joined(await prepare(client, rest), history)


def _split(options: Any) -> tuple[Any, dict[str, PlannedHistory]]:
    key = _history_key(options)
    if not key or key in (options.extra_json or ()) or not _encoded(list(options.json_data[key])):
        return options, {}
    rest = copy(options)
    rest.json_data = {**options.json_data, key: []}
    return rest, {key: options.json_data[key]}


def _joined(options: Any, history: dict[str, PlannedHistory]) -> Any:
    if history:
        options.json_data.update(history)
    return options


def _history_key(options: Any) -> str:
    body = options.json_data if isinstance(options.json_data, dict) else {}
    return next((key for key in HISTORY_KEYS if isinstance(body.get(key), PlannedHistory)), "")


def _encoded(value: Any) -> bytes:
    try:
        return orjson.dumps(value, option=_STRICT)
    except TypeError:  # a file, a date or `omit`, which the SDK knows how to send
        return b""
