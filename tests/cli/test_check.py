"""`cacheplan check` against the imitation provider. Every base URL is always the imitation's."""

import json
import os
import signal
import subprocess
import sys
import threading
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from cacheplan.cli import check, main
from cacheplan.errors import SettingsError
from cacheplan.simulations.check import connection, runner
from cacheplan.simulations.check.connection import ACCESS, connect, usual_api
from cacheplan.simulations.check.trials import TRIES
from tests.fake_provider import Bill, FakeProvider
from tests.fake_provider import cache as fake_cache
from tests.fake_provider.bedrock import FakeBedrock
from tests.fake_provider.openrouter import FakeOpenRouter
from tests.fake_provider.provider import Answer
from tests.fake_provider.wire import Rejected

KEY = "sk-test-4fJq81xPw7Lm3Vt"
SONNET, AUTOMATIC, BREAKPOINTS, GEMINI = "claude-sonnet-4-6", "gpt-5.5", "gpt-6.2-sol", "gemini-3.8-flash"
LONG, REPEAT = "The long lifetime is billed as such", "An exact repeat is read"


def environment(url):
    urls = {access.url_variable: url for access in ACCESS.values()} | {"OPENAI_BASE_URL": f"{url}/v1"}
    keys = {name: KEY for access in ACCESS.values() for name in access.key_variables}
    return urls | keys | {"NO_PROXY": "*", "no_proxy": "*"}


class Rig:
    def __init__(self, provider, url):
        self.provider, self.url = provider, url

    def run(self, *arguments, input=None, **variables):
        env = environment(self.url) | variables
        done = CliRunner().invoke(main, ["check", *arguments], input=input, env=env, catch_exceptions=False)
        assert KEY not in done.output
        return done

    def report(self, *arguments, **variables):
        done = self.run(*arguments, "--yes", "--json", **variables)
        return json.loads(done.stdout) | {"status": done.exit_code, "stderr": done.stderr}

    def change_model(self, name, **rules):
        self.provider.models[name] = replace(self.provider.models[name], **rules)

    def answer_with(self, status, body):
        self.provider.accept = lambda *request: Answer(status, "application/json", [body.encode()])

    def start(self, *arguments, **options):
        command = [sys.executable, "-m", "cacheplan", "check", *arguments]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen(command, env=os.environ | environment(self.url), **pipes, **options)


@pytest.fixture
def rig_for(monkeypatch):
    with ExitStack() as stack:

        def serve(provider):
            monkeypatch.setattr(runner, "time", SimpleNamespace(time=provider.clock, sleep=provider.clock.advance))
            return Rig(provider, stack.enter_context(provider.serve()))

        yield serve


@pytest.fixture
def rig(rig_for):
    return rig_for(FakeProvider())


def rules(report, verdict):
    return [one["rule"] for one in report["requests"] if one["verdict"] == verdict]


# Rules that hold


@pytest.mark.parametrize(
    ("arguments", "api", "agree"),
    [
        ([SONNET], "anthropic", 9),
        ([SONNET, "--wait"], "anthropic", 13),
        (["claude-opus-5-6"], "anthropic", 9),
        (["claude-haiku-4-5"], "anthropic", 9),
        ([AUTOMATIC], "openai-responses", 6),
        ([AUTOMATIC, "--api", "openai-chat"], "openai-chat", 6),
        ([BREAKPOINTS, "--wait"], "openai-responses", 13),
        ([BREAKPOINTS, "--api", "openai-chat"], "openai-chat", 8),
        ([f"us.anthropic.{SONNET}", "--wait"], "bedrock-converse", 13),
        (["us.amazon.nova-pro-v1:0"], "bedrock-converse", 8),
    ],
)
def test_every_rule_agrees_with_a_provider_that_keeps_them(rig_for, arguments, api, agree):
    rig = rig_for(FakeBedrock() if api == "bedrock-converse" else FakeProvider())
    report = rig.report(*arguments)
    assert (report["status"], report["api"], report["stopped"]) == (0, api, None)
    assert (report["agree"], report["disagree"], report["not_tested"]) == (agree, 0, 0)
    assert not rig.provider.rejected
    assert f"\n{rig.provider.requests} requests" in report["stderr"]
    assert [one["reported"]["read"] for one in report["requests"]] == [one.bill.read for one in rig.provider.log]
    assert 0 < report["spent_usd"] < min(report["most_usd"], 0.05)


