"""Careless prompts through cacheplan and its peers, beside a reference layout. The imitation provider bills them."""

import logging
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from itertools import groupby
from operator import attrgetter
from typing import Any, NamedTuple

import click

import cacheplan
from benchmarks.assembly_apps import APPLICATIONS, Call, Declarations, Text, Writer
from benchmarks.markdown import table
from benchmarks.offline import keep_peers_offline
from tests.fake_provider import MODELS, FakeProvider, Latency, Reply, filler
from tests.messages import create, tool_call, tool_result, user

ANSWER = filler(60, "answer")
Send = Callable[[Call], object]


class Target(NamedTuple):
    api: str
    model: str

    @property
    def has_markers(self) -> bool:
        return self.api == "anthropic" or MODELS[self.model].breakpoints

    def client(self, provider: FakeProvider) -> Any:
        return provider.anthropic() if self.api == "anthropic" else provider.openai()

    def request(self, system: Any, messages: list[Any]) -> dict[str, Any]:
        if self.api == "anthropic":
            return {
                "model": self.model,
                "max_tokens": 500,
                "messages": messages,
                **({"system": system} if system else {}),
            }
        if self.api == "openai-responses" and isinstance(system, str):
            return {"model": self.model, "input": messages, **({"instructions": system} if system else {})}
        opening = [{"role": "system", "content": system}] if system else []
        return {"model": self.model, "messages" if self.api == "openai-chat" else "input": [*opening, *messages]}


TARGETS = [
    Target("anthropic", "claude-sonnet-4-6"),
    Target("anthropic", "claude-opus-5-6"),
    Target("openai-responses", "gpt-6.2-sol"),
    Target("openai-chat", "gpt-6.2-sol"),
    Target("openai-chat", "gpt-5.5"),
]


def keeping_history(send: Callable[[str, list[Any]], object]) -> Send:
    """As a chat application does: it stores the text of each message and answer, and sends them all."""
    histories: dict[int, list[Any]] = defaultdict(list)

    def turn(call: Call) -> None:
        history = histories[call.conversation]
        send(call.system, [*history, user(call.message)])
        history += [user(call.message), {"role": "assistant", "content": ANSWER}]

    return turn


def wrapped(provider: FakeProvider, target: Target, _: ExitStack, used: list[Any] | None = None) -> Send:
    """The planner is added to `used`."""
    planner = cacheplan.Planner(clock=provider.clock)
    if used is not None:
        used.append(planner)
    client = cacheplan.wrap(target.client(provider), planner=planner)
    return keeping_history(lambda system, messages: create(client, target.api, target.request(system, messages)))


def automatic(provider: FakeProvider, target: Target, _: ExitStack) -> Send:
    client, switch = (
        target.client(provider),
        {"cache_control": {"type": "ephemeral"}} if target.api == "anthropic" else {},
    )
    return keeping_history(lambda *prompt: create(client, target.api, target.request(*prompt) | switch))


def langchain(provider: FakeProvider, target: Target, stack: ExitStack) -> Send:
    from langchain.agents.middleware.types import ModelRequest
    from langchain_anthropic import ChatAnthropic
    from langchain_anthropic.middleware import AnthropicPromptCachingMiddleware
    from langchain_core.messages import SystemMessage, convert_to_messages

    model = ChatAnthropic(
        model=target.model, max_tokens=500, api_key="test", base_url=stack.enter_context(provider.serve())
    )
    middleware = AnthropicPromptCachingMiddleware()

    def invoke(request: Any) -> Any:
        return model.invoke([*filter(None, [request.system_message]), *request.messages], **request.model_settings)

    def send(system: str, messages: list[Any]) -> None:
        opening = SystemMessage(system) if system else None
        middleware.wrap_model_call(
            ModelRequest(model=model, messages=convert_to_messages(messages), system_message=opening), invoke
        )

    return keeping_history(send)


def litellm(provider: FakeProvider, target: Target, stack: ExitStack) -> Send:
    keep_peers_offline()
    from litellm import completion

    url, is_claude = stack.enter_context(provider.serve()), target.api == "anthropic"
    points = [{"location": "message", "role": "system"}, {"location": "message", "index": -1}]
    options = {
        "model": f"{'anthropic' if is_claude else 'openai'}/{target.model}",
        "api_key": "test",
        "max_tokens": 500,
    }

    def send(system: str, messages: list[Any]) -> None:
        opening = [{"role": "system", "content": system}] if system else []
        messages, base = [*opening, *map(dict, messages)], url if is_claude else f"{url}/v1"
        completion(messages=messages, api_base=base, cache_control_injection_points=list(points), **options)

    return keeping_history(send)


