"""The stages that plan one prompt, from loading its state to saving it. Live calls and replays share them."""

from cacheplan.planner.assemble.placing import place_data, place_spacer
from cacheplan.planner.call import CallContext, CallInProgress, Decision
from cacheplan.planner.decide.decision import APPRAISE_FIRST, CONTINUITY_NOTES, next_option
from cacheplan.planner.decide.inputs import gather_inputs
from cacheplan.planner.decide.markers import place_markers, stable_end
from cacheplan.planner.decide.window import (
    SizeLimits,
    fits,
    learn_from_overflow,
    least_size,
    limits_of,
    surely_too_large,
    withdraw_edits,
)
from cacheplan.planner.edit.apply import shrink_new_results
from cacheplan.planner.edit.carry_out import carry_out
from cacheplan.planner.edit.fit import cut_oversized_results
from cacheplan.planner.edit.thinking import drop_stale_thinking, record_thinking
from cacheplan.planner.effects import Routine
from cacheplan.planner.log import PlanLog
from cacheplan.planner.request.prompt import Prompt, PromptView
from cacheplan.planner.state.conversation import (
    back_off_after_failure,
    continuity_of,
    load_state,
    next_step,
    save_state,
)
from cacheplan.planner.state.late_summaries import ready_summary
from cacheplan.planner.state.records import StoredState
from cacheplan.planner.state.refetch import learn_from_last_edit


def plan_call(prompt: Prompt, context: CallContext, log: PlanLog) -> Routine[Decision]:
    """Loads the conversation's state, decides, edits, places the markers and saves the state."""
    stored = yield from load_state(prompt)
    decision = yield from _decide_and_edit(prompt, context, stored, log)
    if theirs := (yield from save_state(decision, stored, context.settings.state_ttl_seconds)):
        log.notes.append("another worker planned this request first, so its edits are used")
        key, decision = decision.key, (yield from _decide_and_edit(prompt, context, theirs, log))
        decision.key = key
    return decision


def preview_call(prompt: Prompt, context: CallContext, log: PlanLog) -> Routine[Decision]:
    """The decision that `plan_call` would make, with no new edit carried out."""
    call = yield from _resume(prompt, context, (yield from load_state(prompt)), log)
    room, hopeless = _check_size(call)
    decision = yield from _decide(call, room, hopeless)
    option = next_option(decision.options, decision.inputs, (), log, call.model_stats.summaries_come_late)
    if option and not call.view.too_much_media:
        decision.chosen = option
    elif hopeless:
        yield from carry_out(call, decision, room, hopeless)
    else:
        decision.chosen = next((one for one in decision.options if one.edit.action == "preserve"), decision.chosen)
        log.notes.append("the request does not fit; planning it will force an edit")
    _finish(call, decision, call.view)
    return decision


def _decide_and_edit(prompt: Prompt, context: CallContext, stored: StoredState, log: PlanLog) -> Routine[Decision]:
    call = yield from _resume(prompt, context, stored, log)
    before, history = call.view, prompt.history
    shrinks = prompt.queries or history.referents or context.settings.shrink_on_entry
    if shrinks and history.turns and prompt.editable and not stored.same_request:
        call.view = yield from shrink_new_results(call.view, log)
    room, hopeless = _check_size(call)
    if call.view.size > room.limit and not hopeless:
        call.view = yield from cut_oversized_results(call.view, room, log)
    if call.view is not before:
        call.step.action = "compress"
    decision = yield from _decide(call, room, hopeless)
    if decision.chosen.edit.action != "preserve" or not fits(call.view, room.limit):
        yield from carry_out(call, decision, room, hopeless)
    _finish(call, decision, before)
    return decision


