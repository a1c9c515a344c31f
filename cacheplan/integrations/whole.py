"""A generator can be read only once, and a request must still be whole if it passes through or is sent again."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import repeat
from typing import Any

from cacheplan.providers.plain import Json

_SETTLED = frozenset({str, list, type(None)})


def whole(request: Mapping[str, Any]) -> Json:
    """A shallow copy, with lists in place of generators of messages, tools or content."""
    copy = {key: list(value) if isinstance(value, Iterator) else value for key, value in request.items()}
    messages = copy.get("messages")
    if isinstance(messages, list | tuple) and not _surely_settled(messages):
        lazy = [i for i, one in enumerate(messages) if type(one) is dict and type(one.get("content")) not in _SETTLED]
        if lazy:
            messages = copy["messages"] = list(messages)
            for index in lazy:
                messages[index] = whole(messages[index])
    return copy


def _surely_settled(messages: Sequence[Any]) -> bool:
    """Runs over every message of every call, so it stays out of the interpreter."""
    try:
        return _SETTLED.issuperset(map(type, map(dict.get, messages, repeat("content"))))
    except TypeError:  # an SDK object
        return False
