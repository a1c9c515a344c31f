import contextvars
import ctypes
import multiprocessing
import socket
import sqlite3
import subprocess
import sys
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
import redis

from cacheplan.errors import SettingsError
from cacheplan.integrations.stores import MemoryStore, RedisStore, SQLiteStore, open_store
from cacheplan.integrations.stores.timed import STORE_SECONDS, TimedStore
from tests.redis_server import redis_server  # noqa: F401

HOUR = 3600


class Clock:
    now = 1000.0

    def __call__(self):
        return self.now


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def server(request):
    return request.getfixturevalue("redis_server")


@pytest.fixture(params=["memory", "sqlite", "redis"])
def store(request, tmp_path, clock):
    if request.param == "redis":
        return open_store(request.getfixturevalue("server").url)
    return MemoryStore(clock=clock) if request.param == "memory" else open_store(f"sqlite:///{tmp_path}/s.db", clock)


def test_values_come_back_exactly_and_in_the_order_asked(store):
    store.put("t", "bytes", bytes(range(256)), HOUR)
    store.put("t", "é '%", b"", HOUR)
    assert store.get("t", ["é '%", "missing", "bytes"]) == [b"", None, bytes(range(256))]
    assert store.get("t", []) == []


@pytest.mark.parametrize("first", [b"first", b""])
def test_add_keeps_the_first_value_and_put_replaces_it(store, first):
    assert store.add("t", "k", first, HOUR) is None
    assert store.add("t", "k", b"second", HOUR) == first
    assert store.get("t", ["k"]) == [first]
    store.put("t", "k", b"third", HOUR)
    assert store.get("t", ["k"]) == [b"third"]


def test_an_expired_key_is_free_again(store, clock):
    store.put("t", "short", b"old", 0.001)
    store.put("t", "long", b"kept", HOUR)
    clock.now += 1
    time.sleep(0.01)
    assert store.get("t", ["short", "long"]) == [None, b"kept"]
    assert store.add("t", "short", b"new", HOUR) is None
    assert store.get("t", ["short"]) == [b"new"]


def test_delete_removes_only_the_named_keys(store):
    for key in "ab":
        store.put("t", key, b"v", HOUR)
    store.delete("t", [])
    store.delete("t", ["a", "missing"])
    assert store.get("t", ["a", "b"]) == [None, b"v"]


@pytest.mark.parametrize("tenant", ["*", "a", "", "%", "a?b", "[a]:b", "' OR 1=1 --"])
def test_no_tenant_reaches_another(store, tenant):
    store.put("a:b", "c", b"theirs", HOUR)
    assert store.get(tenant, ["c", "b:c"]) == [None, None]
    store.put(tenant, "b:c", b"mine", HOUR)
    store.delete(tenant)
    assert store.get(tenant, ["b:c"]) == [None]
    assert store.get("a:b", ["c"]) == [b"theirs"]


def race(store, worker):
    value = str(worker).encode()
    return [store.add("t", str(key), value, HOUR) or value for key in range(50)]


def test_racing_threads_agree_on_one_winner(store):
    with ThreadPoolExecutor(4) as pool:
        seen = list(pool.map(race, [store] * 4, range(4)))
    assert seen == [store.get("t", [str(key) for key in range(50)])] * 4


@pytest.mark.parametrize("used_before", [False, True])
@pytest.mark.parametrize("store", ["sqlite", "redis"], indirect=True)
def test_forked_processes_agree_on_one_winner(store, used_before):
    if used_before:
        store.put("t", "parent", b"v", HOUR)
    fork = multiprocessing.get_context("fork")
    results = fork.Queue()
    workers = [fork.Process(target=lambda n=n: results.put(race(store, n))) for n in range(4)]
    for worker in workers:
        worker.start()
    seen = [results.get(timeout=30) for _ in workers]
    for worker in workers:
        worker.join()
    assert seen == [store.get("t", [str(key) for key in range(50)])] * 4


def test_memory_drops_the_least_recently_used():
    store = MemoryStore(max_bytes=25_000)
    for key in "ab":
        store.put("t", key, bytes(10_000), HOUR)
    store.get("t", ["a"])
    store.put("t", "c", bytes(10_000), HOUR)
    assert [value is not None for value in store.get("t", ["a", "b", "c"])] == [True, False, True]


