import asyncio

import pytest
from agents import Agent, OpenAIChatCompletionsModel, OpenAIResponsesModel, RunConfig, Runner, function_tool

import cacheplan
from tests.integrations.frameworks.job import ANSWER, SYSTEM, TASK, Job, all_pages, read_page


async def run(client, kind, name, stream):
    agent = Agent(name="Reader", instructions=SYSTEM, model=kind(name, client), tools=[function_tool(read_page)])
    options = {"max_turns": 50, "run_config": RunConfig(tracing_disabled=True)}
    if not stream:
        return await Runner.run(agent, TASK, **options)
    result = Runner.run_streamed(agent, TASK, **options)
    async for _ in result.stream_events():
        pass
    return result


@pytest.mark.parametrize(
    ("kind", "name", "stream"),
    [
        (OpenAIResponsesModel, "gpt-5.5", False),
        (OpenAIResponsesModel, "gpt-6.2-sol", True),
        (OpenAIChatCompletionsModel, "gpt-5.5", False),
    ],
)
def test_an_agent_pays_less_and_keeps_its_history(job, kind, name, stream):
    result = asyncio.run(run(cacheplan.wrap(job.provider.async_openai(), planner=job.planner), kind, name, stream))
    asyncio.run(run((plain := Job()).provider.async_openai(), kind, name, stream))

    job.assert_cheaper_by_edits_than(plain)
    assert [item["output"] for item in result.to_input_list() if "output" in item] == all_pages()
    assert result.final_output == ANSWER
