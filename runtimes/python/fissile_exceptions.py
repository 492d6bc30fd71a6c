"""Reports uncaught exceptions to the pod's fetcher, for `fissile errors`."""

import json
import os
import socket
import sys
import traceback
from contextlib import suppress
from weakref import WeakKeyDictionary

from fissile_background import Call, current_call
from fissile_fetcher import FUNCTIONS_URL

# With the longest escapes, a report still fits in a datagram.
MAX_NAME_LENGTH = 200
MAX_MESSAGE_LENGTH = 300
HALF_TRACE_LENGTH = 2000
LIBRARY_FOLDERS = {"site-packages", ".venv"}
# A framework may tell of an exception, and then raise it again.
_last_reported: WeakKeyDictionary[Call, int] = WeakKeyDictionary()
_code = ""


def track(filepath: str) -> None:
    """For a function that has loaded. Flask and Django answer 500 themselves, and only signal."""
    global _code
    _code = filepath
    for name in ("flask", "django.core.signals"):
        # A Flask without blinker has signals that cannot be connected.
        with suppress(KeyError, AttributeError, RuntimeError):
            sys.modules[name].got_request_exception.connect(_on_signal)


def _on_signal(*_sender: object, **details: object) -> None:
    error = details.get("exception") or sys.exc_info()[1]
    call = current_call()
    if call and isinstance(error, BaseException):
        report(call, error)


def report(call: Call, error: BaseException) -> None:
    """It neither waits nor fails."""
    with suppress(Exception):
        if not FUNCTIONS_URL.port or _last_reported.get(call) == id(error):
            return
        _last_reported[call] = id(error)
        fields = _describe(error) | {"requestId": call.request_id.decode("latin-1")}
        # A lone surrogate is not JSON to the fetcher.
        datagram = json.dumps(fields, ensure_ascii=False).encode(errors="replace")
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sender:
            sender.setblocking(False)
            sender.sendto(datagram, (FUNCTIONS_URL.hostname, FUNCTIONS_URL.port))


def _describe(error: BaseException) -> dict[str, str]:
    trace = "".join(traceback.format_exception(error))
    if len(trace) > 2 * HALF_TRACE_LENGTH:
        trace = f"{trace[:HALF_TRACE_LENGTH]}\n[...]\n{trace[-HALF_TRACE_LENGTH:]}"
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return {
        "type": type(error).__name__[:MAX_NAME_LENGTH],
        "place": _place(error)[:MAX_NAME_LENGTH],
        "message": str(error)[:MAX_MESSAGE_LENGTH],
        "trace": trace,
    }


def _place(error: BaseException) -> str:
    """The innermost function of the function's own code."""
    frames = [frame.f_code for frame, _line in traceback.walk_tb(error.__traceback__)]
    for code in reversed(frames):
        if code.co_filename == _code:
            return code.co_qualname
        file = code.co_filename.removeprefix(os.path.join(_code, ""))
        if file != code.co_filename and LIBRARY_FOLDERS.isdisjoint(file.split(os.sep)):
            return f"{code.co_qualname} in {file}"
    return ""
