"""Turns an API request into the planner's `Prompt`, keeping what is needed to write it out again."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from cacheplan.cost_models.models import Model
from cacheplan.errors import MalformedRequestError
from cacheplan.planner.effects import Routine
from cacheplan.planner.log import PlanLog
from cacheplan.planner.request.declarations import without_tags
from cacheplan.planner.request.heads import HeadKeys, Heads, Opening, Tools
from cacheplan.planner.request.history import History
from cacheplan.planner.request.keyring import Keyring
from cacheplan.planner.request.messages import Snapshot, Snapshots
from cacheplan.planner.request.prompt import Head, Prompt
from cacheplan.planner.request.tags import TAG_START
from cacheplan.planner.settings import Settings
from cacheplan.providers.blocks import Kind
from cacheplan.providers.cache import key_parameters
from cacheplan.providers.dialect import Dialect, Parts
from cacheplan.providers.plain import may_hold
from cacheplan.providers.tokens import BackgroundCounter, Sizer, estimate_tokens

_DEFAULT_OUTPUT_RESERVE = 4096
_UNVERIFIED = (
    "a declaration could not be verified, and is sent as ordinary text; if it is your own, it was changed after it was "
    "made, or comes from a process that shares neither this `store` nor CACHEPLAN_SECRET"
)
_log = logging.getLogger("cacheplan")


@dataclass(slots=True)
class ParsedRequest:
    """A request as the planner's `Prompt`, with what it takes to write it out again."""

    request: Mapping[str, Any]
    dialect: Dialect
    parts: Parts
    prompt: Prompt
    context: str
    """Compressible context, cut to the question, for the tail."""
    earlier_head: Head | None
    """The last request's, if it was another."""
    fault: MalformedRequestError | None
    """Calls and results do not pair up."""
    new_turns: int | None
    """As in `Snapshot`."""
    compressible: Sequence[str] = ()
    without_compressible: "ParsedRequest | None" = None
    """The system prompt's text that is declared compressible, and the request with that taken out."""
    volatile_in_place: "ParsedRequest | None" = None
    """The same request with its volatile text left where it stands, if that text is long enough to be worth caching."""


