"""Benchmarks print tables that the docs can hold as they are."""

from collections.abc import Sequence


def table(heading: Sequence[str], *rows: Sequence[str]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in (heading, ["---"] * len(heading), *rows))
