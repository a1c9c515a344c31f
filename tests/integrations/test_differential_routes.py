"""The runs of `test_differential` on every other route, with the features that an application can combine.

A route is an API, a server and a model. It is reached through `wrap` or the proxy, with or without streams, assembled
prompts, deferred tools, recall and native edits. `SEEDS=500` runs more of them.
"""

import copy
import os
import random
import re
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

import anthropic
import openai
import pytest
from botocore.exceptions import ClientError
from google.genai import errors

import cacheplan
from cacheplan.integrations.stores import MemoryStore
from tests.fake_provider import AnthropicAgent, ChatAgent, FakeProvider, Reply, ResponsesAgent
from tests.fake_provider.bedrock import ConverseAgent, FakeBedrock, boto_client
from tests.fake_provider.gemini_agent import GeminiAgent, gemini_client
from tests.fake_provider.openrouter import FakeOpenRouter
from tests.fake_provider.self_hosted import MODEL, FakeServer
from tests.integrations.boto.rig import LLAMA, NOVA, OPUS, SONNET
from tests.integrations.test_differential import _STAMP, RULES, WINDOW, World
from tests.integrations.tools.application import NAMES, tools_for
from tests.planner.harness import BOUND, COLD_SECONDS, holds, wire
from tests.proxy.servers import Upstream, on_thread, proxy_to

_REFUSED = (anthropic.APIStatusError, openai.APIError, errors.APIError, ClientError)
_HANDLE = re.compile(r"recall_history id (\w+)")
_TOOLS = NAMES[:4]
_FRAME_OF_DATA = " " * 250


class Route(NamedTuple):
    api: str
    agent: type
    model: str
    server: Callable = FakeProvider


ROUTES = [
    Route("anthropic", AnthropicAgent, "claude-sonnet-4-6"),
    Route("anthropic", AnthropicAgent, BOUND),
    Route("openai-chat", ChatAgent, "gpt-6.2-sol"),
    Route("openai-responses", ResponsesAgent, "gpt-6.2-sol"),
    Route("openai-responses", ResponsesAgent, "gpt-5.5"),
    *(Route("gemini", GeminiAgent, model) for model in ("gemini-3.8-flash", "gemini-3.1-pro-preview")),
    *(Route("bedrock-converse", ConverseAgent, model, FakeBedrock) for model in (SONNET, OPUS, NOVA, LLAMA)),
    *(
        Route("openai-chat", ChatAgent, model, FakeOpenRouter)
        for model in ("anthropic/claude-opus-5.6", "google/gemini-3.5-flash", "qwen/qwen3-coder-plus", "z-ai/glm-5.1")
    ),
    *(Route("openai-chat", ChatAgent, MODEL, partial(FakeServer, name)) for name in ("vllm", "llamacpp")),
]


