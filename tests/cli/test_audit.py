import csv
import json

import pytest
from click.testing import CliRunner

from cacheplan.cli import main

NAME = "=<b>[red]x\x1b[2J"


@pytest.fixture
def log(tmp_path):
    path = tmp_path / "usage.csv"
    path.write_text(
        "session,time,model,prompt_tokens,cached_tokens,completion_tokens\n"
        f"{NAME},2026-06-01T09:00:00Z,gpt-5.4,100000,0,0\n"
        f"{NAME},2026-06-01T12:00:00Z,gpt-5.4,100000,0,0\n"
        "other,2026-06-01T12:00:00Z,house-model,100,0,0\n"
    )
    return path


def run(*arguments):
    return CliRunner().invoke(main, ["audit", *map(str, arguments)], catch_exceptions=False)


def test_the_terminal_shows_the_bill_the_cause_and_the_fix_and_log_text_stays_text(log):
    result = run(log)
    for expected in ("Recorded bill: $0.50", "expired", "3.0 h", "longer lifetime", "=<b>[red]x\\x1b[2J"):
        assert expected in result.stdout
    assert "house-model" in result.stderr


def test_json_is_all_that_is_printed(log):
    data = json.loads(run(log, "--json").stdout)
    assert (data["calls"], data["cost_usd"], data["miss_cost_usd"]) == (3, pytest.approx(0.5), pytest.approx(0.225))


def test_the_files_hold_the_misses(log, tmp_path):
    run(log, "--csv", tmp_path / "misses.csv", "--html", tmp_path / "audit.html")
    [row] = csv.DictReader((tmp_path / "misses.csv").read_text("utf-8-sig").splitlines())
    assert (row["cause"], row["time"]) == ("expired", "2026-06-01T12:00:00+00:00")
    page = (tmp_path / "audit.html").read_text("utf-8")
    assert "Misses by cause" in page
    assert "=<b>[red]" not in page


def test_a_log_without_usage_has_an_unknown_bill_and_not_a_free_one(tmp_path):
    path = tmp_path / "chat.json"
    path.write_text(json.dumps([{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]))
    result = run(path, "--html", tmp_path / "audit.html")
    assert "Recorded bill: unknown" in result.stdout
    assert "$0.00" not in result.stdout
