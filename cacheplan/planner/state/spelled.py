"""A layout's quotations as text. Every call sends them again, so they are spelled out once for each layout."""

from collections.abc import Sequence
from sys import getsizeof
from typing import NamedTuple

from cacheplan.planner.state.quotations import spelled_out
from cacheplan.planner.state.records import Layout
from cacheplan.providers.blocks import Block

_ENTRY_BYTES = 100


class Spelled(NamedTuple):
    """The texts of one layout. It is held beside the history that it quotes, and never stored."""

    layout_id: str
    stubs: dict[int, str]
    """Those that are not empty."""
    turn_notes: list[tuple[range, str]]
    summary: str
    excerpts: str
    bytes_held: int

    @classmethod
    def of(cls, layout: Layout, blocks: Sequence[Block]) -> "Spelled":
        stubs = {index: spelled_out(stub, blocks) for index, (stub, _) in layout.stubs.items() if stub}
        notes = [(range(start, end), spelled_out(note, blocks)) for start, (end, note) in layout.turn_notes.items()]
        summary, excerpts = spelled_out(layout.summary, blocks), spelled_out(layout.excerpts, blocks)
        texts = [*stubs.values(), *(note for _, note in notes), summary, excerpts]
        return cls(layout.id, stubs, notes, summary, excerpts, sum(map(getsizeof, texts)) + _ENTRY_BYTES * len(texts))


NOTHING_SPELLED = Spelled.of(Layout(), ())
