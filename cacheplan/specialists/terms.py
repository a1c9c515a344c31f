"""Finds the exact terms in text (paths, identifiers, numbers), by which its lines are valued."""

import re
from collections import Counter
from functools import lru_cache
from itertools import chain

from cacheplan.planner.value.words import WordCache, word_splitter

_TERM_CHARS = 200
_CACHED_TERMS = 1 << 14
_PATH_STEPS = 16
_words_of = word_splitter("_./-@~")
_ESCAPE = re.compile(r"\\[nrt]")
_LINE_NUMBER = re.compile(r"\n *+[0-9]++[\t→]")
_SEPARATOR = re.compile(r"[^\w./@~-]+")
_HUMP = re.compile(r"[a-z][A-Z]|[A-Z]{2}[a-z]{2}")
_DIGIT = re.compile(r"[0-9]")


def count_terms(text: str) -> Counter[str]:
    """Exact terms in order of first appearance."""
    # The agent's arguments and many results are JSON, where a line break is a backslash and a letter.
    plain = _ESCAPE.sub(" ", text) if "\\" in text else text
    words = _words_of(_LINE_NUMBER.sub(" ", "\n" + plain))
    return Counter(chain.from_iterable(filter(None, map(_TERMS_BY_WORD.__getitem__, words))))


def _terms_in(word: bytes) -> tuple[str, ...]:
    pieces = (piece.rstrip(".-/") for piece in _SEPARATOR.split(word.decode()))
    return tuple([piece for piece in pieces if 2 < len(piece) <= _TERM_CHARS and prior(piece)])


_TERMS_BY_WORD = WordCache(_terms_in, 2 * _CACHED_TERMS)


@lru_cache(maxsize=_CACHED_TERMS)
def prior(term: str) -> float:
    """How often a term of this shape is quoted again; zero for an ordinary word."""
    if term.isdigit():
        return 0.3 if len(term) > 3 else 0.05
    if "/" in term:  # A leading slash alone is the end of an XML element.
        return 2.0 if "." in term or term.count("/") > 1 else 0.5 * (term[0] != "/")
    if "_" in term or _HUMP.search(term):
        return 1.0
    if _DIGIT.search(term):
        return 0.7
    if "." in term:
        return 0.6
    return 0.2 if "-" in term else 0.0


@lru_cache(maxsize=_CACHED_TERMS)
def implied(term: str) -> tuple[str, ...]:
    """What a reader learns along with a term: a path's folders and endings, a dotted name's members."""
    if "/" not in term:
        return (term, *term.split("."))
    steps = term.split("/")
    cuts = range(1, len(steps))[-_PATH_STEPS:]
    return (term, *steps, *("/".join(steps[:cut]) for cut in cuts), *("/".join(steps[cut:]) for cut in cuts))