def _resume(prompt: Prompt, context: CallContext, stored: StoredState, log: PlanLog) -> Routine[CallInProgress]:
    """The call as the conversation's state leaves it: with the edits in force, and the thinking that is still valid."""
    continuity = continuity_of(prompt, context, stored)
    step, last = next_step(prompt, context, stored), stored.step
    repeats = bool(last and stored.same_request and last.parameters == step.parameters and not context.recovery)
    place_data(prompt, step, stored)
    if context.may_mark:
        place_spacer(prompt, step, last)
    view = PromptView(prompt, stored.layout, step.thinking_from, step.scale)
    call = CallInProgress(context, log, stored, step, view, context.stats.of(prompt.model), repeats, continuity)
    log.call = step.pace.calls
    log.local_only |= log.call < step.specialists_from_call
    if continuity != "found":
        log.notes.append(CONTINUITY_NOTES[continuity])
    if last and last.layout and not stored.layout.id:
        log.notes.append("the earlier edits are lost or no longer match the history; planned afresh")
    if stored.layout.id or context.recovery == "edits":
        withdraw_edits(call)
    if _has_thinking_to_guard(prompt):
        yield from drop_stale_thinking(call)
    if (call.view.layout.id or context.monitored) and not stored.same_request:
        yield from learn_from_last_edit(call)
    if context.recovery == "size":
        learn_from_overflow(call.view, context.overflow, step, context.now)
    if step.limit:
        prompt.learned_window = step.limit + prompt.output_reserve
    if step.media_limits:
        prompt.media_limits = prompt.media_limits._replace(**step.media_limits)
    return call


def _check_size(call: CallInProgress) -> tuple[SizeLimits, bool]:
    """The limits, and whether no edit could bring the request within them."""
    view, room = call.view, limits_of(call, call.view)
    call.log.refused = room.refused or surely_too_large(view, room)
    return room, not fits(view, room.limit) and (not view.prompt.editable or least_size(view) > room.limit)


def _decide(call: CallInProgress, room: SizeLimits, hopeless: bool) -> Routine[Decision]:
    """Prices the options. The cheapest is chosen, until carrying it out says otherwise."""
    view, step, stored, context, settings = call.view, call.step, call.stored, call.context, call.context.settings
    end = stable_end(view.prompt, step, stored.step)
    if view.prompt.model.cache.kind != "automatic":
        context.stats.reuse.learn(view, end, step, stored)
    call.shared = context.stats.reuse.shared.find(view, end, step, stored, call.model_stats.cache)
    may_be_ready = settings.background_summaries or settings.idle_budget_usd or step.preparing_since
    inputs = gather_inputs(call, end, room.limit, hopeless, (yield from ready_summary(call)) if may_be_ready else None)
    options = context.policy.options(inputs)
    if options is APPRAISE_FIRST:
        yield from inputs.candidates.appraise()
        options = context.policy.options(inputs)
        step.appraised_on, step.typical = step.pace.calls, inputs.candidates.typical
        step.put_off = step.put_off + 1 if options[0].edit.action == "preserve" else 0
    return Decision(
        view, step, call.log, inputs, options, options[0], end, previous=stored.step, retry=stored.same_request
    )


def _finish(call: CallInProgress, decision: Decision, before: PromptView) -> None:
    """Writes what was done into the step, and places the markers. `before` is the view without this call's edits."""
    step, last, log = call.step, call.stored.step, call.log
    if decision.chosen.edit.action != "preserve":
        step.action, step.preparing_since = decision.chosen.edit.action, 0
    if decision.chosen.edit.copied is not None:
        log.notes.append("some of the user's earlier messages could not fit the window and were left out")
    if log.summary_pending:
        step.preparing_since = log.call
    step.layout = decision.view.layout.id
    back_off_after_failure(step, log)
    if _has_thinking_to_guard(before.prompt):
        record_thinking(decision, before)
    if last and (step.layout, step.thinking_from) != (last.layout, last.thinking_from):
        step.replies = ()
    place_markers(call, decision, edited=decision.view is not before)


def _has_thinking_to_guard(prompt: Prompt) -> bool:
    return prompt.model.binds_thinking or prompt.history.sums[-1].thinking > 0
