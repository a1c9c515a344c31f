"""What compression may touch, and what it must say."""

import json
import re

import pytest

from cacheplan import Hints, compressible, pinned
from cacheplan.errors import SpecialistError
from cacheplan.planner.protocols import Compressed, Fee
from cacheplan.specialists.recall import Recall, recall_tool
from tests.fake_provider import filler
from tests.messages import user
from tests.planner.harness import (
    BOUND,
    COLD_SECONDS,
    Rig,
    every_api,
    every_target,
    history_key,
    holds,
    noted,
    thinking_in,
    tool_round,
    wire,
)

SOURCE = "".join(f"def step_{n}(value):\n    return value + 1\n\n\n" for n in range(300))
ROWS = json.dumps({"total": 200, "rows": [{"name": f"person-{n}", "team": "platform"} for n in range(200)]}, indent=2)
MANUAL = "\n\n".join(f"Section {n}. {filler(100, n)}" for n in range(60)) + "\n\nRefunds take nine days."


def after_one_result(api, result, model=None, options=None, call=None, **settings):
    rig = Rig(api, model, **settings)
    agent = rig.agent()
    agent.history += tool_round(api, "c1", result, **call or {"tool": "query"})
    agent._append(rig.call(agent.request(), **options or {}))
    return rig, agent


@every_api
@pytest.mark.parametrize("options", [{}, {"queries": {"c1": "step_7"}}])
def test_source_printed_by_a_chained_shell_command_is_sent_byte_for_byte(api, options):
    call = {"tool": "bash", "arguments": {"command": "wc -l app.py && cat app.py"}}
    rig, _ = after_one_result(api, "1200 app.py\n" + SOURCE, None, options, call, shrink_on_entry=True)
    assert holds(rig.sent, SOURCE)


@every_target
def test_json_shrunk_on_entry_is_complete_and_stays_as_first_sent(api, model):
    rig, agent = after_one_result(api, ROWS, model, shrink_on_entry=True, keep_tokens=20_000)
    assert rig.last.action == "compress" and not holds(rig.sent, ROWS)
    assert len(set(re.findall(r"person-\d+", wire(rig.sent)))) == 200
    agent.run(1)
    assert rig.last.action == "preserve"
    assert rig.bill.read > 0.9 * rig.provider.log[-2].bill.prompt


@every_api
def test_json_cut_to_a_query_states_the_gap_in_place(api):
    rig, _ = after_one_result(api, ROWS, options={"queries": {"c1": "person-77"}})
    result = rig.sent[history_key(api)][-1]
    assert holds(result, "person-77") and holds(result, "Result shortened from")
    assert len(wire(result)) < len(ROWS) / 2


@every_api
def test_what_the_agent_fetches_again_is_whole_protected_and_priced(api):
    rig, agent = after_one_result(api, ROWS)
    agent.tool_tokens = 1000
    plan = rig.run_until(agent, "compress")
    assert not holds(plan.request, ROWS)
    agent.history += tool_round(api, "again", ROWS, tool="query")
    rig.call(agent.request(), queries={"again": "person-77"})
    assert holds(rig.sent, ROWS)
    assert holds(rig.run_until(agent, "compress").request, ROWS)


def test_fetching_again_raises_the_price_of_loss():
    rig = Rig(loss="standard", keep_tokens=12_000)
    agent = rig.agent(tool_tokens=1000, planned=False).run(40)
    rig.call(agent.request())
    before = rig.last.decision.inputs.loss
    assert rig.last.action == "compress"
    for number in range(9):
        removed = agent.history[2 + 2 * number]["content"][0]["content"]
        agent.history += tool_round(rig.api, f"again{number}", removed)
        rig.call(agent.request())
    assert rig.last.decision.inputs.loss.refetched_share > before.refetched_share