class RequestReader:
    """Reads requests, and remembers them so that only what is new has to be read."""

    def __init__(self, settings: Settings, exact: BackgroundCounter | None) -> None:
        self._settings, self._empty, self._exact = settings, History(settings), exact
        self._keyring, self._warned = Keyring(), False
        self._snapshots, self._heads = Snapshots(self._keyring), Heads(self._keyring)

    def forget(self, tenant: str) -> None:
        self._snapshots.forget(tenant)
        self._heads.forget(tenant)

    def read(
        self,
        request: Mapping[str, Any],
        dialect: Dialect,
        model: Model,
        tenant: str,
        now: float,
        log: PlanLog,
    ) -> Routine[ParsedRequest]:
        sizer = Sizer(self._exact if self._exact and model.name.startswith(("gpt-", "o")) else estimate_tokens, model)
        fields = dialect.fields(request)
        dialect.check_parameters(fields)
        model = dialect.as_configured(fields, model)
        tools, opening, messages = dialect.split(request)
        scope, offset = (tenant, dialect.api, dialect.host, model.name), dialect.history_offset(opening)
        for first_try in (True, False):
            snapshot = self._snapshots.read(scope, messages, self._empty, dialect, sizer, offset)
            history, earlier, role = snapshot.history, snapshot.head, _note_role(snapshot.history, dialect, model)
            # One plain turn may be a canned greeting. Any more shows an application that resends its history.
            resends = len(history.turns) > 1 or any(
                block.call_id or block.kind == Kind.THINKING for block in history.blocks
            )
            fixed = 0 if resends else dialect.unstored_opening(fields)
            opening_key, whole = self._heads.opening(scope, opening, earlier, dialect, sizer, role, fixed)
            signers = [*filter(None, [whole.signers]), *reversed(snapshot.signers.values())]
            key_ids = [key_id for one in signers for key_id in (*one.known, *one.unknown)]
            if not (key_ids and first_try and (yield from self._keyring.fetch(key_ids, now))):
                break
        if any(one.failed or one.unknown for one in signers):
            self._note_unverified(log)

        own = earlier if snapshot.proven else HeadKeys()
        tools_key, held = yield from self._heads.tools(scope, tools, own, dialect, sizer)
        parameters = (
            key_parameters(fields, dialect.prefix_parameters),
            key_parameters(fields, dialect.message_parameters),
        )
        head = Head(model.name, [*held.blocks, *whole.blocks], *parameters)
        snapshot.head = HeadKeys(tools_key, opening_key)
        blocks = self._heads.blocks(earlier) if earlier != snapshot.head else None
        previous = Head(model.name, blocks) if blocks else None
        self._snapshots.keep(snapshot)

        window = dialect.window(fields, model)
        reserve = dialect.output_reserve(fields) or min(_DEFAULT_OUTPUT_RESERVE, window // 8)
        fault = _fault(snapshot, dialect, offset)
        native = dialect.native_edits if self._settings.native_edits and history.allows_native_edits else None
        # A system message has no legal place between a native summary and the turns that it keeps.
        compacts = bool(native and native.can_compact(model)) and not _has_system_turns(history, dialect)
        strips = dialect.instruction_strips_thinking and not model.keeps_thinking and history.sums[-1].thinking > 0
        answers_in_text = dialect.can_share_prefix(fields) and not history.is_reconfigured
        prompt = Prompt(
            model,
            head,
            history,
            # An output limit that takes most of the window is a "no limit", not room that the answer needs.
            limit=min(model.max_input + window - model.window, window - min(reserve, window // 2)),
            output_reserve=dialect.output_reserve(fields),
            max_input=model.max_input + window - model.window,
            media_limits=dialect.media_limits(fields, model),
            long_lifetime=dialect.has_long_lifetime(model),
            editable=history.opaque is None and fault is None and not dialect.edited_by_server(fields),
            shares_prefix=history.ends[-1] > 1000 and not strips and answers_in_text,
            compacts=compacts and not whole.volatile,
            may_drop_turns=dialect.takes_user_text_anywhere(model),
            clears=bool(native and native.clears),
            callers_marks=_callers_marks(dialect.request_marker(fields), snapshot, held, whole),
            note=whole.volatile,
            invites_edits=bool(whole.context) or held.takes_queries,
            server_tools=dialect.has_server_tools(fields),
            tail_tokens=sizer.count(whole.volatile) if whole.volatile else 0.0,
        )
        parts = Parts(held.plain, whole.plain, snapshot.messages)
        rest = {key: value for key, value in request.items() if key not in (dialect.history_key, dialect.tools_key)}
        if may_hold(rest, TAG_START) and (clean := without_tags(rest)) is not rest:
            request = {**request, **clean}
        parsed = ParsedRequest(request, dialect, parts, prompt, "", previous, fault, snapshot.new_turns)

        def with_opening(base: ParsedRequest, other: Opening, **changes: Any) -> ParsedRequest:
            head = Head(model.name, [*held.blocks, *other.blocks], *parameters)
            marks = _callers_marks(dialect.request_marker(fields), snapshot, held, other)
            changed = replace(base.prompt, head=head, callers_marks=marks, **changes)
            return replace(base, parts=parts._replace(opening=other.plain), prompt=changed)

        variants = [(parsed, whole)]
        if whole.in_place:
            variants.append(
                (with_opening(parsed, whole.in_place, note="", tail_tokens=0.0, compacts=compacts), whole.in_place)
            )
        for variant, its in variants:
            if its.without_context:
                variant.without_compressible = with_opening(variant, its.without_context)
                variant.compressible = its.context
        parsed.volatile_in_place = variants[1][0] if whole.in_place else None
        return parsed

    def _note_unverified(self, log: PlanLog) -> None:
        log.notes.append(_UNVERIFIED)
        if not self._warned:
            self._warned = True
            _log.warning(_UNVERIFIED)


def _note_role(history: History, dialect: Dialect, model: Model) -> str:
    """Of the message that volatile text would move to. Empty when there is no place for one."""
    if not (history.may_append or history.cuts):
        return ""
    return "system" if dialect.notes_are_system(model) else "user"


def _has_system_turns(history: History, dialect: Dialect) -> bool:
    return dialect.system_follows_user and any(block.kind == Kind.SYSTEM for block in history.blocks)


def _callers_marks(at_end: bool | None, snapshot: Snapshot, tools: Tools, opening: Opening) -> dict[int, bool]:
    marks = {at + 1 - len(opening.blocks): long for at, long in opening.markers.items()}
    if tools.long is not None:
        marks[-len(opening.blocks)] = tools.long
    for message, parts in snapshot.markers.items():
        first, end = snapshot.first_block(message), snapshot.first_block(message + 1)
        marks.update({min(first + part + 1, end): long for part, long in parts.items()})
    if at_end is not None:
        marks[len(snapshot.history.blocks)] = at_end
    return marks


def _fault(snapshot: Snapshot, dialect: Dialect, offset: int) -> MalformedRequestError | None:
    history = snapshot.history
    if history.opaque is not None:
        return None
    if history.fault:
        _, block, problem = history.fault
    elif history.open_calls and (call := history.unanswered()):
        block, problem = call, f"call {call.call_id!r} has no result"
    else:
        return None
    return MalformedRequestError(f"{dialect.history_key}[{block.message + offset}]", problem)