def by_hand(long: Sequence[str], provider: FakeProvider, target: Target, _: ExitStack) -> Send:
    """`long` names the markers that get the long lifetime."""
    client, histories = target.client(provider), defaultdict[int, list[Sequence[Text]]](list)

    def parts(texts: Sequence[Text], marked: bool = True) -> list[Any]:
        return [_part(target, text, marker if marked else "", marker in long) for text, marker in texts]

    def turn(call: Call) -> None:
        history, messages = histories[call.conversation], []
        for number, said in enumerate(history, 1):
            # OpenAI looks only at the request's own breakpoints, and Claude looks back from them.
            messages += [user(parts(said, number == len(history) and target.api != "anthropic"))]
            messages += [{"role": "assistant", "content": ANSWER}]
        messages.append(user(parts([*call.message_by_hand, *[Text(call.tail_by_hand)] * bool(call.tail_by_hand)])))
        options = {"prompt_cache_options": {"mode": "explicit"}} if MODELS[target.model].breakpoints else {}
        create(client, target.api, target.request(parts(call.system_by_hand), messages) | options)
        history.append(call.message_by_hand)

    return turn


def _part(target: Target, text: str, marker: str, long: bool) -> dict[str, Any]:
    part = {"type": "input_text" if target.api == "openai-responses" else "text", "text": text}
    if not (marker and target.has_markers):
        return part
    if target.api == "anthropic":
        return part | {"cache_control": {"type": "ephemeral", "ttl": "1h" if long else "5m"}}
    return part | {"prompt_cache_breakpoint": {"mode": "explicit", "ttl": "12h" if long else "30m"}}


def as_tool_results(provider: FakeProvider, target: Target, _: ExitStack) -> Send:
    """The reference's agent: its output is in tool results, and cacheplan shortens them."""
    client = cacheplan.wrap(target.client(provider), planner=cacheplan.Planner(clock=provider.clock))
    histories: dict[int, list[Any]] = defaultdict(list)

    def turn(call: Call) -> None:
        history = histories[call.conversation]
        name = f"call_{call.conversation}_{len(history)}"
        ran = [tool_call(target.api, name, {"command": ANSWER}, "bash"), tool_result(target.api, name, call.message)]
        history += ran if history else [user(call.message)]
        create(client, target.api, target.request(call.system, list(history)))

    return turn


def bill(application: str, target: Target, way: Callable[..., Send], seed: int = 0, scale: float = 1.0) -> float:
    function = getattr(way, "func", way)
    declare = Declarations(cacheplan.assemble, cacheplan.data) if function is wrapped else Declarations()
    calls = sorted(APPLICATIONS[application](Writer(seed, declare, scale)), key=attrgetter("at"))
    provider = FakeProvider(
        responder=lambda call: (call.is_summary and provider.default_responder(call)) or Reply(ANSWER), keep_log=False
    )
    start = provider.clock.now
    with ExitStack() as stack:
        send = way(provider, target, stack)
        for at, together in groupby(calls, attrgetter("at")):
            provider.clock.now = start + at
            _send_together(send, list(together), provider, in_turn=function is by_hand)
    assert not provider.rejected
    return provider.cost_usd


def _send_together(send: Send, calls: list[Call], provider: FakeProvider, in_turn: bool) -> None:
    """The reference sends a burst `in_turn`, or at least its first call alone, which costs the same."""
    if in_turn or len(calls) == 1:
        for call in calls:
            send(call)
        return
    provider.latency = Latency(first_byte_s=1.0, token_s=0.01)
    with ThreadPoolExecutor(len(calls)) as pool:
        list(pool.map(send, calls))


def hand_arranged(application: str, target: Target, seed: int = 0, scale: float = 1.0) -> tuple[float, float]:
    """The reference's bill with the default lifetime, and with the best choice of lifetimes."""
    has_long = target.has_markers and target.api != "openai-chat"
    choices = [(), ("shared",), ("shared", "own")] if has_long else [()]
    bills = [bill(application, target, partial(by_hand, long), seed, scale) for long in choices]
    if application.startswith("Command"):
        bills.append(bill(application, target, as_tool_results, seed, scale))
    return bills[0], min(bills)


def row(application: str, target: Target, seed: int, peers: bool) -> list[str]:
    ours, (usual, best) = bill(application, target, wrapped, seed), hand_arranged(application, target, seed)
    others = [
        automatic,
        langchain if target.api == "anthropic" else None,
        litellm if target.api != "openai-responses" else None,
    ]
    theirs = [bill(application, target, way, seed) if way and (peers or way is automatic) else None for way in others]
    dollars = [f"{usd:.2f}" if usd else "" for usd in (ours, best, usual, *theirs)]
    return [application, *dollars, f"{ours / best:.2f}", f"{ours / min(filter(None, theirs)):.2f}"]


@click.command(help=__doc__)
@click.option("--seed", default=0)
@click.option("--only", default="", help="Part of an application's name.")
@click.option("--peers/--no-peers", default=True, help="Also run LangChain and LiteLLM.")
def main(seed: int, only: str, peers: bool) -> None:
    logging.getLogger("cacheplan").setLevel(logging.ERROR)
    columns = ["cacheplan", "Reference", "Reference, short lifetime", "Automatic", "LangChain", "LiteLLM"]
    for target in TARGETS:
        rows = [row(name, target, seed, peers) for name in APPLICATIONS if only in name]
        click.echo(
            table([f"{target.model}, {target.api}", *columns, "Over the reference", "Over the best peer"], *rows)
        )


if __name__ == "__main__":
    main()
