"""The ways of shortening a case's results. Each takes a budget for each result, and gives its text without a label."""

from collections.abc import Mapping, Sequence

import numpy as np

from benchmarks.kept_text_cases import Case
from cacheplan.cost_models.catalog import find_model
from cacheplan.cost_models.need import shipped_need_model
from cacheplan.planner.edit.stubs import shorten
from cacheplan.planner.effects import Compress, GiveWay
from cacheplan.planner.log import PlanLog
from cacheplan.planner.request.prompt import Head, Prompt, PromptView
from cacheplan.planner.state.quotations import spelled_out
from cacheplan.planner.state.records import NO_EDITS
from cacheplan.planner.value.appraisal import Appraisal
from cacheplan.planner.value.old_text import read_old_text
from cacheplan.planner.value.passages import Span
from cacheplan.providers.tokens import estimate_tokens
from cacheplan.routines import run
from cacheplan.specialists.compress_local import LocalCompressor

MODEL = "claude-sonnet-4-5"
APPRAISED_SHARE = 0.5
"""The planner sets this budget by price. At a given size it has to be fixed."""


def edit(case: Case, budgets: Mapping[int, float]) -> dict[int, str]:
    """The appraisal keeps the essentials and its best passages, and the compressor has what is left of the size."""
    view, total = _view(case), sum(budgets.values())
    floor = case.history.cut_before(len(case.history.blocks))
    appraisal = Appraisal(view, *run(read_old_text(view, floor)), shipped_need_model(), lambda tool: 1.0)
    essential = appraisal.for_stubs(np.array(case.results), 0).tokens_by_block.sum()
    selection = appraisal.for_stubs(np.array(case.results), APPRAISED_SHARE * max(total - essential, 0))
    kept, least = selection.tokens_by_block[list(budgets)], np.array(list(budgets.values()))
    # As in an edit, a stub has its least share or its passages, whichever is more. That share gives way to the size.
    choices = (np.maximum(kept, least * part) for part in np.linspace(1, 0, 51))
    sizes = next((one for one in choices if one.sum() <= total + 1e-6), kept)
    return _stubs(view, dict(zip(budgets, sizes.tolist(), strict=True)), selection.spans())


def compressor_alone(case: Case, budgets: Mapping[int, float]) -> dict[int, str]:
    return _stubs(_view(case), budgets, {})


def start(case: Case, budgets: Mapping[int, float]) -> dict[int, str]:
    """Cut wherever the budget ends, with no mark."""
    texts = {at: case.history.blocks[at].text for at in budgets}
    return {at: text[: round(len(text) * budgets[at] / estimate_tokens(text))] for at, text in texts.items()}


def _view(case: Case) -> PromptView:
    model = find_model(MODEL)
    return PromptView(Prompt(model, Head(model.name, []), case.history, model.window), NO_EDITS, 0, 1.0)


def _stubs(view: PromptView, budgets: Mapping[int, float], keep: Mapping[int, Sequence[Span]]) -> dict[int, str]:
    """A result whose stub would save nothing stays whole."""
    blocks = view.prompt.history.blocks
    made = run(shorten(view, budgets, "old", PlanLog(), keep=keep), _perform)
    return {
        at: spelled_out(made[at][0], blocks).partition("\n")[2] if at in made else blocks[at].text for at in budgets
    }


def _perform(effect: Compress | GiveWay) -> object:
    return LocalCompressor().compress(effect.job) if isinstance(effect, Compress) else None
