"""Codex's rollouts: prompt items in order, with a `token_count` event for each call."""

from typing import Any, NamedTuple

from cacheplan.cost_models.models import Usage
from cacheplan.cost_models.terms import Terms
from cacheplan.providers.blocks import Block, Kind
from cacheplan.providers.usage import Pass, Receipt, terms_of
from cacheplan.simulations.readers.content import as_text, logged
from cacheplan.simulations.readers.conversation import Conversation
from cacheplan.simulations.readers.fields import count, moment, text, usage_of
from cacheplan.simulations.readers.formats import Reader
from cacheplan.simulations.readers.sizing import UnsizedCall
from cacheplan.simulations.trace import LoggedCall, Trace

_ROWS = ("session_meta", "turn_context", "response_item", "event_msg", "compacted")
_FORK_COPY_SECONDS = 2.0
"""A fork starts with a copy of its parent's rows, dated within this time of its first row."""
_SPEAKERS = {"user": Kind.USER, "assistant": Kind.ASSISTANT, "developer": Kind.SYSTEM, "system": Kind.SYSTEM}


class _Response(NamedTuple):
    """What a `token_usage_record` says was billed, with the call whose reply was being read, if any."""

    usage: Usage
    id: str
    time: float | None
    model: str
    step: UnsizedCall | None


