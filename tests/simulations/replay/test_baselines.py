import pickle
from math import inf
from random import Random

import pytest
from langchain.agents.middleware import ContextEditingMiddleware, ModelRequest, SummarizationMiddleware
from langchain_core.language_models import FakeListChatModel
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage, ToolMessage

from cacheplan.errors import SettingsError
from cacheplan.planner.settings import Settings
from cacheplan.providers.blocks import Kind, text_block
from cacheplan.simulations.replay.baselines import POLICIES, policy_named
from tests.simulations.conversations import actions, conversation, run, uneven

STEADY = conversation([5000] * 45)
"""Call n sends 15,000 + 5,000n tokens."""


def first_edit(trace, name, **own):
    return min(actions(run(trace, policy_named(name, **own))), default=None)


@pytest.mark.parametrize("name", POLICIES)
def test_every_policy_can_be_pickled_and_keeps_the_floor(name):
    factory, cuts = pickle.loads(pickle.dumps(policy_named(name, True, 60_000))), []

    class Watched:
        policy = factory()

        def options(self, inputs):
            options = self.policy.options(inputs)
            cuts.extend((option.edit.cut, inputs.candidates.floor) for option in options)
            return options

    assert run(uneven(2, 60, 5000), Watched, model="claude-haiku-4-5").removed_tokens > 0
    assert all(cut <= floor for cut, floor in cuts)


def test_an_unknown_name_lists_the_known():
    with pytest.raises(SettingsError, match="cache-only"):
        policy_named("cache_only")


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("cache-only", None),
        ("provider-compaction", 27),  # 150,000
        ("langchain-summary", 31),  # 170,000
        ("claude-code", 31),  # 167,000
        ("pi", 34),  # over 183,616
        ("sol-pi", 34),  # with no finished step it is pi
        ("bash-agent", 34),  # with no user turn to cut at, over 180,000
        ("langchain-context-editing", 20),  # over 100,000 of history
        ("observation-masking", 11),
        ("scaledown", 11),  # the first call with anything before the last 20 messages worth a summary
    ],
)
def test_a_rule_first_acts_at_its_trigger(name, call):
    assert first_edit(STEADY, name) == call


def test_a_windowed_rule_can_be_told_the_whole_window():
    assert first_edit(STEADY, "claude-code", window=inf) is None


def test_cache_only_summarizes_when_the_window_forces_it():
    assert actions(run(STEADY, policy_named("cache-only"), model="claude-haiku-4-5")) == {36: "summarize"}


def test_only_some_rules_summarize_on_the_cached_prefix():
    fresh, cached = (run(STEADY, policy_named(name)).specialists_usd for name in ("langchain-summary", "claude-code"))
    assert fresh == pytest.approx((140_000 * 3 + 3000 * 15) / 1e6)
    assert cached == pytest.approx((165_000 * 0.3 + 80 * 3 + 3000 * 15) / 1e6)


def test_sol_pi_summarizes_at_the_first_step_whose_break_even_is_within_twice_its_horizon():
    # Its horizon is 1 + 3 * 5 calls, capped by the window: 45,000 * 11.5 / 14,000 = 37 at call 6, and 24 at call 9.
    assert first_edit(conversation([5000] * 20, user_every=3), "sol-pi") == 9


def test_bash_agent_summarizes_before_its_window_when_many_calls_seem_left():
    assert first_edit(conversation([5000] * 30, user_every=8), "bash-agent") < 25


def test_headroom_edits_sooner_when_the_cache_is_cold():
    assert first_edit(conversation([5000] * 30, gaps=400), "headroom") == 5
    assert first_edit(conversation([5000] * 30, gaps=1), "headroom") > 9


def test_pi_pings_through_a_tools_pause_but_not_for_a_small_prompt():
    settings, policy = Settings(idle_budget_usd=1), policy_named("pi-keep-alive")
    assert run(conversation([90_000, 10], gaps=[1000]), policy, settings=settings).read_tokens == 100_000
    assert run(conversation([1000, 10], gaps=[1000]), policy, settings=settings).idle_usd == 0


def test_claude_code_compacts_a_large_idle_context_while_it_is_warm():
    trace = conversation([100_000, 100_000, 20_000, 10], gaps=[10, 10, 7200])
    result = run(trace, policy_named("claude-code-idle"), settings=Settings(idle_budget_usd=1))
    assert actions(result) == {3: "summarize"}
    assert result.specialists_usd == pytest.approx((230_000 * 0.3 + 80 * 3 + 3000 * 15) / 1e6)


