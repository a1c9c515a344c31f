"""Runs inside a checkout of another release: python -I kept_text_child.py CHECKOUT TASK, with JSON in and out."""

import json
import sys
from importlib import import_module
from pathlib import Path
from typing import Any


def compress(jobs: list[dict[str, Any]]) -> list[list[str]]:
    from cacheplan.planner.protocols import CompressJob, Excerpt
    from cacheplan.specialists.compress_local import LocalCompressor

    def texts(job: dict[str, Any]) -> list[str]:
        more = {"kept": job["kept"]} if "kept" in CompressJob.__annotations__ else {}
        excerpts = [Excerpt(*one) for one in job["excerpts"]]
        return list(LocalCompressor().compress(CompressJob("old", excerpts, **more)).texts)

    return [texts(job) for job in jobs]


def replay(job: dict[str, Any]) -> dict[str, Any] | None:
    """The bill, and what each call was sent. None unless the replay is laid out as that of 0.1.0."""
    from cacheplan.planner.settings import Settings
    from cacheplan.simulations.readers import read_traces

    old = import_module("cacheplan.simulations.replay")
    if not hasattr(old, "_Replay"):
        return None
    sent: dict[str, list[str]] = {}

    def record(run: Any, facts: Any, places: Any, view: Any) -> None:
        blocks, layout = view.prompt.history.blocks, view.layout
        texts = (block.text for at, block in enumerate(blocks) if not layout.hides(at))
        stubs = (text for text, _ in layout.stubs.values())
        sent.setdefault(run.trace.name, []).append("\n".join([layout.summary, *texts, *stubs]) if layout.id else "")

    # Its own count takes a loose term for a fact, so the text goes back to be judged as ours is.
    old._Replay._count_facts = record
    scenario = old.Scenario(Settings(**job["settings"]), job["model"], retention=True)
    results = list(old.replay(read_traces(job["path"]), scenario))
    edits = sum(one.compressions + one.summaries for one in results)
    return {"cost_usd": sum(one.cost_usd for one in results), "edits": edits, "sent": sent}


if __name__ == "__main__":
    checkout = Path(sys.argv[1]).resolve()
    sys.path.insert(0, str(checkout))
    import cacheplan

    if Path(cacheplan.__file__).parent != checkout / "cacheplan":
        sys.exit(f"{checkout} is not a checkout of cacheplan")
    given = json.load(sys.stdin)
    json.dump(replay(given) if sys.argv[2] == "replay" else compress(given), sys.stdout)
