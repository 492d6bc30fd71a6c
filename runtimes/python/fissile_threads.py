"""Picks the thread for a call: the one that loaded the code if it can, else one of a pool."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from fissile_admission import Turns
from fissile_bound import holdings
from fissile_main_thread import MainThread
from fissile_sqlite import POOL_THREAD, note_kept

# The first call of a function that imports sqlite3 has this long to open the connection that it
# will keep, before others run beside it.
HEAD_START_SECONDS = 0.1

T = TypeVar("T")


class Threads:
    def __init__(self, main: MainThread, size: int) -> None:
        self.main = main
        self.turns = Turns(lambda: 1 if holdings.need_one_thread() else size)
        self._pool = ThreadPoolExecutor(size, thread_name_prefix=POOL_THREAD)
        self._first_call: float | None = None

    def expect_first_call(self) -> None:
        self._first_call = None

    async def run(self, call: Callable[[], T]) -> T:
        def job() -> T:
            try:
                return call()
            finally:
                note_kept()

        self._first_call = self._first_call or time.monotonic()
        head_start = self._first_call + HEAD_START_SECONDS - time.monotonic()
        if not self.main.free and head_start > 0 and holdings.may_connect():
            await asyncio.sleep(head_start)
        if self.main.free or holdings.need_one_thread():
            return await self.main.call(job)
        return await asyncio.get_running_loop().run_in_executor(self._pool, job)
