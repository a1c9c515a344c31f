"""Finds a file's format from its first records, or says why it has none."""

import textwrap

from cacheplan.simulations.readers.files import FileRecords
from cacheplan.simulations.readers.formats import Reader, format_names, reader_for
from cacheplan.simulations.readers.formats.usage_rows import UsageRows, has_named_counts
from cacheplan.simulations.readers.usage_columns import NamedColumns, columns_of, flattened

MAX_LEADING_RECORDS = 1000
"""A file whose format has not shown itself by then is no log."""


def recognise(records: FileRecords, named: NamedColumns) -> type[Reader] | None:
    """The format of the first record that any format knows. Those before it count as skipped."""
    for passed, record in zip(range(MAX_LEADING_RECORDS), records, strict=False):
        # Counts that the user has named beat a format that has the same fields.
        if reader := UsageRows if has_named_counts(record, named) else reader_for(record):
            records.skipped += passed
            return reader
    return None


def why_no_log(records: FileRecords, named: NamedColumns) -> str:
    if not records.line:
        return "the file is empty" if records.unit == "line" else "there are no rows"
    first = records.first
    titles = records.titles or (list(flattened(first)) if isinstance(first, dict) else [])
    if records.problem and not titles:
        return f"{records.problem}. {_supported()}"
    if not titles:
        return f"not a log in a known format: it holds neither a table nor JSON objects. {_supported()}"
    seen = textwrap.shorten(", ".join(map(str, titles)), 300, placeholder=" ...")
    if first is None:
        return f"there are no rows under the titles: {seen}"
    if missing := columns_of(tuple(titles), named).missing:
        return f"no column is titled {missing[0]!r}; the titles are: {seen}"
    return (
        "not a log in a known format: no rows with input and output counts, such as input_tokens and output_tokens, "
        f"under: {seen}. If it has such counts, name them: --column input=TITLE --column output=TITLE. {_supported()}"
    )


def _supported() -> str:
    return f"The supported formats are: {', '.join(format_names())}."
