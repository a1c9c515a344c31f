"""Makes a request fit the window and the limits on attachments, giving up as little of the floor as will do."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import product
from operator import sub

from cacheplan.planner.decide.candidates import Candidates, Edit
from cacheplan.planner.decide.long_chats import has_outgrown, thinned
from cacheplan.planner.decide.window import SizeLimits, fits, least_size, surely_too_large
from cacheplan.planner.edit.apply import apply
from cacheplan.planner.edit.layouts import with_stubs
from cacheplan.planner.edit.stubs import latest_question, shorten
from cacheplan.planner.effects import Routine
from cacheplan.planner.log import PlanLog
from cacheplan.planner.request.history import STUB_LABEL_TOKENS
from cacheplan.planner.request.prompt import Media, PromptView, has_media, media_in
from cacheplan.providers.blocks import Kind

# Well under the limit, so that the next call does not have to edit again.
_GOALS = (0.8, 1.0)
_KEPT_SHARE = 0.08
_MIN_CALLS_BETWEEN_PAID_SUMMARIES = 20
_MEDIA_GOAL, _USERS_MEDIA_GOAL = 0.5, 0.8


def cut_oversized_results(view: PromptView, room: SizeLimits, log: PlanLog) -> Routine[PromptView]:
    """Results of the newest turn that cannot fit beside the user's text are cut to what bears on the question."""
    history, layout = view.prompt.history, view.layout
    start = history.cuts[-1] if history.cuts else 0
    said = [index for index in range(start) if history.is_copied(index) and not layout.hides(index)]
    if not (room.refused or surely_too_large(view, room, [*said, *range(start, len(history.blocks))])):
        return view
    free = (room.limit - least_size(view)) / view.scale
    free = max(free - sum(history.blocks[index].tokens for index in said), free / 10)
    results = {
        i: b.tokens for i, b in enumerate(history.blocks[start:], start) if b.kind == Kind.RESULT and b.replaceable
    }
    if sum(tokens - layout.stubs.get(i, ("", 0))[1] for i, tokens in results.items()) <= 0.8 * free:
        return view
    share = max(free / 3 / len(results), 40)
    budgets = {index: share for index, tokens in results.items() if tokens > share + STUB_LABEL_TOKENS}
    stubs = yield from shorten(view, budgets, "relevant", log, latest_question(history.blocks), must_fit=True)
    log.notes.append(f"{len(stubs)} tool result(s) could not fit the window and were cut")
    return _forced(with_stubs(view, stubs, len(history.blocks)), room)


def force_fit(candidates: Candidates, room: SizeLimits, log: PlanLog) -> Routine[tuple[PromptView, Edit] | None]:
    """None when nothing that may be given up makes it fit."""
    view = candidates.view
    if view.too_much_media:
        before = view
        view = candidates.view = yield from _drop_old_media(view, room, log)
        if view is not before and view.size <= room.limit:
            return view, Edit("compress", view.size, 0, route="stubs")
    if view.size <= room.limit:
        return None
    recent = view.layout.generation and log.call - view.layout.made_on_call < _MIN_CALLS_BETWEEN_PAID_SUMMARIES
    for floor, edits in _edits_by_harm(candidates, room):
        if floor is not None:
            yield from candidates.appraise(floor)
        for edit in edits:
            if edit.action == "summarize" and (recent or log.local_only or not candidates.can_summarize):
                edit = edit._replace(route="local", fee_usd=0.0)
            edited = None if log.summary_pending and edit.fee_usd else (yield from apply(edit, candidates, log))
            if log.summary_pending and fits(view, room.window):
                return None  # it probably fits, and the model's summary is better than ours
            if edited is None and edit.route != "local":
                edited = yield from apply(edit := edit._replace(route="local", fee_usd=0.0), candidates, log)
            if edited is not None and fits(edited, room.limit):
                return edited if edit.copied is None else _forced(edited, room), edit
            recent = recent or edit.action == "summarize"
    return None


def _forced(view: PromptView, room: SizeLimits) -> PromptView:
    """Ties an edit that loses what is otherwise kept to the whole request that needed it, and to its window."""
    edited = with_stubs(view, {}, len(view.prompt.history.blocks))
    return replace(edited, layout=replace(edited.layout, forced_window=room.window))