@pytest.mark.parametrize(("model", "agree"), [("anthropic/claude-sonnet-4.6", 9), (f"openai/{AUTOMATIC}", 6)])
def test_behind_a_router_all_requests_reach_one_cache(rig_for, monkeypatch, model, agree):
    monkeypatch.setattr(connection, "host_at", lambda *address: "openrouter")
    report = rig_for(FakeOpenRouter()).report(model)
    assert (report["status"], report["agree"], rules(report, "tried again")) == (0, agree, [])


@pytest.mark.parametrize("model", [SONNET, AUTOMATIC, BREAKPOINTS])
def test_what_was_spent_is_the_providers_bill(rig, model):
    assert rig.report(model)["spent_usd"] == pytest.approx(rig.provider.cost_usd)


@pytest.mark.parametrize("chars_per_token", [2.0, 5.0])
@pytest.mark.parametrize("model", [SONNET, AUTOMATIC])
def test_prompts_are_sized_by_the_providers_own_count(rig_for, model, chars_per_token):
    report = rig_for(FakeProvider(chars_per_token=chars_per_token)).report(model)
    assert (report["status"], report["not_tested"]) == (0, 0)


@pytest.mark.parametrize("model", [SONNET, AUTOMATIC])
def test_a_second_run_reads_nothing_of_the_first(rig, model):
    first, second = rig.report(model), rig.report(model)
    assert first["agree"] == second["agree"] > 0
    assert second["requests"][1]["reported"]["read"] == 0


def test_the_table_has_predicted_beside_reported(rig):
    done = rig.run(SONNET, "--yes")
    read = f"{rig.provider.log[2].bill.read:,}"
    row = next(line for line in done.stdout.splitlines() if line.startswith(REPEAT))
    assert row.removeprefix(REPEAT).split() == f"{read} / {read} 0 / 0 0 / 0 agrees".split()
    assert done.stdout.endswith(f"Rules: 9 agree, 0 disagree.\nSpent ${rig.provider.cost_usd:.4f} on 10 requests.\n")


def test_the_key_and_project_are_sent_as_the_sdk_sends_them(rig):
    rig.run(AUTOMATIC, "--yes", OPENAI_PROJECT_ID="proj_1")
    assert rig.provider.log[-1].headers.items() >= {("authorization", f"Bearer {KEY}"), ("openai-project", "proj_1")}
    rig.provider.anthropic(api_key=KEY).messages.create(
        model=SONNET, max_tokens=9, messages=[{"role": "user", "content": "Hi"}]
    )
    sdks = rig.provider.log[-1].headers
    rig.run(SONNET, "--yes", ANTHROPIC_API_KEY=None)
    for name in ("authorization", "x-api-key", "anthropic-version"):
        assert rig.provider.log[-1].headers.get(name) == sdks.get(name)


# Rules that differ


@pytest.mark.parametrize("model", [SONNET, AUTOMATIC, BREAKPOINTS])
def test_a_lower_minimum_is_found(rig, model):
    rig.change_model(model, min_prefix=512)
    report = rig.report(model)
    assert (report["status"], rules(report, "disagrees")) == (3, ["A prompt just under the minimum is not cached"])


@pytest.mark.parametrize("model", [SONNET, AUTOMATIC, BREAKPOINTS])
def test_a_higher_minimum_is_found(rig, model):
    rig.change_model(model, min_prefix=1536)
    report = rig.report(model)
    assert report["status"] == 3 and REPEAT in rules(report, "disagrees")