def test_memory_refuses_an_oversized_value_and_forgets_the_one_it_was_to_replace():
    store = MemoryStore(max_bytes=5000)
    store.put("t", "k", b"stale", HOUR)
    with pytest.raises(SettingsError, match="max_bytes"):
        store.put("t", "k", bytes(5000), HOUR)
    assert store.get("t", ["k"]) == [None]


def test_sqlite_survives_a_restart_and_a_change_of_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    store = open_store("sqlite:///new/state.db")
    assert not list(tmp_path.iterdir())
    monkeypatch.chdir(tmp_path.parent)
    store.put("t", "k", b"v", HOUR)
    store.close()
    assert SQLiteStore(tmp_path / "new/state.db").get("t", ["k"]) == [b"v"]


@pytest.mark.parametrize("existing", [False, True])
def test_sqlite_files_are_private(tmp_path, existing):
    if existing:
        (tmp_path / "s").touch(0o644)
    with closing(SQLiteStore(tmp_path / "s")) as store:
        store.put("t", "k", b"v", HOUR)
        modes = {file.name: file.stat().st_mode & 0o777 for file in tmp_path.iterdir()}
    assert modes == {"s": 0o600, "s-wal": 0o600, "s-shm": 0o600}


def test_sqlite_purges_expired_rows_from_the_file(tmp_path, clock):
    with closing(SQLiteStore(tmp_path / "s", clock)) as store:
        store.put("gone", "k", b"private words", 1)
        clock.now += 2
        store.put("t", "k", b"live", HOUR)
    content = (tmp_path / "s").read_bytes()
    assert b"live" in content and b"private words" not in content


def test_a_corrupt_file_raises_and_is_left_alone(tmp_path):
    path = tmp_path / "s"
    path.write_bytes(b"not a database" * 100)
    store = SQLiteStore(path)
    with pytest.raises(sqlite3.DatabaseError):
        store.put("t", "k", b"v", HOUR)
    assert path.read_bytes() == b"not a database" * 100
    path.unlink()
    assert store.add("t", "k", b"v", HOUR) is None


def test_a_locked_file_can_be_read_and_a_write_gives_up(tmp_path):
    store = SQLiteStore(tmp_path / "s")
    store.put("t", "k", b"v", HOUR)
    with closing(sqlite3.connect(tmp_path / "s")) as other:
        other.execute("BEGIN IMMEDIATE")
        with pytest.raises(sqlite3.OperationalError, match="locked"):
            store.put("t", "k", b"w", HOUR)
        assert store.get("t", ["k"]) == [b"v"]


def test_the_first_call_after_a_redis_restart_succeeds(server):
    store = RedisStore(server.url)
    store.put("t", "k", b"v", HOUR)
    server.restart()
    assert store.add("t", "k", b"w", HOUR) is None


def test_a_silent_redis_times_out_without_showing_the_password():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        store = RedisStore(f"redis://:hunter2@127.0.0.1:{silent.getsockname()[1]}")
        with pytest.raises(redis.TimeoutError) as raised:
            store.get("t", ["k"])
    assert "hunter2" not in repr(store) + repr(raised.value)


def test_redis_takes_a_client_that_returns_bytes(server):
    assert RedisStore(redis.Redis.from_url(server.url)).add("t", "k", b"v", HOUR) is None
    for client in (redis.Redis.from_url(server.url, decode_responses=True), redis.asyncio.Redis.from_url(server.url)):
        with pytest.raises(SettingsError, match="synchronous client"):
            RedisStore(client)


@pytest.mark.parametrize(
    "url",
    ["postgres://u:hunter2@h/db", "redis://u:hunter2", "redis://:1/hunter2@h", "sqlite://f", "sqlite:///", "state.db"],
)
def test_a_bad_url_is_refused_without_being_quoted(url):
    with pytest.raises(SettingsError) as raised:
        open_store(url)
    assert "hunter2" not in "".join(traceback.format_exception(raised.value))


def test_redis_is_imported_only_when_used():
    code = "import sys, cacheplan.integrations.stores; print('redis' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


def test_a_pause_of_this_process_is_not_blamed_on_the_store():
    class PausingStore(MemoryStore):
        def get(self, tenant, keys):
            ctypes.PyDLL(None).usleep(600_000)  # holds the interpreter's lock, as a garbage collection does
            time.sleep(0.01)
            return super().get(tenant, keys)

    context = contextvars.copy_context()
    context.run(STORE_SECONDS.set, 0.4)
    assert context.run(TimedStore(PausingStore()).get, "tenant", ["key"]) == [None]
