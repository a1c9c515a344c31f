import json

import pytest

from cacheplan.providers.blocks import Kind, text_block
from cacheplan.simulations.replay.needs import facts_in, needs_of
from cacheplan.simulations.trace import LoggedCall, Trace


def call(result, command, rewound_to=None):
    reply = text_block(Kind.CALL, json.dumps({"shell_command": command}), 1)
    return LoggedCall(0, "model", [text_block(Kind.RESULT, result, 1)], [reply], 1, rewound_to=rewound_to)


def needed(*calls, head=""):
    trace = Trace("trace", "test", [text_block(Kind.SYSTEM, head, 1)], list(calls))
    return [{fact.text: fact.holders for need in needs for fact in need.facts} for needs in needs_of(trace)]


def test_facts_are_paths_identifiers_and_numbers_but_not_plain_words():
    text = "Open ./src/a.py, notes.md or self.maxRetries in get_user for HAT170 and 481516, not 42, line 525 or 120000."
    assert facts_in(text) == ["src/a.py", "notes.md", "maxRetries", "get_user", "HAT170", "481516"]


def test_facts_from_the_head_invented_ones_and_parameter_names_are_not_needed():
    first = call("old_name in_head shell_command", "x\nold_name in_head new_name")
    assert needed(first, head="in_head") == [{"old_name": [0]}]


def test_holders_are_the_earlier_blocks_only():
    calls = call("/repo/src/a.py", "cat src/a.py"), call("no", "ls"), call("src/a.py", "rm src/a.py")
    assert needed(*calls) == [{"src/a.py": [0]}, {}, {"src/a.py": [0, 1, 4]}]


def test_an_abandoned_branch_holds_nothing():
    calls = call("kept_name", "ls"), call("lost_name", "lost_name"), call("kept_name", "kept_name lost_name", 1)
    assert needed(*calls) == [{}, {"lost_name": [2]}, {"kept_name": [0, 2]}]


def test_a_quoted_error_string_is_a_fact():
    quoting = call("ValueError: no rate for zone seven", 'grep "no rate for zone" .')
    assert needed(quoting) == [{"no rate for zone": [0]}]


def test_a_value_is_a_need_when_a_record_gave_it_under_a_key():
    calls = call('{"cabin": "economy", "price": 152}', "economy"), call("plain words", "words"), call("", 152)
    assert needed(*calls) == [{"economy": [0]}, {}, {"152": [0]}]


LINES = ["total = price * count + shipping", "return round(total, ndigits=2)"]
PATCH = f"*** Begin Patch\n*** Update File: a\n@@\n {LINES[0]}\n-{LINES[1]}\n+return the sum\n*** End Patch"


@pytest.mark.parametrize("prefix", ["", "    12→", "12\t", "src/a.py:12:", "+"])
@pytest.mark.parametrize(
    "arguments", [{"old_string": "\n".join(LINES)}, {"edits": [{"oldText": "\n".join(LINES)}]}, {"input": PATCH}]
)
def test_an_edit_needs_the_lines_that_it_replaces(prefix, arguments):
    shown = "\n".join(f"{prefix}    {line}" for line in LINES)
    logged = LoggedCall(
        0, "model", [text_block(Kind.RESULT, shown, 1)], [text_block(Kind.CALL, json.dumps(arguments), 1)], 1
    )
    [[need, *_]] = needs_of(Trace("trace", "test", [], [logged]))
    assert need.is_edit and [fact.text for fact in need.facts] == LINES
