"""pip install "cacheplan[langchain]"; needs ANTHROPIC_API_KEY."""

from langchain.agents import create_agent

from cacheplan.integrations.langchain import CachePlanMiddleware


def order_status(order_id: str) -> str:
    """Looks up an order."""
    return f"Order {order_id} shipped on Monday."


agent = create_agent("anthropic:claude-sonnet-4-6", [order_status], middleware=[CachePlanMiddleware()])
result = agent.invoke({"messages": [{"role": "user", "content": "Where is order A-1042?"}]})
print(result["messages"][-1].text)
