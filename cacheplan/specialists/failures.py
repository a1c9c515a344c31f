"""Finds the lines of a text that report a failure."""

import re

from cacheplan.specialists.pieces import piece_at

_ERROR_WORDS = (
    "rror: ",
    "FAIL",
    "ERROR",
    "fatal: ",
    "panic: ",
    "xception: ",
    "undefined: ",
    "error[",
    "denied",
    "not found",
)
_ERROR_TRIES = 6
_LINE_CHARS = 300
_ERROR_LINE = re.compile(
    r"(?i:error|fatal|panic|exception|undefined)(?:\[\w+\])?: |\b(?:ERROR|FAIL|FAILED|FATAL)\b|denied$|not found$"
)


def reports_error(line: str) -> bool:
    """True for a line that reports a failure, as opposed to code that handles one."""
    return bool(_ERROR_LINE.search(line))


def error_lines(text: str, limit: int) -> list[str]:
    """Whole lines, or of a long line the whole sentence or field."""
    found: dict[str, None] = {}
    for word in _ERROR_WORDS:
        # Searching for plain words is many times faster than running the pattern over every line.
        at = text.find(word)
        for _ in range(_ERROR_TRIES):
            if at < 0 or len(found) == limit:
                break
            span = piece_at(text, at, _LINE_CHARS)
            if span and reports_error(line := text[slice(*span)]):
                found[line] = None
            at = text.find(word, at + len(word))
    return list(found)
