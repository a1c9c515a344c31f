"""The options that limit a command to a period. Their values are the arguments of `Period.parse`."""

import re
from collections.abc import Callable
from functools import wraps
from typing import Any

import click


def _month_named(text: str) -> str:
    if (word := text.lower()) in ("last", "this"):
        return f"{word} month"
    if not re.fullmatch(r"\d{4}-(0[1-9]|1[0-2])", text):
        raise ValueError(f"{text} is no month. Write 2026-06, last or this.")
    return text


_month = click.option("--month", metavar="MONTH", type=_month_named, help="Only one month: 2026-06, last or this.")
_since = click.option(
    "--since",
    metavar="WHEN",
    help="Only calls from then on: a day (2026-06-30), a month (2026-06), a time, or a span back from now (12h, 7d).",
)
_until = click.option("--until", metavar="WHEN", help="Only calls up to then. A day or a month is included whole.")
_timezone = click.option(
    "--timezone", metavar="NAME", default="UTC", help="The time zone of days and times, such as America/New_York."
)


def period_options(command: Callable[..., None]) -> Callable[..., None]:
    """Adds `since`, `until` and `timezone`. `--month` sets the first two."""

    @wraps(command)
    def with_period(month: str | None, since: str | None, until: str | None, **given: Any) -> None:
        if month and (since or until):
            raise click.UsageError("give either --month, or --since and --until")
        command(since=month or since, until=month or until, **given)

    return _month(_since(_until(_timezone(with_period))))
