"""A scripted task that any framework's agent can run: read many long pages, then answer."""

import json

from cacheplan import Planner
from tests.fake_provider import FakeProvider, Reply, filler

OFFLINE = {
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LITELLM_LOCAL_AUTOROUTER_PRESETS": "True",
    "LITELLM_LOCAL_BLOG_POSTS": "True",
    "LITELLM_LOCAL_POLICY_TEMPLATES": "True",
    "LITELLM_TELEMETRY_GROUPS": "",
    "LANGSMITH_TRACING": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
}
SYSTEM = "You are a careful reader.\n" + filler(1500, "system")
TASK = "Read the pages about order A-1042."
ANSWER = "All pages are read."
PAGES = 16
SETTINGS = {"keep_tokens": 3000, "summary_tokens": 400, "miss_price": 0, "summary_wait_seconds": 60}


def read_page(number: int) -> str:
    """Reads one page."""
    return filler(8000, number)


class Job:
    """The model gives each of `replies` in turn (a function is asked for one), then answers."""

    def __init__(self, pages=PAGES, **settings):
        self.provider = FakeProvider(responder=self._respond)
        self.planner = Planner(settings=SETTINGS | settings, clock=self.provider.clock)
        self.replies = [Reply(tool_calls=[("read_page", {"number": number})]) for number in range(pages)]

    def _respond(self, call):
        if call.is_summary:
            return self.provider.default_responder(call)
        reply = self.replies.pop(0) if self.replies else Reply(ANSWER)
        return reply(call) if callable(reply) else reply

    @property
    def sent(self):
        """The bodies of the agent's own calls, as text."""
        return [json.dumps(record.body) for record in self.provider.log if not record.is_summary]

    def assert_cheaper_by_edits_than(self, plain):
        assert [record.error for record in self.provider.log if record.error] == []
        assert len(self.sent) == len(plain.sent) == PAGES + 1
        assert len(self.sent[-1]) < 0.8 * len(plain.sent[-1])
        assert self.provider.cost_usd < plain.provider.cost_usd


def all_pages():
    return [read_page(number) for number in range(PAGES)]
