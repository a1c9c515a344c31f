"""One call of a wrapped client: from the client and the arguments of its `post`, through the pipeline, and back."""

import logging
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache
from hashlib import sha256
from inspect import iscoroutinefunction
from typing import Any, NamedTuple

import orjson

from cacheplan.integrations.guard import contained, log_failure
from cacheplan.integrations.pipeline.call import CallPipeline
from cacheplan.integrations.planner import CallOptions, Planner
from cacheplan.integrations.runner import seconds_in
from cacheplan.integrations.sdk.rounds import RoundsTap, later_round_options, rebuilt, with_body
from cacheplan.integrations.sdk.route import RAW_HEADER, Route, default_headers_of, for_own_request
from cacheplan.integrations.sdk.streams import Tap, http_response_of
from cacheplan.planner.plan import Plan
from cacheplan.planner.request.declarations import without_tags
from cacheplan.providers.apis import DIALECTS, dialect_for
from cacheplan.providers.dialect import Host
from cacheplan.providers.endpoints import endpoint_at
from cacheplan.providers.hosts import Server, host_at, region_at
from cacheplan.providers.plain import Json, to_plain
from cacheplan.routines import Routine, arun, run

_log = logging.getLogger("cacheplan")
_APIS = {dialect.path: api for api, dialect in DIALECTS.items()}
_HOSTS_BY_CLASS: dict[str, Host] = {"Bedrock": "bedrock", "Vertex": "vertex", "Azure": "azure", "Foundry": "azure"}
_ACCOUNT = ("organization", "project", "project_id", "workspace_id", "region", "aws_region", "aws_profile")
_SECRETS = ("api_key", "auth_token", "aws_access_key", "_azure_ad_token")
# Of Google's and Anthropic's credential objects. The last is a fixed token, which is all that there is to go by.
_PRINCIPAL = (
    "service_account_email",
    "client_id",
    "_profile",
    "_env_var",
    "_organization_id",
    "_service_account_id",
    "_workspace_id",
    "_federation_rule_id",
    "_token",
)
_IDENTIFYING_HEADERS = ("authorization", "api-key", "organization", "project", "workspace", "virtual-key")


class Wrapping(NamedTuple):
    """The options of `wrap`."""

    planner: Planner
    tenant: str | None
    observe_only: bool
    compression_query: bool
    recall: bool
    on_plan: Callable[[Plan], object] | None


def post(client: Any, wrapping: Wrapping, /, *path: Any, **arguments: Any) -> Any:
    """Stands in for the `post` of a wrapped client."""
    call = _call(client, wrapping, path, arguments, is_async=False)
    return run(call.make()) if call else type(client).post(client, *path, **arguments)


async def apost(client: Any, wrapping: Wrapping, /, *path: Any, **arguments: Any) -> Any:
    call = _call(client, wrapping, path, arguments, is_async=True)
    return await (arun(call.make()) if call else type(client).post(client, *path, **arguments))


def _call(client: Any, wrapping: Wrapping, path: tuple[Any, ...], arguments: Json, is_async: bool) -> "SDKCall | None":
    """None for a request that passes through, whose `arguments` then lose the tags of declarations."""
    api = api_of(path[0]) if len(path) == 1 else ""
    if api and isinstance(arguments.get("body"), Mapping):
        # An error from one of the caller's generators is the caller's: going on would send half a history.
        arguments["body"] = dialect_for(api).without_generators(arguments["body"])
        try:
            return SDKCall(client, path[0], arguments, wrapping, api, is_async)
        except Exception as error:
            _warn_once(type(error).__name__)
    elif api:
        _warn_once("its body was not found")
    elif path and isinstance(arguments.get("body"), Mapping) and (counts := _counted_api(path[0])):
        arguments["body"] = wrapping.planner.unplanned(
            dialect_for(counts).without_generators(arguments["body"]), counts
        )
    for name in arguments.keys() & {"body", "options"}:  # `extra_body` is among the options
        arguments[name] = without_tags(arguments[name])
    return None


@cache
def _warn_once(cause: str) -> None:
    _log.warning(
        "calls that cannot be read (%s) go unplanned; this version of the SDK may need a newer cacheplan", cause
    )


