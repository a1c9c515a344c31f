import csv

import click
import pytest

from cacheplan.cli import output


@pytest.mark.parametrize("terminal", ["0", "1"])
def test_tables_cut_no_number_and_show_log_text_as_text(capsys, monkeypatch, terminal):
    monkeypatch.setenv("TTY_COMPATIBLE", terminal)
    monkeypatch.setenv("COLUMNS", "40")
    numbers = [f"${number},234,567.89" for number in range(1, 9)]
    output.print_table(["name", *"abcdefgh"], [["[b]:smile:\x1b[2J\ud800", *numbers]])
    lines = capsys.readouterr().out.splitlines()
    assert [word for line in lines for word in line.split() if word.startswith("$")] == numbers
    assert r"[b]:smile:\x1b[2J" in lines[2]
    if terminal == "0":  # where nothing wraps
        assert lines[-1].split() == [r"[b]:smile:\x1b[2J\ud800", *numbers]


@pytest.mark.parametrize("columns", [40, 60, 80])
def test_tables_fit_a_narrow_terminal(capsys, monkeypatch, columns):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("COLUMNS", str(columns))
    output.print_table(["model", *"abcdefg"], [["claude-opus-4-7", *["189,350,245"] * 7]])
    output.print_table(["cause", "cost", "fix"], [["expired", "$16.00", "Some words. " * 20]], text=(0, 2))
    shown = click.unstyle(capsys.readouterr().out)
    assert max(map(len, shown.splitlines())) <= columns
    assert (shown.count("189,350,245"), shown.count("words.")) == (7, 20)


def test_csv_cells_are_never_formulas(tmp_path):
    output.write_csv(tmp_path / "out.csv", ["a"], [["=1+1"], [" @x"], ["\t-2"], ["naïve, plain"], [-2.5]])
    with (tmp_path / "out.csv").open(encoding="utf-8-sig", newline="") as file:
        assert [cell for (cell,) in csv.reader(file)] == ["a", "'=1+1", "' @x", r"'\t-2", "naïve, plain", "-2.5"]


def test_progress_is_on_stderr_and_only_for_long_runs(capsys, monkeypatch):
    monkeypatch.setattr(output.time, "monotonic", lambda: 0)
    with output.progress("Reading") as report:
        report(1, 4)
        monkeypatch.setattr(output.time, "monotonic", lambda: 60)
        report(2, 4)
    assert capsys.readouterr() == ("", "Reading:  50%\n")
