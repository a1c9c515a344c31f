"""The rounds of one call: when the recall tool is offered, what is hidden, and what is sent or given back next."""

from collections.abc import Sequence
from functools import partial

from cacheplan.errors import MalformedRequestError
from cacheplan.integrations.guard import contained
from cacheplan.integrations.pipeline.recall.history import MOST_LOOK_UPS, CallersHistory, Outline
from cacheplan.integrations.planner import CallOptions, Planner
from cacheplan.planner.protocols import RECALL_TOOL
from cacheplan.planner.request.prompt import short_hash
from cacheplan.providers.dialect import Dialect
from cacheplan.providers.plain import Json
from cacheplan.providers.refusals import Refusal
from cacheplan.providers.replies import summed
from cacheplan.providers.role_content import take_field
from cacheplan.routines import Routine
from cacheplan.specialists.recall import recall_tool

_NO_RESULT = "No result is available for this call."
_MOST_MENDS = 8


class RecallRounds:
    """Turns the responses to one call's requests into the next request, and at last into one response."""

    def __init__(self, planner: Planner, dialect: Dialect, options: CallOptions, is_async: bool) -> None:
        self._planner, self._dialect, self.replies = planner, dialect, dialect.replies
        self._load = partial(planner.kept_rounds.load, options=options, is_async=is_async)
        self._save = partial(planner.kept_rounds.save, options=options, is_async=is_async)
        self._tenant = options.get("tenant", "")
        self.offered = False
        self.round = 0
        """How many responses have asked for a look-up and been answered."""
        self.whole: Json = {"usage": None}
        """The response for the caller, once there is no next request. Until then, only the usage so far."""
        self.shown: list[Json] = []
        """The items that the caller is given, of the rounds so far."""
        self.announced_id = ""
        """The id by which a stream has already named the response."""
        self._outline: Outline = []
        self._spent = self._mends = 0

    def first_request(self, request: Json) -> Routine[Json]:
        """With the tool and the hidden rounds of earlier calls, if recall is for this request."""
        dialect, replies = self._dialect, self.replies
        self._fields = fields = dialect.fields(request)
        if stored_id := replies.continues(fields):
            found = (yield self._load([key := _stored_key(stored_id)])).get(key)
            return replies.continued(request, found[0], dict.fromkeys(found[1], _NO_RESULT)) if found else request
        try:
            if not self._is_wanted(request):
                return request
            history = self._history = CallersHistory(dialect, request, self._planner.kept_rounds, self._tenant)
        except MalformedRequestError:  # the provider has its own words for it
            return request
        outlines = yield self._load(keys := history.keys)
        self._request, self._messages = request, history.restored([outlines.get(key) for key in keys])
        self._is_structured, self.offered = replies.is_structured(fields), True
        return self._with([])

    def mended(self, request: Json, refusal: Refusal) -> Json | None:
        """For a request that goes on from a stored response, when the record of its hidden calls is lost."""
        stored_id = self.replies.continues(self._dialect.fields(request))
        if not (stored_id and self._mends < _MOST_MENDS and (call_id := self.replies.unanswered(refusal))):
            return None
        self._mends += 1
        mended = self.replies.continued(request, stored_id, {call_id: _NO_RESULT})
        return None if mended == request else mended

    def visible(self, items: Sequence[Json], ended: bool = True) -> list[bool | None]:
        """Whether the caller is given each item of a reply. None where that depends on what is still to come."""
        read = [self.replies.read(item) for item in items]
        looks_up = any(one.tool == RECALL_TOOL for one in read)
        verdicts: list[bool | None] = []
        later: list[bool | None] = []
        for one in reversed(read):
            verdict: bool | None = one.tool != RECALL_TOOL
            if one.kind == "thinking" and self.replies.thinking_needs_next:
                verdict = True if True in later else not later if ended else None
            elif one.kind == "text" and self._is_structured and not _is_json(one.text):
                verdict = False if looks_up else ended or None  # it would spoil the JSON that follows
            verdicts.append(verdict)
            later += [verdict] * (one.kind != "thinking")
        return verdicts[::-1]

    def as_asked(self, body: Json) -> Json:
        """A response or an event, with the caller's own parameters where it repeats ours."""
        return self.replies.as_asked(body, self._fields, RECALL_TOOL)

    def after(self, response: Json, output_tokens: int) -> Routine[Json | None]:
        """The next request. If there is none, `whole` is ready, and later calls can find this one's hidden rounds."""
        self.whole = {"usage": summed(self.whole["usage"], response.get("usage"))}
        self._spent += output_tokens
        with contained("answering a look-up"):
            if response and (self._dialect.wrote_response(response) or not self._dialect.refusal_in(response)):
                return (yield from self._after(response))
        self.whole = response
        return None

    def _after(self, response: Json) -> Routine[Json | None]:
        replies = self.replies
        items = replies.items(response)
        verdicts = self.visible(items)
        shown = replies.following(self.shown, [item for item, seen in zip(items, verdicts, strict=True) if seen])
        calls = [one.id for one in map(replies.read, items) if one.tool == RECALL_TOOL]
        may_answer = bool(calls) and self._dialect.reply(response).complete and self.round < MOST_LOOK_UPS
        waits = replies.awaits_caller(shown)
        has_answered = self._is_structured and any(one.kind == "text" for one in map(replies.read, shown))
        goes_on = may_answer and not (waits or has_answered)

        # Beside calls of the caller's own, a look-up is answered in the caller's next request. Any other is dropped.
        keeps_hidden = goes_on or (may_answer and waits)
        places = ((one.kind == "thinking", len(one.text)) for one in map(replies.read, shown))
        pairs = zip(items, verdicts, strict=True)
        self._outline.append([next(places) if seen else replies.kept(it) for it, seen in pairs if seen or keeps_hidden])
        self.shown += shown
        if goes_on:
            self.round += 1
            changes = replies.next_parameters(self._fields, response, self._spent)
            request = self._with(self._history.continuation(self._outline, self.shown))
            for name in changes:
                take_field(request, name)
            return request | changes
        usage = self.whole if self.whole["usage"] else {}
        self.whole = self.as_asked(replies.joined(response, self.shown, not self.round)) | usage
        yield from self._remember(response, calls, keeps_hidden)
        return None

    def _remember(self, last: Json, open_calls: list[str], keeps_hidden: bool) -> Routine[None]:
        replies, records = self.replies, dict[str, object]()
        if self.round or keeps_hidden:
            items = replies.items(self.whole)
            for kept in (items, [item for item in items if replies.read(item).kind != "thinking"]):
                records |= {self._history.key(kept): self._outline} if kept else {}
        if stored_id := replies.stored_id(self._fields, last):
            given_id = self.announced_id or stored_id
            if open_calls or given_id != stored_id:
                records[_stored_key(given_id)] = [stored_id, open_calls]
        if records:
            with contained("keeping a call's look-ups"):
                yield self._save(records)

    def _is_wanted(self, request: Json) -> bool:
        """The answer must not change within a conversation, since the tools are at the start of the cached prefix."""
        dialect, replies, (tools, _, messages) = self._dialect, self.replies, self._dialect.split(request)
        extracts = len(tools) == len(messages) == 1 and replies.forces_tool(self._fields)
        return (
            any(not dialect.has_server_tools({dialect.tools_key: [tool]}) for tool in tools)
            and not extracts
            and RECALL_TOOL not in map(replies.tool_name, tools)
            and replies.can_join(self._fields)
            and self._planner.can_plan(request, dialect)
        )

    def _with(self, rounds: list[Json]) -> Json:
        parts = self._history.parts
        # No `tool_choice` forbids one tool and leaves the caller's own, so the last request goes without it.
        tools = parts.tools + [recall_tool(self._dialect.api)] * (self.round < MOST_LOOK_UPS)
        return self._dialect.join(self._request, parts._replace(tools=tools, messages=self._messages + rounds))


def _stored_key(response_id: str) -> str:
    return f"recall:stored:{short_hash(response_id)}"


def _is_json(text: str) -> bool:
    return text.lstrip().startswith(("{", "["))
