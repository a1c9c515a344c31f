"""Which of the user's messages a summary keeps verbatim, in a chat so long that they fill the window by themselves.

Keeping all that fit would leave every later call at the window's edge, with an edit forced every few turns.
"""

from cacheplan.planner.request.prompt import PromptView, has_media
from cacheplan.providers.blocks import Kind

# Shares of the window.
_CROWDED_SHARE, _KEPT_SHARE, _LEAST_LOST_SHARE = 0.5, 0.25, 0.05
_LARGEST_TURN_SHARE = 0.02
"""A larger message is a document, which goes only if it cannot fit."""


def thinned(view: PromptView, cut: int, window: float) -> tuple[int, ...] | None:
    """What a summary would copy, less the oldest of the user's ordinary messages. None if those take little room.

    The first message and pinned text stay. What an earlier summary left out does not come back.
    """
    history, layout, blocks, room = view.prompt.history, view.layout, view.prompt.history.blocks, window / view.scale
    later = (at for at in range(max(layout.cut, view.anchor), cut) if history.is_copied(at))
    copied = [*layout.copied, *(at for at in later if not (has_media(blocks[at]) and layout.hides(at)))]
    ordinary = [
        at
        for at in copied
        if (block := blocks[at]).kind == Kind.USER
        and at > history.turns[0]
        and block.tokens < _LARGEST_TURN_SHARE * room
        and not (block.pinned or block.links)
    ]
    tokens, gone = sum([blocks[at].tokens for at in ordinary]), set()
    if tokens < _CROWDED_SHARE * room and not has_outgrown(view):
        return None
    for at in ordinary:
        if tokens <= _KEPT_SHARE * room:
            break
        tokens -= blocks[at].tokens
        gone.add(at)
    return tuple(at for at in copied if at not in gone)


def has_outgrown(view: PromptView) -> bool:
    """Whether the window has already forced out some of the user's messages."""
    layout, history = view.layout, view.prompt.history
    if not (layout.forced_window and layout.cut):
        return False
    said = history.sums[layout.cut].copied - history.sums[layout.start].copied
    return said - sum([history.blocks[at].tokens for at in layout.copied]) > _LEAST_LOST_SHARE * layout.forced_window
