"""Plans one call, from finding its conversation to saving its step. It yields effects and performs none."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from cacheplan.cost_models.forecast import Hints, Pace
from cacheplan.cost_models.loss import HARSH
from cacheplan.cost_models.prices import Usage
from cacheplan.planner import markers
from cacheplan.planner.decision import LeastExpectedCost, Option, Policy, Situation
from cacheplan.planner.edits import Edit, Editor
from cacheplan.planner.effects import Load, Save, Steps, Watch
from cacheplan.planner.experience import Experience
from cacheplan.planner.fit import cut_oversized_results, fits, force_fit, least_size
from cacheplan.planner.past import Past, exact_key, find_past, holds, layout_of, load_notes, note_key, save_step
from cacheplan.planner.prompt import Prompt, short_hash
from cacheplan.planner.protocols import Fee
from cacheplan.planner.refetch import CALLS_WATCHED, refetched_tokens
from cacheplan.planner.rewrite import Ledger, SpecialistRun, apply, shrink_new_results
from cacheplan.planner.settings import Settings
from cacheplan.planner.state import NO_EDITS, Layout, Mark, Note, Step
from cacheplan.planner.view import View
from cacheplan.providers.blocks import Kind
from cacheplan.providers.cache import Entry, Hit, Point

Recovery = Literal["", "thinking", "size", "markers", "edits"]
"""What the provider objected to in the last attempt at this request."""

_BACK_OFF_CALLS = 25
_SAME_MARKERS_FOR_TRIES = 4
_LOOP_WINDOW_CALLS = 12
_PREPARATION_CALLS = 10
_MARKERS_REFUSED_SECONDS = 3600.0
# How far sizes can be off: those the provider has not yet counted, and the rest.
_UNMEASURED_ERROR, _MEASURED_ERROR = 0.25, 0.02


class Occasion(NamedTuple):
    """Who asks for a plan, when, and with what help at hand."""

    settings: Settings
    experience: Experience
    now: float
    hints: Hints = Hints()
    policy: Policy = LeastExpectedCost()
    can_summarize: bool = False
    summary_fee: Fee | None = None
    compress_fee: Fee = Fee()
    watched: bool = False
    preview: bool = False
    recovery: Recovery = ""


@dataclass(slots=True)
class Outcome:
    view: View
    step: Step
    ledger: Ledger
    situation: Situation
    options: Sequence[Option]
    chosen: Option
    stable_end: int
    marks: Sequence[tuple[int, Point]] = ()
    predicted: Usage = field(default_factory=Usage)
    notes_by_position: dict[int, str] = field(default_factory=dict)
    previous: Step | None = None
    retry: bool = False
    deferred: bool = False
    """A summary is to be written after the response."""
    too_large: bool = False
    key: str = ""


def plan_call(prompt: Prompt, occasion: Occasion, ledger: Ledger) -> Steps[Outcome]:
    past = yield from find_past(prompt)
    outcome = yield from _Call(prompt, occasion, past, ledger).plan()
    if occasion.preview:
        return outcome
    step, layout = outcome.step, outcome.view.layout
    # A layout is kept twice as long as a step, so one that is in use need only be renewed now and then.
    lapse = occasion.settings.state_ttl_seconds
    if layout.id and (layout is not past.layout or (past.step and past.step.at // lapse != step.at // lapse)):
        yield Save(f"layout:{layout.id}", layout)
    if step.noted_from is not None:
        yield Save(note_key(prompt, step.end), Note(prompt.note))
    key, first = yield from save_step(step, prompt, overwrite=past.same_request)
    if first is not step:
        theirs = yield from layout_of(first, prompt)
        if theirs is None:
            yield Save(key, step)
        else:
            ledger.notes.append("another worker planned this request first, so its edits are used")
            outcome = yield from _Call(prompt, occasion, Past(first, theirs, True, True), ledger).plan()
    outcome.key = key
    return outcome


class _Call:
    def __init__(self, prompt: Prompt, occasion: Occasion, past: Past, ledger: Ledger) -> None:
        self.prompt, self.occasion, self.past, self.ledger = prompt, occasion, past, ledger
        self.known = occasion.experience.of(prompt.model)
        self.learns = not occasion.preview and not past.same_request
        self.changed_at = markers.first_changed(prompt, past.step) if past.step else None
        self.step = self._next_step()
        ledger.call = self.step.pace.calls
        ledger.local_only |= ledger.call < self.step.specialists_from_call
        self.notes: dict[int, str] = {}

    def plan(self) -> Steps[Outcome]:
        prompt, occasion, step, past = self.prompt, self.occasion, self.step, self.past
        view = before = yield from self._view_in_force()
        if self.learns:
            yield from self._learn_from_last_edit(view.layout)
        limit = self._limit(view)
        edits = prompt.editable and not occasion.preview
        if (
            edits
            and not past.same_request
            and (prompt.queries or prompt.history.referents or occasion.settings.shrink_on_entry)
        ):
            view = yield from shrink_new_results(
                view, prompt.history.turns[-1] if prompt.history.turns else 0, self.ledger
            )
        hopeless = not fits(view, limit) and (not prompt.editable or least_size(view) > limit)
        if edits and not hopeless and view.size > limit:
            view = yield from cut_oversized_results(view, limit, self.ledger)
        if view is not before:
            step.action = "compress"

        end = markers.stable_end(prompt, step, self.changed_at)
        shared = None
        if step.opening and prompt.model.cache.kind != "automatic":
            again = self.learns or (past.step is not None and past.step.observed and not occasion.preview)
            shared = markers.shared_prefix(view, end, occasion.experience.sightings, occasion.now, again)
        situation = self._situation(view, end, limit, shared, (yield from self._ready_summary(view)), hopeless)
        options = occasion.policy.options(situation)
        outcome = Outcome(
            view, step, self.ledger, situation, options, options[0], end, previous=past.step, retry=past.same_request
        )
        yield from self._carry_out(outcome, limit, hopeless)
        self._finish(outcome, before, shared)
        return outcome

    def _next_step(self) -> Step:
        prompt, occasion, (last, _, same_request, intact) = self.prompt, self.occasion, self.past
        history, head, now = prompt.history, prompt.head, occasion.now
        end, forecaster = len(history.blocks), occasion.experience.forecaster
        if last is not None and same_request:
            return replace(
                last, at=now, parameters=head.parameters, tries=1 if last.observed else last.tries + 1, observed=False
            )
        exact = exact_key(prompt, end)
        tail = tuple([digest[:8] for digest in history.chain[-markers.TAIL_REMEMBERED :]])
        scale = 1.0 if prompt.sizes_are_exact else self.known.scale
        if last is None:
            if self.learns:
                forecaster.end_idle(now)
            pace = Pace(len(history.turns) + 1)
            return Step(
                exact,
                short_hash(exact, str(now)),
                now,
                end,
                tail,
                head.digests,
                head.parameters,
                pace,
                scale,
                opening=True,
            )
        since = min(last.end, end)
        person = history.sums[end].copied > history.sums[since].copied and not any(
            b.kind == Kind.RESULT for b in history.blocks[since:]
        )
        grown, results = history.ends[end] - history.ends[since], history.sums[end].gain - history.sums[since].gain
        if last.parameters["model"] == head.parameters["model"]:
            scale = last.scale
        pace = forecaster.advance(last.pace, max(now - last.at, 0), person, grown * scale, results * scale)
        if self.learns:
            forecaster.learn(last.conversation, last.pace, pace, now)
            if last.opening:
                forecaster.followed(head.has_tools)
        return Step(
            exact,
            last.conversation,
            now,
            end,
            tail,
            head.digests,
            head.parameters,
            pace,
            scale,
            last.measured,
            thinking_from=last.thinking_from,
            noted_from=last.noted_from,
            restless=0 if self.changed_at is None else last.restless + 1,
            throwaway=0 if intact else markers.throwaway_blocks(prompt, last),
            failures=last.failures,
            specialists_from_call=last.specialists_from_call,
            edits_from_call=last.edits_from_call,
            preparing_since=last.preparing_since,
            verdict=last.verdict,
        )

    def _view_in_force(self) -> Steps[View]:
        """With the thinking dropped that cannot be shown to be signed under what will be sent before it."""
        prompt, past, step, recovery = self.prompt, self.past, self.step, self.occasion.recovery
        history = prompt.history
        view = View(prompt, past.layout, step.thinking_from, step.scale)
        valid = past.intact and recovery != "thinking"
        if past.step and past.step.layout and not past.layout.id:
            self.ledger.notes.append("the earlier edits are lost or no longer match the history; planned afresh")
        if recovery == "edits" and fits(raw := replace(view, layout=NO_EDITS), self._limit(raw)):
            valid, view, step.edits_from_call = valid and not past.layout.id, raw, step.pace.calls + 4 * _BACK_OFF_CALLS
        if not prompt.model.binds_thinking:
            view.thinking_from = 0
            if not prompt.model.keeps_thinking and history.sums[-1].thinking and not prompt.sizes_are_exact:
                # The provider strips these itself, so they only leave our sizes and cache keys.
                view.thinking_from = next(
                    (
                        i
                        for i in range(step.end - 1, 0, -1)
                        if history.blocks[i].kind == Kind.USER and history.blocks[i - 1].kind > Kind.RESULT
                    ),
                    0,
                )
            return view
        if valid and step.noted_from is not None:
            notes = yield from load_notes(prompt, step.noted_from)
            valid, self.notes = notes is not None, notes or {}
        if not valid and not (past.step is None and not recovery and self._never_edited(view)):
            view.thinking_from = step.end
        return view

    def _never_edited(self, view: View) -> bool:
        """Whether a conversation without state is too short for any planner to have changed it."""
        prompt, settings = self.prompt, self.occasion.settings
        if prompt.note or prompt.queries or settings.shrink_on_entry or not prompt.history.turns:
            return not prompt.history.turns
        last_request = prompt.history.turns[-1]
        history_tokens = view.tokens(last_request) - view.tokens(0)
        small = (
            prompt.history.sums[-1].media_bytes < prompt.max_bytes / 2 and view.tokens(last_request) < prompt.limit / 2
        )
        return not prompt.editable or (small and history_tokens < 0.7 * settings.keep_tokens)

    def _learn_from_last_edit(self, layout: Layout) -> Steps[None]:
        step, history = self.step, self.prompt.history
        since_edit = step.pace.calls - layout.made_on_call if layout.removed > 0 else -1
        if since_edit == CALLS_WATCHED:
            self.occasion.experience.refetched(
                refetched_tokens(history, layout) * step.scale, layout.removed * step.scale
            )
        if self.occasion.watched:
            label, cost_usd = yield Watch(history.blocks, step.verdict)
            step.verdict = label or step.verdict
            if cost_usd:
                self.ledger.runs.append(SpecialistRun("classify", cost_usd))
            if label == "loop" and 0 < since_edit <= _LOOP_WINDOW_CALLS and step.edits_from_call <= step.pace.calls:
                step.edits_from_call = step.pace.calls + 2 * _BACK_OFF_CALLS
                self.occasion.experience.refetched(HARSH.refetched_share * layout.removed, layout.removed)

    def _limit(self, view: View) -> float:
        """The window, less what our estimate of this request could be short by."""
        limit = min(self.prompt.limit, self.known.limit)
        if self.occasion.recovery == "size":
            limit = self.known.limit = min(limit, max(0.9 * view.size, limit / 8))
        if self.prompt.sizes_are_exact:
            return limit
        unmeasured = 1 - min(self.step.measured / max(view.size, 1), 1)
        return limit / (1 + _MEASURED_ERROR + _UNMEASURED_ERROR * unmeasured)

    def _ready_summary(self, view: View) -> Steps[Layout | None]:
        settings = self.occasion.settings
        if not (settings.background_summaries or settings.idle_budget_usd):
            return None
        (ready,) = yield Load([f"ready:{self.step.conversation}"])
        usable = ready is not None and holds(ready, self.prompt) and ready.cut > view.layout.cut
        return ready if usable else None

    def _cached(self, view: View, positions: Sequence[int]) -> tuple[list[int], list[Hit]]:
        found, hits = [], []
        for position in positions:
            for hit in self.known.cache.hits([view.point(position)], self.occasion.now):
                found.append(position)
                hits.append(hit if self.known.trust == 1 else hit._replace(chance=hit.chance * self.known.trust))
        return found, hits

    def _situation(
        self, view: View, end: int, limit: float, shared: tuple[int, bool] | None, ready: Layout | None, hopeless: bool
    ) -> Situation:
        prompt, occasion, step, last = self.prompt, self.occasion, self.step, self.past.step
        settings, history, layout, calls = occasion.settings, prompt.history, view.layout, step.pace.calls
        anchor, positions = view.anchor, {view.anchor, *([shared[0]] if shared else ())}
        for mark in last.marks if last else ():
            # Another worker may have made the last call, so the step says what it left in the cache.
            self.known.cache.remember(mark.key, Entry(max(last.at, last.renewed_at), mark.kept_long))  # type: ignore[union-attr]
            positions.add(mark.position)
        first = 1 - len(prompt.head.blocks)
        cached_at, hits = self._cached(
            view, sorted([at for at in positions if first <= at <= end and not layout.start < at < layout.cut])
        )

        keep = settings.keep_tokens * (1 if prompt.sizes_are_exact else 1.05)
        floor = view.floor_cut(keep)
        preparing = step.preparing_since and calls - step.preparing_since < _PREPARATION_CALLS
        can_summarize = occasion.can_summarize and not self.ledger.local_only and not preparing
        sent_to = history.turns[-1] if history.turns and last else 0
        editor = Editor(
            view,
            settings,
            cached_at,
            hits,
            sent_to,
            floor,
            occasion.compress_fee,
            occasion.summary_fee,
            can_summarize,
            self.notes,
            ready,
        )

        hints = occasion.hints
        if hints.unattended is None and any(prompt.callers_marks.values()):
            hints = replace(hints, unattended=False)  # the caller's own long marker says that pauses are expected
        outlook = occasion.experience.forecaster.outlook(step.pace, hints, step.opening, prompt.head.has_tools)
        if step.opening and self.learns:
            occasion.experience.forecaster.opened(prompt.head.has_tools)
        may_edit = prompt.editable and not hopeless and not self.past.same_request and calls >= step.edits_from_call
        if may_edit and history.turn_ends and history.turn_ends[-1] == step.end:
            may_edit = False
            self.ledger.notes.append("the history ends in an unfinished model turn, so edits wait")
        elif calls < step.edits_from_call:
            self.ledger.notes.append(
                f"edits are backing off until call {step.edits_from_call}, after a loop or a rejection"
            )
        size = view.size
        return Situation(
            model=prompt.model,
            settings=settings,
            now=occasion.now,
            idle_seconds=occasion.now - last.at if last else 0.0,
            call=calls,
            size=size,
            limit=limit,
            head=view.tokens(anchor),
            floor=keep + max(history.sums[floor].copied - history.sums[anchor].copied, 0) * view.scale,
            old_results=editor.stubs_would_remove(floor),
            volatile=size - view.tokens(end),
            hits=hits,
            trust=0.0 if step.restless >= markers.RESTLESS_CALLS else round(self.known.trust, 1),
            long_lifetime=prompt.long_lifetime,
            outlook=outlook,
            loss=occasion.experience.loss,
            generation=layout.generation,
            may_edit=may_edit,
            editor=editor,
        )

    def _carry_out(self, outcome: Outcome, limit: float, hopeless: bool) -> Steps[None]:
        """Takes the best option that fits and whose specialist succeeds."""
        occasion, editor, ledger = self.occasion, outcome.situation.editor, self.ledger
        preserve = next((option for option in outcome.options if option.edit.action == "preserve"), outcome.chosen)
        for option in outcome.options:
            edit, view = option.edit, editor.view
            paid_summary = edit.action == "summarize" and edit.route not in ("local", "ready")
            if edit.size > limit or (paid_summary and ledger.local_only):
                continue
            if paid_summary and occasion.settings.background_summaries and fits(view, limit) and not occasion.preview:
                outcome.deferred, self.step.preparing_since, outcome.chosen = True, ledger.call, preserve
                ledger.notes.append("a summary is the cheapest choice; it is written after the response")
                return
            if occasion.preview and not view.too_many_bytes:
                outcome.chosen = option
                return
            edited = (
                view
                if edit.action == "preserve"
                else None
                if occasion.preview
                else (yield from apply(edit, editor, ledger))
            )
            if edited is not None and fits(edited, limit):
                outcome.view, outcome.chosen = edited, option
                return
        outcome.chosen = preserve._replace(edit=Edit("preserve", editor.view.size, editor.view.size))
        if occasion.preview and not hopeless:
            ledger.notes.append("the request does not fit; planning it will force an edit")
            return
        forced = None if hopeless else (yield from force_fit(editor, limit, ledger))
        if forced is not None:
            outcome.view, outcome.chosen = forced[0], preserve._replace(edit=forced[1])
            ledger.notes.append("the window forced this edit")
        else:
            outcome.too_large = self.prompt.editable and not fits(
                outcome.view, min(self.prompt.limit, self.known.limit)
            )
            ledger.notes.append("the request is at or over the window, and no edit would make it fit")

    def _finish(self, outcome: Outcome, before: View, shared: tuple[int, bool] | None) -> None:
        prompt, occasion, step, last, view = self.prompt, self.occasion, self.step, self.past.step, outcome.view
        cache, ledger, binds = self.known.cache, self.ledger, prompt.model.binds_thinking
        if outcome.chosen.edit.action != "preserve":
            step.action, step.preparing_since = outcome.chosen.edit.action, 0
        if any(run.error for run in ledger.runs):
            step.failures += 1
            step.specialists_from_call = ledger.call + _BACK_OFF_CALLS * 2 ** min(step.failures - 1, 4)
        elif ledger.local_only:
            ledger.notes.append(f"specialists are backing off until call {step.specialists_from_call}, after a failure")

        if binds:
            sums = prompt.history.sums
            dropped = (
                sums[view.thinking_from].thinking
                - sums[min(max(step.thinking_from, view.layout.cut), view.thinking_from)].thinking
            )
            if dropped > 0:
                why = (
                    "the edit changes"
                    if view.thinking_from > before.thinking_from
                    else "it may have been signed under another version of"
                )
                ledger.notes.append(
                    f"dropped {dropped * view.scale:,.0f} tokens of thinking, because {why} the prefix it is bound to"
                )
            if view.thinking_from > step.thinking_from:
                self.notes, step.noted_from = {}, None
            if prompt.note and step.noted_from is None:
                step.noted_from = step.end
            step.thinking_from, outcome.notes_by_position = view.thinking_from, self.notes

        repeats = outcome.retry and last is not None and last.parameters == step.parameters and not occasion.recovery
        if occasion.recovery == "markers":
            self.known.markers_refused_until = occasion.now + _MARKERS_REFUSED_SECONDS
        if occasion.now < self.known.markers_refused_until:
            marks = []
        elif (
            repeats
            and last is not None
            and not last.observed
            and step.tries <= _SAME_MARKERS_FOR_TRIES
            and view is before
        ):
            marks = [(mark.position, view.point(mark.position, mark.long)) for mark in last.marks]
        else:
            cached_at = outcome.situation.editor.cached_at
            if view is not before:
                cached_at = self._cached(
                    view, [at for at in cached_at if not view.layout.start < at < view.layout.cut]
                )[0]
            marks = markers.place(view, outcome.stable_end, outcome.chosen.lifetime, cached_at, shared, step.opening)
        points = [point for _, point in marks]
        outcome.marks = marks
        outcome.predicted = (cache.predict if occasion.preview else cache.serve)(points, view.size, occasion.now)
        entries = cache.entries
        step.marks = tuple([Mark(at, key, long, key in entries and entries[key].long) for at, (key, _, long) in marks])
        step.layout = view.layout.id
