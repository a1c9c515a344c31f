"""Finds what each column of a table of token counts means, from its title or from the user."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, TypeAlias

from cacheplan.errors import SettingsError

NamedColumns: TypeAlias = tuple[tuple[str, str], ...]
"""Each meaning that the user gave, with its column's title."""

_TITLES = {
    "conversation": "conversation conversation_id session session_id thread thread_id trace trace_id chat_id",
    "time": "started start_time started_at starting_at t time timestamp created created_at datetime usage_date_utc "
    "date day start_time_iso",
    "model": "model model_name model_id model_version model_permaslug",
    "id": "response_id request_id message_id generation_id",
    "project": "project_name project project_id workspace_name workspace workspace_id app_name team service",
    "user": "user user_name user_email user_id",
    "key": "api_key_name api_key_id api_key",
    "prompt": "prompt_tokens in total_input_tokens tokens_prompt",
    "uncached": "uncached uncached_tokens uncached_input_tokens input_uncached_tokens usage_input_tokens_no_cache",
    "input": "input_tokens input tokens_in",
    "read_within": "cached_tokens cached_input_tokens input_cached_tokens tokens_cached cached",
    "read_beside": "cache_read_input_tokens cache_read_tokens cache_read usage_input_tokens_cache_read read "
    "prompt_cache_read_tokens",
    "write": "cache_creation_input_tokens cache_creation_tokens cache_write_tokens cache_write "
    "input_cache_write_tokens prompt_cache_write_tokens",
    "write_short": "write_short ephemeral_5m_input_tokens cache_write_5m usage_input_tokens_cache_write_5m "
    "cache_write_short_tokens",
    "write_long": "write_long ephemeral_1h_input_tokens cache_write_1h usage_input_tokens_cache_write_1h "
    "cache_write_long_tokens",
    "output": "output_tokens completion_tokens out output tokens_out tokens_completion usage_output_tokens",
    "total": "total_tokens",
    "reasoning": "reasoning_tokens",
    "audio": "input_audio_tokens",
    "usage": "usage",
    "stop": "stop stop_reason finish_reason finish_reason_normalized",
    "requests": "num_model_requests requests n_requests num_requests request_count",
    "context_window": "context_window",
    "web_searches": "web_search_count web_search_requests",
    "cost": "cost_total",
    "own_key_cost": "byok_usage_inference",
    "service_tier": "service_tier usage_type",
    "speed": "speed",
    "inference_geo": "inference_geo",
    "batch": "batch",
}
_SUMS = {"usagedateutc", "usageinputtokensnocache", "startingat"}
"""Titles that only Anthropic's sums have."""
_HINTS = {
    r"^(total)?(cost|spend|price)(usd)?$": ("cost",),
    r"cache.*(read|hit).*tokens|cached.*tokens": ("read_within", "read_beside", "usage"),
    r"cache.*(write|creat)": ("write", "write_short", "write_long", "usage"),
}
_NAMEABLE = {
    "input": "prompt",
    "uncached": "uncached",
    "cache_read": "read_within",
    "cache_write": "write",
    "cache_write_1h": "write_long",
    "output": "output",
} | {name: name for name in "model time conversation project user id requests cost usage stop service_tier".split()}  # noqa: SIM905


@dataclass(frozen=True, slots=True, eq=False)
class Columns:
    """The title of the column that has each meaning, or None. Equal ones are one object, which is quick to look up."""

    conversation: Any = None
    time: Any = None
    model: Any = None
    id: Any = None
    project: Any = None
    user: Any = None
    key: Any = None
    prompt: Any = None
    """Input with the cached tokens."""
    uncached: Any = None
    input: Any = None
    """With the cached tokens at OpenAI, and without them at Anthropic. The cache columns say whose it is."""
    read_within: Any = None
    read_beside: Any = None
    write: Any = None
    write_short: Any = None
    write_long: Any = None
    output: Any = None
    total: Any = None
    reasoning: Any = None
    audio: Any = None
    usage: Any = None
    stop: Any = None
    requests: Any = None
    context_window: Any = None
    web_searches: Any = None
    cost: Any = None
    own_key_cost: Any = None
    """What the provider charged, where OpenRouter called it with the user's own key."""
    service_tier: Any = None
    speed: Any = None
    inference_geo: Any = None
    batch: Any = None
    host: str = ""
    """Not a title, nor are the next two: the seller that the titles show."""
    are_sums: bool = False
    missing: tuple[str, ...] = ()
    """The titles that the user named and the table lacks."""
    unused: tuple[str, ...] = ()
    """Those that seem to hold a cost or a cache count, where no column has that meaning."""


_shared = lru_cache(maxsize=4096)(Columns)


def named_columns(titles: Mapping[str, str] | None) -> NamedColumns:
    named = {meaning.strip().lower().replace("-", "_"): title for meaning, title in (titles or {}).items()}
    if unknown := sorted(named.keys() - _NAMEABLE):
        raise SettingsError(f"no column can mean {unknown[0]!r}; the meanings are {', '.join(_NAMEABLE)}")
    return tuple(named.items())


@lru_cache(maxsize=4096)
def columns_of(titles: tuple[Any, ...], named: NamedColumns = ()) -> Columns:
    given, missing = {}, []
    for meaning, wanted in named:
        alike = [wanted] if wanted in titles else [title for title in titles if _plain(title) == _plain(wanted)]
        if alike:
            given[_NAMEABLE[meaning]] = alike[0]
        else:
            missing.append(wanted)
    # A flattened `usage.input_tokens` is `input_tokens`.
    plain = {
        _plain(re.sub(r"^.*\.(?=.)", "", str(title)[:200])): title for title in titles if title not in given.values()
    }
    found: dict[str, Any] = {}
    for meaning, names in _TITLES.items():
        for name in names.replace("_", "").split():
            if name in plain:
                found.setdefault(meaning, plain[name])
    if given.keys() & {"prompt", "uncached"}:
        found |= dict.fromkeys(("prompt", "uncached", "input", "usage"))
    found |= given
    host = "openrouter" if "modelpermaslug" in plain else ""
    unused = tuple(
        str(title)
        for name, title in plain.items()
        for pattern, meanings in _HINTS.items()
        if re.search(pattern, name) and title not in found.values() and not any(map(found.get, meanings))
    )
    found = {meaning: found[meaning] for meaning in _TITLES if found.get(meaning) is not None}
    return _shared(**found, host=host, are_sums=bool(plain.keys() & _SUMS), missing=tuple(missing), unused=unused)


def has_paths(named: NamedColumns) -> bool:
    """Whether a title reaches into a nested object."""
    return any("." in title for _, title in named)


def flattened(record: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """With each field of a nested object also under its path, such as `usage.input_tokens`."""
    flat = {}
    for name, value in record.items():
        flat[f"{prefix}{name}"] = value
        if type(value) is dict:
            flat |= flattened(value, f"{prefix}{name}.")
    return flat


def _plain(title: Any) -> str:
    """`Input Tokens`, `inputTokens` and `input_tokens` are one title."""
    return re.sub(r"[\W_]", "", str(title).lower())
