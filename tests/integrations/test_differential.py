"""The wrapped client beside the bare one, over seeded runs of everything that applications and providers do.

If the bare client is answered, so is the wrapped one, with the user's text and the new results whole. No request holds
text that is not its own. Every text is stamped, and summaries repeat each stamp that they read, so a leak shows.
`SEEDS=2000 pytest tests/integrations/test_differential.py` runs more of them.
"""

import copy
import os
import random
import re
from collections import Counter
from dataclasses import dataclass, field, replace

import anthropic
import httpx2
import openai
import pytest

import cacheplan
from cacheplan.integrations.stores import MemoryStore
from tests.fake_provider import MODELS, FakeProvider, Reply, filler
from tests.messages import create, user
from tests.planner.harness import AGENTS, BOUND, COLD_SECONDS, TARGETS, holds, wire

WINDOW = 12_000
ONCE_FAILED = (29, 31, 41, 73)
RULES = filler(1100, "rules")
GREETING = {"role": "assistant", "content": "Hello! How can I help?"}
_STAMP = re.compile(r"stamp\d+x")
_REFUSED = (anthropic.APIStatusError, openai.APIStatusError)


@dataclass
class Conversation:
    name: str
    history: list
    profile: str
    said: list = field(default_factory=list)
    """The user's texts."""
    results: list = field(default_factory=list)
    """Those of the newest turn."""
    profiles: list = field(default_factory=list)
    """The volatile texts that this conversation's own requests have carried."""


