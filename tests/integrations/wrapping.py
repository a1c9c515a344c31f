"""A fake provider, a planner on its clock, and wrapped clients between them."""

import asyncio

import httpx2
import orjson

import cacheplan
from tests.fake_provider import MODELS, AnthropicAgent, ChatAgent, FakeProvider, ResponsesAgent, transports

AGENTS = [AnthropicAgent, ChatAgent, ResponsesAgent]


class Rig:
    def __init__(self, window=None, settings=None, provider=None, **planner_options):
        self.provider = provider or FakeProvider(window=window)
        models = {name: {"window": window} for name in MODELS} if window else {}
        self.settings = {
            "keep_tokens": 1500,
            "summary_tokens": 400,
            "miss_price": 0,
            "models": models,
            **(settings or {}),
        }
        self.planner = cacheplan.Planner(settings=self.settings, clock=self.provider.clock, **planner_options)
        self.plans = []

    def wrap(self, client, **options):
        return cacheplan.wrap(client, planner=self.planner, on_plan=self.plans.append, **options)

    def client(self, kind=AnthropicAgent, is_async=False, **options):
        name = "async_" * is_async + ("anthropic" if kind is AnthropicAgent else "openai")
        return self.wrap(getattr(self.provider, name)(), **options)

    def agent(self, kind=AnthropicAgent, model=None, client=None, is_async=False, **options):
        return kind(client or self.client(kind, is_async), model, clock=self.provider.clock, **options)

    def refusing(self, refuses, message, sdk="anthropic", status=400):
        """A client behind a gateway that answers `message` whenever `refuses(body text)`; and all that it was sent."""
        inner, seen = self.provider.http_client(), []

        def gateway(request):
            seen.append(orjson.loads(request.content))
            if refuses(request.content.decode()):
                return httpx2.Response(status, json={"error": {"type": "invalid_request_error", "message": message}})
            return inner.send(request)

        http_client = httpx2.Client(transport=httpx2.MockTransport(gateway))
        return self.wrap(getattr(self.provider, sdk)(http_client=http_client)), seen

    def gateway(self, kind=AnthropicAgent, answer=lambda body: None, takes=(), is_async=False):
        """A bare client behind a gateway, and each (request, body) that it got.

        It gives `answer(body)` if that is a response. Otherwise it forwards all but the fields that it `takes`.
        """
        seen = []

        def handle(request):
            seen.append((request, body := orjson.loads(request.content)))
            rest = orjson.dumps({key: value for key, value in body.items() if key not in takes})
            forwarded = httpx2.Request("POST", request.url, headers=request.headers, content=rest)
            return answer(body) or transports.respond(self.provider, forwarded)

        http_client = (httpx2.AsyncClient if is_async else httpx2.Client)(transport=httpx2.MockTransport(handle))
        name = "async_" * is_async + ("anthropic" if kind is AnthropicAgent else "openai")
        return getattr(self.provider, name)(http_client=http_client), seen

    @staticmethod
    def api(kind):
        return {AnthropicAgent: "anthropic", ChatAgent: "openai-chat", ResponsesAgent: "openai-responses"}[kind]

    @property
    def actions(self):
        return {plan.action for plan in self.plans}


def run(agent, calls):
    return asyncio.run(agent.arun(calls)) if asyncio.iscoroutinefunction(agent.client.close) else agent.run(calls)


def run_until(agent, action):
    for _ in range(100):
        if agent.run(1) and cacheplan.last_plan().action == action:
            return agent
    raise AssertionError(f"no call chose to {action}")
