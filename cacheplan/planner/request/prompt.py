"""A request as the planner sees it: the caller's `Prompt`, and the `PromptView` of it with edits applied."""

import sys
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate
from math import inf
from operator import attrgetter
from typing import NamedTuple

from cacheplan.cost_models.models import Model
from cacheplan.planner.protocols import RECALL_TOOL
from cacheplan.planner.request.estimates import ESTIMATES, SizeEstimates
from cacheplan.planner.request.history import History
from cacheplan.planner.state.records import NO_EDITS, Layout
from cacheplan.planner.state.spelled import NOTHING_SPELLED, Spelled
from cacheplan.providers.blocks import Block, Kind, Link, text_block
from cacheplan.providers.cache import CacheKeys, Point
from cacheplan.providers.limits import MediaLimits
from cacheplan.providers.plain import digest_of

_BYTES_PER_TOKEN = 5


class Head:
    """What precedes the history: tools, system text and the parameters in the cache key.

    Its positions run from `-len(blocks)` to 0.
    """

    __slots__ = (
        "blocks",
        "digest",
        "digests",
        "ends",
        "has_labels",
        "has_tools",
        "keys",
        "offers_recall",
        "parameters",
        "scope",
    )

    def __init__(
        self,
        model: str,
        blocks: Sequence[Block],
        prefix_parameters: Mapping[str, str] = {},
        message_parameters: Mapping[str, str] = {},
    ) -> None:
        self.blocks = blocks
        self.parameters = {"model": model, **prefix_parameters, **message_parameters}
        self.digests = tuple(block.digest[:8].hex() for block in blocks)
        self.digest = short_hash(*self.digests)
        self.has_tools = bool(blocks) and blocks[0].kind == Kind.TOOLS
        self.has_labels = any(block.label for block in blocks)
        self.offers_recall = self.has_tools and f'"name":"{RECALL_TOOL}"' in blocks[0].text
        self.keys = CacheKeys(model, self.digests, prefix_parameters, message_parameters)
        self.scope = self.keys.scope
        self.ends = list(accumulate([block.tokens for block in blocks], initial=0.0))


class Media(NamedTuple):
    """The size and number of the attachments in some blocks."""

    bytes: int = 0
    images: int = 0
    pages: int = 0
    large_images: int = 0

    def shares(self, limits: MediaLimits, text_bytes: float = 0.0) -> tuple[float, float]:
        """Of the limit on bytes, and of the tightest limit on counts. Above 1, the request is refused."""
        return (self.bytes + text_bytes) / limits.bytes, limits.share_used(*self[1:])


def has_media(block: Block) -> bool:
    return bool(block.media_bytes or block.images or block.pages)


def media_in(blocks: Iterable[Block]) -> Media:
    amounts = [(block.media_bytes, block.images, block.pages, block.large_images) for block in blocks]
    return Media(*map(sum, zip(*amounts, strict=True)))


class TailData(NamedTuple):
    """Data that was taken out of the system prompt, to be sent beside the question that it came with."""

    text: str
    tokens: float
    digest: str
    lasts: bool
    """It is likely to be the same in the next call, so it goes before the question, where it can be cached."""
    at: int = sys.maxsize
    """The position that it follows, if that is not the end: while it is unchanged, it can stay where it was sent."""

    @classmethod
    def of(cls, text: str, tokens: float, lasts: bool) -> "TailData":
        return cls(text, tokens, short_hash(text)[:12], lasts)


