import json
import tomllib
from dataclasses import replace
from random import Random

import pytest
from anthropic.types.beta import BetaCompact20260112EditParam
from click.testing import CliRunner
from langchain.agents.middleware import SummarizationMiddleware
from langchain_core.language_models import FakeListChatModel
from openai.types.responses.response_create_params import ContextManagement
from pydantic import TypeAdapter

import cacheplan
from cacheplan.cli import main
from cacheplan.planner.settings import load_settings
from cacheplan.simulations.readers import read_traces
from cacheplan.simulations.replay.baselines import policy_named
from cacheplan.simulations.replay.replayer import Scenario, replay
from cacheplan.simulations.reports.tuning import findings
from cacheplan.simulations.tune.grid import grid_above
from cacheplan.simulations.tune.results import PlannerGain
from cacheplan.simulations.tune.search import tune
from cacheplan.simulations.tune.stress import loss_at
from cacheplan.simulations.tune.validation import Estimate


def usage_log(path, conversations, calls, pause):
    random, rows = Random(0), ["conversation,timestamp,model,prompt_tokens,completion_tokens"]
    for number in range(conversations):
        now, tokens = 1_800_000_000 + number * 10**5, 10_000
        for _ in range(calls + number):
            now += pause if random.random() < 0.2 else 10
            tokens += random.randrange(500, 9000)
            rows.append(f"c{number},{now},claude-sonnet-4-6,{tokens},200")
    path.write_text("\n".join(rows))
    return path


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    return usage_log(tmp_path_factory.mktemp("logs") / "usage.csv", 12, 45, pause=900)


@pytest.fixture(scope="module")
def tuning(log):
    return tune(log, workers=1)


def replayed(log, name, long, threshold=None, **scenario):
    results = replay(read_traces(log), Scenario(**scenario), policy_named(name, long, threshold))
    return sum(result.cost_usd for result in results)


def test_long_conversations_with_pauses_get_a_threshold_and_the_long_lifetime(tuning):
    advice, saving = tuning.advice, tuning.held_out_saving
    assert (tuning.verdict, advice.lifetime) == ("gain", "long")
    assert tuning.settings_swept >= 500
    assert advice.threshold_interval[0] <= advice.threshold <= advice.threshold_interval[1]
    assert 0.2 < saving.low < saving.value < saving.high
    assert saving.value <= 1 - advice.cost_usd / tuning.cache_only_usd + 1e-9
    assert advice.cost_usd == min(tuning.curves["long"].cost_usd) < advice.uncached_summaries_cost_usd


def test_the_costs_are_those_of_the_replay(log, tuning):
    settings = cacheplan.Settings(keep_tokens=tuning.advice.keep_tokens)
    assert tuning.cache_only_usd == pytest.approx(replayed(log, "cache-only", False))
    assert tuning.advice.cost_usd == pytest.approx(
        replayed(log, "threshold", True, tuning.advice.threshold, settings=settings)
    )


def test_summarizing_pays_just_under_the_flip_and_not_at_it(log, tuning):
    never, flip = replayed(log, "cache-only", True), tuning.flip
    under, at = (loss_at(flip.refetched_share - less) for less in (0.01, 0))
    assert replayed(log, "threshold", True, flip.threshold, loss=under) < never
    assert replayed(log, "threshold", True, flip.threshold, loss=at) >= never


def test_the_floor_holds_for_every_setting(log):
    assert min(setting.keep_tokens for setting in grid_above(50_000)) == 50_000
    tuning = tune(log, keep_tokens=50_000, workers=1)
    assert tuning.advice.keep_tokens >= tomllib.loads(tuning.ready_settings["cacheplan"])["keep_tokens"] == 50_000


def test_short_runs_get_no_advice(tmp_path):
    tuning = tune(usage_log(tmp_path / "short.csv", 10, 2, pause=10), workers=1)
    assert (tuning.verdict, list(tuning.ready_settings)) == ("no-gain", ["cacheplan"])


@pytest.mark.parametrize("conversations", [1, 9])
def test_few_conversations_are_called_too_little_data(tmp_path, conversations):
    result = CliRunner().invoke(main, ["tune", str(usage_log(tmp_path / "few.csv", conversations, 1, pause=900))])
    assert "Too little data" in result.stdout


