"""Whether to edit, and which lifetime to pay for, under the default settings."""

import pytest

from cacheplan import Hints, Planner
from cacheplan.cost_models.catalog import find_model
from cacheplan.cost_models.loss import STANDARD
from cacheplan.planner.decide.horizon import Horizon, HorizonInputs, Lifetime, Pause
from cacheplan.planner.protocols import Fee
from tests.fake_provider import Clock, filler
from tests.messages import user
from tests.planner.harness import tool_round

SONNET = "claude-sonnet-4-6"


class Conversation:
    """Its history is cached whole, because the hints said until now that it was about to end."""

    def __init__(self, rounds, api="anthropic", model=SONNET, **settings):
        self.api, self.model, self.clock = api, model, Clock()
        self.planner = Planner(clock=self.clock, settings=settings, summarizer="local")
        self.history = [user("Fix the build")]
        for _ in range(rounds):
            assert self.next(1, calls_left=1, unattended=True).action == "preserve"

    def next(self, gap_seconds, **hints):
        self.clock.advance(gap_seconds)
        self.history += tool_round(self.api, f"c{len(self.history)}", filler(4000, len(self.history)))
        request = {"model": self.model, "max_tokens": 100, "messages": list(self.history)}
        return self.planner.plan(request, self.api, hints=Hints(**hints))


@pytest.mark.parametrize(("gap_seconds", "edits"), [(10, False), (4000, True)])
def test_a_rewrite_waits_for_a_cold_cache(gap_seconds, edits):
    assert (Conversation(12).next(gap_seconds, calls_left=6).action != "preserve") == edits


@pytest.mark.parametrize(("calls_left", "edits"), [(2, False), (150, True)])
def test_a_warm_cache_is_given_up_only_if_enough_calls_are_left(calls_left, edits):
    assert (Conversation(25).next(10, calls_left=calls_left, unattended=True).action != "preserve") == edits


@pytest.mark.parametrize(("loss", "edits"), [("standard", True), ((0.8, 2.0), False)])
def test_a_dear_loss_stops_an_edit(loss, edits):
    assert (Conversation(25, loss=loss).next(10, calls_left=60, unattended=True).action != "preserve") == edits


def test_the_last_call_reads_and_writes_nothing():
    predicted = Conversation(5).next(10, last_call=True).predicted
    assert predicted.read > 15_000 and predicted.written == 0


@pytest.mark.parametrize(("gap_seconds", "lifetime"), [(10, Lifetime.SHORT), (900, Lifetime.LONG)])
def test_the_long_lifetime_is_bought_for_gaps_that_it_alone_outlasts(gap_seconds, lifetime):
    conversation = Conversation(0)
    plans = [conversation.next(gap_seconds) for _ in range(5)]
    assert plans[0].predicted.write_long == 0
    assert plans[-1].decision.chosen.lifetime == lifetime


def test_a_price_cliff_is_avoided_even_with_one_call_left():
    conversation = Conversation(0, "openai-chat", "gpt-5.5", loss=(0.1, 0.05), miss_price=0)
    sizes = [conversation.next(1, calls_left=1).predicted.prompt for _ in range(80)]
    assert 200_000 < max(sizes) <= 272_000


def test_the_explanation_prices_every_action_and_the_cheapest_is_taken():
    plan = Conversation(25).next(10, calls_left=150)
    assert {option.edit.action for option in plan.options} == {"preserve", "compress", "summarize"}
    assert plan.action == min(plan.options, key=lambda option: option.total_usd).edit.action
    assert all(f"{option.total_usd:.4f}" in plan.explain() for option in plan.options)


@pytest.mark.parametrize("calls_left", [1, 3, 10])
def test_without_edits_or_pauses_the_horizon_is_the_sum_of_a_geometric_series(calls_left):
    prices, size, growth = find_model(SONNET).prices, 60_000, 500
    always_warm = Pause(1, 1, 1), Pause(0, 0, 0), Pause(0, 0, 0)
    terms = HorizonInputs(
        prices, 1, 1e6, 0, 20_000, calls_left, growth, 0, always_warm, STANDARD, 1, 0, 0, Fee(), 3000, None, 1e6
    )
    (later,) = Horizon(terms._replace(result_share=1e-9)).later(0, size - terms.kept)
    per_token, goes_on = prices.base, 1 - 1 / calls_left
    calls = (goes_on**n * ((size + n * growth) * per_token.read + growth * per_token.write_short) for n in range(500))
    assert later == pytest.approx(sum(calls), rel=0.02)
