"""Histories whose tool results are to be shortened, each with what is later wanted from them."""

import gzip
from collections.abc import Iterator, Sequence
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

import orjson

from cacheplan.planner.request.history import History
from cacheplan.planner.settings import Settings
from cacheplan.providers.blocks import Block, Kind, text_block
from cacheplan.providers.tokens import estimate_tokens
from cacheplan.simulations.replay.misses import stands_whole
from cacheplan.simulations.replay.needs import inherited_blocks, needs_of
from cacheplan.simulations.trace import Trace

LEAST_RESULT_TOKENS = 100


class Wanted(NamedTuple):
    """A value or a sentence, and the results that hold it."""

    text: str
    holders: Sequence[int]
    is_sentence: bool = False

    def is_in(self, history: History, stubs: dict[int, str]) -> bool:
        if self.is_sentence:
            return any(self.text in stubs[at] for at in self.holders)
        return any(stands_whole(self.text, history.blocks[at].text, stubs[at]) for at in self.holders)


class Case(NamedTuple):
    """One forced edit. It shortens `results`, and all that follows the history's last cut stays."""

    history: History
    results: list[int]
    wanted: list[Wanted]


class Question(NamedTuple):
    """One of CLAPNQ's, with its passage and the sentences that any of its annotators chose."""

    text: str
    passage: str
    chosen: list[str]


def half_of(text: str) -> str:
    return "AB"[sha256(text.encode(errors="replace")).digest()[0] % 2]


def chat_half(trace: Trace) -> str:
    """By the customer first looked up, so that the trials of one task stay together."""
    calls = (block for call in trace.calls for block in call.reply if block.kind == Kind.CALL)
    return half_of(next((block.text for block in calls if "user" in block.tool), ""))


def chat_cases(trace: Trace) -> Iterator[Case]:
    """An edit just before each call that uses a value which only older results hold. A value counts once a chat."""
    history, reply, counted = History(Settings()), list[Block](), set[str]()
    for call, needs, inherited in zip(trace.calls, needs_of(trace), inherited_blocks(trace), strict=True):
        history, reply = history.extended(reply).extended(call.added, inherited), call.reply
        old = enumerate(history.blocks[: history.cut_before(len(history.blocks))])
        results = [at for at, block in old if block.kind == Kind.RESULT and block.tokens >= LEAST_RESULT_TOKENS]
        facts = (fact for need in needs for fact in need.facts if fact.text not in counted)
        if wanted := [Wanted(fact.text, fact.holders) for fact in facts if set(fact.holders) <= set(results)]:
            counted.update(one.text for one in wanted)
            yield Case(history, results, wanted)


def read_questions(path: Path) -> list[Question]:
    questions = []
    with (gzip.open if path.suffix == ".gz" else open)(path, "rb") as lines:
        for row in map(orjson.loads, lines):
            chosen = (sentence for output in row["output"] for sentence in output["selected_sentences"])
            questions.append(Question(row["input"], row["passages"][0]["text"], list(dict.fromkeys(chosen))))
    return questions


def prose_case(question: Question, query: str) -> Case:
    """The user asks `query`, a search for it returns the question's passage, and the chat moves on."""

    def block(kind: Kind, text: str, tool: str = "", call_id: str = "") -> Block:
        return text_block(kind, text, estimate_tokens(text), tool, call_id)

    blocks = [
        block(Kind.USER, query),
        block(Kind.CALL, orjson.dumps({"query": query}).decode(), "search", "1"),
        block(Kind.RESULT, question.passage, "", "1"),
        block(Kind.ASSISTANT, "I have found a passage."),
        block(Kind.USER, "Go on."),
    ]
    return Case(History(Settings()).extended(blocks), [2], [Wanted(one, [2], True) for one in question.chosen])
