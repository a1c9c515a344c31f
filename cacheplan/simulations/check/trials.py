"""The requests of a check, and the rule that each one tests."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from cacheplan.cost_models.models import Model, Usage
from cacheplan.providers.plain import Json
from cacheplan.simulations.check.prompts import OUTPUT_TOKENS, QUESTION, RequestWriter, new_text

TRIES = 4
"""A best-effort cache has to miss this often in a row before a rule counts as broken."""
_SIZING_CHARS = 1200
_PAUSE_SECONDS = 1.0
_BEST_EFFORT_PAUSE_SECONDS = 3.0  # such a cache is filled in the background
_MARGIN = 0.15
"""How far on each side of the minimum the prompts lie."""
_LEAST_SYSTEM_TOKENS = 550
_LEAST_TESTABLE_MINIMUM = 256
_QUESTION_TOKENS = 20
_TOOL_PROMPT_TOKENS = 800  # providers add instructions of their own to a request with tools
_SIZE_ERROR = 1.2


class Trial(NamedTuple):
    """One request, and others to send in its place if a best-effort cache misses."""

    rule: str
    requests: Sequence[Json]
    tokens: float
    """About how many each of them has."""
    reads: bool | None = None
    writes: bool = False
    """What the cache model must predict, or the request does not test the rule. None: the rule is not about reading."""
    long: bool = False
    pause_seconds: float = 0.0
    prepares: bool = False
    """It tests nothing, and `rule` says what it is for."""

    def most_usd(self, model: Model, oversize: float = 1.0) -> float:
        """Of one request that reads nothing. `oversize` is the most that an earlier one had for each token meant."""
        tokens = self.tokens * max(oversize, _SIZE_ERROR)
        kinds = ("uncached", "write_short", *(("write_long",) if self.long else ()))
        return float(max(model.prices.cost(Usage(**{kind: tokens}, output=OUTPUT_TOKENS)) for kind in kinds))


def sizing_trial(writer: RequestWriter) -> tuple[Trial, int]:
    """A request whose usage gives the model's characters per token, and its characters."""
    text = f"{new_text(_SIZING_CHARS)} {QUESTION}"
    return Trial("Count the text's tokens", [writer.plain_request(text)], len(text), prepares=True), len(text)


def rule_trials(writer: RequestWriter, chars_per_token: float, wait: bool) -> Iterator[Trial]:
    """In the order of sending. Only their text depends on `chars_per_token`, so their cost is known beforehand."""
    rules, request = writer.model.cache, writer.request
    marked = rules.kind != "automatic"
    tries = 1 if rules.hit_chance(0) == 1 else TRIES
    pause = _PAUSE_SECONDS if tries == 1 else _BEST_EFFORT_PAUSE_SECONDS
    size = max(rules.min_tokens * (1 + _MARGIN) + rules.step_tokens, _LEAST_SYSTEM_TOKENS)
    turn = max(size / 4, 3 * rules.step_tokens)  # well over the tolerance

    def text(tokens: float) -> str:
        return new_text(tokens * chars_per_token)

    def reading(rule: str, requests: list[Json], tokens: float, writes: bool = False) -> Trial:
        return Trial(rule, requests, tokens, reads=True, writes=writes, pause_seconds=pause)

    system = text(size)
    first = request(system)
    name = "A prompt just over the minimum is written" if marked else "Fill the cache"
    yield Trial(name, [first], size, writes=marked, prepares=not marked)
    yield reading("An exact repeat is read", [first] * tries, size)

    # Each try has new text, since the same again would only be a repeat.
    openers = [text(turn) for _ in range(tries)]
    others = [request(system, [opener]) for opener in openers]
    yield reading("Another history reads only the system text", others, size + turn, marked)
    grown = [request(system, [openers[0], text(turn)]) for _ in range(tries)]
    yield reading("A grown history reads the earlier prompt", grown, size + 2 * turn, marked)
    if marked:
        tail = request(system, [openers[0], text(turn)], unmarked=[1])
        yield reading("Text after the last marker is not written", [tail], size + 2 * turn)

    if rules.min_tokens >= _LEAST_TESTABLE_MINIMUM:
        small_size = rules.min_tokens * (1 - _MARGIN)
        small = request(text(small_size - _QUESTION_TOKENS))
        name = "A prompt just under the minimum is not cached"
        if marked:
            yield Trial(name, [small], small_size)
        else:
            yield Trial("Send a small prompt", [small], small_size, prepares=True)
            yield Trial(name, [small], small_size, reads=False, pause_seconds=pause)

    with_tool = request(system, tool=True)
    yield Trial("Changed tools miss", [with_tool], size + _TOOL_PROMPT_TOKENS, reads=False, writes=marked)

    has_long = marked and writer.dialect.has_long_lifetime(writer.model)
    lasting = request(text(size), long=True)
    if has_long:
        yield Trial("The long lifetime is billed as such", [lasting], size, writes=True, long=True)

    # Markers cache whole blocks, so there one word at the end is enough. An automatic cache would read up to it.
    changed = request(f"{system} Done." if marked else f"New {system}")
    yield Trial("Changed system text misses", [changed], size, reads=False, writes=marked)

    if wait:
        life = rules.short_seconds
        yield Trial("An entry lasts for most of its lifetime", [changed], size, reads=True, pause_seconds=0.8 * life)
        yield Trial("A read renews the lifetime", [changed], size, reads=True, pause_seconds=0.5 * life)
        yield Trial("An unused entry expires", [first], size, reads=False, writes=True)
        if has_long:
            yield Trial("The long lifetime outlasts the short one", [lasting], size, reads=True, long=True)
