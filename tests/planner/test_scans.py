"""Blocks that are scanned together are read as each would be alone."""

import numpy as np

from benchmarks.speed.conversations import source
from cacheplan.planner.value.scan import scans_of
from cacheplan.providers.blocks import Kind, text_block


def scanned(*texts):
    return scans_of([text_block(Kind.RESULT, text, 0.0) for text in texts], lambda block: 1.0)


def columns(scan):
    return [np.asarray(one).tolist() for one in (scan.bounds, *scan.lines, *scan.names, scan.definitions)]


def test_together_and_alone_agree():
    texts = [
        "",
        source(0, 600),
        "a_b\n\0\n" * 40,
        "",
        "def f(x_1): \ud83d",
        "ends in def",
        " x " + source(9000, 300),
        "",
    ]
    assert [*map(columns, scanned(*texts))] == [columns(*scanned(text)) for text in texts]


def test_a_passage_has_its_definitions_and_each_name_once():
    [scan] = scanned("def parse_row(row): undef x; return parse_row(lib/rows.py)\n")
    assert (len(scan.lines.values), len(scan.names.values), scan.definitions.tolist()) == (1, 3, [1])
