"""Picks the thread for a call: the one that loaded the code if it can, else one of a pool."""

import asyncio
import contextvars
import gc
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from fissile_admission import Turns
from fissile_bound import holdings
from fissile_main_thread import MainThread
from fissile_sqlite import POOL_THREAD, main_thread_has_one, note_kept

# The first call of a function that imports sqlite3 has this long to open the connection that it
# will keep, before others run beside it.
HEAD_START_SECONDS = 0.1
# While it has one open they wait for up to this long, since only its end shows whether it is kept.
OPEN_CONNECTION_SECONDS = 5
POLL_SECONDS = 0.01

T = TypeVar("T")


class Threads:
    def __init__(self, main: MainThread, size: int) -> None:
        self.main = main
        self.turns = Turns(lambda: 1 if holdings.need_one_thread() else size)
        self._size = size
        self.expect_first_call(contextvars.Context())

    def expect_first_call(self, loaded: contextvars.Context) -> None:
        """`loaded` is the main thread's context, as the load has left it."""
        self._pool = ThreadPoolExecutor(self._size, POOL_THREAD, _inherit, (loaded,))
        self._first_call: float | None = None
        self._one_has_ended = False
        self._collected = False

    async def run(self, call: Callable[[], T]) -> T:
        def job() -> T:
            try:
                return call()
            finally:
                note_kept()
                self._one_has_ended = True

        self._first_call = self._first_call or time.monotonic()
        head_start = self._first_call + HEAD_START_SECONDS - time.monotonic()
        if not self.main.free and head_start > 0 and holdings.may_connect():
            await asyncio.sleep(head_start)
        while self._awaits_verdict(self._first_call + OPEN_CONNECTION_SECONDS):
            await asyncio.sleep(POLL_SECONDS)
        if self.main.free or holdings.need_one_thread():
            return await self.main.call(job)
        return await asyncio.get_running_loop().run_in_executor(self._pool, job)

    def _awaits_verdict(self, deadline: float) -> bool:
        """Whether the first call is running with a connection that it may turn out to keep."""
        if self._one_has_ended or self.main.free or time.monotonic() > deadline:
            return False
        if main_thread_has_one() and not self._collected:
            self._collected = True
            gc.collect()
        return main_thread_has_one()


def _inherit(loaded: contextvars.Context) -> None:
    """Give a new thread the load's settings, such as the precision of `decimal`."""
    for variable, value in loaded.items():
        variable.set(value)
    # Calls change this one in place.
    if decimal := sys.modules.get("_decimal"):
        decimal.setcontext(decimal.getcontext().copy())
