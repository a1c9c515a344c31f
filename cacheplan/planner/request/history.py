"""The caller's raw history as blocks, with running hashes and sums that make any range cost O(1) to size."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from hashlib import sha256
from typing import NamedTuple

from cacheplan.planner.request.machine_text import is_command_output, is_data_notice
from cacheplan.planner.settings import Settings
from cacheplan.planner.state.spelled import NOTHING_SPELLED
from cacheplan.planner.value.passages import Span
from cacheplan.planner.value.scan import Scan
from cacheplan.providers.blocks import Block, Kind, Link

STUB_LABEL_TOKENS = 30
PLACEHOLDER_TOKENS = 25
_MIN_STUBBED_TOKENS, _MIN_STUB_TOKENS, _MAX_STUB_TOKENS = 400, 90, 1000
_REFERENCE = re.compile(r"(?i)unchanged|not changed|see (above|earlier|previous)|same as|already (read|shown)")
_LEAST_SUBJECT_TOKENS = 5000
_MAX_REFERENCE_CHARS, _MIN_DATA_TOKENS = 400, 100
_QUESTION_TOOL = re.compile(
    r"(?i)(?<![a-z])(?:ask|request|get|prompt)[_-]?(?:for[_-]?|the[_-]?)?"
    r"(?:user(?:[_-]?(?:question|input|choice|approval|confirmation)s?)?|human\w*|follow[_-]?up\w*|clarif\w*)$"
    r"(?<!get_user)(?<!getuser)(?<!get-user)|^(?:ask|ask_?questions?|questions?|clarify|human)$"
    r"|(?<![a-z])(?:ask|request|human|user)[_-]?(?:for[_-]?)?(?:approval|confirmation|input|feedback|review)$"
)
_USER, _RESULT, _THINKING, _CALL = Kind.USER, Kind.RESULT, Kind.THINKING, Kind.CALL


class Sums(NamedTuple):
    """Running totals over the blocks before a position."""

    gain: float = 0.0
    """Tokens that stubs would remove."""
    repeatable_gain: float = 0.0
    large_calls: float = 0.0
    """Tokens of the calls that are worth dropping with their turns."""
    copied: float = 0.0
    """Tokens that a summary keeps verbatim."""
    thinking: float = 0.0
    media_bytes: int = 0
    images: int = 0
    pages: int = 0
    large_images: int = 0
    links: int = 0
    """Every `Link` flag so far."""


class Findings(NamedTuple):
    """What one result holds that an edit may have to keep."""

    flags: tuple[Span, ...]
    users_words: tuple[Span, ...] = ()
    is_instructions: bool = False
    is_command: bool = False


class History:
    """A conversation's blocks, which never change. A position counts the blocks before it."""

    __slots__ = (
        "blocks",
        "callers",
        "chain",
        "cuts",
        "ends",
        "fault",
        "findings",
        "opaque",
        "open_calls",
        "referents",
        "scan_bytes",
        "scans",
        "settings",
        "spelled",
        "sums",
        "turn_ends",
        "turns",
    )

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.blocks: list[Block] = []
        self.callers: list[Block | None] = []
        """For each result, its call."""
        self.scans: dict[int, Scan] = {}
        self.findings: list[Findings | None] = []
        """Both are by block, and are filled in only when an edit is in sight. They are replaced, never changed."""
        self.scan_bytes = 0
        self.spelled = NOTHING_SPELLED
        """The texts of the last layout that was sent."""
        self.chain = [""]
        self.ends = [0.0]
        self.sums = [Sums()]
        self.turns: list[int] = []
        """Where each model turn starts, which is where an earlier request ended."""
        self.turn_ends: list[int] = []
        self.cuts: list[int] = []
        """The turns that no call is open across."""
        self.open_calls: dict[str, Block] = {}
        self.referents: dict[int, int] = {}
        """A result that only says "unchanged", and the earlier result that it points at."""
        self.opaque: int | None = None
        """The first block that stands for content we cannot see. Such a history is never edited."""
        self.fault: tuple[int, Block, str] | None = None
        """Where a call and its result were first found unpaired, the block to blame, and how."""

    def extended(self, blocks: Sequence[Block], keep: int | None = None, strict_order: bool = False) -> "History":
        """The first `keep` blocks (default: all), then `blocks`. With `strict_order`, results must come first."""
        new, start = History(self.settings), len(self.blocks)
        if keep is not None and keep < start:
            # Nothing is open at a cut, so the state there is known and only the rest has to be read again.
            start = self.cut_before(keep - 1)
            blocks = [*self.blocks[start:keep], *blocks]
            new.referents = {at: referent for at, referent in self.referents.items() if at < start}
            new.opaque = self.opaque if self.opaque is not None and self.opaque < start else None
            new.fault = self.fault if self.fault and self.fault[0] < start else None
            new.scans = {index: scan for index, scan in self.scans.items() if index < start}
            new.findings = self.findings[:start]
        else:
            new.referents, new.opaque, new.fault = self.referents, self.opaque, self.fault
            new.open_calls, new.scans, new.findings = dict(self.open_calls), self.scans, self.findings
        new.blocks, new.callers = self.blocks[:start], self.callers[:start]
        new.scan_bytes, new.spelled = self.scan_bytes, self.spelled
        new.chain, new.ends, new.sums = self.chain[: start + 1], self.ends[: start + 1], self.sums[: start + 1]
        turns = bisect_left(self.turns, start)
        new.turns, new.turn_ends = self.turns[:turns], self.turn_ends[:turns]
        new.cuts = self.cuts[: bisect_left(self.cuts, start)]
        for block in blocks:
            new._append(block, strict_order)
        return new

    def cut_before(self, position: int) -> int:
        """The last cut at or before `position`, or 0."""
        found = bisect_right(self.cuts, position)
        return self.cuts[found - 1] if found else 0

    def is_pinned(self, index: int) -> bool:
        """The answers to a question tool are the user's own words, and mean nothing without the question."""
        block, caller = self.blocks[index], self.callers[index]
        if tool := (caller or block).tool:
            return block.pinned or _asks_user(tool) or (caller is not None and tool in self.settings.pinned_tools)
        # A document that a conversation opens with is what all its later questions are about.
        is_subject = block.is_data and block.tokens >= _LEAST_SUBJECT_TOKENS and not bisect_right(self.turns, index)
        return block.pinned or is_subject

    def is_copied(self, index: int) -> bool:
        return self.sums[index + 1].copied > self.sums[index].copied

    def is_shortenable(self, index: int) -> bool:
        """Whether it is a result or a call that is large enough to be worth an edit."""
        before, after = self.sums[index], self.sums[index + 1]
        return after.gain > before.gain or after.large_calls > before.large_calls

    def stub_tokens(self, tokens: float) -> float:
        """What a stub may spend on content, beside its label."""
        return min(max(tokens * self.settings.stub_share, _MIN_STUB_TOKENS), _MAX_STUB_TOKENS)

    def unanswered(self) -> Block | None:
        """A call of the caller's own tools that has no result."""
        return next((call for call in self.open_calls.values() if call.kind == _CALL and not call.unfinished), None)

    @property
    def may_append(self) -> bool:
        """Whether text of ours may follow. Not a model's turn, nor results that the server's own tool waits for."""
        if not self.blocks or (last := self.blocks[-1]).kind.from_model:
            return False
        waits = any(call.kind == Kind.ASSISTANT for call in self.open_calls.values())
        return last.kind != _RESULT or not (waits or last.links & Link.BY_PROGRAM)

    @property
    def is_reconfigured(self) -> bool:
        """Whether the tools or the output format may differ from what the request's parameters say."""
        return bool(self.sums[-1].links & Link.CONFIGURES)

    @property
    def allows_native_edits(self) -> bool:
        """The provider's own edits leave no place for what ours carry and repair."""
        return not self.sums[-1].links & (Link.CARRIED | Link.LATEST_CARRIED | Link.CITABLE)

    def _append(self, block: Block, strict_order: bool) -> None:
        index, kind = len(self.blocks), block.kind
        gain, repeatable, calls, copied, thinking, media, images, pages, large, links = self.sums[-1]
        if kind > _RESULT:
            if not self.turn_ends or self.turn_ends[-1] != index:
                self._start_turn(index, kind)
            self.turn_ends[-1] = index + 1
        elif kind == _USER and strict_order and self.open_calls and (call := self.unanswered()):
            self._blame(block, f"the result of call {call.call_id!r} must come before this")
        if block.answers and block.call_id not in self.open_calls:
            named = (call_id for call_id, call in self.open_calls.items() if call.tool == block.answers)
            block = replace(block, call_id=next(named, block.call_id))
        caller = self._pair(block) if block.call_id else None
        if (own := block.links) or (caller and caller.links):
            if (own | (caller.links if caller else 0)) & Link.BY_PROGRAM:
                block = _unseen(block)
            links |= own
        self.blocks.append(block)
        self.callers.append(caller)
        tokens = block.tokens
        thinking += block.reasoning_tokens
        if kind == _THINKING:
            thinking += tokens
        elif own and own & (Link.CARRIED | Link.LATEST_CARRIED):
            copied += tokens if own & Link.CARRIED else 0
        elif (kind < _RESULT and not self._is_data(index)) or self.is_pinned(index):
            copied += tokens
        elif kind == _CALL and tokens >= _MIN_STUBBED_TOKENS:
            calls += tokens
        elif kind == _RESULT and block.replaceable:
            if tokens >= _MIN_STUBBED_TOKENS:
                saved = tokens - self.stub_tokens(tokens) - STUB_LABEL_TOKENS
                gain += saved
                repeatable += saved if caller and self.settings.repeatable_tools.search(caller.tool) else 0
            elif caller and len(block.text) < _MAX_REFERENCE_CHARS and _REFERENCE.search(block.text):
                self._find_referent(index, caller)
        if block.tool and kind != _CALL and self.opaque is None:
            self.opaque = index
        attached = media + block.media_bytes, images + block.images, pages + block.pages, large + block.large_images
        self.sums.append(Sums(gain, repeatable, calls, copied, thinking, *attached, links))
        # Placeholders are counted from the start, so that no stub is credited with saving them.
        self.ends.append(self.ends[-1] + tokens + block.placeholders * PLACEHOLDER_TOKENS)
        self.chain.append(sha256(self.chain[-1].encode() + block.digest).hexdigest()[:32])

    def _is_data(self, index: int) -> bool:
        """Whether a block in the user's role is a command's output, or a large notice with none of the user's words."""
        block, before = self.blocks[index], self.blocks[index - 1]
        if block.kind != _USER or block.links or block.media_bytes or not self.turns:
            return False
        is_output = before.kind == Kind.ASSISTANT and is_command_output(block.text, before.text)
        return is_output or (block.tokens >= _MIN_DATA_TOKENS and is_data_notice(block.text))

    def _start_turn(self, index: int, kind: Kind) -> None:
        # What follows a server's item in the same reply is refused without the reasoning that came before that item.
        continues = (
            self.sums[-1].links
            and self.sums[-1].thinking
            and kind != _THINKING
            and all(block.links & Link.MID_REPLY for block in self.blocks[max(self.turn_ends[-1:], default=0) :])
        )
        self.turns.append(index)
        self.turn_ends.append(index)
        if self.open_calls:
            if call := self.unanswered():
                self._blame(call, f"call {call.call_id!r} has no result")
            self.open_calls = {key: call for key, call in self.open_calls.items() if call.unfinished}
        if not self.open_calls and index and not continues:
            self.cuts.append(index)

    def _pair(self, block: Block) -> Block | None:
        caller = self.open_calls.pop(block.call_id, None)
        if block.kind == _CALL or block.unfinished:
            self.open_calls[block.call_id] = block
        if block.kind != _RESULT:
            return None
        if caller is None and block.replaceable:
            self._blame(block, f"no open call has the id {block.call_id!r}")
        return caller

    def _blame(self, block: Block, problem: str) -> None:
        self.fault = self.fault or (len(self.blocks), block, problem)

    def _find_referent(self, index: int, caller: Block) -> None:
        for earlier in range(index - 1, max(index - 5000, -1), -1):
            other = self.callers[earlier]
            if other is not None and other.text == caller.text and other.tool == caller.tool:
                referent = self.referents.get(earlier, earlier)
                if len(self.blocks[referent].text) >= _MAX_REFERENCE_CHARS:
                    self.referents = {**self.referents, index: referent}
                return


@lru_cache(maxsize=1024)
def _asks_user(tool: str) -> bool:
    return bool(_QUESTION_TOOL.search(tool))


def _unseen(block: Block) -> Block:
    """A block that only the model's code reads. It takes room in the request's body, but none in the window."""
    size, links = block.media_bytes + len(block.text), block.links | Link.BY_PROGRAM
    return replace(
        block, text="", tokens=0.0, markable=False, replaceable=False, media_bytes=size, images=0, pages=0, links=links
    )
