from dataclasses import replace

import pytest

from cacheplan.cost_models.catalog import find_model
from cacheplan.errors import SpecialistError
from cacheplan.planner.protocols import CompressJob, Excerpt
from cacheplan.providers.tokens import estimate_tokens
from cacheplan.specialists.compress_local import LocalCompressor
from cacheplan.specialists.compress_model import ModelCompressor
from tests.fake_provider import FakeProvider, Reply
from tests.specialists.backends import GPT, run

LOG = "".join(f"job {number} <ok>\n" for number in range(100))


def compress(answer, *excerpts, mode="relevant", use_async=False):
    provider = FakeProvider(responder=lambda call: Reply(text=answer))
    job = CompressJob(mode, excerpts, "which job?")
    return run(ModelCompressor(provider.openai(), GPT), "compress", job, use_async=use_async), provider, job


@pytest.mark.parametrize("use_async", [False, True])
def test_chosen_lines_are_copied_and_gaps_marked_with_one_call_for_all_excerpts(use_async):
    answer = '```json\n{"lines": "199, 1-2"}\n```'
    result, provider, _ = compress(answer, Excerpt(LOG, 60), Excerpt(LOG, 60), use_async=use_async)
    assert result.texts == [
        "[… 11 characters omitted]\njob 1 <ok>\njob 2 <ok>\n[… 1157 characters omitted]",
        "[… 1178 characters omitted]\njob 99 <ok>",
    ]
    assert len(provider.log) == 1 and result.cost_usd == pytest.approx(provider.cost_usd)


def test_the_most_useful_lines_win_when_too_many_are_chosen():
    [text] = compress('{"lines": "70, 0-99"}', Excerpt(LOG, 60))[0].texts
    assert "job 70 <ok>" in text and estimate_tokens(text) <= 60


@pytest.mark.parametrize("answer", ["Job 3 is fine", '{"lines": "100"}', '{"lines": "0-99999999999"}', '{"a": 1}'])
def test_an_answer_that_names_no_shown_lines_is_refused_and_paid_for(answer):
    with pytest.raises(SpecialistError) as raised:
        compress(answer, Excerpt(LOG, 60))
    assert raised.value.cost_usd > 0


def test_choosing_nothing_does_not_leave_a_blank():
    result, _, job = compress('{"lines": ""}', Excerpt(LOG, 60))
    assert result.texts == LocalCompressor().compress(job).texts


@pytest.mark.parametrize(
    ("mode", "excerpt"),
    [
        ("lossless", Excerpt(LOG, 60)),
        ("relevant", Excerpt(LOG, 60, "shell", '{"command": "wc -l a.py && cat a.py"}')),
        ("relevant", Excerpt(LOG, 6000)),
    ],
)
def test_lossless_jobs_files_and_short_texts_never_reach_the_model(mode, excerpt):
    result, provider, job = compress("", excerpt, mode=mode)
    assert result == LocalCompressor().compress(job) and not provider.log


def test_a_text_larger_than_the_window_goes_in_parts():
    provider = FakeProvider(window=8000, responder=lambda call: Reply(text='{"lines": ""}'))
    compressor = ModelCompressor(provider.openai(), replace(find_model(GPT), window=8000, max_input=8000))
    compressor.compress(CompressJob("relevant", [Excerpt(LOG * 20, 60)], "which job?"))
    assert len(provider.log) > 1 and not provider.rejected
    assert sum(record.body["messages"][0]["content"].count("|job") for record in provider.log) == 2000


def test_a_chosen_sentence_of_a_long_line_is_whole():
    clause = "The buyer may " + "inspect and " * 40 + "not return the goods. "
    [text] = compress('{"lines": "1"}', Excerpt(clause * 9, 200))[0].texts
    assert text.splitlines()[1:-1] == [clause]
