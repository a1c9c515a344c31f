"""Lets a process fork only between operations, so that no child inherits a held lock or an open database."""

import os
import threading
from weakref import WeakSet


class ForkSafe:
    """A store whose operations all run under `_lock`."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        with _registry_lock:
            _stores.add(self)

    def _before_fork(self) -> None:
        """Gives up whatever a child must not share. Called with the lock held."""


_stores: WeakSet[ForkSafe] = WeakSet()
_registry_lock = threading.Lock()


def _pause() -> None:
    _registry_lock.acquire()
    for store in _stores:
        store._lock.acquire()
        store._before_fork()


def _resume() -> None:
    for store in _stores:
        store._lock.release()
    _registry_lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_pause, after_in_parent=_resume, after_in_child=_resume)
