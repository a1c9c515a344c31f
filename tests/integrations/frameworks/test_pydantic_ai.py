import asyncio

import pytest
from pydantic_ai import Agent
from pydantic_ai.messages import ToolReturnPart
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.anthropic import AnthropicProvider
from pydantic_ai.providers.openai import OpenAIProvider

import cacheplan
from tests.integrations.frameworks.job import ANSWER, SYSTEM, TASK, Job, all_pages, read_page


async def ignore_events(context, events):
    async for _ in events:
        pass


def run(job, kind, name, stream, planned):
    client = job.provider.async_anthropic() if kind is AnthropicModel else job.provider.async_openai()
    client = cacheplan.wrap(client, planner=job.planner) if planned else client
    if kind is AnthropicModel:
        model = kind(name, provider=AnthropicProvider(anthropic_client=client), settings={"anthropic_cache": True})
    else:
        model = kind(name, provider=OpenAIProvider(openai_client=client))
    agent = Agent(model, instructions=SYSTEM, tools=[read_page])
    return asyncio.run(agent.run(TASK, event_stream_handler=ignore_events if stream else None))


@pytest.mark.parametrize(
    ("kind", "name", "stream"),
    [
        (AnthropicModel, "claude-opus-5-6", False),
        (AnthropicModel, "claude-sonnet-4-6", True),
        (OpenAIChatModel, "gpt-5.5", True),
        (OpenAIResponsesModel, "gpt-6.2-sol", False),
    ],
)
def test_an_agent_pays_less_and_keeps_its_history(job, kind, name, stream):
    result = run(job, kind, name, stream, planned=True)
    run(plain := Job(), kind, name, stream, planned=False)

    job.assert_cheaper_by_edits_than(plain)
    parts = [part for message in result.all_messages() for part in message.parts]
    assert [part.content for part in parts if isinstance(part, ToolReturnPart)] == all_pages()
    assert result.output == ANSWER
