"""Event loops for `async` handlers.

A loop outlives its call, so that tasks which the handler started go on after the reply. The main
thread has one. Calls that overlap get a loop each, so that a handler which blocks holds up no
other, unless the function keeps an object that works on one loop only.
"""

import asyncio
import os
import threading
from asyncio import run_coroutine_threadsafe
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from fissile_background import create_task, on_behalf_of
from fissile_bound import holdings


class MainLoop:
    """Made on first use. The main thread runs it during its own coroutines, and between calls."""

    def __init__(self) -> None:
        self.loop: asyncio.AbstractEventLoop | None = None
        self._making = threading.Lock()

    def get(self) -> asyncio.AbstractEventLoop:
        with self._making:
            self.loop = self.loop or _new_loop()
            return self.loop

    def forget(self) -> None:
        self.loop = None

    def wake(self) -> None:
        """Have whoever runs the loop look at its condition again."""
        if self.loop:
            self.loop.call_soon_threadsafe(self.loop.stop)

    def run(self, coroutine: Coroutine[Any, Any, Any]) -> Any:
        loop = self.get()
        task = loop.create_task(coroutine)
        task.add_done_callback(lambda _: loop.stop())
        _run_until(loop, task.done)
        return task.result()

    def idle_until(self, condition: Callable[[], bool], check_seconds: float) -> None:
        while self.loop and not condition():
            check = self.loop.call_later(check_seconds, self.loop.stop)
            _run_once(self.loop)
            check.cancel()

    @contextmanager
    def kept_running(self) -> Iterator[None]:
        """Run it on another thread while the main one streams a body, which a task may feed."""
        if not self.loop or threading.current_thread() is not threading.main_thread():
            yield
            return
        ended = threading.Event()
        thread = threading.Thread(target=_run_until, args=[self.loop, ended.is_set], name="asyncio")
        with on_behalf_of(None):
            thread.start()
        try:
            yield
        finally:
            ended.set()
            self.wake()
            thread.join()


main_loop = MainLoop()
# The loop that was used last is used next.
_idle: list[asyncio.AbstractEventLoop] = []
os.register_at_fork(after_in_child=_idle.clear)
os.register_at_fork(after_in_child=main_loop.forget)


def run_coroutine(coroutine: Coroutine[Any, Any, Any]) -> Any:
    """Run it in the caller's context, and wait for its result."""
    if threading.current_thread() is threading.main_thread():
        return main_loop.run(coroutine)
    if holdings.need_one_loop():
        return run_coroutine_threadsafe(coroutine, main_loop.get()).result()
    try:
        loop = _idle.pop()
    except IndexError:
        loop = _start_loop()
    try:
        return run_coroutine_threadsafe(coroutine, loop).result()
    finally:
        _idle.append(loop)


def _new_loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    loop.set_task_factory(create_task)
    return loop


def _start_loop() -> asyncio.AbstractEventLoop:
    loop = _new_loop()
    with on_behalf_of(None):
        threading.Thread(target=_run_forever, args=[loop], name="asyncio").start()
    return loop


def _run_forever(loop: asyncio.AbstractEventLoop) -> None:
    asyncio.set_event_loop(loop)
    _run_until(loop, lambda: False)


def _run_until(loop: asyncio.AbstractEventLoop, condition: Callable[[], bool]) -> None:
    while not condition():
        _run_once(loop)


def _run_once(loop: asyncio.AbstractEventLoop) -> None:
    # A task that raises one of these fails with it, and also stops the loop.
    with suppress(SystemExit, KeyboardInterrupt):
        loop.run_forever()
