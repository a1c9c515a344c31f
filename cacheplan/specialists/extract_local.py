"""Extraction by patterns that follow from each field's `pattern`, type or name."""

import re
from collections.abc import Sequence

from pydantic import BaseModel

from cacheplan.errors import SettingsError
from cacheplan.specialists.attachments import Attachment
from cacheplan.specialists.extract import Field, MessageExtractor
from cacheplan.specialists.steps import Steps, Tab

# Not \w, since other scripts may put no space between an address and the words around it.
_LATIN = "A-Za-z0-9_À-ɏ"
_URL = r"https?://[^\s<>\"]{0,2000}[\w/]"
# Shapes that are recognised without a label, by JSON Schema format or by a word in the field's name.
_SHAPES = {
    "email": rf"[{_LATIN}.+'-]{{1,64}}@[{_LATIN}-]{{1,63}}(?:\.[{_LATIN}-]{{1,63}}){{1,8}}",
    "uri": _URL,
    "url": _URL,
    "uuid": r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}",
    "date": r"\d{4}-\d\d-\d\d",
    "date-time": r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d(?::\d\d(?:\.\d{1,9})?)?(?:Z|[+-]\d\d:\d\d)?",
    "phone": r"(?:\+\d{1,3}|\(\d{2,4}\))(?:[ .-]?\(?\d\)?){6,13}|\d{3}[ .-]\d{3}[ .-]\d{4}",
    "error": r"(?:[\w.]{0,80}(?:Error|Exception)|(?i:error|fatal)(?: \w{1,12})?): [^\n]{1,500}",
}
_NUMBER = r"-?\d{1,30}(?:,\d{3}){0,9}(?:\.\d{1,30})?(?![.,]\d)"
_IDENTIFIER = r"(?=[A-Za-z_-]{0,40}\d)[A-Za-z0-9][\w-]{1,80}[A-Za-z0-9]"
_PHRASE = r"[^\s,;](?:(?![.!?](?:\s|$)| and | but )[^\n,;]){0,200}"
_IDENTIFIER_WORDS = ("id", "number", "no", "code", "ref", "reference")
_STATES = r"(?: {0,3}[:=]| {1,3}(?:is|was)\b:?)"
_OPENING = r"[\s#$€£\"'`*]{0,5}"


class LocalExtractor(MessageExtractor):
    """No model and no network. Reads the text of PDFs, but not images."""

    def __init__(self, fields: type[BaseModel]) -> None:
        super().__init__(fields)
        shapes = [_shape(field) for field in self._fields]
        self._patterns = {
            field.name: _pattern(field, shape, shared=shapes.count(shape) > 1)
            for field, shape in zip(self._fields, shapes, strict=True)
        }

    def _propose(self, text: str, attachments: Sequence[Attachment], tab: Tab) -> Steps[list[tuple[str, str]]]:
        yield from ()
        return [(name, match["value"]) for name, pattern in self._patterns.items() for match in pattern.finditer(text)]


def _words(field: Field) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[^\W_A-Z]+", field.name)]


def _shape(field: Field) -> str:
    """What a value looks like, where that alone tells it from other text."""
    if field.schema["type"] != "string":
        return ""
    if "pattern" in field.schema:
        # Flags move inside the group, since the pattern becomes part of a longer one.
        flags, body = re.findall(r"(?s)\A(?:\(\?([imsx]+)\))?\^?(.*?)(?:(?<!\\)\$)?\Z", field.schema["pattern"])[0]
        return f"(?{flags}:{body})"
    if field.choices:
        return f"(?i:{'|'.join(map(re.escape, sorted(field.choices, key=len, reverse=True)))})"
    words = _words(field)
    if words[-1] in _IDENTIFIER_WORDS and "phone" not in words:
        words = []
    return next((_SHAPES[key] for key in (field.schema.get("format"), *reversed(words)) if key in _SHAPES), "")


def _pattern(field: Field, shape: str, shared: bool) -> re.Pattern[str]:
    """Without a shape of its own, a value must follow the field's name."""
    words, link = _words(field), _STATES + "?"
    is_identifier = len(words) > 1 and words[-1] in _IDENTIFIER_WORDS
    label = "[ _-]?".join(words[:-1] if is_identifier else words)
    if is_identifier:
        label += rf"(?:[ _-]?(?:{'|'.join(_IDENTIFIER_WORDS)})\b\.?)?"
    if shape:
        value = shape
    elif field.schema["type"] != "string":
        value = _NUMBER
    elif is_identifier:
        value = _IDENTIFIER
    else:
        value, link = _PHRASE, _STATES
    lead = r"(?<![A-Za-z0-9_'-])'?" if shape and not shared else rf"\b(?i:{label}(?![a-z]){link}){_OPENING}"
    try:
        return re.compile(rf"{lead}(?P<value>{value})(?![A-Za-z0-9_])")
    except re.error as error:
        raise SettingsError(f"the pattern of field {field.name!r} cannot be searched for: {error.msg}") from None
