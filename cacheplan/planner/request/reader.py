"""Turns an API request into the planner's `Prompt`, keeping what is needed to write it out again."""

import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

from cacheplan.cost_models.models import Model
from cacheplan.errors import MalformedRequestError
from cacheplan.planner.assemble.assembler import Assembler
from cacheplan.planner.assemble.data import without_data_in_system_turns
from cacheplan.planner.effects import Routine
from cacheplan.planner.log import PlanLog
from cacheplan.planner.request.declarations import Signers, span_finder, without_tags
from cacheplan.planner.request.heads import HeadKeys, Heads, System, Tools
from cacheplan.planner.request.history import History
from cacheplan.planner.request.keyring import Keyring
from cacheplan.planner.request.messages import Snapshot, Snapshots
from cacheplan.planner.request.openings import Opening, Placement
from cacheplan.planner.request.prompt import Head, Prompt, TailData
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
_OUTSIDE_MESSAGES = "a declaration has no effect in a tool's definition or in a parameter"
_log = logging.getLogger("cacheplan")


@dataclass(slots=True)
class ParsedRequest:
    """A request as the planner's `Prompt`, with what it takes to write it out again."""

    request: Mapping[str, Any]
    """The caller's. Its system text, messages and tools still have their tags."""
    dialect: Dialect
    parts: Parts
    opening: Opening
    prompt: Prompt
    context: str
    """Compressible context, cut to the question, for the tail."""
    earlier_head: Head | None
    """The last request's, if it was another."""
    fault: MalformedRequestError | None
    """Calls and results do not pair up."""
    new_turns: int | None
    """As in `Snapshot`."""
    were_strings: Collection[int] = ()
    """As in `Snapshot`."""
    is_assembled: bool = False
    """It has parts or data, so the caller's own request is not the same prompt."""
    variation: Mapping[str, str] = field(default_factory=dict)
    """By name, how its parts vary."""
    compressible: Sequence[str] = ()
    without_compressible: "ParsedRequest | None" = None
    """The system prompt's text that is declared compressible, and the request with that taken out."""
    volatile_in_place: "ParsedRequest | None" = None
    """The same request with its volatile text left where it stands, if that text is long enough to be worth caching."""


class _Content(NamedTuple):
    """A request's messages and system text, with their declarations verified."""

    snapshot: Snapshot
    system_key: tuple[Any, ...]
    system: System
    placement: Placement
    signers: list[Signers]


