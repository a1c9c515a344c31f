"""Reads an agent's to-do list from its calls, by the list's shape and not by one agent's names."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import orjson

from cacheplan.providers.blocks import Block, Kind

_OPEN = re.compile(r"pending|open|to.?do|not.?started|in.?progress|doing|active|blocked|waiting", re.IGNORECASE)
_CLOSED = re.compile(r"completed?|done|finished|closed|cancell?ed|skipped|deleted", re.IGNORECASE)
_TICKED_KEY = re.compile(r"(?:is_?)?(?:done|completed?|checked|finished)", re.IGNORECASE)
_ID_KEY = re.compile(r"(?:^|_)id$|Id$")
_ABOUT_TASKS = re.compile(r"to_?do|task|plan|step|checklist", re.IGNORECASE)
_ADDS_ONE = re.compile(r"(?=.*(?:to_?do|task))(?=.*(?:create|add))", re.IGNORECASE)
_NOT_WORDING = re.compile(r"active_?form|priority", re.IGNORECASE)
_CHECKBOX = re.compile(r"\s*(?:[-*] |\d+\. )?\[(.)\] +(.+)")
_NEW_ID = re.compile(r"(?:#|\bid\W{1,4})([\w-]+)", re.IGNORECASE)


class Todo(NamedTuple):
    """One item of a to-do list."""

    status: str
    wording: list[str]
    id: str = ""
    places: tuple[int, ...] = ()
    """The indexes of the blocks that give its wording and its id."""


def open_todos(blocks: Sequence[Block]) -> list[Todo]:
    """The unfinished items of each tool's latest list, whether it is written whole or an item a call."""
    lists: dict[str, dict[object, Todo]] = {}
    one_by_one = lists.setdefault("", {})
    added: dict[str, Todo] = {}
    for index, block in enumerate(blocks):
        if block.kind == Kind.RESULT and block.call_id in added:
            named = _NEW_ID.search(block.text)
            new = added.pop(block.call_id)
            one_by_one[named[1] if named else block.call_id] = new._replace(places=(*new.places, index))
        if block.kind != Kind.CALL or not (arguments := _arguments(block)):
            continue
        if (whole := next(_lists(arguments, block.tool), None)) is not None:
            items = lists[block.tool] = lists.get(block.tool, {}) if arguments.get("merge") is True else {}
            for item in whole:
                key = item.id or object()
                worded = item._replace(places=(index,)) if item.wording else items.get(key, item)
                items[key] = worded._replace(status=item.status)
        elif _ADDS_ONE.match(block.tool):
            added[block.call_id] = Todo("pending", _item(arguments).wording, places=(index,))
        elif _is_about_tasks(block.tool) and (change := _item(arguments)).status:
            for items in lists.values():
                if change.id in items:
                    items[change.id] = items[change.id]._replace(status=change.status)
    todos = (item for items in lists.values() for item in items.values())
    return [item for item in todos if item.wording and not _CLOSED.fullmatch(item.status)]


def _arguments(call: Block) -> dict[str, Any]:
    """Empty for the many calls that plainly have no list, no checkbox and no item."""
    if "[" not in call.text and not _is_about_tasks(call.tool):
        return {}
    try:
        arguments = orjson.loads(call.text)
    except orjson.JSONDecodeError:  # Free-form tools take plain text.
        return {}
    return arguments if isinstance(arguments, dict) else {}


@lru_cache(maxsize=1024)
def _is_about_tasks(tool: str) -> bool:
    return bool(_ABOUT_TASKS.search(tool))


def _lists(arguments: dict[str, Any], tool: str) -> Iterator[list[Todo]]:
    for key, value in arguments.items():
        if isinstance(value, dict):
            yield from _lists(value, f"{tool} {key}")
        elif isinstance(value, str) and _CHECKBOX.match(value) and _ABOUT_TASKS.search(f"{tool} {key}"):
            boxes = filter(None, map(_CHECKBOX.match, value.splitlines()))
            yield [Todo("done" if box[1] in "xX" else "open", [box[2]]) for box in boxes]
        elif isinstance(value, list) and all(isinstance(each, dict) for each in value):
            items = [_item(each) for each in value]
            # Orders and tickets have a status too, but are seldom worded as sentences.
            worded = items and all(" " in "".join(item.wording) for item in items)
            named = _ABOUT_TASKS.search(f"{tool} {key}" if items else key)
            if all(item.status for item in items) and (worded or named):
                yield items


def _item(fields: dict[str, Any]) -> Todo:
    status, wording, identifier = "", [], ""
    for key, value in fields.items():
        if _ID_KEY.search(key):
            identifier = str(value)
        elif isinstance(value, bool) and _TICKED_KEY.fullmatch(key):
            status = "done" if value else "open"
        elif isinstance(value, str) and (_OPEN.fullmatch(value) or _CLOSED.fullmatch(value)):
            status = value
        elif isinstance(value, str) and value.strip() and not _NOT_WORDING.fullmatch(key):
            wording.append(value)
    return Todo(status, wording, identifier)
