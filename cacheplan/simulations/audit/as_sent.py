"""Reads a logged request with the planner's own reader, so that it has the planner's sizes and cache keys."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from cacheplan.cost_models.models import Model, Usage
from cacheplan.planner.log import PlanLog
from cacheplan.planner.request.declarations import without_tags
from cacheplan.planner.request.prompt import Head, PromptView
from cacheplan.planner.request.reader import ParsedRequest, RequestReader
from cacheplan.planner.settings import Settings
from cacheplan.planner.state.records import NO_EDITS
from cacheplan.providers.apis import dialect_for
from cacheplan.providers.blocks import Block, Kind
from cacheplan.providers.cache import PrefixCache, key_parameters
from cacheplan.providers.cache_lookup import writes_and_lookups
from cacheplan.providers.plain import canonical, digest_of
from cacheplan.routines import run

_SETTINGS = Settings()


class SentRequest(NamedTuple):
    """A request as its sender marked it. Positions are those of `view`."""

    view: PromptView
    blocks: dict[int, Block]
    """Those that the model sees, by the position at their end."""
    writes: dict[int, bool]
    """Where entries are written, ascending, and whether with the long lifetime."""
    lookups: list[int]
    fields: Mapping[str, Any]
    tool_names: list[str]

    def predicted(self, cache: PrefixCache, prompt: float, now: float = 0.0) -> Usage:
        """As the planner predicts, but at the sender's own markers, and with sizes scaled to the reported `prompt`."""
        view = replace(self.view, scale=self.view.scale * prompt / self.view.size)
        writes = [view.point(at, long) for at, long in self.writes.items()]
        return cache.serve(writes, prompt, now, [view.point(at) for at in self.lookups])


def read_sent(request: Mapping[str, Any], api: str, model: Model) -> SentRequest | None:
    """None when the request does not show the prompt, as when the server holds the history."""
    dialect = dialect_for(api)
    fields = dialect.fields(request)
    if dialect.held_by_server(fields):
        return None
    # A new reader with no store, since one that knew earlier requests would restore their order of tools and keys.
    reading = RequestReader(_SETTINGS, None).read(without_tags(request), dialect, model, "", 0.0, PlanLog())
    source = run(reading, lambda effect: None)
    prompt = source.prompt
    # The planner's digests ignore the order of JSON keys, because it sends them in one order. Others may not.
    loaded = prompt.head.blocks[0].text if prompt.head.has_tools else ""
    tools = [tool for tool in source.parts.tools if canonical(tool).decode() in loaded]
    head = [_in_sent_order(block, tools) if block.kind == Kind.TOOLS else block for block in prompt.head.blocks]
    history = [_call_as_sent(block, source) if block.kind == Kind.CALL else block for block in prompt.history.blocks]
    parameters = (key_parameters(fields, names) for names in (dialect.prefix_parameters, dialect.message_parameters))
    prompt.head, prompt.history = Head(model.name, head, *parameters), prompt.history.extended(history, 0)

    view = PromptView(prompt, NO_EDITS, prompt.thinking_stripped_to, model.token_scale)
    blocks = {
        at: block
        for at, block in enumerate([*head, *history], 1 - len(head))
        if block.kind != Kind.THINKING or at > view.thinking_from
    }
    if not blocks:
        return None
    # A marker on the whole request stands on its last block that can carry one.
    places = {view.markable(at) if at == len(history) else at: long for at, long in prompt.callers_marks.items()}
    markers = {at: long for at, long in places.items() if at is not None}
    writes, lookups = writes_and_lookups(model.cache, blocks, markers, not dialect.caches_only_at_markers(fields))
    return SentRequest(view, blocks, writes, lookups, fields, list(filter(None, map(_name_of, tools))))


def _call_as_sent(call: Block, source: ParsedRequest) -> Block:
    """Arguments that are a string, not an object, have their order already."""
    objects = _objects_in(source.parts.messages[call.message])
    return next((_in_sent_order(call, one) for one in objects if canonical(one).decode() == call.text), call)


def _in_sent_order(block: Block, value: Any) -> Block:
    text = json.dumps(value, ensure_ascii=False, default=repr)
    return replace(block, text=text, digest=digest_of(block.digest + text.encode(errors="replace")))


def _name_of(tool: Any) -> str:
    return next((name for one in _objects_in(tool) if isinstance(name := one.get("name"), str)), "")


def _objects_in(value: Any) -> Iterator[dict[str, Any]]:
    if isinstance(value, dict):
        yield value
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _objects_in(item)