class RequestReader:
    """Reads requests, and remembers them so that only what is new has to be read."""

    def __init__(self, settings: Settings, exact: BackgroundCounter | None) -> None:
        self._settings, self._empty, self._exact = settings, History(settings), exact
        self.keyring, self._warned = Keyring(), set[str]()
        self._snapshots, self._heads = Snapshots(self.keyring), Heads(self.keyring, settings)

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
        assembler: Assembler | None = None,
    ) -> Routine[ParsedRequest]:
        """Without an assembler, no part is moved and no text is split."""
        sizer = Sizer(self._exact if self._exact and model.name.startswith(("gpt-", "o")) else estimate_tokens, model)
        fields = dialect.fields(request)
        dialect.check_parameters(fields)
        model = dialect.as_configured(fields, model)
        tools, opening, messages = dialect.split(request)
        messages = list(messages)  # an async caller may go on using its own
        scope, offset = (tenant, dialect.api, dialect.host, model.name), dialect.history_offset(opening)
        read_content = partial(self._content, opening, fields, dialect, sizer, offset, now, assembler)
        content = yield from read_content(scope, messages)
        if has_moved_data := any(one.has_system_data for one in content.signers):
            self._snapshots.keep(content.snapshot)
            find = span_finder(self.keyring, self._settings.data_pattern)
            messages = without_data_in_system_turns(dialect, messages, find)
            content = yield from read_content((*scope, "without system data"), messages)
        snapshot, opening_key, system, placement, signers = content
        history, earlier = snapshot.history, snapshot.head
        blocks = self._heads.blocks(earlier)
        whole = yield from self._heads.opening(opening_key, system, history, dialect, sizer, placement, assembler)
        for one in signers:
            for reason in (*one.ignored, *[_UNVERIFIED] * bool(one.failed or one.unknown)):
                self._note(reason, log)

        own = earlier if snapshot.proven else HeadKeys()
        tools_key, held = yield from self._heads.tools(scope, tools, own, dialect, sizer)
        parameters = (
            key_parameters(fields, dialect.prefix_parameters),
            key_parameters(fields, dialect.message_parameters),
        )
        head = Head(model.name, [*held.blocks, *whole.blocks], *parameters)
        snapshot.head = HeadKeys(tools_key, opening_key)
        previous = Head(model.name, blocks) if blocks and earlier != snapshot.head else None
        self._snapshots.keep(snapshot)

        window = dialect.window(fields, model)
        reserve = dialect.output_reserve(fields) or min(_DEFAULT_OUTPUT_RESERVE, window // 8)
        fault = _fault(snapshot, dialect, offset)
        native = dialect.native_edits if self._settings.native_edits and history.allows_native_edits else None
        # A system message has no legal place between a native summary and the turns that it keeps.
        compacts = bool(native and native.can_compact(model)) and not _has_system_turns(history, dialect)
        compacts &= not (whole.has_preface or whole.data)
        is_assembled = bool(system.written.assembled or has_moved_data or snapshot.has_parts)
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
            may_drop_turns=dialect.takes_user_text_anywhere(model) and not dialect.screens_user_text(fields),
            clears=bool(native and native.clears),
            callers_marks=_callers_marks(dialect.request_marker(fields), snapshot, held, whole),
            note=whole.volatile,
            data=TailData.of(whole.data, sizer.count(whole.data), assembler.data_lasts)
            if whole.data and assembler
            else None,
            invites_edits=bool(whole.context or held.takes_queries or is_assembled),
            takes_spacer=dialect.spacer() is not None,
            server_tools=dialect.has_server_tools(fields),
            tail_tokens=sizer.count(whole.volatile) if whole.volatile else 0.0,
        )
        parts = Parts(held.plain, whole.plain, snapshot.messages)
        system_key = dialect.system_key_in(request) if len(opening) > offset else ""
        read_apart = (dialect.history_key, dialect.tools_key, system_key)
        rest = {key: value for key, value in request.items() if key not in read_apart}
        if may_hold(rest, TAG_START) and (clean := without_tags(rest)) is not rest:
            request = {**request, **clean}
            self._note(_OUTSIDE_MESSAGES, log)
        if held.had_tags:
            self._note(_OUTSIDE_MESSAGES, log)
        parsed = ParsedRequest(request, dialect, parts, whole, prompt, "", previous, fault, snapshot.new_turns)
        parsed.were_strings, parsed.is_assembled = snapshot.were_strings, is_assembled
        parsed.variation = assembler.variation if assembler else {}

        def with_opening(base: ParsedRequest, other: Opening, **changes: Any) -> ParsedRequest:
            head = Head(model.name, [*held.blocks, *other.blocks], *parameters)
            marks = _callers_marks(dialect.request_marker(fields), snapshot, held, other)
            changed = replace(base.prompt, head=head, callers_marks=marks, **changes)
            return replace(base, parts=parts._replace(opening=other.plain), opening=other, prompt=changed)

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

    def _content(
        self,
        opening: list[Any],
        fields: Mapping[str, Any],
        dialect: Dialect,
        sizer: Sizer,
        offset: int,
        now: float,
        assembler: Assembler | None,
        scope: tuple[str, ...],
        messages: Sequence[Any],
    ) -> Routine[_Content]:
        """Read again if the store has keys that its declarations name."""
        assert sizer.model is not None
        for first_try in (True, False):
            snapshot = yield from self._snapshots.read(scope, messages, self._empty, dialect, sizer, offset, assembler)
            history, unstored = snapshot.history, dialect.unstored_opening(fields)
            # One plain turn may be a canned greeting. Any more shows an application that resends its history.
            resends = len(history.turns) > 1 or any(b.call_id or b.kind == Kind.THINKING for b in history.blocks)
            if unstored and assembler:
                resends = assembler.stats.stored_histories.resends(fields, dialect, resends or bool(snapshot.new_turns))
            note_role = "" if dialect.screens_user_text(fields) else _note_role(history, dialect, sizer.model)
            placement = Placement(note_role, unstored, 0 if resends else unstored)
            key, system = self._heads.system(scope, opening, snapshot.head, dialect, sizer, placement)
            signers = [*filter(None, [system.written.signers]), *reversed(snapshot.signers.values())]
            key_ids = [key_id for one in signers for key_id in (*one.known, *one.unknown)]
            if not (key_ids and first_try and (yield from self.keyring.fetch(key_ids, now))):
                break
        return _Content(snapshot, key, system, placement, signers)

    def _note(self, reason: str, log: PlanLog) -> None:
        """Of a declaration that has no effect. The log gets each reason once."""
        if reason not in log.notes:
            log.notes.append(reason)
        if reason not in self._warned:
            self._warned.add(reason)
            _log.warning(reason)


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
