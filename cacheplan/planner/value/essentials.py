"""Finds the old text that an edit keeps whatever its chance of being needed.

That is what the user said through a tool, standing instructions, open to-do items, and the flags, statuses and
warnings of a result that cannot be had again.
"""

import re
from collections.abc import Iterator

from cacheplan.planner.request.history import History
from cacheplan.planner.state.quotations import Position
from cacheplan.planner.value.file_contents import shows_file_contents
from cacheplan.planner.value.passages import arguments_of, quotable
from cacheplan.providers.blocks import Block, Kind

_TODO_TOOL = re.compile(r"(?i)to_?do|plan|task|checklist")
_OPEN = re.compile(r'(?i)"(?:status|state)": ?"(?:pending|in.?progress|open|todo|not.?started|blocked)"|\[ \] ')
_CLOSED = re.compile(r'(?i)"(?:status|state)": ?"(?:completed?|done|deleted|cancell?ed)"')
_ADDS_ITEM = re.compile(r"(?i)(?:create|add)_?(?:task|to_?do)|(?:task|to_?do)_?(?:create|add)")
_INSTRUCTIONS_FILE = re.compile(r"\b(?:AGENTS|CLAUDE|GEMINI|SKILL|CONVENTIONS|copilot-instructions)\.md\b|\.\w+rules\b")
_USER_SPEAKS = re.compile(r"[Uu]ser (?:said|sent the following|has answered|provided the following)[^<]{0,4000}")
_FLAG = re.compile(
    r"""(?ix) ["'\w] ["']? \ ? [:=] \ ? (?:true|false|"?yes|"?no) \b
    | (?:status|state|outcome|flags?|notes?|alerts?|notice) ["']? \ ? [:=]
    | \b (?:warn(?:ing)?s?|caution|do\ not|don't|must\ not|never|errors?|failed|denied|rejected|pending) \b"""
)
# A command prints code and logs, where such words are everywhere, so only a line that starts with one counts.
_COMMAND_FLAG = re.compile(r"(?im)^\W{0,4}(?:warning|error|fatal|caution|(?:process )?exit(?:ed with)? code:? [1-9]).*")
_COMMAND_KEYS = ("command", "commands", "cmd", "script", "chars")


def essentials(history: History, end: int, recalls: bool) -> Iterator[Position]:
    """By block, among those before `end`. With `recalls`, a result can be had again whatever its tool."""
    blocks, latest = history.blocks, _latest_by_call(history)
    for index in _open_items(history):
        if index < end:
            yield index, 0, len(quotable(blocks[index]))
    for index, (block, call) in enumerate(zip(blocks[:end], history.callers, strict=False)):
        if call is None or block.kind != Kind.RESULT:
            continue
        is_latest = latest[call.tool, call.text] == index
        if is_latest and _reads_instructions(call):
            yield index, 0, len(block.text)
        elif "ser s" in block.text or "ser has a" in block.text or "ser provided" in block.text:
            yield from ((index, *found.span()) for found in _USER_SPEAKS.finditer(block.text))
        if not (recalls or is_repeatable(call, history)):
            is_command = any(key in _COMMAND_KEYS for key, _ in arguments_of(call))
            if is_latest or not is_command:
                yield from (
                    (index, *found.span()) for found in (_COMMAND_FLAG if is_command else _FLAG).finditer(block.text)
                )


def is_repeatable(call: Block, history: History) -> bool:
    """Whether the agent can safely make a call again to see its result."""
    return bool(history.settings.repeatable_tools.search(call.tool))


def _reads_instructions(call: Block) -> bool:
    return (
        len(call.text) < 300
        and bool(_INSTRUCTIONS_FILE.search(call.text))
        and shows_file_contents(call.tool, call.text)
    )


def _latest_by_call(history: History) -> dict[tuple[str, str], int]:
    return {(call.tool, call.text): index for index, call in enumerate(history.callers) if call}


def _open_items(history: History) -> list[int]:
    """The blocks that hold the latest to-do list, and those that added an item which no later call has closed."""
    listed: list[int] = []
    added: dict[str, tuple[int, ...]] = {}
    place_of = {}
    for index, (block, call) in enumerate(zip(history.blocks, history.callers, strict=True)):
        if not _TODO_TOOL.search(tool := (call or block).tool):
            continue
        place_of[id(block)], opens, closes = index, len(_OPEN.findall(block.text)), len(_CLOSED.findall(block.text))
        ids = [] if call else [value for key, value in arguments_of(block) if key.lower().endswith("id")]
        if _ADDS_ITEM.search(tool):
            if call:
                added[block.text] = place_of[id(call)], index
        elif len(ids) == 1 and opens + closes == 1:
            named = re.compile(rf'(?:#|(?i:id)"?:? ?"?){re.escape(ids[0])}\b')
            added = {result: places for result, places in added.items() if not (closes and named.search(result))}
        elif opens + closes > bool(call):  # a result with one status is about something else
            listed = [index] if opens else []
    return [*listed, *(index for places in added.values() for index in places)]