def _edits_by_harm(candidates: Candidates, room: SizeLimits) -> Iterator[tuple[int | None, Iterator[Edit]]]:
    """In groups, each with the floor, if any, that must be appraised before its edits are sized."""
    view, history, keep = candidates.view, candidates.view.prompt.history, candidates.settings.keep_tokens
    limit, cuts = room.limit, [candidates.floor]
    if view.size > room.window or not room.resends:
        cuts = sorted({*cuts, *(view.floor_cut(keep * share) for share in (0.5, 0.25, 0)), *history.cuts[-1:]})
    cuts = [cut for cut in cuts if cut > view.anchor and cut >= view.layout.cut]
    candidates.settings = candidates.settings.model_copy(
        update={
            "summary_tokens": int(max(min(candidates.settings.summary_tokens, (limit - least_size(view)) / 4), 100))
        }
    )
    for cut in cuts[:1]:
        if (copied := _for_a_long_chat(candidates, cut, room)) is not None:
            if room.resends and not (room.refused or has_outgrown(view)):
                return  # a summary would gain only a few turns, so the provider is left to judge
            if room.refused or surely_too_large(view.unedited, room):
                edit = candidates.summarize(cut, copied=copied, budget=0.0)
                yield cut, iter([edit] * (edit.size <= limit))
        yield cut, _within(candidates, cut, limit, _GOALS)
    yield from ((cut, _within(candidates, cut, limit, [goal])) for goal in _GOALS for cut in cuts[1:])
    # Where a refusal can be recovered from, not even a lower bound will do: the window itself could be out of date.
    if room.refused or (not room.resends and surely_too_large(view, room)):
        yield None, _without_users_text(candidates, cuts, limit)


def _within(candidates: Candidates, cut: int, limit: float, goals: Iterable[float]) -> Iterator[Edit]:
    """What is worth keeping gives way first, and then what is essential."""
    for budget, goal in product((_KEPT_SHARE * limit, 0.0, None), goals):
        edits = candidates.compress(cut, budget=budget), candidates.summarize(cut, budget=budget)
        yield from (edit for edit in edits if edit.size <= goal * limit and edit.size < candidates.view.size)


def _for_a_long_chat(candidates: Candidates, cut: int, room: SizeLimits) -> tuple[int, ...] | None:
    """What to copy, if many messages that summaries keep have come to leave no room to go on."""
    has_room = min(candidates.summarize(cut).size, candidates.compress(cut).size) <= _GOALS[0] * room.limit
    return None if has_room else thinned(candidates.view, cut, room.window)


def _without_users_text(candidates: Candidates, cuts: Sequence[int], limit: float) -> Iterator[Edit]:
    """The user's own old messages go, the longest first: those are the least likely to be instructions."""
    view, history = candidates.view, candidates.view.prompt.history
    for cut in cuts:
        copied = sorted(
            (i for i in range(view.anchor, cut) if history.is_copied(i)), key=lambda i: history.blocks[i].tokens
        )
        excess = candidates.summarize(cut, copied=tuple(copied)).size - _GOALS[0] * limit
        while copied and excess > 0:
            excess -= history.blocks[copied.pop()].tokens * view.scale
        if excess <= 0 or (cut == cuts[-1] and excess + candidates.settings.summary_tokens < limit):
            yield candidates.summarize(cut, copied=tuple(sorted(copied)))


def _drop_old_media(view: PromptView, room: SizeLimits, log: PlanLog) -> Routine[PromptView]:
    """Oldest first: old results', and then, if it surely must be, the others but for the user's newest."""
    history, layout, most = view.prompt.history, view.layout, view.prompt.media_limits
    newest, left, budgets = history.turn_ends[-1] if history.turn_ends else 0, view.media, {}
    sent = {i: b for i, b in enumerate(history.blocks) if has_media(b) and b.replaceable and not layout.withholds(i)}

    def drop(indexes: Iterable[int], goal: float) -> None:
        nonlocal left
        for index in indexes:
            amounts = media_in([sent[index]])
            if any(own and used > goal for own, used in zip(amounts.shares(most), left.shares(most), strict=True)):
                budgets[index] = history.stub_tokens(sent[index].tokens)
                left = Media(*map(sub, left, amounts))

    drop([i for i, block in sent.items() if block.kind == Kind.RESULT and i < newest], _MEDIA_GOAL)
    if max(left.shares(most)) > 1 or (room.refused and not budgets):
        others = [i for i, block in sent.items() if block.kind == (Kind.USER if i < newest else Kind.RESULT)]
        drop(others, _USERS_MEDIA_GOAL)
    if not budgets:
        return view
    stubs = yield from shorten(view, dict(sorted(budgets.items())), "old", log)
    log.notes.append(f"{len(stubs)} old attachment(s) were removed to stay within the request's limits")
    # One that a summary copied is simply no longer copied.
    inside = {index for index in stubs if layout.start <= index < layout.cut}
    if inside:
        saves = layout.summary_saves + sum(history.blocks[index].tokens for index in inside)
        copied = tuple(index for index in layout.copied if index not in inside)
        view = replace(view, layout=replace(layout, copied=copied, summary_saves=saves))
    return with_stubs(view, {i: ("", 0.0) if i in inside else stub for i, stub in stubs.items()}, len(history.blocks))
