"""What a provider's refusal says."""

import re
from collections.abc import Iterable
from typing import Any, Literal, NamedTuple, Self

from cacheplan.providers.plain import dig

_TEXT_CHARS = 4000
_STATUSES_ABOUT_CONTENT = (400, 406, 413, 415, 417, 422, 431)
_STATUSES_ABOUT_ACCOUNT = (401, 402, 429)
# A rate limit can mention tokens and come with any status, as Groq's does with 413.
_RATE = re.compile(r"(?i)rate.?limit|per min|\bTP[MD]\b|throttl|please wait|credit balance|quota|usage limit")
# A chat template fails with 500, and OpenRouter answers 404 when no upstream takes a parameter.
_SHAPE = re.compile(r"(?i)jinja|chat.template|roles must alternate|unexpected role|no endpoints found that")
_STALE_THINKING = re.compile(r"(?is)^(?=.*thinking).*(bound to|signature|different conversation)")
_MARKERS = re.compile(r"(?i)cache[_ ]control|prompt_cache_(options|breakpoint)|cache ?point|prompt caching")
_UNPAIRED = re.compile(r"(?i)tool|call")
# An error can name these and still be about what we changed.
_AMBIGUOUS = {"model", "user", "input", "system", "instructions", "tool_choice"}
_TOO_MANY_TOKENS = re.compile(
    r"(?i)(prompt|input|messages?)\b.{0,40}too[ _]long|prompt_too_long|context[ _](length|window|limit|size)|"
    r"too many (input )?tokens|exceed\w*( \w+){0,2} token limit|token limit exceeded|"
    r"(input|prompt) (token count|tokens|length|exceeds?)\b.{0,40}(exceed|limit|maximum|only supports)|"
    r"range of input length|"
    r"maximum (prompt|input|model) length|reduce the length of the messages|max_new_tokens` must be"
)
_TOO_MANY_BYTES = re.compile(
    r"(?i)request_too_large|(entity|payload|body)( is)? too large|(request|payload|body)( size)? exceeds the|"
    r"total message size|too many total text bytes"
)
_TOO_MANY_IMAGES = re.compile(
    r"(?i)too much media|too many image|(at most|up to|maximum of) \d+ image|max(imum)? number of images|many-image"
)
_TOO_MANY_PAGES = re.compile(r"(?i)too many (pdf |document )?pages|maximum of \d+ (pdf )?pages|page limit")
_MEDIA_SUM = re.compile(r"(?P<pages>\d+) document pages \+ (?P<images>\d+) images > (?P<limit>\d+)")
_IMAGES_AT_FULL_SIZE = 20
_MOST_MEDIA = (r"(?:at most|up to|maximum of|maximum allowed:|limit of|>) (\d+)",)
# The first pattern that matches gives the number.
_WINDOW = (
    r"(?:> |allowed length \()(\d+)",
    r"(?:context|prompt|input|model) (?:length|size|window|limit)(?: is| of)?(?: only)? \(?(\d+)",
    r"(\d+) maximum context length",
    r"(?:token limit:|tokens allowed|supports up to|limit (?:is|of)|n_ctx\W+|must be <=) ?\(?(\d+)",
)
_PROMPT = (
    r"(\d+)(?: tokens| \+ \d+) >",
    r"(\d+) (?:in (?:the messages|your prompt)|input tokens|tokens from the input)",
    r"(?:resulted in|contains|token count(?: is)?|current length is|n_prompt_tokens\W+) ?\(?(\d+)",
    r"(?:request|prompt|input|input length) \((?:length )?(\d+)",
)
# vLLM stops counting one token past the window, or counts only characters. Neither gives the prompt's size.
_NOT_A_SIZE = re.compile(r"(?:at least|upper bound for) \d+ (?:input )?tokens|\d+ characters")
_TOTAL_AND_OUTPUT = re.compile(r"requested about (\d+) tokens.*?(\d+) in the output")


class Overflow(NamedTuple):
    """A limit that a request was refused for, in the provider's own numbers where it gave them."""

    measure: Literal["tokens", "bytes", "images", "pages"] = "tokens"
    sent: int | None = None
    """For tokens, of the prompt alone."""
    limit: int | None = None
    """For tokens, the window: it may have to hold the output too."""


