"""Applications as a newcomer writes them, each beside the same prompt in a careful reference layout."""

import random
from collections.abc import Callable, Iterator, Sequence
from typing import Literal, NamedTuple

from tests.fake_provider import filler

MINUTE = 60.0


class Text(NamedTuple):
    """A block of a reference layout, and whose marker follows it, if any."""

    text: str
    marker: Literal["", "shared", "own"] = ""


class Call(NamedTuple):
    """One turn of one conversation, written both ways."""

    at: float
    conversation: int
    system: str
    message: str
    system_by_hand: Sequence[Text]
    message_by_hand: Sequence[Text]
    tail_by_hand: str = ""
    """Sent after the message, and not kept in the history."""


class Declarations(NamedTuple):
    """cacheplan's, or for any other tool, functions that only join the text."""

    assemble: Callable[..., str] = lambda **parts: "\n\n".join(parts.values())
    data: Callable[[str], str] = str


class Writer:
    """Makes an application's texts and times from a seed. `scale` multiplies the number of conversations."""

    def __init__(self, seed: int, declare: Declarations, scale: float = 1.0) -> None:
        self.random, self.assemble, self.data = random.Random(seed), declare.assemble, declare.data
        self._scale = scale

    def text(self, tokens: float) -> str:
        return filler(tokens * self.random.uniform(0.8, 1.2), self.random.random())

    def question(self) -> str:
        return self.text(25).replace("\n", " ") + "?"

    def arrivals(self, count: int, mean_gap: float) -> Iterator[tuple[int, float]]:
        at = 0.0
        for number in range(round(count * self._scale)):
            yield number, (at := at + self.random.expovariate(1 / mean_gap))

    def turns(self, at: float, most: int) -> Iterator[float]:
        for _ in range(self.random.randint(2, most)):
            yield at
            at += self.random.uniform(15, 120)


def _support_chat(write: Writer, mean_gap: float) -> Iterator[Call]:
    policy = write.text(8000)
    for user, start in write.arrivals(40, mean_gap):
        profile = write.text(500)
        for at in write.turns(start, 10):
            clock = f"It is {at // 3600:02.0f}:{at // 60 % 60:02.0f}:{at % 60:05.2f}."
            passages, question = write.text(1000), write.question()
            system = write.assemble(clock=clock, passages=write.data(passages), profile=profile, policy=policy)
            by_hand = [Text(policy, "shared"), Text(profile, "own")]
            yield Call(at, user, system, question, by_hand, [Text(question, "own")], f"{passages}\n\n{clock}")


def support_chat(write: Writer) -> Iterator[Call]:
    return _support_chat(write, MINUTE)


def quiet_support_chat(write: Writer) -> Iterator[Call]:
    return _support_chat(write, 20 * MINUTE)


def _one_document(write: Writer, mean_gap: float) -> Iterator[Call]:
    document = write.text(15_000)
    for number, at in write.arrivals(200, mean_gap):
        question = write.question()
        yield Call(at, number, "", f"{document}\n\n{question}", [], [Text(document, "shared"), Text(question)])


def one_document(write: Writer) -> Iterator[Call]:
    return _one_document(write, 3.0)


def one_document_now_and_then(write: Writer) -> Iterator[Call]:
    return _one_document(write, 12 * MINUTE)


def burst(write: Writer) -> Iterator[Call]:
    return (call._replace(at=0.0) for call in one_document(write))


def many_documents(write: Writer) -> Iterator[Call]:
    documents = [write.text(10_000) for _ in range(12)]
    for number, at in write.arrivals(200, 2.0):
        document, question = write.random.choice(documents), write.question()
        message = write.assemble(question=question, document=document)
        yield Call(at, number, "", message, [], [Text(document, "shared"), Text(question)])


def few_shot(write: Writer) -> Iterator[Call]:
    instructions, examples = write.text(250), write.text(3000)
    for number, at in write.arrivals(200, 2.0):
        ticket = write.text(write.random.choice([100, 200, 400, 4000]) if number else 4000)
        message = write.assemble(ticket=ticket, instructions=instructions, examples=examples)
        yield Call(at, number, "", message, [], [Text(f"{instructions}\n\n{examples}", "shared"), Text(ticket)])


def multi_turn_rag(write: Writer) -> Iterator[Call]:
    rules = write.text(1500)
    for user, start in write.arrivals(30, MINUTE):
        for at in write.turns(start, 14):
            passages, question = write.text(2000), write.question()
            message = write.assemble(question=question, passages=write.data(passages))
            yield Call(at, user, rules, message, [Text(rules, "shared")], [Text(f"{passages}\n\n{question}", "own")])


def customers(write: Writer) -> Iterator[Call]:
    rules, manuals = write.text(4000), [write.text(6000) for _ in range(5)]
    for user, start in write.arrivals(80, 20.0):
        manual, profile = write.random.choice(manuals), write.text(200)
        by_hand = [Text(rules, "shared"), Text(manual, "shared"), Text(profile)]
        for at in write.turns(start, 4):
            question = write.question()
            yield Call(at, user, f"{rules}\n\n{manual}\n\n{profile}", question, by_hand, [Text(question, "own")])


def command_agent(write: Writer) -> Iterator[Call]:
    rules = write.text(1500)
    for task, start in write.arrivals(3, 30 * MINUTE):
        for step in range(70):
            output = write.text(write.random.choice([200, 1000, 4000])) if step else write.question()
            message = write.data(output) if step else output
            yield Call(start + 10 * step, task, rules, message, [Text(rules, "shared")], [Text(output, "own")])


APPLICATIONS = {
    "Support chat": support_chat,
    "Support chat, a customer every 20 minutes": quiet_support_chat,
    "One document, 200 questions": one_document,
    "The same, one every 12 minutes": one_document_now_and_then,
    "The same, all at once": burst,
    "12 documents, the question first": many_documents,
    "Few-shot classification, the input first": few_shot,
    "Multi-turn RAG": multi_turn_rag,
    "Five customers' system prompts": customers,
    "Command output in user messages": command_agent,
}
