"""Lets a process fork only between operations, so that no child inherits a held lock or an open database."""

import os
import threading
from weakref import WeakSet


class ForkSafe:
    """An object whose operations all run under `_lock`, and never take another's while they hold it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        with _registry_lock:
            _members.add(self)

    def _before_fork(self) -> None:
        """Gives up whatever a child must not share. Called with the lock held."""

    def _in_child(self) -> None:
        """Drops whatever is the parent's alone. Called with the lock held."""


_members: WeakSet[ForkSafe] = WeakSet()
_registry_lock = threading.Lock()


def _pause() -> None:
    _registry_lock.acquire()
    for member in _members:
        member._lock.acquire()
        member._before_fork()


def _resume() -> None:
    for member in _members:
        member._lock.release()
    _registry_lock.release()


def _resume_in_child() -> None:
    for member in _members:
        member._in_child()
    _resume()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_pause, after_in_parent=_resume, after_in_child=_resume_in_child)
