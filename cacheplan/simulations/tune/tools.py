"""The tools that `tune` writes settings for. It imports nothing, since the command's help lists them."""

PLACES = {
    "cacheplan": 'cacheplan: save as cacheplan.toml, for Planner(settings="cacheplan.toml")',
    "langchain": "LangChain: in create_agent(middleware=[...])",
    "deepagents": "Deep Agents: in create_deep_agent(middleware=[...]), with its own SummarizationMiddleware",
    "claude-code": "Claude Code: in settings.json",
    "codex": "Codex: in config.toml",
    "gemini-cli": "Gemini CLI: in settings.json",
    "pi": "pi: in settings.json",
    "opencode": "opencode: in opencode.json",
    "anthropic": "Anthropic: arguments of beta.messages.create",
    "openai": "OpenAI: an argument of responses.create",
}
"""By tool, where its settings go."""
