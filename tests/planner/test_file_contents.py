import json

import pytest

from cacheplan.planner.value.file_contents import shows_file_contents

PRINTING = [
    "wc -l a.py && cat a.py",
    "cd src; sed -n '1,80p' a.py",
    "ls\nhead -50 Makefile",
    "false || /bin/cat a.py | head -5",
    "find . -name '*.py' | xargs cat",
    "for f in *.py; do nl -ba $f; done",
    "echo x | cat - a.py",
    "git -C repo show HEAD:a.py",
    "git diff",
    "grep -n -A20 'def f' a.py",
    "grep -n '' a.py",
    "python -c \"print(open('a.py').read())\"",
    "Get-Content a.ps1",
]
NOT_PRINTING = ["pytest -q 2>&1 | tail -20", "grep -rn total src | head -n 50", "ls -la", "find . -type f", "pip list"]


@pytest.mark.parametrize("command", PRINTING + NOT_PRINTING)
def test_a_command_that_prints_a_file_is_seen_anywhere_in_a_chain(command):
    for arguments in (json.dumps({"command": command}), json.dumps({"cmd": ["bash", "-lc", command]}), command):
        assert shows_file_contents("shell", arguments) == (command in PRINTING)


@pytest.mark.parametrize(
    ("tool", "arguments", "expected"),
    [
        ("Read", "{}", True),
        ("mcp__github__get_file_contents", "{}", True),
        ("str_replace_based_edit_tool", "{}", True),
        ("load", '{"path": "src/a.py"}', True),
        ("Grep", '{"pattern": "x", "-C": 3}', True),
        ("Grep", '{"pattern": "cat", "path": "a.py"}', False),
        ("list_threads", '{"query": "cat"}', False),
        ("", "", False),
    ],
)
def test_read_tools_are_known_by_name_or_arguments(tool, arguments, expected):
    assert shows_file_contents(tool, arguments) == expected
