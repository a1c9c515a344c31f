"""Frameworks rewrite the replies that they keep, and must still find the hidden rounds of a wrapped client."""

import asyncio

import agents
import pydantic_ai
import pytest
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.anthropic import AnthropicProvider
from pydantic_ai.providers.openai import OpenAIProvider

import cacheplan
from tests.fake_provider import FakeProvider, Reply, filler
from tests.integrations.recall.looking_up import READ, asks, history_of, results_in

SEARCH, SYSTEM = ("recall_history", {"query": "parcel"}), filler(1500)


def read_file(path: str) -> str:
    """Read a file."""
    return "its text"


def client_and_provider(sdk):
    script = [asks(SEARCH, text="Wait."), asks(READ, text="Next."), asks(SEARCH), asks(SEARCH, READ), Reply("42")]
    provider = FakeProvider(responder=lambda call: script.pop(0))
    planner = cacheplan.Planner(clock=provider.clock)
    return cacheplan.wrap(getattr(provider, f"async_{sdk}")(), planner=planner, recall=True), provider


def assert_each_request_goes_on_from_the_last(provider):
    log = provider.log
    assert [len(results_in(history_of(one))) for one in log] == [0, 1, 2, 3, 5]
    assert [one.bill.read for one in log[1:]] == [one.bill.prompt for one in log[:-1]]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("kind", [AnthropicModel, OpenAIChatModel, OpenAIResponsesModel])
def test_pydantic_ai(kind, stream):
    async def ignore(context, events):
        async for _ in events:
            pass

    client, provider = client_and_provider("anthropic" if kind is AnthropicModel else "openai")
    if kind is AnthropicModel:
        model = kind("claude-opus-5-6", provider=AnthropicProvider(anthropic_client=client))
    else:
        settings = {"openai_reasoning_effort": "none"} if kind is OpenAIChatModel else {}
        model = kind("gpt-6.2-sol", provider=OpenAIProvider(openai_client=client), settings=settings)
    agent = pydantic_ai.Agent(model, instructions=SYSTEM, tools=[read_file])
    result = asyncio.run(agent.run("Find the parcel.", event_stream_handler=ignore if stream else None))

    assert result.output == "42" and b"recall_history" not in result.all_messages_json()
    assert_each_request_goes_on_from_the_last(provider)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("kind", [agents.OpenAIChatCompletionsModel, agents.OpenAIResponsesModel])
def test_openai_agents(kind, stream):
    client, provider = client_and_provider("openai")
    agent = agents.Agent("Reader", instructions=SYSTEM, model=kind("gpt-6.2-sol", client))
    agent.tools, config = [agents.function_tool(read_file)], agents.RunConfig(tracing_disabled=True)

    async def run():
        if not stream:
            return await agents.Runner.run(agent, "Find the parcel.", run_config=config)
        result = agents.Runner.run_streamed(agent, "Find the parcel.", run_config=config)
        async for _ in result.stream_events():
            pass
        return result

    result = asyncio.run(run())
    assert result.final_output == "42" and "recall_history" not in str(result.to_input_list())
    assert_each_request_goes_on_from_the_last(provider)