class SDKCall:
    """The pipeline's transport for the OpenAI and Anthropic SDKs."""

    def __init__(self, client: Any, path: str, arguments: Json, wrapping: Wrapping, api: str, is_async: bool) -> None:
        self._client, self._path, self._arguments = client, path, arguments
        self._options: Json = dict(arguments.get("options") or {})
        self._headers: Mapping[str, Any] = self._options.get("headers") or {}
        self._route = Route(client, path, self._options)
        request = self._route.as_keywords(arguments["body"])
        options = options_of(client, api, request.get("model"), self._options, is_async)
        options["send"] = self._route.asend_own if is_async else self._route.send_own
        if wrapping.tenant is not None:
            options["tenant"] = wrapping.tenant
        planner = wrapping.planner.shadow if wrapping.observe_only else wrapping.planner
        self._call = CallPipeline(planner, request, api, options, is_async, wrapping.on_plan)
        self._parsed: Any = None
        if wrapping.compression_query:
            self._call.offer_queries()
        if wrapping.recall:
            self._call.offer_recall()
        # A raw response should hold the bytes that were asked for.
        if arguments.get("stream") and not any(name.lower() == RAW_HEADER for name in self._headers):
            self._call.ask_for_usage()

    def make(self) -> Routine[Any]:
        """Makes the call, and gives what `post` would."""
        call, streams = self._call, self._arguments.get("stream")
        request = yield from call.begin()
        if call.hides_recall and not streams:
            return (yield from self._make_rounds(request))
        # The `parse` helpers raise on an answer that is cut off but billed. Only this hook lets it be booked.
        if callable(theirs := self._options.get("post_parser")) and not streams:
            self._options["post_parser"] = lambda parsed: theirs(self._stripped(parsed))
        try:
            result = yield from call.send(self._send, request)
        except Exception:
            if self._parsed is not None:
                yield from call.observe(self._parsed)
            raise
        finally:
            if theirs:  # the options outlive the call in background work, and must not hold its response
                self._options["post_parser"] = theirs
        try:
            if streams:
                (RoundsTap if call.hides_recall else Tap)(call, self._send, http_response_of(result))
            else:
                result = yield from self._read(result)
        except Exception as error:
            log_failure("reading a response", error)
        return result

    def _make_rounds(self, request: Json) -> Routine[Any]:
        """As `make`, for a call that may take several requests. The caller's parser sees only the joined response."""
        call, is_raw = self._call, any(name.lower() == RAW_HEADER for name in self._headers)
        assert call.recall is not None
        parser = None if is_raw else self._options.pop("post_parser", None)
        following = yield from call.send(self._send, request)
        while following is not None:
            result, body = yield from self._read_whole(following, is_raw)
            following = yield from call.next_round(self._send, body)
        whole = call.recall.whole
        if not is_raw:
            return rebuilt(result, None if whole == body else whole, parser if callable(parser) else None)
        return with_body(result, whole) if whole != body or (whole and call.queries) else result

    def _read_whole(self, result: Any, is_raw: bool) -> Routine[tuple[Any, Json]]:
        """The result that was not a refusal, and its body, which is empty if it is not a JSON object."""
        body = result
        if is_raw:
            response = http_response_of(result)
            content = yield (response.aread if self._call.is_async else response.read)()
            with suppress(ValueError):
                body = orjson.loads(content)
        if refusal := self._call.dialect.refusal_in(body):
            self._call.refused(refusal)
            if request := (yield from self._call.next_request()):
                return (yield from self._read_whole((yield from self._call.send(self._send, request)), is_raw))
        body = to_plain(self._stripped(body))
        yield from self._call.observe(body)
        return result, body if isinstance(body, dict) else {}

    def _read(self, result: Any) -> Routine[Any]:
        call, body = self._call, None
        if hasattr(type(result), "parse"):
            self._watch_parse(result)
            with suppress(Exception):  # a body that is still unread is observed when the caller parses it
                body = orjson.loads(http_response_of(result).content)
        else:
            body = result
        if body is None:
            return result
        # Some gateways answer 200 and put the refusal in the body.
        if refusal := call.dialect.refusal_in(body):
            call.refused(refusal)
            if request := (yield from call.next_request()):
                return (yield from self._read((yield from call.send(self._send, request))))
        yield from call.observe(self._stripped(body))
        return result

    def _watch_parse(self, raw: Any) -> None:
        call, parse = self._call, raw.parse

        def parsed(**options: Any) -> Any:
            response = self._stripped(parse(**options))
            if call.is_async:
                call.observe_later(response)
            else:
                run(call.observe(response))
            return response

        async def aparsed(**options: Any) -> Any:
            response = self._stripped(await parse(**options))
            await arun(call.observe(response))
            return response

        if call.queries or not http_response_of(raw).is_closed:
            raw.parse = aparsed if iscoroutinefunction(parse) else parsed

    def _stripped(self, response: Any) -> Any:
        self._parsed = response
        if self._call.queries:
            with contained("reading a response"):
                self._call.queries.strip(response)
        return response

    def _send(self, request: Json) -> Any:
        """As the caller's own call."""
        body, options = self._route.as_arguments(request)
        if self._call.recall and self._call.recall.round:
            seconds = None if self._arguments.get("stream") else self._call.seconds_left
            options = later_round_options(options, self._client.timeout, seconds)
        return type(self._client).post(self._client, self._path, **self._arguments | {"body": body, "options": options})


