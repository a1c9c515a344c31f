"""pip install "cacheplan[pydantic-ai]"; needs ANTHROPIC_API_KEY."""

from anthropic import AsyncAnthropic
from pydantic_ai import Agent
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.providers.anthropic import AnthropicProvider

import cacheplan


def order_status(order_id: str) -> str:
    """Looks up an order."""
    return f"Order {order_id} shipped on Monday."


provider = AnthropicProvider(anthropic_client=cacheplan.wrap(AsyncAnthropic()))
agent = Agent(AnthropicModel("claude-sonnet-4-6", provider=provider), tools=[order_status])
print(agent.run_sync("Where is order A-1042?").output)