class RoutedWorld(World):
    def __init__(self, seed, stack):
        self.random = chance = random.Random(seed)
        self.route, self.stack = ROUTES[seed % len(ROUTES)], stack
        self.api, self.model = self.route.api, self.route.model
        self.provider, self.bare_provider = (self.route.server(window=WINDOW) for _ in range(2))
        self.bare_provider.models[BOUND] = replace(self.provider.models[BOUND], binds_thinking=False)
        self.provider.chars_per_token = self.bare_provider.chars_per_token = chance.choice([3, 3.5, 4.5])
        self.provider.responder, self.bare_provider.clock = self.respond, self.provider.clock

        is_sdk = self.api not in ("gemini", "bedrock-converse")
        self.proxied = chance.random() < 0.4 and self.route.server not in (FakeBedrock, FakeOpenRouter)
        self.recalls, self.declares = is_sdk and chance.random() < 0.6, chance.random() < 0.7
        self.defers = self.route.agent in (AnthropicAgent, ResponsesAgent) and chance.random() < 0.6
        self.settings = {
            "keep_tokens": chance.choice([700, 20_000]),
            "summary_tokens": 300,
            "summary_wait_seconds": 60,
            "defer_tools": self.defers,
            "wait_price_usd": 0,
            "native_edits": chance.random() < 0.3,
            "explicit_caches": chance.random() < 0.5,
        }
        self.provider.gemini_caches.implicit_hit_rate = float(not self.settings["explicit_caches"])
        if chance.random() < 0.6 and self.model != MODEL:
            self.settings["models"] = {self.model: {"window": WINDOW}}
        self.store = MemoryStore() if chance.random() < 0.6 else None
        self.upstream = self.proxied and stack.enter_context(on_thread(Upstream(self.provider, keep=False).serving()))
        self.bare, self.direct = self.client(self.bare_provider), self.client(self.provider)
        self.workers = [self.worker() for _ in range(chance.choice([1, 1, 2]))]
        self.stamps, self.seen, self.saved = 0, Counter(), []
        if self.defers:
            self.teach_which_tools_are_called()
        self.conversations = [self.opening(number) for number in range(3)]

    def user(self, text):
        return self.message("user", text)

    @property
    def greeting(self):
        return self.message("model" if self.api == "gemini" else "assistant", "Hello! How can I help?")

    def message(self, role, text):
        if self.api == "gemini":
            return {"role": role, "parts": [{"text": text}]}
        return {"role": role, "content": [{"text": text}] if self.api == "bedrock-converse" else text}

    def client(self, provider):
        if self.api == "bedrock-converse":
            return boto_client(self.stack.enter_context(provider.serve()))
        if self.api == "gemini":
            return gemini_client(provider)
        return provider.anthropic() if self.api == "anthropic" else provider.openai()

    def worker(self):
        planner = cacheplan.Planner(settings=self.settings, store=self.store, clock=self.provider.clock)
        if not self.proxied:
            return cacheplan.wrap(self.direct, planner=planner, recall=self.recalls)
        proxy = self.stack.enter_context(proxy_to(self.upstream, planner, recall=self.recalls))
        if self.api == "gemini":
            return gemini_client(self.provider, base_url=proxy.url, httpx_client=None)
        return proxy.client(self.api)

    def teach_which_tools_are_called(self):
        self.provider.responder = lambda call: Reply("Done.")
        for number in range(10):
            self.agent(self.workers[0], [self.user(f"Lesson {number}")]).run(3)
            self.provider.clock.advance(COLD_SECONDS)
        self.provider.responder = self.respond

    def respond(self, call):
        if call.is_summary:
            return super().respond(call)
        chance, calls, handles = self.random, [], _HANDLE.findall(wire(call.body))
        if "recall_history" in call.tools and chance.random() < 0.3:
            calls.append(("recall_history", {"id": chance.choice(handles)} if handles else {"query": "server error"}))
        if chance.random() < (0.3 if calls else 0.7):
            names = _TOOLS if self.defers and chance.random() < 0.3 else _TOOLS[:1]
            calls += [(chance.choice(names), {"path": f"{call.serial}/{n}"}) for n in range(chance.choice([1, 1, 2]))]
        return Reply(self.stamped(chance.choice([5, 200])), calls)

    def agent(self, client, history, system=RULES, stream=False):
        params = {"stream": True} if stream else {}
        if self.defers:
            params["tools"] = tools_for(self.route.agent, _TOOLS)
        agent = self.route.agent(client, self.model, system_tokens=0, as_dicts=True, **params)
        agent.system = system
        agent.history = [{"role": "system", "content": system}, *history] if self.api == "openai-chat" else history
        return agent

    def bare_answers(self, conversation, system):
        agent = self.agent(self.bare, conversation.history, system)
        # The bare client would have no searches in its history, and would pay for a frame around data too.
        request = agent.request()
        if self.api != "gemini":
            request = cacheplan.without_tags(cacheplan.Planner(settings=self.settings).unplanned(request, self.api))
        elif self.declares:
            agent.system = cacheplan.without_tags(system) + _FRAME_OF_DATA
            request = agent.request()
        try:
            return bool(agent._create(**request))
        except _REFUSED:
            return False

    def call(self, conversation):
        chance, parts = self.random, {"rules": RULES}
        if chance.random() < 0.3:
            conversation.profile = self.stamped(5)
        if self.declares:
            passages = f"{conversation.profile.split()[0]} is the passage.\n" * 30
            parts = {"profile": conversation.profile, "passages": passages} | parts
            conversation.profiles.append(conversation.profile)
        system = cacheplan.assemble(**parts | {"passages": cacheplan.data(passages)}) if self.declares else RULES
        bare_answered = self.bare_answers(conversation, system)

        streams, first = chance.random() < 0.5, len(self.provider.log)
        agent = self.agent(chance.choice(self.workers), conversation.history, system, streams)
        before = wire(agent.history)
        try:
            if streams and chance.random() < 0.15:
                next(iter(stream := agent._call()))
                stream.close()
            response = agent._collect(list(agent._call())) if streams else agent._call()
        except _REFUSED:
            if bare_answered:
                raise
            response = None

        assert wire(agent.history) == before
        records = [record for record in self.provider.log[first:] if record.body]
        replies = [record.response for record in records if not record.is_summary]
        own = set(_STAMP.findall(f"{before} {conversation.profiles} {replies}"))
        for record in records:
            assert set(_STAMP.findall(wire(record.body))) <= own and "cacheplan:" not in wire(record.body)
        if bare_answered:
            sent = self.as_the_model_read_it(next(one for one in records if one.bill and not one.is_summary))
            assert all(holds(sent, text) for text in (*parts.values(), *conversation.said, *conversation.results))
        sent = wire([record.body for record in records])
        self.seen.update(
            {
                "answered": bare_answered,
                "bare refused": not bare_answered,
                "recovered": bool(response and any(record.error for record in records)),
                "summarized": any(record.is_summary for record in records),
                "recalled": "[History, id" in sent,
                "deferred": "defer_loading" in sent,
            }
        )
        return response

    def as_the_model_read_it(self, record):
        if name := record.body.get("cachedContent"):
            return [record.body, *(one.body for one in self.provider.log if (one.response or {}).get("name") == name)]
        return record.body

    def advance(self, conversation):
        self.saved.append(copy.deepcopy(conversation))
        if (response := self.call(conversation)) is None:
            self.conversations[self.conversations.index(conversation)] = self.opening(self.stamps)
            return
        agent = self.agent(None, [])
        agent.history = conversation.history
        calls, length = agent._append_reply(response), len(agent.history)
        assert "recall_history" not in wire(agent.history)
        sizes = [20, 900, 900, 900, self.nearly_all_the_room(conversation) / (len(calls) or 1), 2500]
        results = {call: self.stamped(self.random.choice(sizes)) for call in calls}
        conversation.results = list(results.values())
        if results:
            agent._append_results(results)
        else:
            self.say(conversation)
        if self.api == "gemini":
            agent.history[length - 1 :] = map(_as_dict, agent.history[length - 1 :])


def _as_dict(content):
    return content if isinstance(content, dict) else content.model_dump(mode="json", exclude_none=True)


@cache
def seen_in(seed):
    with ExitStack() as stack:
        world = RoutedWorld(seed, stack)
        return world.run() + Counter(proxied=world.proxied)


@pytest.mark.parametrize("seed", range(int(os.environ.get("SEEDS", len(ROUTES)))))
def test_each_route_is_never_worse_than_bare(seed):
    assert seen_in(seed)["answered"]


def test_the_runs_reach_each_feature():
    seen = sum(map(seen_in, range(5)), Counter())
    assert all(seen[one] for one in ("bare refused", "recovered", "summarized", "recalled", "deferred", "proxied"))