def test_the_rules_of_the_users_settings_are_the_ones_checked(rig, tmp_path):
    rig.change_model(SONNET, min_prefix=2048)
    (settings := tmp_path / "settings.toml").write_text(f'[models."{SONNET}"]\nmin_cache_tokens = 2048\n')
    assert rig.report(SONNET)["status"] == 3
    assert rig.report(SONNET, "--settings", str(settings))["agree"] == 9


def test_a_cache_that_keeps_the_system_text_when_tools_change_is_found(rig):
    report = rig.report(GEMINI)  # the imitation puts Gemini's tools after its system text
    assert (report["status"], report["agree"], rules(report, "disagrees")) == (3, 5, ["Changed tools miss"])


def test_a_long_lifetime_that_is_billed_as_short_is_found(rig, monkeypatch):
    bill_of = fake_cache.PrefixCache.anthropic

    def all_short(*request, **options):
        bill = bill_of(*request, **options)
        return Bill(bill.plain, bill.read, bill.written)

    monkeypatch.setattr(fake_cache.PrefixCache, "anthropic", all_short)
    done = rig.run(SONNET, "--yes")
    assert done.exit_code == 3 and "8 agree, 1 disagree" in done.stdout
    assert f"{LONG}: 0 tokens were written for the long lifetime" in done.stdout


def test_where_usage_has_no_lifetimes_the_charge_shows_them(rig_for, monkeypatch):
    monkeypatch.setattr(connection, "host_at", lambda *address: "openrouter")
    (rig := rig_for(FakeOpenRouter())).change_model(SONNET, long_write_factor=1.25)
    assert rules(rig.report("anthropic/claude-sonnet-4.6"), "disagrees") == [LONG]


@pytest.mark.parametrize(
    ("refused", "status", "verdict", "rule"),
    [(b'"1h"', 3, "disagrees", LONG), (b'"tools"', 0, "not tested", "Changed tools miss")],
)
def test_a_refusal_breaks_a_rule_only_if_it_is_about_the_cache(rig_for, refused, status, verdict, rule):
    class Refusing(FakeProvider):
        def _read(self, api, record, content):
            if refused in content:
                raise Rejected("Not supported")
            return super()._read(api, record, content)

    report = rig_for(Refusing()).report(SONNET)
    assert (report["status"], report["agree"], rules(report, verdict)) == (status, 8, [rule])


@pytest.mark.parametrize(
    ("speed", "broken"), [(2.0, "An entry lasts for most of its lifetime"), (0.5, "An unused entry expires")]
)
def test_another_lifetime_is_found(rig, speed, broken):
    rig.provider._cache = fake_cache.PrefixCache(lambda: rig.provider.clock() * speed)
    assert rig.report(SONNET)["status"] == 0
    report = rig.report(SONNET, "--wait")
    assert report["status"] == 3 and broken in rules(report, "disagrees")


def test_a_request_that_comes_too_late_does_not_pass_for_its_rule(rig, monkeypatch):
    monkeypatch.setattr(runner.time, "sleep", lambda seconds: rig.provider.clock.advance(seconds and 400))
    assert REPEAT in rules(rig.report(SONNET), "not tested")


# Best-effort caches


def missing(monkeypatch, misses):
    """Makes the automatic cache miss the requests of these numbers."""
    bill_of, numbers = fake_cache.PrefixCache.automatic, iter(range(100))

    def unlucky(*request):
        bill = bill_of(*request)
        return Bill(bill.prompt) if next(numbers) in misses else bill

    monkeypatch.setattr(fake_cache.PrefixCache, "automatic", unlucky)


@pytest.mark.parametrize("first", [2, 3, 4])
@pytest.mark.parametrize("in_a_row", [1, TRIES - 1])
def test_chance_misses_break_no_rule(rig, monkeypatch, first, in_a_row):
    missing(monkeypatch, range(first, first + in_a_row))
    report = rig.report(AUTOMATIC)
    assert (report["status"], report["agree"], len(rules(report, "tried again"))) == (0, 6, in_a_row)


