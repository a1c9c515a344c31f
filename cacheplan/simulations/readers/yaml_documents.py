"""YAML documents, within limits. Apart from `files` because PyYAML is slow to import."""

from collections.abc import Iterator
from typing import Any

import yaml

from cacheplan.errors import LogError

MAX_DEPTH = 200


class _Loader(yaml.CSafeLoader):
    """Reads recorders' own tags as nothing, and leaves dates as the text that was sent."""


_Loader.add_multi_constructor("", lambda loader, suffix, node: None)
_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda loader, node: node.value)


def documents(text: str) -> Iterator[tuple[int, Any]]:
    """Each document, with the line where it starts."""
    loader = _Loader(text)
    try:
        _check_limits(text)
        while loader.check_node() and (node := loader.get_node()):
            yield node.start_mark.line + 1, loader.construct_document(node)
    except (yaml.YAMLError, ValueError) as error:
        raise LogError(f"not valid YAML ({' '.join(str(error).split())[:300]})") from error


def _check_limits(text: str) -> None:
    """Runs before anything is built: deep nesting overflows libyaml's stack, and aliases can multiply a file."""
    sizes: dict[str | None, int] = {}
    open_nodes: list[tuple[str | None, int]] = []
    size = 0
    for event in yaml.parse(text, _Loader):
        if isinstance(event, yaml.CollectionStartEvent):
            open_nodes.append((event.anchor, size))
            size += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = open_nodes.pop()
            sizes[anchor] = size - start
        elif isinstance(event, yaml.ScalarEvent):
            sizes[event.anchor] = len(event.value) + 1
            size += sizes[event.anchor]
        elif isinstance(event, yaml.AliasEvent):
            size += sizes.get(event.anchor, 0)
        if len(open_nodes) > MAX_DEPTH:
            raise LogError(f"nested deeper than the limit of {MAX_DEPTH} levels")
        if size > 100 * len(text):
            raise LogError("its aliases expand the file more than 100-fold")
