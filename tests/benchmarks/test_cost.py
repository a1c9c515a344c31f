import numpy as np
from click.testing import CliRunner

from benchmarks import cost, cost_runs
from tests.simulations.conversations import SONNET, uneven


def test_every_part_prints_its_table_and_a_rerun_replays_only_the_planner(tmp_path, monkeypatch):
    monkeypatch.setattr(cost_runs, "application", lambda folder: [uneven(len(folder.name) % 2, 6, 40_000)])
    arguments = [str(tmp_path), "--model", SONNET, "--keep", str(tmp_path / "kept"), "--workers", "1"]
    first = CliRunner().invoke(cost.main, arguments, catch_exceptions=False).stdout
    assert first.count("| --- | --- |") == len(cost.PARTS)

    real, ran = cost_runs._run, set()
    monkeypatch.setattr(cost_runs, "_run", lambda *job: ran.add(job[-1].policy) or real(*job))
    assert CliRunner().invoke(cost.main, arguments).stdout == first
    assert ran == {"planner"}


def test_avoidable_cost_is_measured_from_hindsight_against_the_cheapest_peer():
    found = {"dear": np.full((6, 1), 9.0), "cheap": np.full((6, 1), 6.0)}
    assert cost._avoidable(np.full(6, 3.0), np.full(6, 2.0), found, list(found)) == "0.25 [0.25, 0.25]"
