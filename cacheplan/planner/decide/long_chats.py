"""Which messages a summary keeps verbatim, in a chat so long that they fill the window by themselves.

Keeping all that fit would leave every later call at the window's edge, with an edit forced every few turns.
"""

from itertools import groupby

from cacheplan.planner.request.prompt import PromptView, has_media
from cacheplan.providers.blocks import Kind

# Shares of the window.
_DOCUMENT_SHARE, _LARGE_DOCUMENT_SHARE, _LEAST_LOST_SHARE = 0.02, 0.1, 0.05
# Shares of the room that is left beside what always stays.
_CROWDED_SHARE, _KEPT_SHARE = 0.5, 0.25
_GROWN = 1.05


def thinned(view: PromptView, cut: int, window: float) -> tuple[int, ...] | None:
    """What a summary would copy, less the oldest messages. None if they take little room.

    The user's ordinary messages, the user's documents and system messages each get a share. The first message, pinned
    text and large documents stay. What an earlier summary left out does not come back.
    """
    history, layout, blocks = view.prompt.history, view.layout, view.prompt.history.blocks
    later = (at for at in range(max(layout.cut, view.anchor), cut) if history.is_copied(at))
    copied = [*layout.copied, *(at for at in later if not (has_media(blocks[at]) and layout.hides(at)))]
    may_go = (at for at in copied if at > history.turns[0] and blocks[at].kind in (Kind.USER, Kind.SYSTEM))
    by_kind: dict[tuple[Kind, bool], list[tuple[float, list[int]]]] = {}
    for _, some in groupby(may_go, lambda at: blocks[at].message):
        indexes = [at for at in some if not (blocks[at].pinned or blocks[at].links)]
        if indexes and (tokens := _tokens(view, indexes)) < _LARGE_DOCUMENT_SHARE * window:
            kind = blocks[indexes[0]].kind, tokens >= _DOCUMENT_SHARE * window
            by_kind.setdefault(kind, []).append((tokens, indexes))
    crowd = sum(tokens for messages in by_kind.values() for tokens, _ in messages)
    room = window - view.tokens(view.anchor) - (_tokens(view, copied) - crowd)
    if not has_outgrown(view) and not 0 < _CROWDED_SHARE * room < crowd:
        return None
    gone: set[int] = set()
    for messages in by_kind.values():
        left = _KEPT_SHARE * room
        for tokens, indexes in reversed(messages):
            left -= tokens
            gone.update(indexes if left < 0 else ())
    return tuple(at for at in copied if at not in gone)


def has_outgrown(view: PromptView) -> bool:
    """Whether a window like the present one has already forced out some of what summaries copy."""
    prompt, forced = view.prompt, view.layout.forced_window
    window = min(prompt.limit, prompt.learned_window - prompt.output_reserve)
    return window <= _GROWN * forced and view.copies_lost > _LEAST_LOST_SHARE * forced


def _tokens(view: PromptView, indexes: list[int]) -> float:
    blocks = view.prompt.history.blocks
    return sum([blocks[at].tokens for at in indexes]) * view.scale
