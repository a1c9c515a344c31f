"""Finds a model: genai-prices for its prices, our rules for its cache, and the user's overrides on top."""

import re
import time
from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, NonNegativeFloat, PositiveFloat, PositiveInt

from cacheplan.cost_models import rules
from cacheplan.cost_models.models import CacheRules, Model
from cacheplan.cost_models.prices import PriceList, Prices
from cacheplan.errors import UnknownModelError

_PRICE_KEYS = ("input_mtok", "cache_read_mtok", "cache_write_mtok", "cache_write_1h_mtok", "output_mtok")
_CACHES = {
    "markers": rules.markers,
    "breakpoints": rules.breakpoints,
    "automatic": rules.automatic,
    "self-hosted": rules.self_hosted,
}
# Bedrock ("us.anthropic.claude-x-v1:0"), Vertex ("claude-x@2025") and gateways ("openai/gpt-x") decorate names.
_DECORATION = re.compile(r"^(?:.*/)?(?:(?:[a-z-]+\.)?anthropic\.)?|-v\d+(?::\d+)?$|@.*$|\[1m\]$")
_VERSION_FIRST = re.compile(r"^claude-([4-9])\.(\d)-([a-z]+)")  # as OpenRouter spells them
_REGIONAL = re.compile(r"(?:^|/)(?!global)[a-z-]+\.anthropic\.")
_REGIONAL_PREMIUM = 1.1


class ModelOverride(BaseModel):
    """Changes a known model or adds one. Prices are USD per million tokens."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    like: str | None = None
    """A known model to start from, for a deployment name or an alias."""
    input_mtok: PositiveFloat | None = None
    read_mtok: NonNegativeFloat | None = None
    write_mtok: NonNegativeFloat | None = None
    long_write_mtok: NonNegativeFloat | None = None
    output_mtok: NonNegativeFloat | None = None
    window: PositiveInt | None = None
    cache: Literal["markers", "breakpoints", "automatic", "self-hosted"] | None = None
    min_cache_tokens: PositiveInt | None = None
    binds_thinking: bool | None = None


def find_model(name: str, overrides: Mapping[str, ModelOverride] | None = None, at: float | None = None) -> Model:
    """The model with the prices in force at epoch second `at` (default: now)."""
    hour = int((time.time() if at is None else at) // rules.HOUR)
    override = overrides.get(name) or overrides.get(_DECORATION.sub("", name)) if overrides else None
    model = _resolve(name, override, hour)
    if model is None:
        raise UnknownModelError(
            f"no price is known for model {name!r}. Add it to the `models` setting, "
            "with `like` naming a known model, or with `input_mtok` and `output_mtok`."
        )
    return model


@lru_cache(maxsize=4096)
def _resolve(name: str, override: ModelOverride | None, hour: int) -> Model | None:
    if override is None:
        return _published(name, hour)
    known = _published(override.like or name, hour)
    if known is None:
        if override.input_mtok is None or override.output_mtok is None:
            return None
        facts = rules.facts(name)
        cache = _CACHES[override.cache]() if override.cache else facts["cache"]
        prices = _complete([override.input_mtok, None, None, None, override.output_mtok], cache)
        known = _assemble(name, PriceList(prices), None)
    return _overridden(known, override)


def _published(name: str, hour: int) -> Model | None:
    info = _price_record(_VERSION_FIRST.sub(r"claude-\3-\1-\2", _DECORATION.sub("", name.lower())))
    if info is None:
        return None
    listed = info.get_prices(datetime.fromtimestamp(hour * rules.HOUR, UTC))
    entries = [getattr(listed, key) for key in _PRICE_KEYS]
    if not entries[0]:
        return None
    cache = rules.facts(info.id)["cache"]
    premium = _REGIONAL_PREMIUM if _REGIONAL.search(name) else 1.0

    def past(tokens: int) -> Prices:
        return _complete([None if entry is None else _tier(entry, tokens) * premium for entry in entries], cache)

    starts = sorted({tier.start for entry in entries for tier in getattr(entry, "tiers", ())})
    return _assemble(info.id, PriceList(past(-1), tuple((s, past(s)) for s in starts)), info.context_window)


@lru_cache(maxsize=1024)
def _price_record(name: str) -> Any:
    from genai_prices.data_snapshot import get_snapshot

    try:
        return get_snapshot().find_provider_model(name, None, None, None)[1]
    except LookupError:
        return None


def _tier(entry: Any, tokens: int) -> float:
    reached = [tier.price for tier in getattr(entry, "tiers", ()) if tier.start <= tokens]
    return float(reached[-1] if reached else getattr(entry, "base", entry))


def _complete(per_million: list[Any], cache: CacheRules) -> Prices:
    plain, read, short, long, output = per_million
    if cache.kind == "automatic":
        short = long = plain
    else:
        read = plain / 10 if read is None else read
        short = plain * rules.SHORT_WRITE_MULTIPLE if short is None else short
        long = plain * rules.LONG_WRITE_MULTIPLE[cache.kind] if long is None else long
    return Prices(*(price / 1e6 for price in (plain, plain if read is None else read, short, long, output or 0.0)))


def _assemble(name: str, prices: PriceList, window: int | None) -> Model:
    facts = rules.facts(name)
    facts["window"] = window or facts["window"]
    facts["max_input"] = min(facts.get("max_input", facts["window"]), facts["window"])
    return Model(name, prices, **facts)


def _overridden(model: Model, override: ModelOverride) -> Model:
    cache = _CACHES[override.cache]() if override.cache else model.cache
    base = model.prices.base
    # A new input price carries the cache prices with it, since providers state those as multiples.
    factor = override.input_mtok / 1e6 / base.uncached if override.input_mtok else 1.0
    kept = [price * factor * 1e6 for price in base[:4]] + [base.output * 1e6]
    if cache.kind != model.cache.kind:
        kept[2:4] = None, None
    given = (override.input_mtok, override.read_mtok, override.write_mtok, override.long_write_mtok)
    wanted = _complete(
        [old if new is None else new for old, new in zip(kept, (*given, override.output_mtok), strict=True)], cache
    )
    cliffs = tuple(
        (start, Prices(*(new * high / low if low else new for new, high, low in zip(wanted, dear, base, strict=True))))
        for start, dear in model.prices.cliffs
    )
    return replace(
        model,
        prices=PriceList(wanted, cliffs),
        cache=replace(cache, min_tokens=override.min_cache_tokens or cache.min_tokens),
        window=override.window or model.window,
        max_input=override.window or model.max_input,
        binds_thinking=model.binds_thinking if override.binds_thinking is None else override.binds_thinking,
    )
