"""Agent loops as applications write them: call, append the reply, append the tool output, repeat."""

import json

from .replies import DONE, filler

_TOOL = {"name": "read_file", "description": "Read a file of the project."}
_SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]}


class Agent:
    """Calls are numbered from 0, across runs.

    tool_tokens: the size of each tool output, or a function from the call's number to it.
    user_turns: the calls that open with a new user message; the call before each is answered in text.
    pauses: seconds by which `clock` advances before a given call; `step_s` passes before every call.
    as_dicts: append replies as dicts instead of the SDK's objects.
    params: sent with every call; `stream=True` is read to its end, and `betas` selects Anthropic's beta client.
    """

    def __init__(
        self,
        client,
        model=None,
        *,
        tool_tokens=500,
        system_tokens=1500,
        user_turns=(),
        clock=None,
        pauses=None,
        step_s=0,
        as_dicts=False,
        seed=0,
        **params,
    ):
        self.client, self.params = client, {"model": model or self.default_model, **params}
        self.tool_tokens, self.user_turns, self.as_dicts, self.seed = tool_tokens, user_turns, as_dicts, seed
        self.clock, self.pauses, self.step_s = clock, pauses or {}, step_s
        self.system = "You are a coding agent.\n" + filler(system_tokens, "system")
        self.replies = []
        self.history = [*self._opening(), self._user_message()]

    def run(self, calls):
        for _ in range(calls):
            result = self._call()
            self._append(self._collect(list(result)) if self.params.get("stream") else result)
        return self

    async def arun(self, calls):
        for _ in range(calls):
            result = await self._call()
            self._append(self._collect([event async for event in result]) if self.params.get("stream") else result)
        return self

    def _call(self):
        if wait_s := self.step_s + self.pauses.get(len(self.replies), 0):
            self.clock.advance(wait_s)
        return self._create(**self.request())

    def _append(self, reply):
        self.replies.append(reply)
        number = len(self.replies)
        size = self.tool_tokens(number - 1) if callable(self.tool_tokens) else self.tool_tokens
        call_ids = self._append_reply(reply)
        if call_ids:
            self._append_results(
                {each: filler(size, f"{self.seed}/{number}/{i}") + self._ending() for i, each in enumerate(call_ids)}
            )
        if not call_ids or number in self.user_turns:
            self.history.append(self._user_message())

    def _opening(self):
        return []

    def _user_message(self):
        return {
            "role": "user",
            "content": f"Task {self.seed}.{len(self.replies)}: find the failing test.{self._ending()}",
        }

    def _ending(self):
        return f"\n{DONE}" if len(self.replies) + 1 in self.user_turns else ""

    def _kept(self, item):
        return item.to_dict() if self.as_dicts else item


class AnthropicAgent(Agent):
    default_model = "claude-sonnet-4-6"

    def request(self):
        """The arguments of the next call."""
        tools = [{**_TOOL, "input_schema": _SCHEMA}]
        return {"max_tokens": 1024, "system": self.system, "tools": tools, "messages": self.history, **self.params}

    def _create(self, **request):
        return (self.client.beta if "betas" in request else self.client).messages.create(**request)

    def _collect(self, events):
        message, arguments = events[0].message, {}
        for event in events:
            if event.type == "content_block_start":
                message.content.append(event.content_block)
            elif event.type == "content_block_delta" and event.delta.type == "input_json_delta":
                arguments[event.index] = arguments.get(event.index, "") + event.delta.partial_json
            elif event.type == "content_block_delta":
                block, field = message.content[event.index], event.delta.type.removesuffix("_delta")
                setattr(block, field, getattr(block, field) + getattr(event.delta, field))
            elif event.type == "message_delta":
                message.stop_reason, message.usage.output_tokens = event.delta.stop_reason, event.usage.output_tokens
        for index, text in arguments.items():
            message.content[index].input = json.loads(text)
        return message

    def _append_reply(self, reply):
        self.history.append({"role": "assistant", "content": [self._kept(block) for block in reply.content]})
        return [block.id for block in reply.content if block.type == "tool_use"]

    def _append_results(self, results):
        blocks = [{"type": "tool_result", "tool_use_id": key, "content": text} for key, text in results.items()]
        self.history.append({"role": "user", "content": blocks})


class ChatAgent(Agent):
    default_model = "gpt-6.2-sol"

    def request(self):
        tools = [{"type": "function", "function": {**_TOOL, "parameters": _SCHEMA}}]
        return {"tools": tools, "messages": self.history, **self.params}

    def _opening(self):
        return [{"role": "system", "content": self.system}]

    def _create(self, **request):
        return self.client.chat.completions.create(**request)

    def _collect(self, chunks):
        from openai.lib.streaming.chat import ChatCompletionStreamState

        state = ChatCompletionStreamState()
        for chunk in chunks:
            state.handle_chunk(chunk)
        return state.get_final_completion()

    def _append_reply(self, reply):
        message = reply.choices[0].message
        self.history.append(self._kept(message))
        return [call.id for call in message.tool_calls or []]

    def _append_results(self, results):
        self.history += [{"role": "tool", "tool_call_id": key, "content": text} for key, text in results.items()]


class ResponsesAgent(Agent):
    default_model = "gpt-6.2-sol"

    def request(self):
        tools = [{"type": "function", **_TOOL, "parameters": _SCHEMA, "strict": False}]
        return {"instructions": self.system, "tools": tools, "input": self.history, **self.params}

    def _create(self, **request):
        return self.client.responses.create(**request)

    def _collect(self, events):
        return events[-1].response

    def _append_reply(self, reply):
        self.history += map(self._kept, reply.output)
        return [item.call_id for item in reply.output if item.type == "function_call"]

    def _append_results(self, results):
        self.history += [
            {"type": "function_call_output", "call_id": key, "output": text} for key, text in results.items()
        ]
