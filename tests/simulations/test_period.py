from datetime import UTC, date, datetime, timedelta

import numpy as np
import pytest

from cacheplan.errors import SettingsError
from cacheplan.simulations.period import Period

NOW = datetime(2026, 3, 10, 15, 30, tzinfo=UTC)


@pytest.mark.parametrize(
    ("since", "until", "shown"),
    [
        ("2026-02-03", "2026-02-05", "2026-02-03 to 2026-02-05 UTC"),
        ("2026/2/3", date(2026, 2, 3), "2026-02-03 UTC"),
        ("2026-02", "2026-02", "2026-02-01 to 2026-02-28 UTC"),
        ("last month", "Last-Month", "2026-02-01 to 2026-02-28 UTC"),
        ("this month", None, "2026-03-01 UTC to now"),
        ("7D", None, "2026-03-03 15:30 UTC to now"),
        ("2 weeks", "90min", "2026-02-24 15:30 to 2026-03-10 14:00 UTC"),
        (timedelta(hours=12), None, "2026-03-10 03:30 UTC to now"),
        ("yesterday", "yesterday", "2026-03-09 UTC"),
        ("2026-02-03T09:00+02:00", "2026-02-03 10:15", "2026-02-03 07:00 to 2026-02-03 10:15 UTC"),
        (None, "2026-02-03", "the start of the logs to 2026-02-03 UTC"),
    ],
)
def test_days_months_times_and_spans(since, until, shown):
    assert str(Period.parse(since, until, now=NOW)) == shown


@pytest.mark.parametrize(
    ("given", "reason"),
    [
        ({"since": "03/04/2026"}, "order of day and month"),
        ({"since": "3m"}, "minutes or months"),
        ({"until": "2026-02-30"}, "out of range"),
        ({"since": "last Tuesday"}, "Write a day"),
        ({"since": "99999999999d"}, "Write a day"),
        ({"since": "2026-02-05", "until": "2026-02-04"}, "must come before"),
        ({"since": "2026-10-25T01:30", "timezone": "Europe/London"}, "clocks of Europe/London change"),
        ({"timezone": "Mars/Olympus"}, "no time zone"),
    ],
)
def test_what_is_ambiguous_or_wrong_is_refused(given, reason):
    with pytest.raises(SettingsError, match=reason):
        Period.parse(**given)


def test_a_day_is_that_of_the_time_zone_even_when_its_clocks_change():
    period = Period.parse("2026-03-08", "2026-03-08", "America/New_York")
    start = datetime(2026, 3, 8, 5, tzinfo=UTC).timestamp()
    times = start + np.array([-1, 0, 23 * 3600 - 1, 23 * 3600])
    assert period.contains(times).tolist() == [False, True, True, False]
    assert str(period.previous()) == "2026-03-07 America/New_York"


def test_a_time_that_is_no_date_is_in_no_limited_period():
    assert Period().contains(12.5)
    assert not Period.parse(until="2026-02-03").contains(12.5)


@pytest.mark.parametrize(
    ("since", "until", "before"),
    [
        ("2026-03", "2026-03", "2026-02-01 to 2026-02-28 UTC"),
        ("2026-01", "2026-03", "2025-10-01 to 2025-12-31 UTC"),
        ("2026-03-02", "2026-03-08", "2026-02-23 to 2026-03-01 UTC"),
        ("7d", None, "2026-02-24 15:30 to 2026-03-03 15:30 UTC"),
    ],
)
def test_the_period_before(since, until, before):
    assert str(Period.parse(since, until, now=NOW).previous(NOW)) == before


def test_a_period_without_a_start_has_none_before_it():
    with pytest.raises(SettingsError, match="--since"):
        Period.parse(until="2026-03").previous()
