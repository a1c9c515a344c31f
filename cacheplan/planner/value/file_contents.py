"""Tells from a tool call whether its result may hold file contents, which an edit has to quote exactly."""

import re

import orjson

_NAME_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+")
_FILE_TOOL_WORDS = {"read", "readfile", "view", "cat", "open", "edit", "editor", "file", "contents", "patch", "diff"}
_COMMAND_KEYS = ("command", "commands", "cmd", "script", "code", "input", "chars", "action")
_PATH_KEYS = ("file_path", "path", "file", "filename", "notebook_path")
_PRINTERS = r"cat|bat|tac|nl|head|tail|sed|awk|cut|less|more|type|get-content|gc|diff"
_PRINTER = re.compile(rf"(?<![\w.-])(?:{_PRINTERS})(?![\w./-])", re.IGNORECASE)
# After a pipe and with no file to read, a printer only trims another command's output.
_FILTER = re.compile(rf"(?<!\|)\|&? *+(?:{_PRINTERS})(?: ++(?:-[\w-]++|\+?\d++|'[^'\n]*+'))*+ *+(?=$|[|;&)\n])")
_OTHER_PRINTER = re.compile(
    r"\bgit\b[^|;&\n]{0,200}? (?:show|blame|cat-file|-p|--patch)\b"
    r"""|\b(?:e?grep|rg)\b[^|;&\n]{0,200}? (?:-[a-z]{0,5}[ABC]|--(?:after-|before-)?context|""|''|['"]?[.^]['"]? )"""
    r"|\bopen\(|read_text\(|readFile|\$\(<"
)


def shows_file_contents(tool: str, arguments: str) -> bool:
    """True when in doubt: sparing a result costs a few tokens, but rewriting a file's text breaks the next edit."""
    if _FILE_TOOL_WORDS.intersection(word.lower() for word in _NAME_WORD.findall(tool)):
        return True
    try:
        fields = orjson.loads(arguments)
    except orjson.JSONDecodeError:  # Free-form tools take plain text.
        fields = arguments
    if not isinstance(fields, dict):
        return _prints_file(_words(fields))
    if "pattern" in fields:
        return any(fields.get(key) for key in ("-A", "-B", "-C", "context", "multiline"))
    names_file = any("." in str(fields.get(key, "")).rpartition("/")[2].strip(".") for key in _PATH_KEYS)
    return names_file or any(_prints_file(_words(fields[key])) for key in _COMMAND_KEYS if key in fields)


def _words(command: object) -> str:
    return " ".join(map(str, command)) if isinstance(command, list) else str(command)


def _prints_file(command: str) -> bool:
    return bool(_PRINTER.search(_FILTER.sub(" ", command)) or _OTHER_PRINTER.search(command))
