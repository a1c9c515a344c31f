from click.testing import CliRunner

from benchmarks import cost, cost_runs
from cacheplan.cost_models.need import shipped_need_model
from tests.simulations.conversations import SONNET, uneven


def test_every_part_prints_its_table_and_a_rerun_replays_only_the_planner(tmp_path, monkeypatch):
    monkeypatch.setattr(cost_runs, "application", lambda folder: [uneven(len(folder.name) % 2, 6, 40_000)])
    monkeypatch.setattr(cost_runs, "fit", lambda tables: shipped_need_model())  # these conversations need nothing
    arguments = [str(tmp_path), "--model", SONNET, "--keep", str(tmp_path / "kept"), "--workers", "1"]
    first = CliRunner().invoke(cost.main, arguments, catch_exceptions=False).stdout
    assert first.count("| --- | --- |") == len(cost.PARTS)

    real, ran = cost_runs._run, set()
    monkeypatch.setattr(cost_runs, "_run", lambda *job: ran.add(job[2].policy) or real(*job))
    assert CliRunner().invoke(cost.main, arguments).stdout == first
    assert ran == {"planner"}
