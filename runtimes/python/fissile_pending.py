"""Makes code wait for those files of a layer that the fetcher is still unpacking."""

import _posixsubprocess
import json
import os
import threading
import time
from typing import Any

from fissile_hooks import FILE_FUNCTIONS, LIST_FUNCTIONS, Function, Hooks, path_of

# Only Python code reads these. Native code, which may read any other file, cannot be made to wait.
SUFFIXES = (".py", ".pyc", ".pyi")
START_FUNCTIONS: tuple[Function, ...] = (
    *(os.fork, os.forkpty, os.system, os.execv, os.execve),
    *(os.posix_spawn, os.posix_spawnp, _posixsubprocess.fork_exec),
)
POLL_SECONDS = 0.002
# Unpacking takes about a second. This only ends the wait for a fetcher that has failed.
MAX_WAIT_SECONDS = 600


class Pending:
    """A file appears whole, so only a call that misses one has to wait, and then to try again."""

    def __init__(self) -> None:
        self._hooks = Hooks([*FILE_FUNCTIONS, *LIST_FUNCTIONS, *START_FUNCTIONS])
        self._access = os.access
        self._marker = ""
        self._folders: set[str] = set()
        self._resolving = threading.local()

    def guard(self, marker: str, layers: list[str]) -> None:
        """`marker` lists the folders that lack files, and is deleted once none does."""
        try:
            with open(marker, "rb") as listing:
                self._folders = set(json.load(listing))
        except FileNotFoundError:
            return
        for layer in layers:
            if (real := os.path.realpath(layer)) != layer:
                self._folders |= {real + each.removeprefix(layer) for each in self._folders}
        self._marker = marker
        self._hooks.install(
            dict.fromkeys(FILE_FUNCTIONS, self._touch)
            | dict.fromkeys(LIST_FUNCTIONS, self._list)
            | dict.fromkeys(START_FUNCTIONS, self._start)
        )

    def settle(self) -> bool:
        """Whether all files are there. If so, the guard is taken down."""
        if self._marker and not self._access(self._marker, os.F_OK):
            self._hooks.remove()
            self._marker = ""
        return not self._marker

    def _wait(self) -> None:
        deadline = time.monotonic() + MAX_WAIT_SECONDS
        while not self.settle():
            if time.monotonic() > deadline:
                # An OSError would be taken to mean that there is no such file.
                raise RuntimeError(f"the layers were not unpacked within {MAX_WAIT_SECONDS} s")
            time.sleep(POLL_SECONDS)

    def _touch(self, original: Function, /, *args: Any, **kwargs: Any) -> Any:
        try:
            result = original(*args, **kwargs)
            # `os.access` reports a miss so.
            if result is not False or not self._is_to_come(path_of(args, kwargs)):
                return result
        except FileNotFoundError:
            if not self._is_to_come(path_of(args, kwargs)):
                raise
        self._wait()
        return original(*args, **kwargs)

    def _list(self, original: Function, /, *args: Any, **kwargs: Any) -> Any:
        if self._resolve(path_of(args, kwargs)) in self._folders:
            self._wait()
        return original(*args, **kwargs)

    def _start(self, original: Function, /, *args: Any, **kwargs: Any) -> Any:
        self._wait()
        return original(*args, **kwargs)

    def _is_to_come(self, path: str) -> bool:
        real = self._resolve(path)
        return real.endswith(SUFFIXES) and os.path.dirname(real) in self._folders

    def _resolve(self, path: str) -> str:
        # `realpath` calls `lstat`, which leads back here.
        if getattr(self._resolving, "now", False):
            return ""
        self._resolving.now = True
        try:
            return os.path.realpath(path)
        except (OSError, ValueError):
            return ""
        finally:
            self._resolving.now = False