@dataclass(slots=True)
class Prompt:
    """A request before any edit of ours: its head, its history, and the limits and options that come with it."""

    model: Model
    head: Head
    history: History
    limit: float
    """The most tokens that fit, with room for the output."""
    max_input: float = inf
    """The most that could fit, with no room for the output."""
    output_reserve: float = 0.0
    learned_window: float = inf
    """Where a refusal has shown it to be smaller than the model's."""
    media_limits: MediaLimits = field(default_factory=MediaLimits)
    long_lifetime: bool = True
    sizes: SizeEstimates = ESTIMATES
    editable: bool = True
    shares_prefix: bool = True
    """A summary request may reuse the cached prefix."""
    compacts: bool = False
    clears: bool = False
    """The provider offers native compaction, and native clearing of results."""
    may_drop_turns: bool = True
    """The server takes a note of ours, as the user's, in place of a turn."""
    callers_marks: Mapping[int, bool] = field(default_factory=dict)
    """By position, whether the caller's own marker there was long-lived."""
    note: str = ""
    """Volatile text and changing parts, lifted out of the system prompt."""
    data: TailData | None = None
    takes_spacer: bool = False
    has_spacer: bool = False
    """A message with no words can follow a head that takes no marker, and carry one for it; and it does."""
    invites_edits: bool = False
    """Even a short conversation may have been changed: it has compressible context, parts or a `compression_query`."""
    server_tools: bool = False
    """The provider may run tools, and add their passes to the usage that it reports."""
    tail_tokens: float = 0.0
    """Of what is sent after the history, apart from `data`."""
    queries: Mapping[str, str] = field(default_factory=dict)
    """By call id, what the model said it wants from that call's result."""

    @property
    def media(self) -> Media:
        total = self.history.sums[-1]
        return Media(total.media_bytes, total.images, total.pages, total.large_images)

    @property
    def thinking_stripped_to(self) -> int:
        """The position before which the provider itself ignores thinking: on some models, the last user turn."""
        return 0 if self.model.keeps_thinking or not self.history.sums[-1].thinking else self.task_start

    def batch_gain(self, start: int, end: int) -> float:
        """About how many tokens of a range one batch of stubs could remove, in calls and results."""
        before, after = self.history.sums[start], self.history.sums[end]
        return after.gain - before.gain + (after.large_calls - before.large_calls) * self.may_drop_turns

    @property
    def task_start(self) -> int:
        """Where the last user turn starts."""
        blocks = self.history.blocks
        ends = (end for end in reversed(self.history.turn_ends) if end < len(blocks))
        return next((end for end in ends if blocks[end].is_users_turn), 0)

    @property
    def may_drop_thinking(self) -> bool:
        """Claude takes a history without the thinking of finished tasks. Bound thinking goes with any edit."""
        return self.model.cache.kind == "markers" and not self.model.binds_thinking


def short_hash(*parts: str) -> str:
    return digest_of("\0".join(parts).encode(errors="replace")).hex()[:24]


