"""Writes a view out as an API request. Messages are copied where they change and shared where they do not."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from cacheplan.planner.request.carrying import carried_messages
from cacheplan.planner.request.prompt import PromptView
from cacheplan.planner.request.reader import ParsedRequest
from cacheplan.planner.request.summary_message import summary_parts
from cacheplan.providers.blocks import Kind, Link
from cacheplan.providers.dialect import Parts
from cacheplan.providers.plain import Json, to_plain

_LEFT_OUT: Json = {}
"""Holds a message's place while others are still found by their index."""


def render(
    source: ParsedRequest,
    view: PromptView,
    marks: Iterable[tuple[int, bool]],
    notes: Mapping[int, str],
    end: int | None = None,
) -> Json:
    """`marks` are (position, long-lived). With `end`, a turn's start, only the history before it and no tail."""
    dialect, prompt, layout = source.dialect, view.prompt, view.layout
    blocks, model = prompt.history.blocks, prompt.model
    tools, opening, messages = source.parts.tools, list(source.parts.opening), list(source.parts.messages)
    request = dict(source.request)

    def message_at(position: int) -> int:
        return blocks[position].message if position < len(blocks) else len(messages)

    for index, text in view.spelled.stubs.items():
        block = blocks[index]
        given = replace(block, kind=Kind.USER) if block.is_data else block
        messages[block.message] = dialect.replaced(messages[block.message], given, text)
    summary = summary_parts(source, view) if layout.cut else []

    if model.cache.kind == "automatic":
        theirs = prompt.callers_marks.items() if dialect.passes_markers_on else ()
        marks = [(at, long) for position, long in theirs if (at := view.markable(position)) is not None]
        for holder, indexes in ((opening, source.opening.were_strings), (messages, source.were_strings)):
            for index in indexes:  # they were split for our own sake
                holder[index] = dialect.as_string(holder[index])
    if prompt.has_spacer:
        opening += filter(None, [dialect.spacer()])
    for position, long in sorted(dict(marks).items(), reverse=True):  # last first, since a marker may be a part itself
        if position > 0 and position == layout.cut:
            summary = dialect.marked_parts(summary, len(summary) - 1, model, long)
            continue
        if position == 0 and prompt.has_spacer:
            opening[-1] = dialect.marked(opening[-1], 0, model, long)
            continue
        block = blocks[position - 1] if position > 0 else prompt.head.blocks[position - 1]
        if block.kind == Kind.TOOLS:
            tools = dialect.marked_tools(tools, model, long)
        else:
            holder = messages if position > 0 else opening
            holder[block.message] = dialect.marked(holder[block.message], block.part, model, long)

    if (thinking_to := max(view.thinking_from * model.binds_thinking, layout.thinking_to)) > layout.cut:
        thinking = Kind.THINKING
        for at in {block.message for block in blocks[layout.cut : thinking_to] if block.kind == thinking}:
            messages[at] = dialect.without_thinking(messages[at])

    for turn, text in view.spelled.turn_notes:
        first, after = message_at(turn.start), message_at(turn.stop)
        messages[first:after] = [*dialect.with_user_text([], text), *[_LEFT_OUT] * (after - first - 1)]

    last = len(blocks) if end is None else end
    inserts = {at: [dialect.note(request, text, model)] for at, text in notes.items() if layout.cut <= at < last}
    if layout.cut:
        carried = carried_messages(dialect, messages, prompt.history, layout)
        summarized = dialect.summary_messages(messages[: message_at(layout.start)], carried, summary, model)
        if layout.native_summary and layout.copied_at <= last:
            inserts[layout.copied_at] = [*summarized, *inserts.get(layout.copied_at, ())]
    data = prompt.data
    data_at = max(data.at, layout.cut) if data and data.at < last else None
    places = {at: message_at(at) for at in (*inserts, layout.cut, *([] if data_at is None else [data_at]))}
    del messages[message_at(last) :]
    for at in sorted(places, reverse=True):
        messages[places[at] : places[at]] = inserts.get(at, ())
        if at == data_at and 0 < at == layout.cut:
            summarized = _with_data(source, summarized, len(summarized))
        elif at == data_at:
            messages = _with_data(source, messages, places[at], blocks[at].kind.from_model)
    if layout.cut:
        messages[: places[layout.cut]] = to_plain(layout.native_summary) or summarized
    if layout.turn_notes:
        messages = [message for message in messages if message is not _LEFT_OUT]
    if layout.id and prompt.history.sums[-1].links & Link.CITABLE:
        messages = dialect.repaired(messages, source.parts.messages, model)
    if end is None and data and data_at is None:
        messages = _with_data(source, messages, len(messages))
    if end is None and source.context:
        messages = dialect.with_tail(messages, source.context, model)
    # When nothing may follow, the note precedes the unfinished turn, unless that turn's thinking has its own there.
    if end is None and prompt.note and (prompt.history.may_append or prompt.history.cuts[-1] not in notes):
        unfinished = (
            0 if prompt.history.may_append else len(source.parts.messages) - message_at(prompt.history.cuts[-1])
        )
        note, split = dialect.note(request, prompt.note, model), len(messages) - unfinished
        messages[:split] = dialect.with_tail(messages[:split], prompt.note, model, note)

    if (layout.native_summary or layout.cleared) and (native := dialect.native_edits):
        kept = sum(block.kind == Kind.CALL for block in blocks[layout.cleared : last]) if layout.cleared else None
        native.ask_for(request, bool(layout.native_summary), kept, sorted(prompt.history.settings.pinned_tools))
    if source.opening.has_preface:
        preface = opening.pop()
        content = dialect.texts_of(preface)[0] if dialect.is_string(preface) else dialect.parts_of(preface)
        messages = dialect.with_preface(messages, content)
    return dialect.routed(dialect.join(request, Parts(tools, opening, messages)), model, prompt.head.blocks, blocks)


def _with_data(source: ParsedRequest, messages: list[Json], place: int, ends_turn: bool = True) -> list[Json]:
    """With the prompt's data at the end of the turn before `place`, or else at the start of the message there."""
    dialect, model, before, after = source.dialect, source.prompt.model, messages[:place], messages[place:]
    assert source.prompt.data is not None
    text, is_automatic = source.prompt.data.text, model.cache.kind == "automatic"
    # A part of its own is the same bytes whether or not the text beside it has a marker.
    content = text if is_automatic else [dialect.text_part(text)]
    if any(one is _LEFT_OUT for one in (before[-1:] if ends_turn else after[:1])):
        return [*before, *dialect.with_user_text([], content), *after]
    if not ends_turn:
        return [*before, *dialect.with_preface(after, content)]
    return [
        *(dialect.with_tail(before, text, model) if is_automatic else dialect.with_user_text(before, content)),
        *after,
    ]