class Codex(Reader):
    """Reads a Codex rollout."""

    format = "codex"

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._conversation = Conversation(name, self.format)
        self._session = self._model = self._summary = ""
        self._terms = Terms()
        self._copy_ends: float | None = None
        self._totals: set[Usage] = set()
        self._total = Usage()
        self._parent: UnsizedCall | None = None
        self._turn_starts: list[UnsizedCall | None] = []
        self._open: UnsizedCall | None = None
        """The call whose reply is being read."""
        self._inputs: list[Block] = []
        self._time: float | None = None
        self._compacted = False
        self._early: tuple[Usage, str] | None = None
        """A usage that came with no reply open: older versions log it ahead of the reply."""
        self._uncounted: _Response | None = None
        """The latest response, until a `token_count` repeats it. None does for a compaction or an interrupted turn."""
        self._counted = Usage()
        self._previous: Any = None

    @staticmethod
    def recognises(record: Any) -> bool:
        return isinstance(record, dict) and record.get("type") in _ROWS and "payload" in record

    def add(self, record: Any) -> None:
        kind, payload, time = record["type"], record["payload"], moment(record.get("timestamp"))
        if record == self._previous:
            return
        self._previous = record
        if self._copy_ends is not None and time is not None and time > self._copy_ends:
            self._copy_ends = None
        if kind == "response_item":
            self._item(payload, time)
        elif kind == "event_msg":
            self._event(payload, time)
        elif kind == "turn_context":
            self._model = text(payload.get("model")) or self._model
            self._terms = self._terms.updated(terms_of(payload))
            self._conversation.project = self._conversation.project or text(payload.get("cwd"))
        elif kind == "session_meta":
            self._start(payload, time)
        elif kind == "compacted":
            self._end_turn()
            self._compacted, self._summary, self._time = bool(self._parent), text(payload.get("message")), time
        elif kind == "token_usage_record":
            self._record(payload, time)
        elif kind != "world_state":
            raise ValueError(f"unknown type {kind!r}")

    def traces(self) -> list[Trace]:
        self._end_turn()
        self._bill_uncounted()
        return [self._conversation.trace()]

    def _start(self, meta: dict[str, Any], time: float | None) -> None:
        if self._session:
            return
        self._session, self._conversation.project = text(meta.get("id")), text(meta.get("cwd"))
        if instructions := (meta.get("base_instructions") or {}).get("text"):
            self._conversation.head.append(logged(Kind.SYSTEM, instructions))
        if meta.get("forked_from_id") and time is not None:
            self._copy_ends = time + _FORK_COPY_SECONDS

    def _item(self, item: dict[str, Any], time: float | None) -> None:
        block = _block(item)
        if block is None:
            return
        if not block.kind.from_model:
            if block.kind == Kind.USER:
                self._end_turn()
            opening = block.kind == Kind.SYSTEM and not self._inputs and not self._conversation.steps
            (self._conversation.head if opening else self._inputs).append(block)
            self._time = time
        elif self._copy_ends is not None:
            # What a fork inherits is sized as part of its head.
            self._inputs = []
        elif self._open:
            self._open.call.reply.append(block)
        else:
            step = self._conversation.add(self._parent, self._time or time, self._model, self._inputs, [block])
            step.call.compacted, step.call.recorded_summary = self._compacted, self._summary
            if self._early:
                self._bill(step.call, *self._early)
            self._open = self._parent = step
            self._inputs, self._time, self._early, self._compacted, self._summary = [], None, None, False, ""

    def _event(self, event: dict[str, Any], time: float | None) -> None:
        match event.get("type"):
            case "token_count" if event.get("info"):
                self._count(event["info"], time)
            case "task_started" if text(event.get("turn_id"))[14:15] == "7" == self._session[14:15]:
                # Version 7 UUIDs sort by time, so a turn newer than the fork is the fork's own.
                if event["turn_id"] > self._session:
                    self._copy_ends = None
            case "thread_settings_applied":
                self._terms = terms_of(event.get("thread_settings"))
            case "user_message":
                self._turn_starts.append(self._parent)
            case "thread_rolled_back":
                self._end_turn()
                for _ in range(min(count(event.get("num_turns"), "num_turns"), len(self._turn_starts))):
                    self._parent, self._inputs = self._turn_starts.pop(), []

    def _count(self, info: dict[str, Any], time: float | None) -> None:
        total = usage_of(info["total_token_usage"])
        if total in self._totals:
            return
        if last := info.get("last_token_usage"):
            usage = usage_of(last)
        else:
            usage = Usage(*(max(now - before, 0) for now, before in zip(total, self._total, strict=True)))
        self._totals.add(total)
        self._total = total
        if self._copy_ends is not None or not usage.prompt:
            return
        self._counted = usage
        if self._uncounted and _is_same_call(self._uncounted.usage, usage):
            self._uncounted = None
        id = f"{self._session or self.name}:{total.prompt}:{total.output}"
        if self._open and not self._open.call.usage:
            self._bill(self._open.call, usage, id)
            self._open = None
        else:
            self._end_turn()
            self._early, self._time = (usage, id), self._time or time

    def _record(self, record: dict[str, Any], time: float | None) -> None:
        self._bill_uncounted()
        usage, model = usage_of(record["usage"]), text(record.get("model")) or self._model
        if self._copy_ends is None and usage.prompt and not _is_same_call(usage, self._counted):
            self._uncounted = _Response(usage, text(record.get("response_id")), time, model, self._open)

    def _bill_uncounted(self) -> None:
        if self._uncounted:
            usage, id, time, model, step = self._uncounted
            if step and not step.call.usage:
                self._bill(step.call, usage, id)
            else:
                self._bill(self._conversation.add_side_call(time, model, usage, id), usage, id)
        self._uncounted = None

    def _end_turn(self) -> None:
        if self._early:
            self._bill(self._conversation.add_side_call(self._time, self._model, *self._early), *self._early)
        self._open = self._early = None

    def _bill(self, call: LoggedCall, usage: Usage, id: str) -> None:
        call.id = id
        call.bill_as(Receipt((Pass(usage),), self._terms))


def _is_same_call(one: Usage, other: Usage) -> bool:
    return (one.prompt, one.output) == (other.prompt, other.output)


def _block(item: dict[str, Any]) -> Block | None:
    kind, call_id = text(item["type"]), text(item.get("call_id"))
    if kind == "message":
        return logged(_SPEAKERS[item["role"]], item["content"])
    if kind == "reasoning":
        return logged(Kind.THINKING, "")
    if kind.endswith("_output"):
        return logged(Kind.RESULT, item.get("output", item.get("tools")), call_id=call_id)
    if not kind.endswith("_call"):
        return None
    if not call_id:
        return logged(Kind.ASSISTANT, item)
    arguments = item.get("arguments") or item.get("action") or {"input": item.get("input")}
    return logged(Kind.CALL, as_text(arguments), text(item.get("name")) or kind, call_id)
