"""Hooks a client's `request`, which every helper of both SDKs calls once per call, outside the retry loop."""

from collections.abc import Callable
from copy import copy
from functools import partial
from inspect import iscoroutinefunction
from typing import Any, TypeVar

from cacheplan.errors import SettingsError
from cacheplan.integrations.guard import contained
from cacheplan.integrations.live import Planner, default_planner
from cacheplan.integrations.sdk.call import Call, Wrapping
from cacheplan.integrations.sdk.clients import api_of, sdk_of
from cacheplan.integrations.sdk.exchange import Exchange
from cacheplan.integrations.sdk.shortcut import add_shortcuts
from cacheplan.integrations.whole import whole
from cacheplan.planner.plan import Plan

Client = TypeVar("Client")


def wrap(
    client: Client,
    *,
    planner: Planner | None = None,
    tenant: str | None = None,
    observe_only: bool = False,
    compression_query: bool = False,
    on_plan: Callable[[Plan], object] | None = None,
) -> Client:
    """A copy of an OpenAI or Anthropic client that plans each call. It shares the original's connections.

    planner: by default, one that the whole process shares.
    tenant: state is kept apart by it; by default, a hash of the endpoint and credential.
    observe_only: send every request untouched, and add what would have been saved to the planner's totals.
    compression_query: let the model say, in each tool call, which part of the result it needs.
    on_plan: is given each plan before its request is sent.
    """
    if not sdk_of(client):
        raise SettingsError(f"wrap expects an OpenAI or Anthropic client, not {type(client).__name__}")
    if not isinstance(planner, Planner | None) or not isinstance(tenant, str | None):
        raise SettingsError("`planner` must be a cacheplan.Planner, and `tenant` a string")
    if observe_only and compression_query:
        raise SettingsError("`compression_query` changes requests, so it cannot be used with `observe_only`")
    wrapping = Wrapping(planner or default_planner(), tenant, observe_only, compression_query, on_plan)
    wrapped: Client = _hooked(_clone(client), wrapping)
    return wrapped


def _clone(client: Any) -> Any:
    """Not by the SDK's `copy`, which cannot call a subclass's own constructor and loses its attributes."""
    clone, sdk = copy(client), sdk_of(client)
    for name, value in list(vars(clone).items()):
        if name in ("with_raw_response", "with_streaming_response"):  # made again on first use
            delattr(clone, name)
        elif type(value).__module__.startswith(sdk) and getattr(value, "_client", None) is client:
            setattr(clone, name, type(value)(clone))  # a resource, such as `messages`
    return clone


def _hooked(client: Any, wrapping: Wrapping) -> Any:
    # The hooks are on the instance and the class's own methods are called, so wrapping again replaces them.
    client.request = partial(_arequest if iscoroutinefunction(client.close) else _request, client, wrapping)
    client.copy = client.with_options = lambda **options: _hooked(type(client).copy(client, **options), wrapping)
    add_shortcuts(client)
    if sdk_of(client) == "anthropic" and not wrapping.observe_only and hasattr(client.beta.messages, "tool_runner"):
        # By default the runner leaves its history on the server, where it cannot be planned.
        client.beta.messages.tool_runner = partial(client.beta.messages.tool_runner, thread=False)
    return client


def _request(client: Any, wrapping: Wrapping, /, cast_to: Any, options: Any, **how: Any) -> Any:
    call = _call(client, wrapping, cast_to, options, how, is_async=False)
    return call.run() if call else type(client).request(client, cast_to, options, **how)


async def _arequest(client: Any, wrapping: Wrapping, /, cast_to: Any, options: Any, **how: Any) -> Any:
    call = _call(client, wrapping, cast_to, options, how, is_async=True)
    return await (call.arun() if call else type(client).request(client, cast_to, options, **how))


def _call(
    client: Any, wrapping: Wrapping, cast_to: Any, options: Any, how: dict[str, Any], is_async: bool
) -> Call | None:
    """None for a request that passes through."""
    if api := api_of(options):
        # An error from one of the caller's generators is the caller's: going on would send half a history.
        options.json_data = whole(options.json_data)
        with contained("reading a request"):
            return Call(Exchange(client, cast_to, options, how), wrapping, api, is_async)
    return None