def options_of(client: Any, api: str, model: object, of_call: Mapping[str, Any], is_async: bool) -> CallOptions:
    """What the planner is told of a call by this client. `of_call` are the SDK's own options for it."""
    account = tenant_of(client, of_call.get("headers") or {})
    options = CallOptions(
        tenant=account, account=account, host=host_of(client, api, model), region=region_of(client), strict=False
    )
    if options["host"] == "compatible":
        options["server"] = server_of(client, of_call.get("headers") or {}, is_async)
    if seconds := seconds_in(of_call.get("timeout", client.timeout)):
        options["timeout_seconds"] = seconds
    return options


def server_of(client: Any, headers: Mapping[str, Any], is_async: bool) -> Server:
    def get(url: str, seconds: float) -> Routine[Any]:
        # A redirect would take the credential to a server that the client was not given.
        options = {
            "headers": for_own_request(headers),
            "max_retries": 0,
            "timeout": seconds,
            "follow_redirects": False,
        }
        try:
            return (yield client.get(url, cast_to=object, options=options))
        except Exception as error:
            if getattr(error, "status_code", 500) >= 429:
                raise
            return None

    return Server(str(client.base_url), lambda url, seconds: (arun if is_async else run)(get(url, seconds)))


def sdk_of(client: object) -> str:
    """`anthropic`, `openai`, or empty for anything that is not one of their clients."""
    packages = (base.__module__.partition(".")[0] for base in type(client).__mro__ if "post" in vars(base))
    return next((package for package in packages if package in ("anthropic", "openai")), "")


def api_of(path: object) -> str:
    """Empty for an endpoint that is not planned."""
    return _APIS.get(str(path).partition("?")[0], "")


def _counted_api(path: object) -> str:
    """Empty for an endpoint that does not count tokens."""
    endpoint = endpoint_at(str(path).partition("?")[0])
    return endpoint.api if endpoint and endpoint.purpose == "count" else ""


def region_of(client: Any) -> str:
    if region := getattr(client, "aws_region", None) or getattr(client, "region", None):
        return str(region)
    return region_at(str(client.base_url))


def host_of(client: Any, api: str, model: object) -> Host:
    for base in type(client).__mro__:
        if base.__module__.partition(".")[0] in ("anthropic", "openai"):
            for word, host in _HOSTS_BY_CLASS.items():
                if word in base.__name__:
                    return host
    return host_at(str(client.base_url), api, str(model))


def tenant_of(client: Any, headers: Mapping[str, Any]) -> str:
    """A hash of the endpoint, the account and the credential. A token that the SDK renews by itself is left out."""
    fields = vars(client)
    identity = [str(client.base_url), *(fields.get(name) for name in _ACCOUNT)]
    if workload := fields.get("workload_identity"):
        identity += [value for value in dict(workload).values() if isinstance(value, str)]
    if credentials := fields.get("credentials"):
        identity += [getattr(credentials, name, None) for name in _PRINCIPAL]
    elif provider := fields.get("_api_key_provider"):
        identity.append(getattr(provider, "__qualname__", None))
    else:
        identity += [fields.get(name) for name in _SECRETS]
    identity += identifying_headers(default_headers_of(client), headers)
    return sha256(repr([one if isinstance(one, str) else "" for one in identity]).encode()).hexdigest()[:32]


def identifying_headers(*layers: Mapping[str, Any]) -> list[str]:
    """The names and values of those that say whose call it is. A later layer wins."""
    sent = {name.lower(): value for layer in layers for name, value in layer.items() if isinstance(value, str)}
    chosen = (header for header in sorted(sent.items()) if any(word in header[0] for word in _IDENTIFYING_HEADERS))
    return [text for header in chosen for text in header]
