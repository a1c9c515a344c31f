from importlib.util import find_spec

import pytest
from click.testing import CliRunner

from benchmarks.speed.__main__ import PARTS, main


@pytest.mark.parametrize("part", PARTS)
def test_each_part_prints_a_full_table(part):
    if part == "peers" and not find_spec("headroom"):
        pytest.skip("the peers come with the `benchmark` extra")
    small = ["--tokens", "3000", "--calls", "3", "--long-run", "50"]
    done = CliRunner().invoke(main, ["--part", part, *small], catch_exceptions=False)
    rows = [line.split("|") for line in done.stdout.splitlines() if line.startswith("|")]
    assert len(rows) > 2 and len(set(map(len, rows))) == 1