def test_a_log_without_a_model_is_tuned_on_an_assumed_one(tmp_path):
    path = tmp_path / "chat.json"
    path.write_text(json.dumps([{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]))
    shown = CliRunner().invoke(main, ["tune", str(path)]).stdout
    assert "No model is logged for 1 call; claude-sonnet-4-6 is assumed" in shown


def test_the_planner_gets_no_credit_for_edits_that_the_window_forces_on_every_rule(tmp_path):
    path = tmp_path / "overflowing.csv"
    rows = (
        f"{10 * call},claude-opus-4-5,{tokens},100" for call, tokens in enumerate([10_000, 150_000, 400_000, 401_000])
    )
    path.write_text("\n".join(["t,model,in,out", *rows]))
    tuning, policies = tune(path), cacheplan.simulate(path).policies
    assert tuning.cache_only_usd == pytest.approx(policies["cache-only"].cost_usd)
    assert tuning.planner.saving.value == pytest.approx(policies["planner"].saving_share)


def test_a_dearer_planner_is_said_to_cost_more(tuning):
    dearer = replace(tuning, planner=PlannerGain(Estimate(-0.08, -0.14, 0.01), tuning.conversations))
    assert "the planner costs 8.0% (95% interval: -1.0% to 14.0%) more" in " ".join(findings(dearer))


def test_large_logs_are_sampled_for_the_planner_and_grouped_for_the_sweep(log, tuning, monkeypatch):
    monkeypatch.setattr("cacheplan.simulations.tune.corpus.SAMPLE_CALLS", 100)
    monkeypatch.setattr("cacheplan.simulations.tune.grid._GROUPS", 5)
    bounded = tune(log, workers=1)
    assert (tuning.planner.conversations, bounded.planner.conversations) == (12, 10)
    assert bounded.recorded_usd == pytest.approx(tuning.recorded_usd) and bounded.calls == tuning.calls
    assert bounded.advice.cost_usd == pytest.approx(tuning.advice.cost_usd, rel=0.01)
    assert bounded.bill_saving.saving_usd == pytest.approx(tuning.bill_saving.saving_usd, rel=0.1)


def test_the_ready_settings_are_valid_for_their_tools(tuning):
    ready, threshold = tuning.ready_settings, tuning.advice.threshold
    names = {"SummarizationMiddleware": SummarizationMiddleware, "model": FakeListChatModel(responses=[""])}
    (middleware,) = eval(ready["langchain"].splitlines()[0], names)
    assert (middleware.trigger, middleware.keep) == (("tokens", threshold), ("tokens", tuning.advice.keep_tokens))
    assert tomllib.loads(ready["codex"]) == {"model_auto_compact_token_limit": threshold}
    window = str(max(threshold + 33_000, 100_000))
    expected = {"ENABLE_PROMPT_CACHING_1H": "1", "CLAUDE_CODE_AUTO_COMPACT_WINDOW": window}
    assert json.loads(ready["claude-code"]) == {"env": expected}
    anthropic, openai = (eval(f"dict({ready[tool]})")["context_management"] for tool in ("anthropic", "openai"))
    assert TypeAdapter(list[BetaCompact20260112EditParam]).validate_python(anthropic["edits"]) == anthropic["edits"]
    assert TypeAdapter(list[ContextManagement]).validate_python(openai) == openai


def test_the_command_writes_json_a_page_and_settings_that_keep_the_users_own(log, tmp_path):
    given, out, html = tmp_path / "given.toml", tmp_path / "out.toml", tmp_path / "page.html"
    given.write_text('pinned_tools = ["plan"]\nloss = [0.2, 0.1]\n[models."my.model"]\ninput_mtok = 1\noutput_mtok = 2')
    arguments = ["--json", "--settings", given, "--out", out, "--html", html, "--workers", 1]
    printed = json.loads(CliRunner().invoke(main, ["tune", *map(str, [log, *arguments])]).stdout)
    assert printed["held_out_saving"].keys() == printed["planner"]["saving"].keys() == {"value", "low", "high"}
    assert printed["loss"] == {"refetched_share": 0.2, "extra_calls_per_1k": 0.1}
    fitted = load_settings(out)
    assert fitted.model_copy(update={"forecast": None}).model_dump() == load_settings(given).model_dump()
    assert 3500 < fitted.forecast.growth_tokens < 5500
    assert len(out.read_text().splitlines()) < 25
    cacheplan.Planner(settings=out)
    assert "Cost against threshold" in html.read_text()
