"""Event loops for `async` handlers.

A loop outlives its call, so that tasks which the handler started go on after the reply. Calls that
overlap get a loop each, so that a handler which blocks holds up no other.
"""

import asyncio
import os
import threading
from asyncio import run_coroutine_threadsafe
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

from fissile_background import create_task, on_behalf_of

# The loop that was used last is used next.
_idle: list[asyncio.AbstractEventLoop] = []
os.register_at_fork(after_in_child=_idle.clear)


def run_coroutine(coroutine: Coroutine[Any, Any, Any]) -> Any:
    """Run it in the caller's context, and wait for its result."""
    try:
        loop = _idle.pop()
    except IndexError:
        loop = _start_loop()
    try:
        return run_coroutine_threadsafe(coroutine, loop).result()
    finally:
        _idle.append(loop)


def _start_loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    loop.set_task_factory(create_task)
    with on_behalf_of(None):
        threading.Thread(target=_run_forever, args=[loop], name="asyncio").start()
    return loop


def _run_forever(loop: asyncio.AbstractEventLoop) -> None:
    asyncio.set_event_loop(loop)
    while True:
        # A task that raises one of these fails with it, and also stops the loop.
        with suppress(SystemExit, KeyboardInterrupt):
            loop.run_forever()
