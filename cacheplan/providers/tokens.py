"""Token counts for text: a fast estimate, or tiktoken's exact count."""

import logging
import threading
from collections.abc import Callable
from functools import cache

Counter = Callable[[str], float]

_SAMPLE_CHARS = 2048
# Bytes by class: letters, digits, other ASCII marks, white space, and the lead bytes of 2-, 3- and 4-byte characters.
_CLASSES = bytes(
    ord("a" if chr(byte).isalpha() else "0" if chr(byte).isdigit() else " " if byte == 32 else ".")
    if byte < 0x80
    else ord("-" if byte < 0xC0 else "2" if byte < 0xE0 else "3" if byte < 0xF0 else "4")
    for byte in range(256)
)


def estimate_tokens(text: str) -> float:
    """Roughly the o200k count, in constant time. Returned usage corrects it for the model at hand."""
    size = len(text)
    if size > _SAMPLE_CHARS:
        width, stride = _SAMPLE_CHARS // 4, size // 4
        sample = "".join([text[start : start + width] for start in range(stride // 2 - width // 2, size, stride)])
        return _weigh(sample) * size / len(sample)
    return _weigh(text)


def _weigh(text: str) -> float:
    count = text.encode(errors="replace").translate(_CLASSES).count
    tokens = 0.19 * count(b"a") + 0.62 * count(b"0") + 0.62 * count(b".") + 0.08 * count(b" ")
    if text.isascii():
        return tokens
    return tokens + 0.3 * count(b"2") + 0.75 * count(b"3") + 2.0 * count(b"4")


@cache
def exact_counter() -> Counter:
    """Counts with o200k, OpenAI's vocabulary since GPT-4o. tiktoken downloads it on first use."""
    import tiktoken

    encoding = tiktoken.get_encoding("o200k_base")
    return lambda text: len(encoding.encode_ordinary(text))


class BackgroundCounter:
    """Estimates until the exact vocabulary has loaded, so that a download never stalls or fails a call."""

    def __init__(self) -> None:
        self._count: Counter = estimate_tokens
        self.loading = threading.Thread(target=self._load, name="cacheplan-vocabulary", daemon=True)
        self.loading.start()

    def __call__(self, text: str) -> float:
        return self._count(text)

    def _load(self) -> None:
        try:
            self._count = exact_counter()
        except Exception as error:
            logging.getLogger("cacheplan").warning("token counts stay estimates: no vocabulary (%s)", error)
