"""Threads whole requests, in any mix, into the conversations that they belong to."""

from collections import Counter
from collections.abc import Hashable
from dataclasses import replace
from itertools import accumulate, product
from typing import Any

from cacheplan.providers.blocks import Block, Kind
from cacheplan.providers.plain import digest_of
from cacheplan.simulations.readers.conversation import Conversation
from cacheplan.simulations.readers.fields import text
from cacheplan.simulations.readers.messages import Exchange, record_bill
from cacheplan.simulations.readers.request_blocks import RequestBlocks, as_written
from cacheplan.simulations.readers.sizing import UnsizedCall
from cacheplan.simulations.trace import Trace

_DISTINCTIVE_CHARS = 80
"""A shorter reply may well occur in two conversations."""


class Threads:
    """Sorts a file's requests into conversations, by their ids or their content."""

    def __init__(self, name: str, format: str) -> None:
        self._name, self._format = name, format
        self._blocks = RequestBlocks()
        self._conversations: list[tuple[Conversation, str]] = []
        self._named: dict[str, Conversation] = {}
        self._sessions: Counter[str] = Counter()
        self._steps: dict[tuple[str, str, Hashable], tuple[Conversation, UnsizedCall]] = {}

    def add(self, exchange: Exchange, label: str = "", session: str = "") -> None:
        """`label` is a conversation's id. A `session` may hold unrelated calls, so it only settles doubts."""
        request, reply = exchange.request, exchange.reply
        head, history = self._blocks.read(request, exchange.api)
        # The head is left out, so that a change to the system text or tools does not end a conversation.
        chain = list(accumulate((block.digest for block in history), lambda a, b: digest_of(a + b), initial=b""))
        end = next((i for i in range(len(history), 0, -1) if history[i - 1].kind.from_model), 0)
        start = next((i for i in range(end, 0, -1) if not history[i - 1].kind.from_model), 0)
        previous = text(request.get("previous_response_id"))
        keys: list[tuple[str, Any]] = [("response", previous)] if previous else []
        keys += _keys(chain[start], history[start - 1 : start], history[start:end]) if end else []
        keys += [("history", link) for link in reversed(chain[1:start])]
        scopes = dict.fromkeys([session, ""])
        found = next(filter(None, (self._steps.get((label, scope, key)) for scope in scopes for key in keys)), None)
        if found is None and end and (named := self._named.get(label)) and named.last:
            found = named, named.last
        conversation, parent = found or (self._conversation(label, session, head, exchange.api), None)
        if parent and not parent.call.reply:
            parent.call.reply = _copies(history[start:end])
        # The conversation copies the blocks that a call adds.
        step = conversation.add(parent, exchange.time, exchange.model, history[end:] if parent else history, reply)
        step.call.request = _sharing(request, parent.call.request) if parent and parent.call.request else request
        step.call.project, step.call.user = exchange.project, exchange.user
        record_bill(step, exchange.id, exchange.receipt, exchange.reasoning_tokens)
        for scope, key in product(scopes, [("response", exchange.id), *_keys(chain[-1], history[-1:], reply)]):
            self._steps[label, scope, key] = conversation, step

    def traces(self) -> list[Trace]:
        traces = [conversation.trace() for conversation, _ in self._conversations]
        for trace, (_, api) in zip(traces, self._conversations, strict=True):
            trace.api = api
        return traces

    def _conversation(self, label: str, session: str, head: list[Block], api: str) -> Conversation:
        if label in self._named:
            return self._named[label]
        self._sessions[session] += 1
        name = label or session or str(len(self._conversations) + 1)
        if session and not label and self._sessions[session] > 1:
            name += f"#{self._sessions[session]}"
        conversation = Conversation(f"{self._name}:{name}", self._format, _copies(head))
        self._conversations.append((conversation, api))
        if label:
            self._named[label] = conversation
        return conversation


def _copies(blocks: list[Block]) -> list[Block]:
    """To be resized in place."""
    return [replace(block) for block in blocks]


def _keys(history: bytes, last_input: list[Block], reply: list[Block]) -> list[tuple[str, Any]]:
    """What a later request may still hold of a call, the surest sign first."""
    said = "".join(block.call_id or block.text.strip() for block in reply if block.kind != Kind.THINKING)
    keys: list[tuple[str, Any]] = [("whole", (history, said))]
    if said:
        keys += [("turn", (block.digest, said)) for block in last_input]
    if len(said) >= _DISTINCTIVE_CHARS or any(block.kind == Kind.CALL for block in reply):
        keys.append(("reply", said))
    return [*keys, ("history", history)]


def _sharing(request: dict[str, Any], earlier: dict[str, Any]) -> dict[str, Any]:
    """An equal request that reuses the objects of the one before. Each repeats the history, which is then held once."""

    def reused(new: Any, old: Any) -> Any:
        return old if as_written(new) == as_written(old) else new

    def shared(new: Any, old: Any) -> Any:
        if isinstance(new, list) and isinstance(old, list):
            return [*map(reused, new, old), *new[len(old) :]]
        return reused(new, old)

    return {key: shared(value, earlier.get(key)) for key, value in request.items()}
