"""Which calls may run, and when: the router's token, and its limit on calls at once."""

import asyncio
import hashlib
import re
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

TOKEN = b"x-fissile-call-token"
MAX_CALLS = b"x-fissile-max-calls"
TIMEOUT = b"x-fissile-timeout-ms"
# They are for the runtime, not for the function.
HIDDEN = (TOKEN, MAX_CALLS, TIMEOUT)
# Fits the default grace period of a function's pod, 90 s.
DEFAULT_BACKGROUND_SECONDS = 80
MAX_DIGITS = 15

Headers = dict[bytes, bytes]


@dataclass(frozen=True)
class Terms:
    """What the headers of the specialize call ask for."""

    token_sha256: str | None = None
    background_seconds: int = DEFAULT_BACKGROUND_SECONDS

    def admit(self, headers: Headers) -> bool:
        if self.token_sha256 is None:
            return True
        return TOKEN in headers and hashlib.sha256(headers[TOKEN]).hexdigest() == self.token_sha256


def parse_terms(headers: Headers) -> Terms | None:
    """Return None if a header is malformed."""
    digest = headers.get(b"x-fissile-call-token-sha256")
    seconds = _count(
        headers.get(b"x-fissile-background-seconds", b"%d" % DEFAULT_BACKGROUND_SECONDS)
    )
    if seconds is None or not (digest is None or re.fullmatch(rb"[0-9a-fA-F]{64}", digest)):
        return None
    return Terms(None if digest is None else digest.decode().lower(), seconds)


def max_calls(headers: Headers) -> int | None:
    return _count(headers.get(MAX_CALLS, b"")) or None


def timeout_millis(headers: Headers) -> int | None:
    return _count(headers.get(TIMEOUT, b""))


def _count(text: bytes) -> int | None:
    return int(text) if text.isdigit() and len(text) <= MAX_DIGITS else None


class Turns:
    """Lets calls run in the order of their arrival, each within the limit that it brought."""

    def __init__(self, capacity: Callable[[], int]) -> None:
        # How many calls the runtime itself can take at once.
        self._capacity = capacity
        self._running = 0
        self._waiting: deque[tuple[int | None, asyncio.Future[None]]] = deque()

    def join(self, limit: int | None) -> asyncio.Future[None] | None:
        """Return None if the call may run now, or else a turn, which is done once it may.

        Either must be given to `leave`.
        """
        if not self._waiting and self._has_room(limit):
            self._running += 1
            return None
        turn: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._waiting.append((limit, turn))
        self._advance()
        return turn

    def leave(self, turn: asyncio.Future[None] | None) -> None:
        if turn is None or turn.done():
            self._running -= 1
        else:
            self._waiting = deque(entry for entry in self._waiting if entry[1] is not turn)
        self._advance()

    def _has_room(self, limit: int | None) -> bool:
        if limit is not None and self._running >= limit:
            return False
        return not self._running or self._running < self._capacity()

    def _advance(self) -> None:
        while self._waiting and self._has_room(self._waiting[0][0]):
            _limit, turn = self._waiting.popleft()
            self._running += 1
            turn.set_result(None)
