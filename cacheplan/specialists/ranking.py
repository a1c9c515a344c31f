"""Scores passages against a question with BM25."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from math import log

_CJK = "\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_WORD = re.compile(rf"[{_CJK}]+|[^\W{_CJK}]+")
_CJK_WORD = re.compile(rf"[{_CJK}]")
_NAME_PART = re.compile(r"[A-Z]?[a-z]{3,}")
_ENDING = re.compile(r"(?<=[a-z]{4})(?:ing|ed|es|s)$")
_FILLER = re.compile(r"a|an|and|are|d[io]d?|does|for|how|i[nst]?|me|o[fnr]|th(?:e|at|is)|to|was|wh(?:at|ich|ere|o|y)")
_MAX_TERMS = 64
_SATURATION = 1.2
_LENGTH_WEIGHT = 0.5


def terms_of(text: str) -> list[str]:
    terms: list[str] = []
    for word in dict.fromkeys(_WORD.findall(" ".join(dict.fromkeys(text.split())))):
        if _CJK_WORD.match(word):  # No spaces mark the words, so pairs of characters stand for them.
            terms += (word[start : start + 2] for start in range(max(len(word) - 1, 1)))
        elif not _FILLER.fullmatch(word.lower()):
            terms += (_ENDING.sub("", part.lower()) for part in (word, *_NAME_PART.findall(word)))
    return list(dict.fromkeys(terms))


def question_terms(question: str) -> list[str]:
    unique = terms_of(question)
    # A long message tends to ask its question at one end.
    return unique if len(unique) <= _MAX_TERMS else unique[: _MAX_TERMS // 2] + unique[-_MAX_TERMS // 2 :]


def relevance(passages: Sequence[str], terms: Iterable[str]) -> list[float]:
    """Each passage's BM25 score, which is zero if it holds none of the terms."""
    lowered = [passage.lower() for passage in passages]
    mean_length = sum(map(len, lowered)) / max(len(lowered), 1)
    scores = [0.0] * len(lowered)
    for term in filter("\n".join(lowered).__contains__, terms):
        pattern = term_pattern(term)
        counts = +Counter({index: len(pattern.findall(text)) for index, text in enumerate(lowered) if term in text})
        rarity = log(1 + (len(lowered) - len(counts) + 0.5) / (len(counts) + 0.5))
        for index, count in counts.items():
            length = 1 - _LENGTH_WEIGHT + _LENGTH_WEIGHT * len(lowered[index]) / mean_length
            scores[index] += rarity * count / (count + _SATURATION * length)
    return scores


def share_found(passages: Sequence[str], terms: Sequence[str]) -> float:
    """The share of the terms that some passage holds."""
    text = "\n".join(passages).lower()
    return sum(term in text and bool(term_pattern(term).search(text)) for term in terms) / max(len(terms), 1)


def term_pattern(term: str) -> re.Pattern[str]:
    """A pattern for a term. Words match inside longer names, but 17 does not match 170, nor `id` `width`."""
    if term.isdigit():
        return re.compile(rf"(?<!\d){term}(?!\d)")
    if term.isascii() and len(term) < 3:
        return re.compile(rf"(?<![a-z]){term}(?![a-z])")
    return re.compile(re.escape(term) + (r"(?!\d)" if term[-1].isdigit() else ""))
