"""A generator can be read only once, and a request must still be whole if it passes through or is sent again."""

from collections.abc import Iterator, Mapping
from typing import Any

from cacheplan.providers.plain import Json

_SETTLED = frozenset({str, list, type(None)})


def whole(request: Mapping[str, Any]) -> Json:
    """A shallow copy, with lists in place of generators of messages, tools or content."""
    copy = {key: list(value) if isinstance(value, Iterator) else value for key, value in request.items()}
    messages = copy.get("messages")
    if isinstance(messages, list | tuple):
        lazy = [i for i, one in enumerate(messages) if type(one) is dict and type(one.get("content")) not in _SETTLED]
        if lazy:
            messages = copy["messages"] = list(messages)
            for index in lazy:
                messages[index] = whole(messages[index])
    return copy
