"""Hears SIGTERM and SIGINT, also while a handler holds the main thread in native code."""

import asyncio
import functools
import os
import signal
from collections.abc import Callable
from typing import Any

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)

_ours: dict[int, Callable[[int, Any], None]] = {}


class Signals:
    """Calls `stop`, perhaps more than once, unless the function has set a handler of its own."""

    def __init__(self, stop: Callable[[], None]) -> None:
        self._stop = stop
        # Python writes a signal's number here at once, but runs its handler only between bytecodes.
        self._numbers, wakeup = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
        for number in STOP_SIGNALS:
            _ours[number] = self._handle
            signal.signal(number, self._handle)
        os.register_at_fork(after_in_child=_leave_to_child)

    def listen(self) -> None:
        asyncio.get_running_loop().add_reader(self._numbers, self._read)

    def _read(self) -> None:
        if any(signal.getsignal(number) == self._handle for number in os.read(self._numbers, 256)):
            self._stop()

    def _handle(self, _number: int, _frame: object) -> None:
        self._stop()


def guard_own_handlers() -> None:
    """A handler that exits must stop the runtime, and not the call that it has interrupted."""
    for number, ours in _ours.items():
        theirs = signal.getsignal(number)
        if callable(theirs) and theirs != ours:
            signal.signal(number, functools.partial(_run_guarded, theirs))


def _run_guarded(handler: Callable[[int, Any], object], number: int, frame: Any) -> None:
    try:
        handler(number, frame)
    except (SystemExit, KeyboardInterrupt):
        _ours[number](number, frame)


def _leave_to_child() -> None:
    signal.set_wakeup_fd(-1)
    # `multiprocessing` ends its children with SIGTERM.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
