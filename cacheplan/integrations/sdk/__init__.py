"""`wrap`: the planner inside an OpenAI or Anthropic client."""
