import csv
import json

import pytest
from click.testing import CliRunner

from cacheplan import audit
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
    for expected in ("Recorded bill: $0.50", "expired", "3.0 h", "shorter history", "=<b>[red]x\\x1b[2J"):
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


def test_the_json_is_that_of_the_python_result(log):
    data = json.loads(
        run(log, "--json", "--by", "Conversation", "--since", "2026-06-01", "--until", "2026-06", "--compare").stdout
    )
    result = audit(log, since="2026-06-01", until="2026-06", compare=True)
    assert data == result.as_dict(["conversation"]) | {"checks": []}
    assert list(data["by"]) == ["day", "project", "conversation"]


def test_the_terminal_compares_periods_and_sums_up_the_groups_past_the_top(log):
    period = ("--since", "2026-06-01T11:00", "--until", "2026-06-01T14:00")
    lines = [
        " ".join(line.split())
        for line in run(log, *period, "--compare", "--by", "model", "--top", 1).stdout.splitlines()
    ]
    assert "Against the period before, 2026-06-01 08:00 to 2026-06-01 11:00 UTC:" in lines
    assert "Calls 2 1 +100.0%" in lines
    assert "gpt-5.4 1 $0.2500 0.0% 1 $0.23 $0.25 100.0% $0.25" in lines
    assert any(line.startswith("(1 more) 1 ?") for line in lines)


def test_the_table_of_calls_keeps_users_text_inert(tmp_path):
    path = tmp_path / "usage.csv"
    path.write_text(f"project,user,model,prompt_tokens,completion_tokens\n{NAME},@me,gpt-5.4,100000,0\n")
    run(path, "--calls-csv", tmp_path / "calls.csv")
    [row] = csv.DictReader((tmp_path / "calls.csv").read_text("utf-8-sig").splitlines())
    assert (row["project"], row["user"], row["cost_usd"]) == ("'=<b>[red]x\\x1b[2J", "'@me", "0.25")
    assert (row["time"], row["cache_read_tokens"]) == ("", "")


@pytest.mark.parametrize(
    ("limit", "status", "message"),
    [
        (("--min-hit-rate", "0"), 0, "Check passed"),
        (("--min-hit-rate", "80%"), 3, "Check failed: the hit rate is 0.0%, and must be at least 80.0%."),
        (("--max-cost-per-call", "$5"), 3, "no price is known for house-model"),
        (("--min-hit-rate", "80"), 2, "Write it as 80% or as 0.8"),
        (("--max-cost-per-call", "nan"), 2, "no amount"),
    ],
)
def test_a_failed_check_has_its_own_exit_status(log, limit, status, message):
    result = run(log, "--json", *limit)
    assert result.exit_code == status
    assert message in result.stderr


def test_a_model_that_is_no_longer_used_stays_in_the_cost_before(log):
    log.write_text(log.read_text() + "old,2026-05-31T12:00:00Z,gpt-5.4-mini,1000000,0,0\n")
    text = run(log, "--since", "2026-06-01", "--until", "2026-06-01", "--compare", "--by", "model").stdout
    assert "(1 only before) $0.75" in " ".join(text.split())


def test_a_month_is_a_period(log):
    assert [json.loads(run(log, "--month", month, "--json").stdout)["calls"] for month in ("2026-06", "2026-05")] == [
        3,
        0,
    ]
    assert json.loads(run(log, "--month", "last", "--json").stdout)["period"]["end"][7:] == "-01T00:00:00+00:00"
    assert run(log, "--month", "June").exit_code == run(log, "--month", "last", "--since", "7d").exit_code == 2


def test_a_table_whose_model_and_time_are_not_found_says_how_to_name_them(tmp_path):
    (path := tmp_path / "usage.csv").write_text("When,LLM,in,out\n2026-06-01,gpt-5.4,1000,0\n")
    assert "--column model=TITLE" in run(path).stderr
    assert "--column time=TITLE" in run(path, "--month", "2026-06").stderr
    assert "$0.0025" in run(path, "--month", "2026-06", "--column", "model=LLM", "--column", "time=When").stdout