class World:
    user, greeting = staticmethod(user), GREETING

    def __init__(self, seed):
        self.random = chance = random.Random(seed)
        self.api, self.model = [*TARGETS, ("anthropic", BOUND)][seed % 6]
        self.provider, self.bare_provider = FakeProvider(window=WINDOW), FakeProvider(window=WINDOW)
        # The bare client would have had thinking signed under its own requests, so its provider takes any.
        self.bare_provider.models[BOUND] = replace(MODELS[BOUND], binds_thinking=False)
        self.provider.chars_per_token = self.bare_provider.chars_per_token = chance.choice([2.5, 3.5, 4.5])
        self.provider.responder = self.respond
        self.most_bytes = chance.choice([10**9, 10**9, 35_000])
        self.settings = {"keep_tokens": chance.choice([700, 20_000]), "summary_tokens": 300}
        if chance.random() < 0.6:
            self.settings["models"] = {self.model: {"window": WINDOW}}
        self.store = MemoryStore() if chance.random() < 0.5 else None
        self.workers = [self.worker() for _ in range(chance.choice([1, 3]))]
        self.declares, self.stamps, self.seen = chance.random() < 0.6, 0, Counter()
        self.bare = self.client(self.bare_provider)
        self.conversations = [self.opening(number) for number in range(3)]
        self.saved = []

    def client(self, provider):
        inner = provider.http_client()

        def gateway(request):
            refusal = self.gateway_refusal(request.content)
            return httpx2.Response(refusal[0], json=refusal[1]) if refusal else inner.send(request)

        make = provider.anthropic if self.api == "anthropic" else provider.openai
        return make(http_client=httpx2.Client(transport=httpx2.MockTransport(gateway)))

    def gateway_refusal(self, content):
        if len(content) > self.most_bytes:
            return 413, {"error": {"message": "Request Entity Too Large"}}
        if b"unmarkable" in content and re.search(b"cache_control|prompt_cache", content):
            return 400, {"error": {"message": "Bad request"}}
        return None

    def action(self):
        return cacheplan.last_plan().action

    def worker(self):
        planner = cacheplan.Planner(settings=self.settings, store=self.store, clock=self.provider.clock)
        return cacheplan.wrap(self.client(self.provider), planner=planner)

    def stamped(self, tokens):
        self.stamps += 1
        text = filler(tokens, self.stamps, self.provider.chars_per_token)
        return f"stamp{self.stamps}x {text}".strip()

    def respond(self, call):
        if call.is_summary:
            return Reply("Summary: " + " ".join(sorted(set(_STAMP.findall(wire(call.body))))))
        calls = self.provider.default_responder(call).tool_calls if self.random.random() < 0.7 else ()
        return Reply(self.stamped(self.random.choice([5, 500])), calls)

    def opening(self, number):
        conversation = Conversation(f"user-{number}", [self.user("Hi")], self.stamped(5))
        if self.random.random() < 0.5:
            conversation.history.append(self.greeting)
            self.say(conversation)
        return conversation

    def say(self, conversation):
        tokens = self.random.choice([10, 10, 10, 1500, self.nearly_all_the_room(conversation)])
        conversation.said.append(self.stamped(tokens) + " unmarkable" * (self.random.random() < 0.05))
        conversation.history.append(self.user(conversation.said[-1]))

    def nearly_all_the_room(self, conversation):
        used = len(wire(conversation.history)) / self.provider.chars_per_token * 0.85 + 1700
        return max(WINDOW - used, 0) * self.random.uniform(0.85, 1.1)

    def request(self, conversation, system):
        agent = AGENTS[self.api](None, self.model, system_tokens=0)
        agent.system, agent.history = system, conversation.history
        if self.api == "openai-chat":
            agent.history = [{"role": "system", "content": system}, *agent.history]
        if self.api == "anthropic":
            return agent.request() | {"max_tokens": 600, "metadata": {"user_id": conversation.name}}
        return agent.request() | {"safety_identifier": conversation.name}

    def call(self, conversation):
        """The wrapped client's response, or None if both clients were refused."""
        profile = conversation.profile = self.stamped(5) if self.random.random() < 0.3 else conversation.profile
        profile *= self.declares
        conversation.profiles.append(profile)
        try:
            create(self.bare, self.api, self.request(conversation, f"{RULES}\n{profile}"))
            bare_answered = True
        except _REFUSED:
            bare_answered = False

        request = self.request(conversation, f"{RULES}\n{profile and cacheplan.volatile(profile)}")
        first, before = len(self.provider.log), wire(request)
        try:
            response = create(self.random.choice(self.workers), self.api, request)
        except _REFUSED:
            if bare_answered:
                raise
            response = None
        assert wire(request) == before

        records, own = self.provider.log[first:], set(_STAMP.findall(f"{before} {conversation.profiles}"))
        for record in records:
            assert set(_STAMP.findall(wire(record.body))) <= own and holds(record.body, conversation.name)
        if bare_answered:
            sent = next(record.body for record in reversed(records) if not record.is_summary)
            assert all(holds(sent, text) for text in (RULES, profile, *conversation.said, *conversation.results))
        self.seen.update(
            {"bare refused": not bare_answered, "recovered": bool(response and any(r.error for r in records))}
            | {self.action(): 1}
        )
        return response

    def advance(self, conversation):
        self.saved.append(copy.deepcopy(conversation))
        if (response := self.call(conversation)) is None:
            self.conversations[self.conversations.index(conversation)] = self.opening(self.stamps)
            return
        agent = AGENTS[self.api](None, self.model, system_tokens=0, as_dicts=True)
        agent.history = conversation.history
        sizes = [20, 900, 900, 900, self.nearly_all_the_room(conversation), self.random.choice([900, 2 * WINDOW])]
        results = {call: self.stamped(self.random.choice(sizes)) for call in agent._append_reply(response)}
        conversation.results = list(results.values())
        if results:
            agent._append_results(results)
        else:
            self.say(conversation)

    def step(self):
        chance, conversation = self.random, self.random.choice(self.conversations)
        event = chance.choice([*["go on"] * 5, "repeat", "branch", "rewrite", "restart", "idle", "fail", "new user"])
        if event == "repeat":
            self.call(conversation)
        elif event == "branch" and self.saved:  # the reply that followed this turn stays in use elsewhere
            self.conversations.append(conversation := copy.deepcopy(chance.choice(self.saved)))
        elif event == "rewrite" and conversation.said:
            at = chance.randrange(len(conversation.said))
            place = conversation.history.index(self.user(conversation.said[at]))
            conversation.said[at] = self.stamped(50)
            conversation.history[place] |= self.user(conversation.said[at])
        elif event == "restart":
            if self.store and chance.random() < 0.5:
                self.store = MemoryStore()
            self.workers[chance.randrange(len(self.workers))] = self.worker()
        elif event == "idle":
            self.provider.clock.advance(chance.choice([400, 4000, COLD_SECONDS]))
        elif event == "fail":
            self.provider.script(summaries_only=True, **chance.choice([{"status": 500}, {"reply": Reply()}]))
        elif event == "new user":
            self.conversations.append(conversation := self.opening(self.stamps))
        for _ in range(chance.randint(1, 3)):
            if conversation in self.conversations:
                self.advance(conversation)

    def run(self):
        for _ in range(20):
            self.step()
        return self.seen


@pytest.mark.parametrize("seed", sorted({*range(int(os.environ.get("SEEDS", 24))), *ONCE_FAILED}))
def test_wrapped_is_never_worse_than_bare(seed):
    World(seed).run()


def test_the_runs_reach_refusals_recoveries_and_both_edits():
    seen = sum((World(seed).run() for seed in range(6)), Counter())
    assert all(seen[event] for event in ("bare refused", "recovered", "compress", "summarize"))
