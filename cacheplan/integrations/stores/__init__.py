"""Where the planner's state is kept: in memory, in a SQLite file, or in Redis."""

import time
from collections.abc import Callable

from cacheplan.errors import SettingsError
from cacheplan.integrations.stores.memory import MemoryStore
from cacheplan.integrations.stores.redis import RedisStore
from cacheplan.integrations.stores.sqlite import SQLiteStore
from cacheplan.planner.protocols import Store

__all__ = ["MemoryStore", "RedisStore", "SQLiteStore", "open_store"]


def open_store(url: str, clock: Callable[[], float] = time.time) -> Store:
    """The store that `url` names. Redis keeps its own time, so `clock` does not apply to it."""
    if url.startswith(("redis://", "rediss://")):
        return RedisStore(url)
    if url.startswith("sqlite:///"):
        return SQLiteStore(url.removeprefix("sqlite:///"), clock)
    # The URL is not quoted back, since it may hold a password.
    raise SettingsError("a store URL starts with sqlite:///relative, sqlite:////absolute, redis:// or rediss://")
