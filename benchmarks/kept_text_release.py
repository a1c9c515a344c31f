"""Asks a checkout of another release for its work, in a subprocess, since it has the same import name."""

import json
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from benchmarks.kept_text_cases import Case


def ask(checkout: Path, task: str, job: Any) -> Any:
    command = [sys.executable, "-I", str(Path(__file__).with_name("kept_text_child.py")), str(checkout), task]
    return json.loads(
        subprocess.run(command, input=json.dumps(job).encode(), stdout=subprocess.PIPE, check=True).stdout
    )


def release_stubs(
    checkout: Path, cases: Sequence[Case], budgets: Sequence[Mapping[int, float]]
) -> list[dict[int, str]]:
    answers = ask(checkout, "compress", list(map(_job, cases, budgets)))
    return [dict(zip(own, texts, strict=True)) for own, texts in zip(budgets, answers, strict=True)]


def _job(case: Case, budgets: Mapping[int, float]) -> dict[str, Any]:
    """As the planner of 0.1.0 made it, with the text that stays, so that a stub need not repeat its terms."""
    blocks, excerpts = case.history.blocks, []
    for at, budget in budgets.items():
        call = case.history.callers[at]
        excerpts.append([blocks[at].text, budget, *((call.tool, call.text) if call else ())])
    return {"excerpts": excerpts, "kept": [blocks[at].text for at in range(max(budgets)) if at not in budgets]}