class Refusal(NamedTuple):
    """A provider's error, however it arrived."""

    status: int | None
    """None for an error inside a response or stream that began with 200."""
    text: str

    @classmethod
    def of(cls, error: Exception) -> Self:
        """From an SDK's exception. Any other, such as a parser's, may quote the model, so its text is not read."""
        status, body = getattr(error, "status_code", None), _without_echo(getattr(error, "body", None))
        if type(error).__module__ == "google.genai.errors":
            status, body = getattr(error, "code", None), getattr(error, "details", None)
        if isinstance(status, int) and status >= 400:
            return cls(status, str(body or error)[:_TEXT_CHARS])
        return cls.stated(body) if status is None and body else cls(None, "")

    @classmethod
    def stated(cls, error: Any) -> Self:
        """From the error object in a response or a stream's event."""
        code, text = dig(error, "code"), str(error)[:_TEXT_CHARS]
        return cls(code if isinstance(code, int) else 400 if "invalid_request" in text else None, text)

    @property
    def overflow(self) -> Overflow | None:
        return overflow_in(*self)

    @property
    def is_about_account(self) -> bool:
        return self.status in _STATUSES_ABOUT_ACCOUNT or bool(_RATE.search(self.text))

    @property
    def is_about_thinking(self) -> bool:
        """Thinking was sent after a prefix other than the one that it was signed under."""
        return bool(_STALE_THINKING.search(self.text))

    @property
    def is_about_markers(self) -> bool:
        return bool(_MARKERS.search(self.text)) and not self.is_about_account

    @property
    def is_about_calls(self) -> bool:
        return bool(_UNPAIRED.search(self.text))

    def blames(self, parameter: str) -> bool:
        """Whether it names this parameter, and so is not about the prompt."""
        named = re.search(rf"(?<![\w.]){re.escape(parameter)}[`'\":]", self.text)
        return bool(named) and parameter not in _AMBIGUOUS

    @property
    def is_about_content(self) -> bool:
        """Whether the same question in another form might be answered."""
        blames_request = self.status in _STATUSES_ABOUT_CONTENT or _SHAPE.search(self.text) or self.overflow
        return bool(blames_request) and not self.is_about_account


def overflow_in(status: int | None, text: str) -> Overflow | None:
    """None for an error about anything else."""
    if Refusal(status, text).is_about_account:
        return None
    text = re.sub(r"(?<=\d),(?=\d{3}\b)", "", text)
    if media := _MEDIA_SUM.search(text):
        pages, images, limit = map(int, media.groups())
        return (
            Overflow("images", images, limit - pages) if images >= pages else Overflow("pages", pages, limit - images)
        )
    if _TOO_MANY_IMAGES.search(text):
        return Overflow("images", None, _IMAGES_AT_FULL_SIZE if "many-image" in text else _number(text, _MOST_MEDIA))
    if _TOO_MANY_PAGES.search(text):
        return Overflow("pages", None, _number(text, _MOST_MEDIA))
    # One field that is too long, such as a call's id, says nothing about the window.
    if _TOO_MANY_TOKENS.search(text) and not re.search(r"(?i)string.too.long|string_above_max", text):
        total = _TOTAL_AND_OUTPUT.search(text)
        sent = int(total[1]) - int(total[2]) if total else _number(_NOT_A_SIZE.sub("", text), _PROMPT)
        return Overflow("tokens", sent, _number(text, _WINDOW))
    return Overflow("bytes") if status == 413 or _TOO_MANY_BYTES.search(text) else None


def _number(text: str, patterns: Iterable[str]) -> int | None:
    return next((int(found[1]) for pattern in patterns if (found := re.search(pattern, text, re.IGNORECASE))), None)


def _without_echo(body: Any) -> Any:
    """Validators quote the input that they refuse, and its words are no evidence of anything."""
    if isinstance(body, dict):
        return {key: _without_echo(value) for key, value in body.items() if key not in ("input", "request")}
    return [_without_echo(item) for item in body] if isinstance(body, list) else body