def test_ctx_slim_clears_a_large_result_behind_the_floor_and_leaves_its_neighbours():
    trace = conversation([100, 3000, 60_000, 11_000, 11_000, 100])
    result = run(trace, policy_named("ctx-slim"), loss=Settings(loss="none").least_loss)
    assert actions(result) == {4: "compress"} and result.removed_tokens == 60_000 - 5
    assert first_edit(trace, "ctx-slim", keeps_floor=False) == 3


@pytest.mark.parametrize("long", [False, True])
@pytest.mark.parametrize(
    ("preset", "payback", "kept"), [("balanced", 12, 2), ("aggressive", 40, 1), ("cache-preserving", 4, 4)]
)
def test_ctx_slim_clears_the_same_results_as_the_package_on_every_call(preset, payback, kept, long):
    slim = pytest.importorskip("context_slim", reason="ctx-slim comes with the `benchmark` extra")
    count, random = slim.cache.prefix.message_tokens, Random(1)
    texts = [
        random.choice(["", "", "", "An Error. "]) + "word " * int(300 * 1.9 ** random.uniform(0, 7)) for _ in range(60)
    ]
    trace, messages, theirs, ours = conversation([1] * len(texts), head=0), [], [], []
    for number, (call, text) in enumerate(zip(trace.calls, texts, strict=True)):
        messages.append({"role": "tool" if number else "user", "content": text})
        kind = Kind.RESULT if number else Kind.USER
        call.added[0] = text_block(kind, text, count(messages[-1]), call_id=call.added[0].call_id)
        plan = slim.plan(messages, model="anthropic/claude-opus-5", preset=preset, ttl=3600 if long else 300)
        theirs.append({verdict.candidate.index for verdict in plan.approved})
        for index in theirs[-1]:  # with a placeholder of our size, so that close calls fall the same way
            messages[index] = {"role": "user", "content": "word " * 4}
        messages.append({"role": "assistant", "content": ""})

    class Watched:
        policy = policy_named("ctx-slim", long, payback_calls=payback, kept_messages=kept, keeps_floor=False)()

        def options(self, inputs):
            options = self.policy.options(inputs)
            ours.append(options[0].edit.only or set())
            return options

    run(trace, Watched, loss=Settings(loss="none").least_loss)
    assert ours == theirs and any(theirs)


class TestAgainstLangChain:
    """The same history with no floor and no loss. LangChain counts about four characters a token."""

    TOKENS, CALLS = 4100, 70

    def ours(self, name):
        trace = conversation([self.TOKENS] * self.CALLS, head=0)
        settings = Settings(keep_tokens=0, summary_tokens=100, loss="none")
        return run(trace, policy_named(name), settings=settings, loss=settings.least_loss)

    def added(self, number):
        text = "word" * self.TOKENS
        if not number:
            return [HumanMessage(text)]
        call = {"name": "read", "args": {}, "id": f"c{number}"}
        return [AIMessage("", tool_calls=[call]), ToolMessage(text, tool_call_id=f"c{number}")]

    def test_summarization_fires_on_the_same_calls_and_keeps_as_much(self):
        model = FakeListChatModel(responses=["A summary."], profile={"max_input_tokens": 200_000})
        real = SummarizationMiddleware(model, trigger=("fraction", 0.85), keep=("fraction", 0.10))
        messages, fired, kept = [], {}, {}
        for number in range(self.CALLS):
            messages += self.added(number)
            if update := real.before_model({"messages": messages}, None):
                messages = [message for message in update["messages"] if not isinstance(message, RemoveMessage)]
                fired[number] = "summarize"
                kept[number] = sum(isinstance(message, ToolMessage) for message in messages)
        ours = self.ours("langchain-summary")
        assert fired == actions(ours) == {41: "summarize"}
        # LangChain keeps at most its share and we at least it, which differ by one result at most.
        assert 0 <= ours.timeline[41].usage.prompt // self.TOKENS - kept[41] <= 1

    def test_context_editing_clears_the_same_results_on_every_call(self):
        real, messages, whole = ContextEditingMiddleware(), [], []
        for number in range(self.CALLS):
            messages += self.added(number)
            request = ModelRequest(model=FakeListChatModel(responses=[""]), messages=messages)
            sent = real.wrap_model_call(request, lambda edited: edited.messages)
            whole.append(sum(len(message.content) > self.TOKENS for message in sent))
        assert whole == [
            moment.usage.prompt // self.TOKENS for moment in self.ours("langchain-context-editing").timeline
        ]
        assert whole[-1] == 4
