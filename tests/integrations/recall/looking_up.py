"""An agent whose first result has been shortened, a model that follows a script, and every way to make a call."""

import asyncio
import json
import re

import pytest

import cacheplan
from cacheplan.integrations.stores import MemoryStore
from tests.fake_provider import AnthropicAgent, ChatAgent, Reply, ResponsesAgent
from tests.integrations.wrapping import AGENTS, Rig

READ = ("read_file", {"path": "b.py"})
each_api = pytest.mark.parametrize("kind", AGENTS)
each_way = pytest.mark.parametrize("way", ["create", "async", "stream", "async stream"])
two_ways = pytest.mark.parametrize("way", ["create", "async stream"])


class Scene(Rig):
    """`way` has `async` and `stream` in it or not. Streams go through the SDK's own accumulator."""

    def __init__(self, kind, way="create", model=None, shortened=True, params=None, **options):
        options.setdefault("store", MemoryStore())
        super().__init__(window=20_000, settings={"summary_tokens": 4000}, **options)
        self.kind, self.way, self.script, self.events = kind, way, [], []
        self.provider.responder = self._respond
        self.agent = self.agent(kind, model, self.client(kind, recall=True), tool_tokens=2000, **params or {})
        while shortened and "recall_history id" not in json.dumps([one.body for one in self.provider.log[-1:]]):
            self.agent.run(1)
            assert self.provider.requests < 30
        if shortened:
            self.handle = re.search(r"recall_history id (\w+)", json.dumps(self.provider.log[-1].body))[1]
            self.look_up = ("recall_history", {"id": self.handle})
            self.original = next(text for text in results_in(self.agent.history).values())
            self.recalled = f"[History, id {self.handle}, page 1 of 1]\n{self.original}"
        self.provider.window, self.provider.cost_usd, self._options = None, 0.0, options
        self.restart()

    def restart(self, **settings):
        """Another worker takes over. By default it keeps the edits in force and makes no more."""
        settings = {"keep_tokens": 100_000} | settings
        self.planner = cacheplan.Planner(settings=settings, clock=self.provider.clock, **self._options)
        self.wrapped = self.client(self.kind, "async" in self.way, recall=True)

    def _respond(self, call):
        if call.is_summary or not self.script:
            return self.provider.default_responder(call)
        step = self.script.pop(0)
        return step(call) if callable(step) else step

    def resource(self, client=None):
        client = client or self.wrapped
        if self.kind is AnthropicAgent:
            return client.messages
        return client.chat.completions if self.kind is ChatAgent else client.responses

    def call(self, *script, keep=True, result_tokens=20, **params):
        """The reply, and the provider's record of each request."""
        self.script, self.events, first = list(script), [], len(self.provider.log)
        request = {key: value for key, value in (self.agent.request() | params).items() if value is not None}
        if "stream" in self.way and self.kind is ChatAgent:
            request["stream_options"] = {"include_usage": True}
        reply = asyncio.run(self._acall(request)) if "async" in self.way else self._call(request)
        if keep:
            self.agent.tool_tokens = result_tokens
            self.agent._append(reply)
        return reply, self.provider.log[first:]

    def _call(self, request):
        if "stream" not in self.way:
            return self.resource().create(**request)
        if self.kind is ChatAgent:  # its helper takes only strict tools
            self.events = list(self.resource().create(**request, stream=True))
            return self.agent._collect(self.events)
        with self.resource().stream(**request) as stream:
            self.events = list(stream)
            return stream.get_final_message() if self.kind is AnthropicAgent else stream.get_final_response()

    async def _acall(self, request):
        if "stream" not in self.way:
            return await self.resource().create(**request)
        if self.kind is ChatAgent:
            self.events = [chunk async for chunk in await self.resource().create(**request, stream=True)]
            return self.agent._collect(self.events)
        async with self.resource().stream(**request) as stream:
            self.events = [event async for event in stream]
            return await (stream.get_final_message() if self.kind is AnthropicAgent else stream.get_final_response())


def asks(*calls, text=""):
    return Reply(text, calls)


def unmarked(value):
    """Without markers, and with a lone text part as the string that it stands for."""
    if isinstance(value, dict):
        ours = ("cache_control", "prompt_cache_breakpoint")
        return {key: unmarked(item) for key, item in value.items() if key not in ours and item is not None}
    if not isinstance(value, list):
        return value
    items = [unmarked(item) for item in value]
    is_lone_text = len(items) == 1 and isinstance(items[0], dict) and items[0].keys() == {"type", "text"}
    return items[0]["text"] if is_lone_text else items


def history_of(record):
    return unmarked(record.body.get("messages") or record.body["input"])


def tools_of(record):
    return [tool.get("function", tool).get("name") for tool in record.body.get("tools", [])]


def results_in(history):
    """By call id."""
    messages = [one for one in history if isinstance(one, dict)]
    parts = [part for one in messages if isinstance(one.get("content"), list) for part in one["content"]]
    ids = ("tool_use_id", "tool_call_id", "call_id")
    return {
        one[key]: one.get("output") or one["content"]
        for one in (*messages, *parts)
        for key in ids
        if isinstance(one, dict) and key in one and one.get("type") != "function_call"
    }


def said(reply):
    """Its texts and the names of the tools that it calls, in order."""
    if hasattr(reply, "choices"):
        message = reply.choices[0].message
        texts = message.content.split("\n\n") if message.content else []
        return [*texts, *(call.function.name for call in message.tool_calls or ())]
    if hasattr(reply, "output"):
        items = [item for item in reply.output if item.type != "reasoning"]
        return [item.content[0].text if item.type == "message" else item.name for item in items]
    return [block.text if block.type == "text" else block.name for block in reply.content if block.type != "thinking"]


def tokens_of(reply):
    """Of the prompt, read from the cache, and of the output."""
    usage = reply.usage
    if hasattr(reply, "choices"):
        return usage.prompt_tokens, usage.prompt_tokens_details.cached_tokens, usage.completion_tokens
    if hasattr(reply, "output"):
        return usage.input_tokens, usage.input_tokens_details.cached_tokens, usage.output_tokens
    read = usage.cache_read_input_tokens
    return usage.input_tokens + read + usage.cache_creation_input_tokens, read, usage.output_tokens


def hidden_round(kind, record, text):
    """The messages that carry a recorded reply and the result of its one call."""
    if kind is AnthropicAgent:
        content = record.response["content"]
        result = {"type": "tool_result", "tool_use_id": content[-1]["id"], "content": text}
        return unmarked([{"role": "assistant", "content": content}, {"role": "user", "content": [result]}])
    if kind is ResponsesAgent:
        output = record.response["output"]
        return unmarked([*output, {"type": "function_call_output", "call_id": output[-1]["call_id"], "output": text}])
    message = record.response["choices"][0]["message"]
    return unmarked([message, {"role": "tool", "tool_call_id": message["tool_calls"][0]["id"], "content": text}])
