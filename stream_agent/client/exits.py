"""Closes the clients that are still open when their process ends."""

import atexit
import multiprocessing
import os
import threading
from collections.abc import Callable
from multiprocessing.util import Finalize, register_after_fork

_open: dict[Callable[[], None], int] = {}
"""How to close each, and the process that it belongs to."""


def close_at_exit(close: Callable[[], None]) -> None:
    _open[close] = os.getpid()


def forget(close: Callable[[], None]) -> None:
    _open.pop(close, None)


def _close_all() -> None:
    for close, process in _open.copy().items():
        if process == os.getpid():
            close()


def _other_threads() -> list[threading.Thread]:
    """Those for which the process will wait, and which may still report rewards."""
    this = threading.current_thread()
    return [t for t in threading.enumerate() if t.is_alive() and not t.daemon and t is not this]


def _close_all_last() -> None:
    while others := _other_threads():
        others[0].join()
    _close_all()


def _end_child() -> None:
    """A child of `multiprocessing` may skip `atexit`, but runs finalizers and joins its threads."""
    if multiprocessing.parent_process() is not None:
        if _other_threads():
            threading.Thread(target=_close_all_last, name="stream-agent-exit", daemon=False).start()
        else:
            _close_all()


def _watch_child(_: object = None) -> None:
    Finalize(None, _end_child, exitpriority=-100)


# At import, so that it comes after the handlers that the program registers from here on.
atexit.register(_close_all)
_watch_child()
# A child forgets the finalizers that it was born with.
register_after_fork(_watch_child, _watch_child)
