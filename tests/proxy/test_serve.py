"""`cacheplan serve`, as a process."""

import json
import os
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from urllib.parse import urlsplit

import psutil
import pytest
from click.testing import CliRunner

from cacheplan.cli import main
from tests.fake_provider import AnthropicAgent
from tests.messages import user
from tests.proxy.servers import eventually, serve_command

REQUEST = {"model": "claude-sonnet-4-6", "max_tokens": 50, "messages": [user("Hi")], "stream": True}


def workers_options(count, folder):
    return ["--workers", str(count), "--store", f"sqlite:///{folder}/state.db"]


def is_listening(proxy):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", urlsplit(proxy.url).port)) == 0


def workers_of(proxy):
    found = []
    for child in psutil.Process(proxy.process.pid).children():
        with suppress(psutil.NoSuchProcess):  # one that has just died
            found += [child.pid] * ("spawn_main" in str(child.cmdline()))
    return found


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize("signals", [1, 2])
def test_one_signal_lets_a_call_end_and_a_second_cuts_it_off(upstream, tmp_path, workers, signals):
    upstream.provider.script(hold=(hold := threading.Event()))
    with serve_command(upstream.url, *workers_options(workers, tmp_path)) as proxy, ThreadPoolExecutor() as pool:
        call = pool.submit(proxy.send, "/v1/messages", REQUEST)
        assert eventually(lambda: upstream.seen)
        proxy.process.terminate()
        assert eventually(lambda: not is_listening(proxy), 30) and proxy.process.poll() is None
        if signals == 1:
            hold.set()
            assert b"message_stop" in call.result().content
        else:
            proxy.process.terminate()
            assert isinstance(call.exception(), ConnectionError)
        assert proxy.process.wait(20) == 0 and not proxy.log.read()


def test_workers_share_edits_figures_and_the_record_and_one_that_dies_is_replaced(upstream, tmp_path):
    (settings := tmp_path / "settings.toml").write_text('keep_tokens = 2000\nloss = "none"\nmiss_price = 0')
    options = [*workers_options(2, tmp_path), "--settings", str(settings), "--record", str(tmp_path / "calls.jsonl")]
    with serve_command(upstream.url, *options) as proxy:
        assert eventually(lambda: proxy.page("metrics").count("cacheplan_calls_total{") == 2, 30)
        agent = AnthropicAgent(
            proxy.anthropic(default_headers={"connection": "close"}), "claude-opus-5-6", tool_tokens=3000
        )
        agent.run(30)
        assert eventually(lambda: proxy.metric("measured_calls_total") == 30)
        assert proxy.metric("spent_usd_total") == pytest.approx(upstream.provider.cost_usd)
        assert proxy.metric("compressions_total") + proxy.metric("summaries_total")
        os.kill(killed := workers_of(proxy)[0], signal.SIGKILL)
        assert eventually(lambda: len(set(workers_of(proxy)) - {killed}) == 2)
        agent.run(3)
    assert not upstream.provider.rejected
    audit = CliRunner().invoke(main, ["audit", "--json", "--workers", "1", str(tmp_path / "calls.jsonl")])
    assert json.loads(audit.stdout)["calls"] == 33


def test_workers_do_not_outlive_a_supervisor_that_is_killed(upstream, tmp_path):
    with serve_command(upstream.url, *workers_options(2, tmp_path)) as proxy:
        proxy.process.kill()
        assert eventually(lambda: not is_listening(proxy), 30)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--workers", "2"], "--store"),
        (["--workers", "2", "--store", "memory"], "share their state"),
        (["--upstream", "api.test"], "http://"),
        (["--port", "8123", "--upstream", "http://localhost:8123"], "own address"),
        (["--observe-only", "--recall"], "--observe-only"),
        (["--allow-origin", "app.test"], "--allow-origin"),
        (["--port", "0", "--store", "state.db"], "sqlite:///"),
    ],
)
def test_a_bad_option_gets_a_clear_error(arguments, message):
    result = CliRunner().invoke(main, ["serve", *arguments])
    assert result.exit_code == 1 and message in result.output


def test_a_port_in_use_is_named(upstream):
    result = CliRunner().invoke(main, ["serve", "--port", port := str(urlsplit(upstream.url).port)])
    assert result.exit_code == 1 and f"port {port}: Address already in use" in result.output
