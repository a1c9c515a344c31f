"""Applications whose next call does not find what the last one did. All under default settings."""

import random

import pytest

import cacheplan
from tests.fake_provider import AnthropicAgent, ChatAgent, FakeProvider, Reply, filler

PLAIN_CACHING = {AnthropicAgent: {"cache_control": {"type": "ephemeral"}}, ChatAgent: {}}
both_sdks = pytest.mark.parametrize("kind", [AnthropicAgent, ChatAgent])


def converse(kind, planners=None, trim=lambda history: history, calls=36, model=None, tool_tokens=2500, words=0):
    """`planners(clock)` yields the planner of each call; without it, the provider's own caching is used."""
    provider = FakeProvider()
    bare = provider.anthropic() if kind is AnthropicAgent else provider.openai()
    if words:
        provider.responder = lambda call: Reply(text=filler(words, call.serial))
    caching = {} if planners else PLAIN_CACHING[kind]
    agent = kind(bare, model, tool_tokens=tool_tokens, clock=provider.clock, step_s=10, as_dicts=True, **caching)
    agent.params["max_tokens"] = 4000
    create, each = agent._create, planners and planners(provider.clock)
    agent._create = lambda **request: create(**request | {"messages": trim(request["messages"])})
    for _ in range(calls):
        agent.client = cacheplan.wrap(bare, planner=next(each)) if each else bare
        agent.run(1)
    assert not provider.rejected
    return provider


def workers(count, **options):
    def planners(clock):
        pool, balancer = [cacheplan.Planner(clock=clock, **options) for _ in range(count)], random.Random(1)
        while True:
            yield balancer.choice(pool)

    return planners


def a_new_one_each_call(clock):
    while True:
        yield cacheplan.Planner(clock=clock)


@both_sdks
def test_workers_without_a_store_pay_no_more_than_plain_caching_and_say_why(kind, caplog):
    assert converse(kind, workers(4)).cost_usd <= 1.02 * converse(kind).cost_usd
    assert caplog.text.count("share a `store`") == 4


def test_workers_with_a_store_go_on_editing(tmp_path, caplog):
    provider = converse(AnthropicAgent, workers(4, store=f"sqlite:///{tmp_path}/state.db"), tool_tokens=5000)
    assert "to save context" in str(provider.log[-1].body) and not caplog.text


def test_workers_without_a_store_keep_the_thinking_of_a_short_conversation():
    provider = converse(AnthropicAgent, workers(4), calls=20, model="claude-opus-5-6", tool_tokens=300)
    assert str(provider.log[-1].body).count("'signature'") == 19


@both_sdks
def test_a_new_planner_for_each_call_does_not_summarize_on_each_call(kind):
    provider = converse(kind, a_new_one_each_call, words=2500)
    assert not provider.summaries
    assert provider.cost_usd <= 1.02 * converse(kind, words=2500).cost_usd


def sliding(history):
    return history[-49:]


def sliding_after_the_task(history):
    return history[:1] + history[1:][-48:]


def shortening_old_replies(history):
    old = [one | {"content": one["content"][0]["text"][9:]} if one["role"] == "assistant" else one for one in history]
    return old[:-2] + history[-2:]


@pytest.mark.parametrize("trim", [sliding, sliding_after_the_task, shortening_old_replies])
def test_a_history_that_is_rewritten_on_every_call_is_not_summarized_on_every_call(trim):
    provider = converse(AnthropicAgent, workers(1), trim, words=2500)
    assert provider.summaries <= 2
    assert provider.cost_usd < converse(AnthropicAgent, trim=trim, words=2500).cost_usd
