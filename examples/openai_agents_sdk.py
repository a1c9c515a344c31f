"""pip install "cacheplan[openai-agents]"; needs OPENAI_API_KEY."""

from agents import Agent, Runner, function_tool, set_default_openai_client, set_tracing_disabled
from openai import AsyncOpenAI

import cacheplan


@function_tool
def order_status(order_id: str) -> str:
    """Looks up an order."""
    return f"Order {order_id} shipped on Monday."


set_tracing_disabled(True)
set_default_openai_client(cacheplan.wrap(AsyncOpenAI()), use_for_tracing=False)
agent = Agent(name="Support", model="gpt-5.5", tools=[order_status])
print(Runner.run_sync(agent, "Where is order A-1042?").final_output)