def test_a_cache_that_never_hits_disagrees_within_the_stated_cost(rig, monkeypatch):
    missing(monkeypatch, range(100))
    report = rig.report(AUTOMATIC)
    assert (report["status"], report["agree"], report["disagree"], report["not_tested"]) == (3, 0, 3, 3)
    assert f"up to {rig.provider.requests} if the cache misses" in report["stderr"]
    assert rig.provider.cost_usd < report["most_usd"]


# Consent and cost


def test_without_a_terminal_nothing_is_sent(rig):
    done = rig.run(SONNET, input="y\n")
    assert (done.exit_code, rig.provider.requests, done.stdout) == (1, 0, "")
    assert "10 requests" in done.stderr and "at most $0." in done.stderr and "--yes" in done.stderr


@pytest.mark.parametrize(("typed", "sends"), [("n\n", False), ("\n", False), ("", False), ("Y\n", True)])
def test_only_a_yes_sends(rig, monkeypatch, typed, sends):
    def answer():
        assert rig.provider.requests == 0
        return typed

    terminal = SimpleNamespace(isatty=lambda: True, readline=answer)
    monkeypatch.setattr(check, "sys", SimpleNamespace(stdin=terminal, exit=sys.exit))
    done = rig.run(SONNET)
    assert (done.exit_code, rig.provider.requests) == ((0, 10) if sends else (1, 0))


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
def test_no_at_a_real_terminal_sends_nothing(rig):
    keyboard, terminal = os.openpty()
    os.write(keyboard, b"no\n")
    with rig.start(SONNET, stdin=terminal) as process:
        _, said = process.communicate(timeout=60)
    os.close(keyboard)
    os.close(terminal)
    assert (process.returncode, rig.provider.requests) == (1, 0)
    assert said.endswith("Send them? [y/N] Nothing was sent.\n")


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGINT")
def test_ctrl_c_says_what_was_spent(rig):
    arrived, release = threading.Event(), threading.Event()

    def responder(call):
        if rig.provider.requests == 2:
            arrived.set()
        return rig.provider.default_responder(call)

    rig.provider.responder = responder
    rig.provider.script()
    rig.provider.script(hold=release)
    # A test run that was started in the background passes on an ignored SIGINT.
    heed_ctrl_c = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with rig.start(SONNET, "--yes", stdin=subprocess.DEVNULL, preexec_fn=heed_ctrl_c) as process:
        assert arrived.wait(60)
        process.send_signal(signal.SIGINT)
        printed, said = process.communicate(timeout=60)
    release.set()
    assert (process.returncode, rig.provider.requests) == (130, 2) and said.endswith("Interrupted.\n")
    assert f"Spent ${rig.provider.log[0].cost_usd:.4f} on 1 request. One more may have been billed." in printed


def test_it_stops_before_it_passes_the_stated_cost(rig):
    def responder(call):
        rig.provider.chars_per_token = 0.7  # after the count, the same text is five times the tokens
        return rig.provider.default_responder(call)

    rig.provider.responder = responder
    report = rig.report(SONNET)
    assert report["status"] == 1 and "stated limit" in report["stopped"]
    assert rig.provider.requests < 10 and rig.provider.cost_usd <= report["most_usd"]


# Errors


@pytest.mark.parametrize(
    ("arguments", "variables", "message"),
    [
        ([AUTOMATIC], {"OPENAI_API_KEY": None}, "no key for the openai-responses API: set OPENAI_API_KEY"),
        ([AUTOMATIC], {"OPENAI_API_KEY": " "}, "set OPENAI_API_KEY"),
        ([AUTOMATIC], {"OPENAI_API_KEY": f"{KEY}\n{KEY}"}, "cannot be sent"),
        ([SONNET], {"ANTHROPIC_API_KEY": f"{KEY}é"}, "cannot be sent"),
        (["no-such-model"], {}, "no price is known for model 'no-such-model'"),
        (["claude-opus-9-9"], {}, "no price is known"),
        ([SONNET, "--api", "openai-chat"], {}, "does not reach the cache"),
        ([AUTOMATIC, "--wait"], {}, "no fixed lifetime"),
    ],
)
def test_bad_input_sends_nothing(rig, arguments, variables, message):
    done = rig.run(*arguments, "--yes", **variables)
    assert (done.exit_code, rig.provider.requests) == (1, 0) and message in done.stderr


