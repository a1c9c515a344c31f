"""Finds the flags, statuses and warnings in a tool's result: by their place among its fields, and by their words."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from cacheplan.planner.value.passages import Span
from cacheplan.planner.value.surroundings import is_record

_TEXT = r""""(?:[^"\\\n]|\\.){0,600}+"|'(?:[^'\\\n]|\\.){0,600}+'"""
_TEXTS = rf"\[(?:\s*+(?:{_TEXT}),?){{1,40}}+\s*+\]"
_FIELD = re.compile(
    rf"""(?mx) ["'](?P<key>[^"'\\\n]{{1,60}})["']:\ *+(?P<value>{_TEXT}|[\w.+-]++|{_TEXTS})
    | <(?P<tag>[\w:-]{{1,60}})>(?P<content>[^<]{{1,600}}+)</
    | \ (?P<attribute>[\w:-]{{1,60}})=(?P<setting>{_TEXT}|[\w.+-]++)
    | ^[\ \t*-]*+(?P<label>\w[\w\ .-]{{0,40}}+)[:=\uff1a][\ \t]*+(?P<rest>\S.{{0,600}}+)$"""
)
_FLAG_KEY = re.compile(r"(?i)status|state|outcome|flag|warn|alert|notice|note|error|message|reason|exit|returncode")
_YES_OR_NO = re.compile(r"""(?i)["']?(?:true|false|yes|no|y|n)["']?""")
_WARNING = re.compile(
    r"(?i:\b(?:warn(?:ing|ung)?s?|caution|do not|don't|must not|never|achtung|keinesfalls|advertencia|avertissement"
    r"|atención|atenção|attenzione|ne pas|внимание)\b|\b(?:error|failed|denied|rejected):)"
    r"|\b(?:ERROR|FAILED|DENIED|REJECTED|PENDING|NOT|NICHT)\b|警告|注意|请勿|切勿|不要|不得|禁止|경고"
)
# A command prints code and logs, where such words are everywhere, so only a line that starts with one counts.
_COMMAND_FLAG = re.compile(r"(?im)^\W{0,4}(?:warning|error|fatal|caution|(?:process )?exit(?:ed with)? code:? [1-9]).*")
_CELLS = (
    *(re.compile(rf'(?:^|[{one}]) ?("(?:[^"]|"")*+"|[^{one}]*+)') for one in ",\t|;"),
    re.compile(r"\S++(?: \S++)*+"),  # aligned with spaces
)
_LINE, _JSON_ROW = re.compile(r"[^\r\n]+"), re.compile(r"(?<=\[)[^\[\]{}]++(?=\])")
_DIGITS = re.compile(r"\d+")
_OPENING_WORD = re.compile(r"\W*+[^\W\d]++")
_FEW, _MOST_LONE_FIELDS, _LINES_SEARCHED, _RECORD_CHARS = 8, 40, 200, 400


class _Field(NamedTuple):
    value: str
    span: Span


def flags_in(result: str, from_command: bool) -> Iterator[Span]:
    """Outside JSON, whose excerpts show their records anyway, each comes with the lines that say what it is about."""
    if from_command and not is_record(result):
        yield from (found.span() for found in _COMMAND_FLAG.finditer(result))
        return
    fields = _fields(result)
    lone = sum(len(some) == 1 for some in fields.values()) <= _MOST_LONE_FIELDS
    flags = [one.span for key, some in fields.items() for one in _telling(key, some, lone)]
    flags += [] if from_command else _first_few(result)
    # On a long line of XML, what comes just before a field is all that can name its record.
    yield from ((max(start - _RECORD_CHARS * _is_inline_tag(result, start), 0), end) for start, end in flags)
    if flags and not is_record(result):
        yield from _record_starts(result, flags)


def _is_inline_tag(result: str, start: int) -> bool:
    return result.startswith("><", max(start - 1, 0))


def _first_few(result: str) -> list[Span]:
    """The warnings. Of one that is repeated with only its numbers changed, a few tell as much as all."""
    seen, spans = Counter[str](), []
    for found in _WARNING.finditer(result):
        words = _DIGITS.sub("", result[found.start() : found.end() + 60].partition("\n")[0])[:30]
        seen[words] += 1
        spans += [found.span()] * (seen[words] <= _FEW)
    return spans


def _fields(result: str) -> dict[str, list[_Field]]:
    """By key, in JSON, Python, XML, YAML or labelled lines. By column, in a table."""
    fields: dict[str, list[_Field]] = {}
    for found in _FIELD.finditer(result.replace('\\"', ' "')):  # JSON inside a string has fields too
        key, value = (one for one in found.groups() if one is not None)
        fields.setdefault(key, []).append(_Field(value.strip(), found.span()))
    rows = _JSON_ROW if is_record(result) or result.startswith("[[") else _LINE
    return fields | _columns(list(rows.finditer(result)))


def _columns(lines: list[re.Match[str]]) -> dict[str, list[_Field]]:
    """By heading, if most lines have the same number of cells. Each cell stands for its whole line."""
    for cell in _CELLS if len(lines) > 2 else ():
        [(width, count)] = Counter(len(cell.findall(line[0])) for line in lines[:_LINES_SEARCHED]).most_common(1)
        if width > 1 and count > 0.8 * min(len(lines), _LINES_SEARCHED):
            rows = [(cells, line.span()) for line in lines if len(cells := cell.findall(line[0])) == width]
            # The heading is a field too, and being a rare value it is kept.
            return {
                f"{column}: {heading}": [_Field(cells[column].strip(), span) for cells, span in rows]
                for column, heading in enumerate(rows[0][0])
            }
    return {}


def _telling(key: str, fields: list[_Field], keeps_lone: bool) -> list[_Field]:
    """A field of the result as a whole, a flag of a few records, and among many the values that differ from most."""
    counts = Counter(one.value for one in fields)
    is_flag = bool(_FLAG_KEY.search(key)) or all(map(_YES_OR_NO.fullmatch, counts))
    if len(fields) <= _FEW:
        return fields if is_flag or (keeps_lone and len(fields) == 1) else []
    [(usual, times)] = counts.most_common(1)
    if not (times >= 0.8 * len(fields) or (is_flag and len(counts) <= _FEW)):
        return []
    first = next(one for one in fields if one.value == usual)
    return [one for one in fields if one.value != usual or (is_flag and one is first)]


def _record_starts(result: str, flags: list[Span]) -> Iterator[Span]:
    """Above each flag: the lines that it is indented under, and the line that starts its record or paragraph."""
    opening = found[0] if (found := _OPENING_WORD.match(result)) else "\0"
    searched_to = 0
    for start, _ in sorted(flags):
        start = result.rfind("\n", 0, start) + 1
        earliest, searched_to = searched_to, start  # what lies above the last flag has been searched
        depth, in_record = _indent(result, start), not result.startswith(opening, start)
        for _ in range(_LINES_SEARCHED):
            if start <= earliest or not (depth or in_record):
                break
            start = result.rfind("\n", 0, start - 1) + 1
            if result[start] == "\n":
                continue
            starts_record = result.startswith(opening, start) or result[max(start - 2, 0) : start] == "\n\n"
            if _indent(result, start) < depth or (in_record and starts_record):
                yield start, start + 1
            depth, in_record = min(depth, _indent(result, start)), in_record and not starts_record


def _indent(text: str, line_start: int) -> int:
    line = text[line_start : line_start + 80]
    return len(line) - len(line.lstrip(" \t"))
