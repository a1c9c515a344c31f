"""The `check` command: the cache rules against a live API."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from cacheplan.cli import options, output
from cacheplan.errors import CacheplanError
from cacheplan.simulations.reports.display import counted, duration, usd

if TYPE_CHECKING:
    from cacheplan.cost_models.models import Usage
    from cacheplan.simulations.check.runner import Check
    from cacheplan.simulations.check.trials import Trial

APIS = ("anthropic", "openai-chat", "openai-responses", "gemini", "bedrock-converse")
_DISAGREES = 3
_LONG_PAUSE_SECONDS = 60


@click.command("check")
@click.argument("model")
@click.option("--api", type=click.Choice(APIS), help="The API to call.  [default: the model's own]")
@click.option("--wait", is_flag=True, help="Also test expiry, which takes a little longer than the cache's lifetime.")
@click.option("--yes", "-y", is_flag=True, help="Spend without asking.")
@options.settings_option
@options.json_option
def command(model: str, api: str | None, wait: bool, yes: bool, settings: Path | None, as_json: bool) -> None:
    """Test the cache rules against a live API, usually for a few cents.

    It states the cost and asks first, and sends only generated text. The key and the address come from the SDK's
    variables, such as ANTHROPIC_API_KEY and ANTHROPIC_BASE_URL. The exit status is 3 if a rule disagrees.
    """
    from cacheplan.planner.settings import load_settings
    from cacheplan.proxy.routing import base_url
    from cacheplan.simulations.check.connection import ACCESS, CheckError, connect, usual_api
    from cacheplan.simulations.check.runner import Check

    api = api or usual_api(model)
    variable = ACCESS[api].url_variable
    url = base_url(os.environ[variable], variable) if variable in os.environ else ""
    check = Check(connect(api, model, url), load_settings(settings).models, wait)
    _print_quote(check)
    if not yes:
        _ask()
    report = _print_json if as_json else _print_table
    try:
        check.run(_announce_pause)
    except (CheckError, KeyboardInterrupt) as error:
        report(check, stopped=str(error) or "interrupted")
        raise
    report(check, stopped=None)
    if check.count("disagrees"):
        sys.exit(_DISAGREES)
    if not check.count("agrees"):
        raise CacheplanError("no rule could be tested")


def _print_quote(check: "Check") -> None:
    quote, connection = check.quote, check.connection
    retries = f" (up to {quote.most_requests} if the cache misses)" if quote.most_requests > quote.requests else ""
    waits = f" It waits for {duration(quote.pause_seconds)}." if quote.pause_seconds > _LONG_PAUSE_SECONDS else ""
    for line in (
        f"{connection.model_name} on the {connection.dialect.api} API at {connection.shown_url}, "
        f"with the key in {connection.key_variable}.",
        f"{quote.requests} requests of generated text{retries}: "
        f"about {usd(quote.likely_usd)}, and at most {usd(quote.most_usd)}.{waits}",
    ):
        output.say(line, err=True)


def _ask() -> None:
    if not (sys.stdin and sys.stdin.isatty()):
        raise CacheplanError("nothing was sent, since there is no terminal to ask at. Add --yes to spend this.")
    # Not `click.confirm`, which prints on stdout and takes Ctrl-C for a "no".
    click.echo("Send them? [y/N] ", nl=False, err=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        output.say("Nothing was sent.", err=True)
        sys.exit(1)


def _announce_pause(trial: "Trial") -> None:
    if trial.pause_seconds > _LONG_PAUSE_SECONDS:
        output.say(f"Waiting {duration(trial.pause_seconds)} to test: {trial.rule}", err=True)


def _print_table(check: "Check", stopped: str | None) -> None:
    def cells(*usages: "Usage | None") -> list[str]:
        if not (known := [usage for usage in usages if usage]):
            return ["-"] * 3
        classes = ("read", "written", "uncached")
        return [" / ".join(f"{getattr(usage, name):z,.0f}" for usage in known) for name in classes]

    if check.outcomes:
        rows = [(one.rule, *cells(one.predicted, one.reported), one.verdict) for one in check.outcomes]
        output.say("Tokens, predicted / reported")
        output.print_table(("Rule", "Read", "Written", "Uncached", "Verdict"), rows, text=(0, 4))
        output.say()
        for one in check.outcomes:
            if one.note:
                output.say(f"{one.rule}: {one.note}.")
        counts = f"{check.count('agrees')} agree, {check.count('disagrees')} disagree"
        untested = f", {check.count('not tested')} not tested" if check.count("not tested") else ""
        output.say(f"Rules{' before the check stopped' if stopped else ''}: {counts}{untested}.")
    unknown = " One more may have been billed." if check.unpriced_request else ""
    output.say(f"Spent ${check.spent_usd:.4f} on {counted(len(check.outcomes), 'request')}.{unknown}")


def _print_json(check: "Check", stopped: str | None) -> None:
    def tokens(usage: "Usage | None") -> dict[str, Any] | None:
        return {name: round(count) for name, count in usage._asdict().items()} if usage else None

    output.print_json(
        {
            "model": check.connection.model_name,
            "api": check.connection.dialect.api,
            "url": check.connection.shown_url,
            "agree": check.count("agrees"),
            "disagree": check.count("disagrees"),
            "not_tested": check.count("not tested"),
            "stopped": stopped,
            "most_usd": check.quote.most_usd,
            "spent_usd": check.spent_usd,
            "unpriced_request": check.unpriced_request,
            "requests": [
                one._asdict() | {"predicted": tokens(one.predicted), "reported": tokens(one.reported)}
                for one in check.outcomes
            ],
        }
    )
