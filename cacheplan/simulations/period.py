"""The stretch of time that a report is about, and its days in a stated time zone."""

import re
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from math import inf
from typing import Any, Self, TypeAlias
from zoneinfo import ZoneInfo

from cacheplan.errors import SettingsError

When: TypeAlias = str | date | datetime | timedelta | None
"""A day, a month, a time, or a span back from now."""

EARLIEST_DATE, LATEST_DATE = 1e9, 1e11
"""In epoch seconds. A smaller time counts from the start of its log, and a larger one is a mistake."""
DAY_SECONDS = 24 * 3600
_SPAN = re.compile(r"(\d+(?:\.\d+)?) ?(min(?=$|ute)|h(?=$|our)|d(?=$|ay)|w(?=$|eek))(?:utes?|ours?|ays?|eeks?)?")
_UNITS = {"min": "minutes", "h": "hours", "d": "days", "w": "weeks"}
_DAYS_AGO = {"today": 0, "yesterday": 1}
_MONTHS_AGO = {"this month": 0, "last month": 1}
_FORMS = "Write a day (2026-06-30), a month (2026-06), a time (2026-06-30T09:00) or a span (90min, 12h, 7d, 2w)."


@dataclass(frozen=True)
class Period:
    """From `start` up to, but without, `end`. Either may be open."""

    start: datetime | None = None
    end: datetime | None = None
    zone: tzinfo = UTC

    @classmethod
    def parse(cls, since: When = None, until: When = None, timezone: str = "UTC", now: datetime | None = None) -> Self:
        """A day or a month is included whole, at either end."""
        zone = _zone(timezone)
        now = (now or datetime.now(UTC)).astimezone(zone)
        start = None if since is None else _bounds("since", since, now)[0]
        end = None if until is None else _bounds("until", until, now)[1]
        if start and end and start.timestamp() >= end.timestamp():
            raise SettingsError(f"since ({since}) must come before until ({until})")
        return cls(start, end, zone)

    def between(self, first: float, last: float) -> Self:
        """The period between two times in epoch seconds, in this one's time zone."""
        return replace(
            self, start=datetime.fromtimestamp(first, self.zone), end=datetime.fromtimestamp(last, self.zone)
        )

    @property
    def is_everything(self) -> bool:
        return self.start is None and self.end is None

    def contains(self, seconds: Any) -> Any:
        """Of epoch seconds, or an array of them. A time that is no date is only in the period of everything."""
        start, end = self.start.timestamp() if self.start else -inf, self.end.timestamp() if self.end else inf
        return (start <= seconds) & (seconds < end) & (is_date(seconds) | self.is_everything)

    def previous(self, now: datetime | None = None) -> Self:
        """The period just before: as many calendar months if this is whole months, or else as long."""
        if self.start is None:
            raise SettingsError("a comparison needs the start of the period, such as --since 7d")
        end = self.end or (now or datetime.now(UTC)).astimezone(self.zone)
        if end <= self.start:
            raise SettingsError(f"there is nothing to compare: the period starts in the future ({self})")
        try:
            if all(one.day == 1 and one.time() == time() for one in (self.start, end)):
                start = _months_later(self.start, 12 * (self.start.year - end.year) + self.start.month - end.month)
            else:
                start = self.start - (end - self.start)
        except (OverflowError, ValueError):
            raise SettingsError(f"no period comes before one so long ({self})") from None
        return replace(self, start=start, end=self.start)

    def day_of(self, seconds: float) -> str:
        return datetime.fromtimestamp(seconds, self.zone).date().isoformat()

    def as_dict(self) -> dict[str, str | None]:
        start, end = (one.isoformat(timespec="seconds") if one else None for one in (self.start, self.end))
        return {"start": start, "end": end, "timezone": str(self.zone)}

    def __str__(self) -> str:
        if self.is_everything:
            return "all time"
        if self.start != self.end and all(one.time() == time() for one in (self.start, self.end) if one):
            first, last = (one and f"{one:%Y-%m-%d}" for one in (self.start, self.end and self.end - timedelta(1)))
        else:
            first, last = (one and f"{one:%Y-%m-%d %H:%M}" for one in (self.start, self.end))
        if first and last:
            return f"{first} {self.zone}" if first == last else f"{first} to {last} {self.zone}"
        return f"{first} {self.zone} to now" if first else f"the start of the logs to {last} {self.zone}"


def is_date(seconds: Any) -> Any:
    """Of epoch seconds, or an array of them."""
    return (seconds >= EARLIEST_DATE) & (seconds < LATEST_DATE)


def _zone(name: str) -> tzinfo:
    try:
        return UTC if name.upper() == "UTC" else ZoneInfo(name)
    except (LookupError, OSError, ValueError):
        raise SettingsError(f"no time zone is named {name!r}. Give one such as UTC or America/New_York.") from None


def _bounds(name: str, when: When, now: datetime) -> tuple[datetime, datetime]:
    """The start and end of what `when` names, in the time zone of `now`."""
    try:
        match value := _read(when.strip().lower(), now) if isinstance(when, str) else when:
            case timedelta():
                moment = (now.astimezone(UTC) - value).astimezone(now.tzinfo)
                return moment, moment
            case datetime():
                moment = value.astimezone(now.tzinfo) if value.tzinfo else _on_the_clock(value, now.tzinfo)
                return moment, moment
            case date():
                start = datetime.combine(value, time(), now.tzinfo)
                return start, start + timedelta(1)
            case (year, month):
                start = datetime(year, month, 1, tzinfo=now.tzinfo)
                return start, _months_later(start, 1)
        raise ValueError("it is no date")
    except (OverflowError, ValueError) as error:
        raise SettingsError(f"{name} cannot be {when!r}: {error}. {_FORMS}") from None


def _read(text: str, now: datetime) -> timedelta | date | tuple[int, int] | None:
    if span := _SPAN.fullmatch(text):
        return timedelta(**{_UNITS[span[2]]: float(span[1])})
    if text in _DAYS_AGO:
        return now.date() - timedelta(_DAYS_AGO[text])
    if (ago := _MONTHS_AGO.get(text.replace("-", " "))) is not None:
        first_day = _months_later(now.replace(day=1), -ago)
        return first_day.year, first_day.month
    if month := re.fullmatch(r"(\d{4})-(\d\d)", text):
        return int(month[1]), int(month[2])
    if day := re.fullmatch(r"(\d{4})[-/](\d\d?)[-/](\d\d?)", text):
        return date(*map(int, day.groups()))
    if re.match(r"\d{4}-\d\d-\d\d[t ]", text):
        return datetime.fromisoformat(text.upper())
    if re.match(r"\d\d?[-/.]\d\d?\b", text):
        raise ValueError("the order of day and month differs between countries")
    if re.fullmatch(r"\d+ ?m", text):
        raise ValueError("m could be minutes or months")
    return None


def _on_the_clock(moment: datetime, zone: tzinfo | None) -> datetime:
    moment = moment.replace(tzinfo=zone, fold=0)
    if moment.utcoffset() != moment.replace(fold=1).utcoffset():
        raise ValueError(f"the clocks of {zone} change then, so add an offset such as +01:00")
    return moment


def _months_later(first_day: datetime, months: int) -> datetime:
    year, month = divmod(12 * first_day.year + first_day.month - 1 + months, 12)
    return first_day.replace(year=year, month=month + 1)