@dataclass(slots=True)
class PromptView:
    """A prompt as it will be sent, with the edits of `layout` applied. Nothing is copied or rendered.

    A position counts the blocks of the caller's history before it, removed or not; the head's are 0 and below. Sizes
    are in the model's tokens.
    """

    prompt: Prompt
    layout: Layout
    thinking_from: int
    """Thinking before this position is left out, by us or by the provider."""
    scale: float
    """The model's tokens for each token that we estimate."""
    _first_image: int | None = field(default=None, init=False, repr=False, compare=False)

    @property
    def unedited(self) -> "PromptView":
        """The same prompt as the bare client would send it."""
        return replace(
            self,
            layout=NO_EDITS,
            thinking_from=0 if self.prompt.model.binds_thinking else self.prompt.thinking_stripped_to,
        )

    @property
    def size(self) -> float:
        """Tokens in the whole request."""
        prompt, end = self.prompt, len(self.prompt.history.blocks)
        data = prompt.data.tokens if prompt.data and prompt.data.at >= end else 0.0
        return self.tokens(end) + (prompt.tail_tokens + data) * self.scale

    @property
    def text_bytes(self) -> float:
        """The bytes of the request's text, estimated on the high side."""
        return self.size * _BYTES_PER_TOKEN

    @property
    def media(self) -> Media:
        """The attachments that are sent."""
        blocks, withholds = self.prompt.history.blocks, self.layout.withholds
        return media_in(block for index, block in enumerate(blocks) if has_media(block) and not withholds(index))

    @property
    def too_much_media(self) -> bool:
        """Whether the attachments may break the provider's limits on their number or on the body's size."""
        limits = self.prompt.media_limits
        if not any(media := self.prompt.media) or max(media.shares(limits)) < 0.5:
            return False
        of_bytes, of_counts = self.media.shares(limits, self.text_bytes)
        return of_bytes > 1 or of_counts > 1

    def tokens(self, position: int) -> float:
        """Tokens sent before this position."""
        prompt, layout = self.prompt, self.layout
        if position <= 0:
            return prompt.head.ends[position - 1] * self.scale
        tokens = prompt.head.ends[-1] + prompt.history.ends[position]
        if prompt.data and position > prompt.data.at:
            tokens += prompt.data.tokens
        if layout.id:
            tokens -= layout.stubs_save(position) + (layout.summary_saves if position > layout.start else 0)
        return (tokens - self._thinking_dropped(position) if self.thinking_from else tokens) * self.scale

    def _thinking_dropped(self, position: int) -> float:
        sums = self.prompt.history.sums
        return max(sums[min(position, self.thinking_from)].thinking - sums[self.layout.cut].thinking, 0.0)

    def thinking_in(self, start: int, end: int) -> float:
        """Tokens of thinking still sent in a range."""
        sums, start = self.prompt.history.sums, max(start, self.thinking_from, self.layout.cut)
        return max(sums[end].thinking - sums[start].thinking, 0.0) * self.scale

    def key(self, position: int) -> str:
        """The cache key of what is sent before this position."""
        keys = self.prompt.head.keys
        if position <= 0:
            return keys.in_head(position)
        edit = ""
        for changed, layout_id in reversed(self.layout.epochs):
            if changed < position:
                edit = layout_id
                break
        dropped = self._thinking_dropped(position) if self.thinking_from else 0
        chain, data = self.prompt.history.chain[position], self.prompt.data
        if data and position > data.at:
            chain = short_hash(chain, data.digest, str(data.at))
        return keys.in_history(chain, edit, dropped, self.images_follow(position))

    def images_follow(self, position: int) -> bool:
        """Whether the first image that is sent comes after this position, on a model whose cache keys notice."""
        if self._first_image is None:
            self._first_image = next(self._images_in_key(), -1)
        return 0 < position <= self._first_image

    def cached_after_stubs(self, start: int, cut: int) -> float:
        """Tokens whose keys survive stubs in a range. Taking Claude's last image away loses every message."""
        history, images = self.prompt.history, list(self._images_in_key())
        results = (at for at in images if history.blocks[at].kind == Kind.RESULT and history.blocks[at].replaceable)
        stubbed = [at for at in results if start <= at < cut and not history.is_pinned(at)]
        return self.tokens(0 if images and stubbed == images else start)

    def _images_in_key(self) -> Iterator[int]:
        """The indexes of the blocks whose images are sent to Claude. Other models' keys do not depend on them."""
        history, layout, seen = self.prompt.history, self.layout, 0
        while seen < history.sums[-1].images and self.prompt.model.cache.kind == "markers":
            index = bisect_right(history.sums, seen, key=attrgetter("images")) - 1
            block, seen = history.blocks[index], history.sums[index + 1].images
            # A summary quotes only the text of a result that it keeps.
            quoted = layout.start <= index < layout.cut and block.kind != Kind.USER and not block.links & Link.CARRIED
            if not (quoted or layout.withholds(index)):
                yield index

    def point(self, position: int, long: bool = False) -> Point:
        """This position as the cache sees it."""
        return Point(self.key(position), self.tokens(position), long)

    def markable(self, position: int) -> int | None:
        """The last position at or before this one that is sent and can carry a marker."""
        blocks, layout = self.prompt.history.blocks, self.layout
        while position > 0:
            if layout.start < position < layout.cut:
                position = layout.start
            elif turn := next((one for one in layout.dropped_turns if position - 1 in one), None):
                position = turn.start
            elif (not layout.native_summary) if position == layout.cut else blocks[position - 1].markable:
                return position
            else:
                position -= 1
        head = self.prompt.head.blocks
        if position == 0 and self.prompt.has_spacer:
            return 0
        return next((at for at in range(position, -len(head), -1) if head[at - 1].markable), None)

    @property
    def anchor(self) -> int:
        """The first position where a marker caches the whole head. No edit changes anything before it."""
        head, history = self.prompt.head.blocks, self.prompt.history
        if self.layout.cut:
            return self.layout.start
        if not head or head[-1].markable or self.prompt.has_spacer:
            return 0
        return history.cuts[0] if history.cuts else len(history.blocks)

    def floor_cut(self, keep_tokens: float) -> int:
        """The latest place at which the history can be cut so that `keep_tokens` after it stay as they are."""
        history = self.prompt.history
        position = bisect_right(history.ends, history.ends[-1] - keep_tokens / self.scale) - 1
        return history.cut_before(position)

    @property
    def copies_lost(self) -> float:
        """Tokens that the summary would have copied, had the window not forced them out."""
        layout, history = self.layout, self.prompt.history
        if not (layout.forced_window and layout.cut):
            return 0.0
        said = history.sums[layout.cut].copied - history.sums[layout.start].copied
        return (said - sum([history.blocks[at].tokens for at in layout.copied])) * self.scale

    @property
    def spelled(self) -> Spelled:
        """The texts that the layout puts in place of what it removes."""
        history = self.prompt.history
        if not self.layout.id:
            return NOTHING_SPELLED
        if history.spelled.layout_id != self.layout.id:
            history.spelled = Spelled.of(self.layout, history.blocks)
        return history.spelled

    def sent_blocks(self, start: int, end: int) -> Iterator[Block]:
        """The blocks of a range after the summary, with stubs in place of what they replace and without thinking."""
        stubs, notes = self.spelled.stubs, {turn.start: note for turn, note in self.spelled.turn_notes}
        for index, block in enumerate(self.prompt.history.blocks[start:end], start):
            if index in notes:
                yield text_block(Kind.RESULT, notes[index], block.tokens - self.layout.stubs[index][1])
            elif index in self.layout.stubs:
                yield replace(block, text=stubs.get(index, ""), tokens=block.tokens - self.layout.stubs[index][1])
            elif block.kind != Kind.THINKING:
                yield block
