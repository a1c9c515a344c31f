"""Reads logged requests into blocks. Each request repeats its history, so a message is read only once."""

from collections.abc import Callable, Mapping
from typing import Any

import orjson

from cacheplan.providers.apis import dialect_for, read_message, read_tools
from cacheplan.providers.blocks import Block
from cacheplan.providers.plain import digest_of
from cacheplan.providers.tokens import Sizer


class RequestBlocks:
    """Gives what `read_blocks` does. Requests share the blocks, so copy one before changing it."""

    def __init__(self) -> None:
        self._sizer = Sizer()
        self._known: dict[tuple[str, int | None, bytes], list[Block]] = {}

    def read(self, request: Mapping[str, Any], api: str) -> tuple[list[Block], list[Block]]:
        """The head and the history."""
        dialect, sizer = dialect_for(api), self._sizer
        tools, opening, messages = dialect.split(request)

        def once(value: Any, index: int | None, read: Callable[[Any, Any], list[Block]]) -> list[Block]:
            if (key := (api, index, digest_of(as_written(value)))) not in self._known:
                self._known[key] = read(value, index)
            return self._known[key]

        def of_tools(listed: list[Any], _: None) -> list[Block]:
            return [dialect.tools_block(read_tools(dialect, listed)[0], sizer)]

        def of_messages(listed: list[Any], name: str) -> list[Block]:
            def of_message(message: Any, index: int) -> list[Block]:
                return read_message(dialect, message, index, sizer, f"{name}[{index}]")[1]

            return [block for index, one in enumerate(listed) for block in once(one, index, of_message)]

        head = once(tools, None, of_tools) if tools else []
        return head + of_messages(opening, "system"), of_messages(messages, dialect.history_key)


def as_written(value: Any) -> bytes:
    """Equal only for equal values whose keys are in one order, since a change of order can be the cause of a miss."""
    try:
        return orjson.dumps(value)
    except TypeError:  # YAML and DataFrames have values that JSON lacks
        return ascii(value).encode()