@every_api
@pytest.mark.parametrize("action", ["compress", "summarize"])
@pytest.mark.parametrize("reference_comes_first", [True, False])
def test_unchanged_see_above_never_points_at_nothing(api, action, reference_comes_first):
    rig = Rig(api, summaries=action == "summarize")
    agent = rig.talker(planned=False) if action == "summarize" else rig.agent(planned=False, tool_tokens=1000)
    agent.history += tool_round(api, "c1", SOURCE, arguments={"path": "app.py"})
    agent.run(40)
    if not reference_comes_first:
        rig.call(agent.request())
        assert not holds(rig.sent, SOURCE)
    agent.history += tool_round(api, "c2", "File unchanged since the last read.", arguments={"path": "app.py"})
    rig.call(agent.request())
    assert action in rig.actions
    assert holds(rig.sent, SOURCE)


@every_api
@pytest.mark.parametrize("offered", [False, True])
def test_a_handle_is_offered_only_when_it_can_be_redeemed_and_tools_stay_fixed(api, offered):
    rig, agent = after_one_result(api, ROWS)
    tools = agent.params["tools"] = [*agent.request()["tools"], *([recall_tool(api)] * offered)]
    agent.tool_tokens = 1000
    plan = rig.run_until(agent, "compress")
    handles = re.findall(r"recall_history id (\w+)", wire(plan.request))
    assert bool(handles) == offered and len(plan.request["tools"]) == len(tools)
    if offered:
        assert Recall(agent.request(), api).get(handles[0]) == ROWS


@every_target
def test_pinned_results_are_never_stubbed(api, model):
    rig, agent = after_one_result(api, pinned(ROWS), model, shrink_on_entry=True)
    agent.tool_tokens = 1000
    assert holds(rig.run_until(agent, "compress").request, ROWS)


class Faulty:
    fee = Fee(input_mtok=0.01)

    def __init__(self, answer):
        self.answer, self.jobs = answer, 0

    def compress(self, job):
        self.jobs += 1
        return self.answer(job)

    async def acompress(self, job):
        return self.compress(job)


def refuse(job):
    raise SpecialistError("quota exhausted", 0.5)


@pytest.mark.parametrize(
    "answer",
    [
        refuse,
        lambda job: Compressed([excerpt.text * 2 for excerpt in job.excerpts], 0.5),
        lambda job: Compressed([], 0.5),
        lambda job: Compressed([None for _ in job.excerpts], 0.5),
        lambda job: Compressed(["" for _ in job.excerpts], 0.5),
    ],
    ids=["refused", "larger", "missing", "not text", "empty"],
)
def test_a_failed_compressor_is_replaced_by_the_local_one_booked_and_rested(answer):
    compressor = Faulty(answer)
    rig = Rig(planner={"compressor": compressor})
    agent = rig.agent(tool_tokens=1000)
    plan = rig.run_until(agent, "compress")
    assert noted(plan, "compress failed") and plan.specialists_usd == 0.5
    assert holds(plan.request, "[…]")
    assert noted(rig.run_until(agent, "compress"), "backing off")
    assert compressor.jobs == 1


@every_target
def test_compressible_context_is_cut_for_one_question_and_cached_for_many(api, model):
    rig, system = Rig(api, model), "Answer from the manual.\n" + compressible(MANUAL)
    request = rig.request([user("How long do refunds take?")], system)
    rig.call(request, hints=Hints(calls_left=0))
    last = rig.sent[history_key(api)][-1]
    assert rig.last.action == "compress" and rig.bill.prompt < 3000
    assert last["role"] == "user" and holds(last, "Refunds take nine days.")
    assert holds(rig.sent, "Answer from the manual.")

    for question in ("Who pays?", "Why?"):
        rig.call(rig.request([user(question)], system), hints=Hints(calls_left=50))
    assert holds(rig.sent, MANUAL) and rig.bill.read > 5000


@pytest.mark.parametrize("restart", [False, True])
def test_bound_thinking_does_not_outlive_the_cut_context_it_was_signed_under(restart):
    rig = Rig(model=BOUND, keep_tokens=20_000)
    history = [user("How long do refunds take?")]
    reply = rig.call(rig.request(history, compressible(MANUAL)), hints=Hints(calls_left=0))
    assert rig.last.action == "compress"
    if restart:
        rig.restart()
    rig.clock.advance(COLD_SECONDS)
    history += [{"role": "assistant", "content": reply.content}, user("And returns?")]
    rig.call(rig.request(history, compressible(MANUAL)))
    assert not thinking_in(rig.sent)