def test_an_address_with_a_key_in_it_is_refused_and_not_shown(rig):
    done = rig.run(SONNET, "--yes", ANTHROPIC_BASE_URL=f"{rig.url}?key={KEY}")
    assert (done.exit_code, rig.provider.requests) == (1, 0) and "ANTHROPIC_BASE_URL" in done.stderr


@pytest.mark.parametrize(
    ("status", "body", "message"),
    [
        (401, f'{{"error": {{"message": "Bad {KEY[:12]}***"}}}}', "did not accept the key in ANTHROPIC_API_KEY"),
        (400, '{"error": {"message": "API key not valid"}}', "did not accept the key"),
        (403, f'{{"message": "Not for {KEY}"}}', "may not use claude-sonnet-4-6"),
        (404, "{}", "has no model 'claude-sonnet-4-6'"),
        (429, f'{{"error": {{"message": "Slow down, {KEY}"}}}}', "rate limit"),
        (400, '{"error": {"message": "Your credit balance is too low"}}', "credit balance"),
        (307, "", "redirects"),
        (502, f"<html>{'x' * 284}{KEY}", "failed (status 502"),
        (200, f'{{"error": {{"message": "{KEY} broke"}}}}', "broke"),
        (200, "<html>", "reported no usage"),
        (200, '{"usage": {"input_tokens": 1}}', "too few tokens"),
    ],
)
@pytest.mark.parametrize("options", [[], ["--json"]])
def test_a_providers_error_is_explained_without_the_key(rig, options, status, body, message):
    rig.answer_with(status, body)
    done = rig.run(SONNET, "--yes", *options)
    assert done.exit_code == 1 and message in done.stderr and KEY[:8] not in done.output


@pytest.mark.parametrize(("fault", "maybe_billed"), [({"status": 429}, False), ({"timeout": True}, True)])
def test_a_failure_midway_keeps_what_was_found_and_is_not_retried(rig, fault, maybe_billed):
    rig.provider.script(times=3)
    rig.provider.script(**fault)
    report = rig.report(SONNET)
    assert (report["status"], report["agree"], rig.provider.requests) == (1, 2, 4)
    assert report["stopped"] in report["stderr"] and report["unpriced_request"] == maybe_billed
    assert report["spent_usd"] == pytest.approx(rig.provider.cost_usd)


# Choosing the API. `connect` opens no connection.


@pytest.mark.parametrize(
    ("model", "api"),
    [
        ("claude-haiku-4-5-20251001", "anthropic"),
        ("o3", "openai-responses"),
        (f"models/{GEMINI}", "gemini"),
        ("anthropic/claude-sonnet-4.6", "openai-chat"),
        ("deepseek-chat", "openai-chat"),
        (f"global.anthropic.{SONNET}", "bedrock-converse"),
    ],
)
def test_the_api_follows_from_the_model(model, api):
    assert usual_api(model) == api


@pytest.mark.parametrize(("model", "key"), [("deepseek-chat", KEY), ("openai/gpt-5.5", KEY), (AUTOMATIC, "sk-or-1")])
def test_another_vendors_model_or_key_needs_an_address(monkeypatch, model, key):
    monkeypatch.setenv("OPENAI_API_KEY", key)
    with pytest.raises(SettingsError, match="set OPENAI_BASE_URL"):
        connect("openai-chat", model, "")


def test_help_offers_every_api_and_loads_no_library():
    assert set(check.APIS) == ACCESS.keys()
    code = "import sys\nfrom cacheplan.cli import main\nmain(['--help'], standalone_mode=False)\nprint(*sys.modules)"
    printed = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert "\n  check " in printed
    assert not {"httpx2", "numpy", "pydantic", "aiohttp"} & set(printed.splitlines()[-1].split())
