"""Passages add up to their text, and a stored quotation gives back the very text that was written."""

import json
import textwrap
from itertools import pairwise

from hypothesis import given, settings
from hypothesis import strategies as st

from cacheplan.planner.state.quotations import as_quotation, spelled_out
from cacheplan.planner.value.passages import argument_spans, bounds_of, excerpt, passages_of, quotable
from cacheplan.providers.blocks import Kind, text_block

PIECES = [
    "\n",
    "\r\n",
    ". ",
    "Word ",
    "x" * 70,
    '"key": ',
    '}, {"',
    ", ",
    "[…]",
    " [… 3",
    "]",
    "。",
    "\\n",
    "secret_1234",
]
TEXTS = st.lists(st.sampled_from(PIECES), max_size=80).map("".join)
quick = settings(max_examples=150, derandomize=True, database=None, deadline=None)


@quick
@given(TEXTS)
def test_passages_are_the_whole_text(text):
    passages = passages_of(text)
    assert "".join(passages) == text and all(passages)
    bounds = bounds_of(passages)
    assert excerpt(text, pairwise(bounds)) == text


@quick
@given(TEXTS, TEXTS)
def test_a_quotation_spells_out_what_was_written(original, own_words):
    block = text_block(Kind.RESULT, original, 1)
    for written in (own_words, original, excerpt(original, [(len(original) // 3, len(original) // 2)])):
        assert spelled_out(as_quotation(written, {0: block}), [block]) == written


def test_a_gap_is_marked_on_its_own_line_or_in_place():
    assert excerpt("one\ntwo\nthree\n", [(4, 8)]) == "[…]\ntwo\n[…]"
    assert excerpt("One. Two. Three.", [(0, 5), (10, 16)]) == "One. […] Three."


def test_a_calls_arguments_are_quoted_by_name_without_escapes():
    call = text_block(Kind.CALL, json.dumps({"path": "a.py", "edits": [{"new": "x\ny", "all": True}]}), 1)
    text = quotable(call)
    assert [text[start:end] for start, _, end in argument_spans(call)] == [
        "path: a.py\n",
        "edits.new:\nx\ny\n",
        "edits.all: true\n",
    ]


def test_wrapped_prose_and_ordinal_numbers_are_not_cut_in_mid_sentence():
    sentences = [
        f"The tenant may end lease {n} at any time and recover the deposit, unless rent is outstanding."
        for n in range(9)
    ]
    for text in (textwrap.fill(" ".join(sentences), 72), "Der Mieter zahlt am 3. Januar ca. 500 Euro an ihn. " * 9):
        passages = passages_of(text)
        assert len(passages) > 2 and all(one.rstrip().endswith(("outstanding.", "ihn.")) for one in passages)
