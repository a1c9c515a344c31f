"""Finds the old text that an edit keeps whatever its chance of being needed.

That is what the user said through a tool, standing instructions, open to-do items, and the flags, statuses and
warnings of a result that cannot be had again.
"""

import re
from collections.abc import Iterator

from cacheplan.planner.request.history import History
from cacheplan.planner.state.quotations import Position
from cacheplan.planner.value.file_contents import shows_file_contents
from cacheplan.planner.value.passages import Span, arguments_of, quotable
from cacheplan.planner.value.todos import open_todos
from cacheplan.providers.blocks import Block, Kind

_INSTRUCTIONS_FILE = re.compile(r"\b(?:AGENTS|CLAUDE|GEMINI|SKILL|CONVENTIONS|copilot-instructions)\.md\b|\.\w+rules\b")
_USER_SPEAKS = re.compile(r"ser (?:said|sent the following|has answered|provided the following)[^<]{0,4000}")
_FLAG = re.compile(
    r"""(?ix) ["'\w] ["']? \ ? [:=] \ ? (?:true|false|"?yes|"?no) \b
    | (?:status|state|outcome|flags?|notes?|alerts?|notice) ["']? \ ? [:=]
    | \b (?:warn(?:ing)?s?|caution|do\ not|don't|must\ not|never) \b
    | \b (?:error|failed|denied|rejected) ["']? : | (?-i: \b (?:ERROR|FAILED|DENIED|REJECTED|PENDING) \b )"""
)
# A command prints code and logs, where such words are everywhere, so only a line that starts with one counts.
_COMMAND_FLAG = re.compile(r"(?im)^\W{0,4}(?:warning|error|fatal|caution|(?:process )?exit(?:ed with)? code:? [1-9]).*")
_RECORD_CHARS = 2000
_COMMAND_KEYS = ("command", "commands", "cmd", "script", "chars")


def essentials(history: History, end: int, recalls: bool) -> Iterator[Position]:
    """By block, among those before `end`. With `recalls`, a result can be had again whatever its tool."""
    blocks, latest = history.blocks, _latest_by_call(history)
    for index in {index for todo in open_todos(blocks) for index in todo.places if index < end}:
        yield index, 0, len(quotable(blocks[index]))
    for index, (block, call) in enumerate(zip(blocks[:end], history.callers, strict=False)):
        if call is None or block.kind != Kind.RESULT:
            continue
        is_latest = latest[call.tool, call.text] == index
        if is_latest and _reads_instructions(call):
            yield index, 0, len(block.text)
        yield from ((index, *found.span()) for found in _USER_SPEAKS.finditer(block.text))
        if not (recalls or is_repeatable(call, history)):
            yield from ((index, *span) for span in _flags(block.text, call, is_latest))


def _flags(result: str, call: Block, is_latest: bool) -> Iterator[Span]:
    """Each with the start of its record and of the result, which say what it is about."""
    if any(key in _COMMAND_KEYS for key, _ in arguments_of(call)):
        # A command that was run again has a newer outcome.
        yield from (found.span() for found in _COMMAND_FLAG.finditer(result) if is_latest)
        return
    for found in _FLAG.finditer(result):
        record = result.rfind("{", max(found.start() - _RECORD_CHARS, 0), found.start())
        yield from ((0, 1), (found.start(), found.end() + 1), *[(record, record + 8)] * (record >= 0))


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
