"""Keeps a failure in bookkeeping away from the application's call."""

import logging
from types import TracebackType

_log = logging.getLogger("cacheplan")


class contained:
    """Logs and swallows an exception. Its message may quote a prompt, so only debug logging shows that."""

    def __init__(self, what: str) -> None:
        self._what = what

    def __enter__(self) -> None:
        return None

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> bool:
        if not isinstance(error, Exception):
            return False
        _log.warning("%s failed (%s)", self._what, type(error).__name__, exc_info=_log.isEnabledFor(logging.DEBUG))
        return True
