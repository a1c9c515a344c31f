"""Whether a rejected request is worth sending once more, and in what form."""

import re
from typing import NamedTuple

from cacheplan.planner.occasion import Recovery
from cacheplan.planner.plan import Plan
from cacheplan.providers.plain import Json

_STALE_THINKING = re.compile(r"(?is)^(?=.*thinking).*(bound to|signature|different conversation)")
_TOO_LONG = re.compile(
    r"(?i)(prompt|input) is too long|context[ _](length|window|limit|size)|too many (input )?tokens|"
    r"input tokens exceed|request_too_large"
)
_MARKERS = re.compile(r"(?i)cache_control|prompt_cache_(options|breakpoint)")
_ACCOUNT = re.compile(r"(?i)credit balance|billing|quota|usage limit|content.(filter|policy|management)|invalid_prompt")
# An error can name these and still be about the history.
_AMBIGUOUS = {"model", "user", "messages", "input", "system", "instructions", "tools"}


class Remedy(NamedTuple):
    recovery: Recovery
    certain: bool
    """False: the cause is a guess, so the planner is told only if the request succeeds without our changes."""
    strands_thinking: bool = False
    """The caller's thinking was signed under our edits, so its own request would be refused: preview one instead."""


def remedy_for(error: Exception, plan: Plan, callers: Json) -> Remedy | None:
    status, text, sent = getattr(error, "status_code", None), error_text(error), plan.request
    if status not in (400, 413):
        return None
    if plan.outcome and _STALE_THINKING.search(text) and plan.outcome.view.prompt.model.binds_thinking:
        return Remedy("thinking", True)
    if is_too_long(error):
        return Remedy("size", True) if plan.outcome else None
    if sent == callers or (plan.source and plan.source.fault) or _ACCOUNT.search(text):
        return None
    if _MARKERS.search(text):
        return Remedy("markers", True)
    untouched = (name for name in callers.keys() - _AMBIGUOUS if sent.get(name) == callers[name])
    if any(re.search(rf"(?<![\w.]){re.escape(name)}[`'\":.]", text) for name in untouched):
        return None
    if plan.outcome and plan.outcome.view.layout.id:
        return Remedy("edits", False, plan.outcome.view.prompt.model.binds_thinking)
    return Remedy("markers", False)


def is_too_long(error: Exception) -> bool:
    return getattr(error, "status_code", None) == 413 or bool(_TOO_LONG.search(error_text(error)))


def error_text(error: Exception) -> str:
    return str(getattr(error, "body", None) or error)[:4000]


def could_help(remedy: Remedy, first: Plan, second: Plan) -> bool:
    if remedy.recovery == "size":
        return bool(first.outcome and second.outcome and second.outcome.view.size < first.outcome.view.size)
    return second.request != first.request
