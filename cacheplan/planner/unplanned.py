"""The caller's request as it goes when it is not planned: with no tag, no data in system text and no search of ours.

A history that the server stores keeps whatever leaves the system text. So a note says which data it holds already.
"""

from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

from cacheplan.errors import MalformedRequestError
from cacheplan.planner.assemble.data import system_data, without_system_data
from cacheplan.planner.effects import Load, Routine, Save
from cacheplan.planner.plan import Plan
from cacheplan.planner.request.declarations import span_finder, without_tags
from cacheplan.planner.request.keyring import Keyring
from cacheplan.planner.request.prompt import short_hash
from cacheplan.planner.request.tags import DATA, TAG_START, key_ids_in
from cacheplan.planner.settings import Settings
from cacheplan.planner.state.records import Note
from cacheplan.planner.tools.deferring import without_our_searches
from cacheplan.providers.apis import DIALECTS, dialect_for
from cacheplan.providers.dialect import Dialect
from cacheplan.providers.plain import Json, may_hold

PILING_UP = (
    "the system prompt's `data` has changed, and the server's stored history keeps every version of it; to have it "
    "replaced, send the whole history on each call"
)


class Unplanned:
    """Makes such requests, with one planner's settings and keys."""

    def __init__(self, settings: Settings, keyring: Keyring) -> None:
        self._settings, self.keyring = settings, keyring
        self._find = span_finder(keyring, settings.data_pattern)

    def request(self, request: Json, api: str, now: float, plan: Plan | None = None) -> Routine[Json]:
        """With `plan`, data is not sent again to a stored history that has it."""
        if api not in DIALECTS:
            return without_tags(request)
        dialect = dialect_for(api)
        if self._settings.defer_tools:
            request = without_our_searches(request, dialect)
        if not (self._settings.data_pattern or may_hold(request, TAG_START)):
            return request
        # The provider has its own error for a malformed request, and the SDK for one that contains itself.
        with suppress(MalformedRequestError, RecursionError):
            if self._settings.data_pattern or may_hold(request, f"{TAG_START}{DATA}:"):
                yield from self.keyring.fetch(key_ids_in(request), now)
                stored = (yield from self._stored(request, dialect, plan)) if plan else ()
                request = without_system_data(dialect, request, self._find, stored)
        return without_tags(request)

    def remember(self, plan: Plan, response: Any) -> Routine[None]:
        """Notes which data the history holds that a response leaves on the server."""
        source = plan.source
        has_moved = source and not source.context and (source.opening.has_preface or source.opening.data)
        if has_moved or plan.system_data:
            dialect = source.dialect if source else dialect_for(plan.api)
            stored_id = dialect.stored_history(dialect.fields(plan.request), response)
            if stored_id and dialect.billed(response):
                digests = self._digests(source.request, dialect) if source else plan.system_data
                yield Save(_key(stored_id), Note(" ".join(digests)))

    def _stored(self, request: Json, dialect: Dialect, plan: Plan) -> Routine[Collection[int]]:
        plan.system_data = self._digests(request, dialect)
        if not (plan.system_data and (stored_id := dialect.stored_history(dialect.fields(request)))):
            return ()
        (note,) = yield Load([_key(stored_id)])
        pairs = zip(plan.system_data, note.text.split() if note else (), strict=False)
        same = {number for number, (ours, held) in enumerate(pairs) if ours == held}
        if note and len(same) < len(plan.system_data):
            plan.log.notes.append(PILING_UP)
        return same

    def _digests(self, request: Mapping[str, Any], dialect: Dialect) -> list[str]:
        return list(map(short_hash, system_data(dialect, request, self._find)[1]))


def _key(stored_id: str) -> str:
    return f"stored-data:{short_hash(stored_id)}"
