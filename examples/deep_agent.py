"""pip install "cacheplan[deepagents]"; needs ANTHROPIC_API_KEY."""

from deepagents import create_deep_agent
from deepagents.backends import StateBackend

from cacheplan.integrations.langchain_deepagents import DeepAgentsMiddleware


def order_status(order_id: str) -> str:
    """Looks up an order."""
    return f"Order {order_id} shipped on Monday."


backend = StateBackend()
agent = create_deep_agent(
    "anthropic:claude-sonnet-4-6", [order_status], backend=backend, middleware=[DeepAgentsMiddleware(backend)]
)
result = agent.invoke({"messages": [{"role": "user", "content": "Where is order A-1042?"}]})
print(result["messages"][-1].text)
