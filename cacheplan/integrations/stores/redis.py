"""State shared by several hosts."""

import math
from collections.abc import Sequence
from contextlib import suppress
from hashlib import sha256
from inspect import iscoroutinefunction
from typing import TYPE_CHECKING, Any

from cacheplan.errors import SettingsError

if TYPE_CHECKING:
    from redis import Redis

_TIMEOUT_SECONDS = 0.5


class RedisStore:
    """Takes a URL, or a `redis.Redis` client whose time-outs and retries are then left as they are."""

    def __init__(self, server: "str | Redis") -> None:
        self._client: Any = _client_for(server) if isinstance(server, str) else server
        if iscoroutinefunction(self._client.execute_command) or self._client.get_encoder().decode_responses:
            raise SettingsError("RedisStore needs a synchronous client with decode_responses=False")

    def get(self, tenant: str, keys: Sequence[str]) -> list[bytes | None]:
        prefix = _prefix(tenant)
        return list(self._client.mget([prefix + key for key in keys])) if keys else []

    def add(self, tenant: str, key: str, value: bytes, ttl_seconds: float) -> bytes | None:
        name = _prefix(tenant) + key
        # A transaction, because SET takes NX together with GET only from Redis 7 on.
        steps = self._client.pipeline().get(name).set(name, value, nx=True, px=math.ceil(ttl_seconds * 1000))
        taken: bytes | None = steps.execute()[0]
        return taken

    def put(self, tenant: str, key: str, value: bytes, ttl_seconds: float) -> None:
        self._client.set(_prefix(tenant) + key, value, px=math.ceil(ttl_seconds * 1000))

    def delete(self, tenant: str, keys: Sequence[str] | None = None) -> None:
        prefix = _prefix(tenant)
        names = list(self._client.scan_iter(prefix + "*", 1000)) if keys is None else [prefix + key for key in keys]
        if names:
            self._client.unlink(*names)


def _prefix(tenant: str) -> str:
    # A hash has one length and no glob characters, so no tenant's name reaches into another's keys.
    return f"cacheplan:{sha256(tenant.encode()).hexdigest()[:32]}:"


def _client_for(url: str) -> "Redis":
    try:
        from redis import Redis
        from redis.backoff import NoBackoff
        from redis.retry import Retry
    except ImportError as error:
        raise SettingsError("a Redis store needs the redis package: pip install 'cacheplan[redis]'") from error

    # Errors from parsing can quote the password, and one that holds / ? or # would be taken for the host.
    credentials = url.partition("://")[2].rpartition("@")[0]
    if not set(credentials) & set("/?#"):
        with suppress(ValueError, TypeError):
            return Redis.from_url(
                url,
                socket_timeout=_TIMEOUT_SECONDS,
                socket_connect_timeout=_TIMEOUT_SECONDS,
                retry=Retry(NoBackoff(), 0),
            )
    raise SettingsError("a Redis URL has the form redis://user:password@host:port/db, with the password URL-encoded")
