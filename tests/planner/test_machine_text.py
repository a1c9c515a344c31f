import pytest

from cacheplan.planner.request.machine_text import is_command_output, is_machine_text

FENCED = "Let me look.\n```bash\nls\n```"
REMINDER = "<system-reminder>The date changed.</system-reminder>"


@pytest.mark.parametrize(
    ("text", "reply"),
    [
        ("<returncode>0</returncode>\n<output>\na </output> b\n</output>\n", FENCED),
        ("<returncode>-9</returncode><warning>Long</warning><output_tail>z</output_tail>", ""),
        ("<tool_response>1</tool_response>\n<tool_response>2</tool_response>", ""),
        ("Observation: 3 rows", "Thought: count\nAction: sql\nAction Input: select 1"),
        ("OBSERVATION:\na.py", FENCED),
    ],
)
def test_a_commands_output_is_recognised(text, reply):
    assert is_machine_text(text, reply) and is_command_output(text, reply)


@pytest.mark.parametrize("text", [REMINDER, f"{REMINDER}\n<local-command-stdout>Done</local-command-stdout>"])
def test_a_notice_is_machine_text_but_no_outcome_of_the_reply(text):
    assert is_machine_text(text, FENCED) and not is_command_output(text, FENCED)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "Observation: that script is slow.",
        "<returncode>1</returncode><output>no</output> Why do I get this?",
        f"{REMINDER} Fix the bug. {REMINDER}",
        "<tool_response> is a tag that I want parsed",
        "<task>Fix the bug.</task>",
    ],
)
def test_a_persons_words_are_not_taken_for_output(text):
    assert not is_machine_text(text, FENCED)
