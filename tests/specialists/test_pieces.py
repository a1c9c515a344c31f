import pytest
from hypothesis import given
from hypothesis import strategies as st

from cacheplan.specialists.pieces import clip, keys_of, piece_at, split

PARTS = ["\n", "\r\n", ". ", '},{"k":"', '","j":"', "\\n", "x" * 170, " ", "語"]


@given(st.lists(st.sampled_from(PARTS)).map("".join), st.integers(-20, 100))
def test_splitting_loses_nothing(text, tokens):
    assert "".join(split(text, tokens / 2, tokens)) == text


def test_only_a_sentence_over_the_whole_budget_is_divided_into_words():
    sentence = "Dr. Lee pays 1,200.50 for it, i.e. " + "far " * 30 + "too much. "
    assert split(sentence * 2, 10, 100) == [sentence] * 2
    runs = split(sentence, 10, 20)
    assert len(runs) > 1 and [word for run in runs for word in run.split()] == sentence.split()


def test_the_parts_of_a_value_are_tied_to_its_key():
    pieces = split('{"a":1,"note":"' + "It is late again. " * 3 + 'Sorry","b":2}', 6, 12)
    assert (pieces[1], pieces[-1]) == ('"note":"', '"b":2}')
    assert keys_of(pieces) == {2: 1, 3: 1, 4: 1, 5: 1}


def test_a_piece_whose_ends_are_out_of_reach_is_not_offered():
    assert piece_at("word " * 1000, 2500, 100) is None
    assert piece_at("a\n  word \nb", 5, 100) == (4, 8)


@pytest.mark.parametrize(
    ("text", "kept"),
    [("Pay it. Do not pay it twice or late.", "Pay it. …"), ("see src/billing/invoice_totals.py", "see …")],
)
def test_clipping_ends_at_a_sentence_or_else_a_word(text, kept):
    assert clip(text, 6) == kept
