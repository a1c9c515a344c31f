import json

import pytest

from cacheplan.providers.plain import to_plain
from tests.fake_provider import FakeProvider, Reply
from tests.integrations.wrapping import AGENTS, Rig, run

ARGUMENTS = {"compression_query": "cache error", "path": "logs"}


@pytest.mark.parametrize(("stream", "is_async"), [(False, False), (True, False), (True, True)])
@pytest.mark.parametrize("kind", AGENTS)
def test_the_model_may_ask_for_part_of_a_result_and_the_tool_never_sees_the_field(kind, stream, is_async):
    rig = Rig(provider=FakeProvider(responder=lambda _: Reply(tool_calls=[("search", ARGUMENTS)])))
    client = rig.client(kind, is_async, compression_query=True)
    agent = rig.agent(kind, client=client, stream=stream, tool_tokens=8000)
    request = agent.request
    agent.request = lambda: json.loads(json.dumps(to_plain(request())).replace("read_file", "search"))
    run(agent, 2)
    assert "compression_query" in json.dumps(rig.provider.log[0].body["tools"])
    history = json.dumps(to_plain(agent.history))
    assert "logs" in history and "compression_query" not in history
    assert rig.plans[-1].action == "compress" and rig.plans[-1].observation.usage.prompt < 6000


@pytest.mark.parametrize("kind", AGENTS)
def test_no_streamed_event_shows_the_field_unless_it_is_the_tools_own(kind):
    for name, shown in (("read_file", False), ("another_tool", True)):
        rig = Rig()
        rig.provider.script(reply=Reply(tool_calls=[(name, ARGUMENTS)]))
        events = [
            e.to_dict() for e in rig.agent(kind, client=rig.client(kind, compression_query=True), stream=True)._call()
        ]
        fragments = "".join(_strings(events))
        assert ("cache error" in fragments) == shown and "logs" in fragments


def _strings(value, key=""):
    if isinstance(value, str) and key in ("partial_json", "arguments", "delta"):
        yield value
    elif isinstance(value, dict | list):
        for name, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _strings(item, name)
