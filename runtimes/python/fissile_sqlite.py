"""Notices SQLite connections that outlive a load or a call. Each works on one thread only."""

import functools
import gc
import sqlite3
import threading
from typing import Any
from weakref import WeakSet

from fissile_background import in_a_call

# Their places among the arguments of `connect`.
CHECK_SAME_THREAD = 4
FACTORY = 5
# The value of `sqlite3.threadsafety` at which a connection may move between threads.
SERIALIZED = 3
POOL_THREAD = "handler"


class Made(threading.local):
    """The connections that this thread has made since it last looked."""

    def __init__(self) -> None:
        self.connections: WeakSet[Connection] = WeakSet()


class Connection(sqlite3.Connection):
    # As `sqlite3.Connection` it differs only in that it can be referred to weakly.
    __module__ = "sqlite3"
    _fissile_bound = False

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        by_place = len(args) > CHECK_SAME_THREAD
        bound = args[CHECK_SAME_THREAD] if by_place else kwargs.get("check_same_thread", True)
        thread = threading.current_thread()
        on_the_pool = thread.name.startswith(POOL_THREAD) and in_a_call()
        # If it is kept, later calls use it from the main thread.
        if on_the_pool and not by_place and sqlite3.threadsafety == SERIALIZED:
            kwargs["check_same_thread"] = False
        super().__init__(*args, **kwargs)
        if bound and (on_the_pool or thread is threading.main_thread()):
            self._fissile_bound = True
            _made.connections.add(self)
            if not on_the_pool:
                with _lock:
                    _of_main_thread.add(self)

    def close(self) -> None:
        super().close()
        self._fissile_bound = False


_made = Made()
_kept: WeakSet[Connection] = WeakSet()
_of_main_thread: WeakSet[Connection] = WeakSet()
_lock = threading.Lock()


def watch_connections() -> None:
    original = sqlite3.connect

    @functools.wraps(original)
    def connect(*args: Any, **kwargs: Any) -> Any:
        if len(args) <= FACTORY:
            kwargs.setdefault("factory", Connection)
        return original(*args, **kwargs)

    for module in (sqlite3, sqlite3.dbapi2):
        vars(module).update(connect=connect, Connection=Connection)


def note_kept() -> None:
    """To be called by the thread that has just ended a load or a call."""
    if not _made.connections:
        return
    # A connection refers to itself, so one that was dropped unclosed lives until a collection.
    for generation in (1, 2):
        if any(map(is_bound, _made.connections)):
            gc.collect(generation)
    with _lock:
        _kept.update(filter(is_bound, _made.connections))
    _made.connections.clear()


def any_kept() -> bool:
    with _lock:
        return any(map(is_bound, _kept))


def main_thread_has_one() -> bool:
    """It may also be one that was dropped, and that no collection has found yet."""
    with _lock:
        return any(map(is_bound, _of_main_thread))


def is_bound(value: Any) -> bool:
    return issubclass(type(value), Connection) and bool(value._fissile_bound)
