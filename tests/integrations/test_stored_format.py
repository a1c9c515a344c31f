"""Stored state must keep opening. `python -m tests.integrations.test_stored_format` writes the latest fixture."""

import json
from pathlib import Path

import pytest

from cacheplan.integrations.stores import MemoryStore
from cacheplan.planner.state.records import decode
from cacheplan.providers.plain import to_plain
from tests.fake_provider import filler
from tests.integrations.wrapping import Rig
from tests.messages import unmarked
from tests.planner.harness import Rig as PlannerRig
from tests.planner.harness import tool_round

FIXTURES = {version: Path(__file__).with_name(f"stored_format_{version}.json") for version in (1, 2)}
WINDOWS = {1: 4000, 2: None}
SETTINGS = {"keep_tokens": 400, "summary_tokens": 200}


@pytest.mark.parametrize("version", FIXTURES)
def test_a_stored_conversation_goes_on_with_the_same_bytes(version):
    saved, store = json.loads(FIXTURES[version].read_bytes()), MemoryStore()
    for key, value in saved["store"].items():
        assert value.startswith(f"{version} layout" if "layout:" in key else "1 ") and decode(value.encode())
        store.put("tenant", key, value.encode(), 60)
    plan = Rig(WINDOWS[version], SETTINGS, store=store).planner.plan(saved["request"], "anthropic", tenant="tenant")
    sent = saved["last_sent"]
    assert "Summary: " in str(sent)
    assert unmarked(plan.request["messages"][: len(sent)]) == unmarked(sent)
    assert plan.predicted.read


if __name__ == "__main__":
    store = MemoryStore()
    rig = PlannerRig(summaries=True, planner={"store": store}, **SETTINGS)
    rig.provider.summary_tokens, rig.options["tenant"] = 60, "tenant"
    agent = rig.talker(system_tokens=600)
    agent.history += tool_round(rig.api, "c1", filler(500) + "\nWarning: the account is frozen.", "charge")
    rig.run_until(agent, "summarize")
    del rig.options["send"]
    agent.history += tool_round(rig.api, "c2", "ok", "write", {"path": "a.py", "text": filler(900)})
    agent.history += tool_round(rig.api, "c3", filler(1500)) + tool_round(rig.api, "c4", filler(500))
    rig.provider.responder = rig.provider.default_responder
    agent.history += [{"role": "assistant", "content": "Done."}, {"role": "user", "content": "Go on."}]
    rig.run_until(agent, "compress")
    agent.run(1)
    layout = rig.last.decision.view.layout
    assert layout.excerpts and layout.turn_notes and any(text for text, _ in layout.stubs.values())
    values = {key: store.get(tenant, [key])[0].decode() for tenant, key in list(store._entries) if "job" not in key}
    saved = {"request": to_plain(agent.request()), "last_sent": rig.sent["messages"], "store": values}
    FIXTURES[2].write_text(json.dumps(saved, indent=1) + "\n")
