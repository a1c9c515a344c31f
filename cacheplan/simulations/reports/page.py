"""Builds one self-contained page of tables and Plotly charts. Every string given to it is shown as text."""

import json
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from html import escape
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Any, NamedTuple

from cacheplan.simulations.reports.chart_style import Figure
from cacheplan.simulations.reports.charts import Timeline, timeline_chart
from cacheplan.simulations.reports.display import counted, printable

MAX_ROWS = 500
MAX_TIMELINES = 30
"""How many conversations get a timeline for their size alone."""
_OPEN_ROWS = 10
_CODE = re.compile(r"(?<!\S)`([^`]+)`(?!\w)")


class Table(NamedTuple):
    """Rows under column titles, for the terminal, CSV or the page."""

    columns: Sequence[str]
    rows: Sequence[Sequence[object]]
    text: Collection[int] = (0,)
    """The columns that hold text rather than numbers."""


class Sentence(str):
    """A table cell in our own words, whose backticks mark code. Other cells may quote a log, and keep theirs."""


class CallLink(NamedTuple):
    """A table cell that leads to a call on one of the page's timelines. Both are counted from 1."""

    timeline: int
    call: int


class Page:
    """An HTML report under construction. Each method but `warn` adds to its end."""

    def __init__(self, title: str, subtitle: str = "") -> None:
        self._title, self._subtitle = title, subtitle
        self._warnings: list[str] = []
        self._sections: list[list[str]] = [[]]
        self._charts: list[Figure] = []
        self._timelines: list[dict[str, Any]] = []

    def warn(self, warnings: Iterable[str]) -> None:
        """Warnings go above every figure, since they say what the figures leave out."""
        self._warnings += warnings

    def section(self, heading: str, note: str = "", half: bool = False) -> None:
        """Two `half` sections in a row sit side by side."""
        self._sections.append([f'<section class="{"half" if half else "whole"}"><h2>{_html(heading)}</h2>'])
        if note:
            self.paragraph(note)

    def subheading(self, text: str) -> None:
        self._add(f"<h3>{_html(text)}</h3>")

    def paragraph(self, text: str) -> None:
        self._add(f"<p>{_prose(text)}</p>")

    @contextmanager
    def collapsed(self, title: str) -> Iterator[None]:
        """What is added inside is shown only once the reader opens it. It may not hold charts or sections."""
        self._add(f"<details><summary>{_html(title)}</summary>")
        yield
        self._add("</details>")

    def definitions(self, meanings: Mapping[str, str]) -> None:
        """What the words in the chart or table above mean."""
        entries = (f"<div><dt>{_html(word)}</dt><dd>{_html(meaning)}</dd></div>" for word, meaning in meanings.items())
        self._add(f"<dl>{''.join(entries)}</dl>")

    def code(self, text: str) -> None:
        """Text to paste, with a button that copies it."""
        lines = "\n".join(map(_html, text.expandtabs(4).splitlines()))
        self._add(f'<div class="code"><pre>{lines}</pre><button class="copy" aria-live="polite">Copy</button></div>')

    def headline(self, figures: Mapping[str, str]) -> None:
        """A row of large figures, by label."""
        cards = (f"<div><b>{_html(value)}</b>{_html(label)}</div>" for label, value in figures.items())
        self._add(f'<div class="headline">{"".join(cards)}</div>')

    def table(
        self, columns: Sequence[str], rows: Iterable[Sequence[object]], text: Collection[int] = (0,), fold: bool = False
    ) -> None:
        """The columns numbered in `text` are left-aligned. `fold` puts all but the first rows behind a button."""
        styled = [(_html(column), "text" if number in text else "number") for number, column in enumerate(columns)]

        def row(cells: Sequence[object]) -> str:
            inner = (
                f'<td class="{kind}" data-column="{column}">{_cell(cell)}</td>'
                for (column, kind), cell in zip(styled, cells, strict=True)
            )
            return f"<tr>{''.join(inner)}</tr>"

        rows = list(rows)
        shown, button = list(map(row, rows[:MAX_ROWS])), ""
        if fold and len(shown) > _OPEN_ROWS:
            button = f'<button class="unfold">Show {counted(len(shown) - _OPEN_ROWS, "more row")}</button>'
            shown.insert(_OPEN_ROWS, "</tbody><tbody hidden>")
        head = "".join(f'<th class="{kind}">{column}</th>' for column, kind in styled)
        table = f"<table><thead><tr>{head}</tr></thead><tbody>{''.join(shown)}</tbody></table>"
        self._add(f'<div class="table">{table}</div>{button}')
        if len(rows) > MAX_ROWS:
            self.paragraph(f"The first {MAX_ROWS} of {len(rows):,} rows.")

    def chart(self, figure: Figure) -> None:
        """Adds a figure from `charts`."""
        self._add(f'<div class="chart" id="chart-{len(self._charts)}"></div>')
        self._charts.append(figure)

    def timelines(self, timelines: Sequence[Timeline], events_title: str) -> None:
        """A menu of conversations, with the chosen one's chart and a list of its events. A page has one such menu."""
        options = "".join(f"<option>{_html(timeline.name)}</option>" for timeline in timelines)
        self._add(
            f'<select id="conversations" aria-label="Conversation" autocomplete="off">{options}</select>'
            '<div class="chart" id="timeline"></div><p id="picked" aria-live="polite"></p>'
        )
        with self.collapsed(events_title):
            self._add('<ul id="events"></ul>')
        self._timelines = [
            {"figure": timeline_chart(one), "events": {call: printable(one.description(call)) for call in one.details}}
            for one in timelines
        ]

    def html(self) -> str:
        opening, *sections = map("".join, self._sections)
        data = {"charts": self._charts, "timelines": self._timelines}
        return Template(_resource("report.html")).substitute(
            title=_html(self._title),
            subtitle=_html(self._subtitle),
            warnings=_warning_box(self._warnings),
            opening=opening,
            sections="".join(f"{section}</section>\n" for section in sections),
            # With no "<" left, nothing in the data can end its script element.
            data=json.dumps(data, separators=(",", ":"), default=_number).replace("<", r"\u003c"),
            plotly=_plotly() if self._charts or self._timelines else "",
            style=_resource("report.css"),
            script=_resource("report.js"),
        )

    def write(self, path: str | os.PathLike[str]) -> None:
        Path(path).write_text(self.html(), encoding="utf-8")

    def _add(self, markup: str) -> None:
        self._sections[-1].append(markup)


def _warning_box(warnings: Sequence[str]) -> str:
    lines = "".join(f"<p><b>Warning:</b> {_prose(warning)}</p>" for warning in warnings)
    button = f"<button hidden>Show {counted(len(warnings), 'warning')} in full</button>"
    return f'<div class="warnings">{lines}{button}</div>' if lines else ""


def _cell(value: object) -> str:
    if isinstance(value, CallLink):
        return f'<a href="#conversation={value.timeline:d}&amp;call={value.call:d}">{value.call:,}</a>'
    return _prose(value) if isinstance(value, Sentence) else _html(value)


def _resource(name: str) -> str:
    return files(__package__).joinpath(name).read_text("utf-8")


def _plotly() -> str:
    from plotly.offline import get_plotlyjs

    return str(get_plotlyjs())


def _html(value: object) -> str:
    return escape(printable(str(value)))


def _prose(text: str) -> str:
    return _CODE.sub(r"<code>\1</code>", _html(text))


def _number(numpy_value: Any) -> Any:
    return numpy_value.tolist()
