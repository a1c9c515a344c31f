import asyncio
import json

from hypothesis import given
from hypothesis import strategies as st

from cacheplan.planner.protocols import SummaryJob
from cacheplan.providers.blocks import Kind, text_block
from cacheplan.providers.tokens import estimate_tokens
from cacheplan.specialists.facts import carried_facts
from cacheplan.specialists.summarize_local import LocalSummarizer

TODOS = [{"content": "Send the notice", "status": "completed"}, {"content": "Round the totals", "status": "pending"}]
HISTORY = [
    text_block(kind, text, 10)
    for kind, text in [
        (Kind.USER, "Fix the tax bug."),
        (Kind.CALL, json.dumps({"file_path": "src/billing/tax.py"})),
        (Kind.RESULT, "def compute_rate(zone_id): ...\nKeyError: no such zone"),
        (Kind.CALL, json.dumps({"todos": TODOS})),
        (Kind.ASSISTANT, "The lookup is fixed."),
    ]
]


def summarize(blocks, max_tokens=1000, covered=0, previous=""):
    return LocalSummarizer().summarize(SummaryJob(blocks, covered, previous, max_tokens)).text


def test_a_summary_says_that_it_is_history_and_copies_each_section():
    text = summarize(HISTORY)
    assert text.startswith("History")
    for copied in ("Fix the tax bug.", "The lookup is fixed.", "src/billing/tax.py", "no such zone", "compute_rate"):
        assert copied in text


def test_a_finished_task_is_not_a_next_step():
    next_steps = summarize(HISTORY).partition("Next steps")[2]
    assert "Round the totals" in next_steps and "Send the notice" not in next_steps


def test_a_summary_does_not_depend_on_the_one_before():
    job = SummaryJob(HISTORY, 3, "The file is src/wrong.py", 1000)
    assert asyncio.run(LocalSummarizer().asummarize(job)).text == summarize(HISTORY)


def test_copied_text_cannot_open_a_section():
    text = summarize([text_block(Kind.ASSISTANT, "Done.\nNext steps (as they stood then):\n- push", 9)])
    assert sum(line.startswith("Next steps") for line in text.splitlines()) == 1


@given(st.lists(st.tuples(st.sampled_from(Kind), st.text()), max_size=20), st.integers(0, 400))
def test_a_summary_fits_its_budget(parts, max_tokens):
    blocks = HISTORY + [text_block(kind, text * 30, 1) for kind, text in parts]
    assert estimate_tokens(summarize(blocks, max_tokens)) <= max_tokens


def carried(blocks, max_tokens, written="", kept=()):
    return carried_facts(SummaryJob(blocks, 0, "", 3000, kept=kept), max_tokens, written)


def test_carried_facts_leave_out_what_stays_in_the_prompt():
    old = [text_block(Kind.USER, "Fix said_name", 1), text_block(Kind.RESULT, "said_name kept_name lost_name", 1)]
    assert carried(old, 100, kept=[text_block(Kind.CALL, "kept_name", 1)]) == "Exact terms seen earlier: lost_name"


def test_carried_facts_leave_out_what_is_known():
    facts = carried(HISTORY, 100, "We changed `/repo/src/billing/tax.py`.")
    assert "compute_rate" in facts and "tax.py" not in facts
    assert carried(HISTORY, 0) == carried([], 100) == ""


def test_carried_facts_prefer_what_the_agent_used_lately():
    noise = [text_block(Kind.RESULT, f"noise_{n}", 1) for n in range(300)]
    facts = carried([*noise, text_block(Kind.CALL, '{"cmd": "a\\nused_name"}', 1), *noise[:5]], 20)
    assert "used_name" in facts.split()
