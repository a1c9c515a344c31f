"""Finds the old text that an edit keeps whatever its chance of being needed.

That is what the user said through a tool, standing instructions, open to-do items, and the flags, statuses and
warnings of a result that cannot be had again.
"""

import re
from collections.abc import Iterator

from cacheplan.planner.request.history import Findings, History
from cacheplan.planner.state.quotations import Position
from cacheplan.planner.value.file_contents import shows_file_contents
from cacheplan.planner.value.flags import flags_in
from cacheplan.planner.value.passages import arguments_of, quotable
from cacheplan.planner.value.todos import open_todos
from cacheplan.providers.blocks import Block

_INSTRUCTIONS_FILE = re.compile(r"\b(?:AGENTS|CLAUDE|GEMINI|SKILL|CONVENTIONS|copilot-instructions)\.md\b|\.\w+rules\b")
_USER_SPEAKS = re.compile(r"ser (?:said|sent the following|has answered|provided the following)[^<]{0,4000}")
_COMMAND_KEYS = ("command", "commands", "cmd", "script", "chars")


def essentials(history: History, end: int, recalls: bool) -> Iterator[Position]:
    """By block, among those before `end`, which have their `findings`.

    With `recalls`, a result can be had again whatever its tool.
    """
    blocks, callers = history.blocks, history.callers
    for index in {index for todo in open_todos(blocks) for index in todo.places if index < end}:
        yield index, 0, len(quotable(blocks[index]))
    found = [(index, one) for index, one in enumerate(history.findings[:end]) if one]
    latest = _latest_by_call(history) if found else {}
    for index, one in found:
        is_latest = (call := callers[index]) is None or latest[call.tool, call.text] == index
        if is_latest and one.is_instructions:
            yield index, 0, len(blocks[index].text)
        yield from ((index, *span) for span in one.users_words)
        # A command that was run again has a newer outcome.
        if not recalls and (is_latest or not one.is_command):
            yield from ((index, *span) for span in one.flags)


def findings_in(history: History, index: int) -> Findings | None:
    """None for a block with nothing essential."""
    block, call = history.blocks[index], history.callers[index]
    if block.is_data:
        found = Findings(tuple(flags_in(block.text, from_command=True)))
    elif call is None:
        return None
    else:
        is_command = _is_command(call)
        flags = () if is_repeatable(call, history) else tuple(flags_in(block.text, is_command))
        users_words = tuple(said.span() for said in _USER_SPEAKS.finditer(block.text))
        found = Findings(flags, users_words, _reads_instructions(call), is_command)
    return found if found.flags or found.users_words or found.is_instructions else None


def _is_command(call: Block) -> bool:
    return any(key.rpartition(".")[2] in _COMMAND_KEYS for key, _ in arguments_of(call))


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
    """A result that only says "unchanged" stands for the one that it points at."""
    return {(call.tool, call.text): history.referents.get(at, at) for at, call in enumerate(history.callers) if call}
