"""Gathers the facts on which a call is decided: what is cached, what could be edited, and the forecast."""

from bisect import bisect_right
from dataclasses import replace
from math import inf

from cacheplan.cost_models.forecast import GAP_EDGES
from cacheplan.planner.call import CallInProgress
from cacheplan.planner.decide.candidates import Candidates
from cacheplan.planner.decide.decision import SURE_REUSE, DecisionInput
from cacheplan.planner.decide.markers import RESTLESS_CALLS, cached_positions
from cacheplan.planner.state.records import Layout
from cacheplan.providers.cache import Entry

_PREPARATION_CALLS = 10
_CALLS_BETWEEN_APPRAISALS = 6


def gather_inputs(call: CallInProgress, end: int, limit: float, hopeless: bool, ready: Layout | None) -> DecisionInput:
    """`end` is that of the stable prefix. `hopeless`: no edit could make the request fit."""
    context, step, last, view, stats = call.context, call.step, call.stored.step, call.view, call.context.stats
    prompt, candidates = view.prompt, _candidates(call, end, ready)
    turns, anchor, size, hints = prompt.history.turns, view.anchor, view.size, context.hints
    if call.continuity == "rewritten":
        hints = replace(hints, last_call=True)
    callers_long = [at for at, long in prompt.callers_marks.items() if long]
    if hints.unattended is None and callers_long:
        hints = replace(hints, unattended=False)  # the caller's own long marker says that pauses are expected
    outlook = stats.forecaster.outlook(step.pace, hints, step.opening, prompt.head.has_tools)
    if step.opening and not call.stored.same_request:
        stats.forecaster.opened(prompt.head.has_tools)
    reuse = outlook.next_call * sum(outlook.gaps[: bisect_right(GAP_EDGES, prompt.model.cache.short_seconds)])
    long_reads = inf
    if step.call_kind and hints.calls_left is None and not hints.last_call:
        reuse = stats.reuse.chance(step.call_kind, view.tokens(end))
        if reuse < SURE_REUSE and hints.unattended is None:
            long_reads = stats.reuse.rates.long_reads(step.call_kind, view.tokens(end))
    return DecisionInput(
        model=prompt.model,
        settings=context.settings,
        now=context.now,
        idle_seconds=context.now - last.at if last else 0.0,
        call=step.pace.calls,
        size=size,
        limit=limit,
        head=view.tokens(anchor),
        kept=_keep_tokens(call) + candidates.copied_tokens(),
        old_results=candidates.stubs_would_remove(candidates.floor),
        volatile=size - view.tokens(end),
        hits=candidates.hits,
        trust=0.0 if step.restless >= RESTLESS_CALLS else round(call.model_stats.trust, 1),
        reuse=reuse,
        long_reads=long_reads,
        long_lifetime=prompt.long_lifetime,
        outlook=outlook,
        loss=stats.loss,
        generation=view.layout.generation,
        may_edit=not hopeless and _is_editable_now(call),
        candidates=candidates,
        appraisal_is_due=_appraisal_is_due(call, candidates, limit),
        put_off=step.put_off,
        continuity=call.continuity,
        plain_caching=context.plain_caching,
        caller_wants_long=max(callers_long, default=-inf) >= (turns[-1] if turns else step.end),
    )


def _candidates(call: CallInProgress, end: int, ready: Layout | None) -> Candidates:
    context, step, last, view, cache = call.context, call.step, call.stored.step, call.view, call.model_stats.cache
    positions, turns = {view.anchor, *(one.position for one in call.shared)}, view.prompt.history.turns
    if last is not None:
        # Another worker may have made the earlier calls, so the step says what they left in the cache.
        left = [(mark, max(last.at, last.renewed_at)) for mark in last.marks]
        if last.scope != step.scope and (earlier := step.earlier_heads.get(step.scope)) and earlier.mark:
            left.append((earlier.mark, earlier.at))
        for mark, used_at in left:
            cache.remember(mark.key, Entry(used_at, mark.kept_long))
            positions.add(mark.position)
    start = -len(view.prompt.head.blocks)
    preparing = step.preparing_since and step.pace.calls - step.preparing_since < _PREPARATION_CALLS
    return Candidates(
        view,
        context.settings,
        *cached_positions(call, view, sorted([at for at in positions if start < at <= end])),
        sent_to=turns[-1] if turns and last else 0,
        floor=view.floor_cut(_keep_tokens(call)),
        compress_fee=context.compress_fee,
        summary_fee=context.summary_fee,
        can_summarize=context.can_summarize and not call.log.local_only and not preparing,
        notes=call.notes_by_position,
        values=context.stats.values,
        typical=context.stats.values.typical | step.typical,
        ready=ready,
    )


def _appraisal_is_due(call: CallInProgress, candidates: Candidates, limit: float) -> bool:
    view, last = call.view, call.step.appraised_on
    user_spoke = any(block.is_users_turn for block in view.prompt.history.blocks[-1:])
    has_changed = user_spoke or view.size > limit or bool(candidates.ready)
    return has_changed or not last or call.step.pace.calls - last >= _CALLS_BETWEEN_APPRAISALS


def _keep_tokens(call: CallInProgress) -> float:
    return call.context.settings.keep_tokens * call.view.prompt.sizes.keep_margin


def _is_editable_now(call: CallInProgress) -> bool:
    step, prompt, notes = call.step, call.view.prompt, call.log.notes
    if step.pace.calls < step.edits_from_call:
        notes.append(f"edits are backing off until call {step.edits_from_call}, after a loop or a rejection")
        return False
    if not prompt.editable or call.stored.same_request:
        return False
    if prompt.history.turn_ends[-1:] == [step.end]:
        notes.append("the history ends in an unfinished model turn, so edits wait")
        return False
    return True
