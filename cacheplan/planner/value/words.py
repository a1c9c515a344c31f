"""Splits long text into words, and remembers what each word holds, without a step of Python for each."""

from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")
_LONGEST_REMEMBERED = 200


def word_splitter(signs: str) -> Callable[[str], list[bytes]]:
    """Its words are runs of letters, digits, these signs and whatever is not ASCII, in UTF-8."""
    table = bytes(byte if byte > 127 or chr(byte).isalnum() or chr(byte) in signs else 32 for byte in range(256))
    return lambda text: text.encode(errors="replace").translate(table).split()


class WordCache(dict[bytes, T]):
    """A cache that is asked about every word of every result, which a plain dict answers fastest."""

    def __init__(self, work_out: Callable[[bytes], T], most_words: int) -> None:
        self._work_out, self._most_words = work_out, most_words

    def __missing__(self, word: bytes) -> T:
        if len(self) >= self._most_words:
            self.clear()
        found = self._work_out(word)
        if len(word) <= _LONGEST_REMEMBERED:
            self[word] = found
        return found
