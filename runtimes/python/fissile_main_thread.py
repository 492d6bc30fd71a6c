"""The main thread, which loads the function and runs every call that finds it free."""

import asyncio
import queue
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NoReturn, TypeVar

from fissile_loops import main_loop

# Only the main thread runs signal handlers. A signal does not wake it if it reaches another thread,
# or comes just before the wait begins.
SIGNAL_CHECK_SECONDS = 0.25

T = TypeVar("T")


class MainThread:
    """Lends the main thread to the server's event loop."""

    def __init__(self) -> None:
        self._jobs: queue.SimpleQueue[tuple[Callable[[], Any], asyncio.Future[Any]]]
        self._jobs = queue.SimpleQueue()
        self._unfinished = 0

    @property
    def free(self) -> bool:
        return not self._unfinished

    async def call(self, job: Callable[[], T]) -> T:
        done: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._unfinished += 1
        self._jobs.put((job, done))
        main_loop.wake()
        try:
            return await done
        finally:
            self._unfinished -= 1

    def run(self) -> NoReturn:
        while True:
            main_loop.idle_until(lambda: not self._jobs.empty(), SIGNAL_CHECK_SECONDS)
            with suppress(queue.Empty):
                _do(*self._jobs.get(timeout=SIGNAL_CHECK_SECONDS))


def _do(job: Callable[[], T], done: asyncio.Future[T]) -> None:
    try:
        result = job()
    except BaseException as error:
        done.get_loop().call_soon_threadsafe(done.set_exception, error)
    else:
        done.get_loop().call_soon_threadsafe(done.set_result, result)
