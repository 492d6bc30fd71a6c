"""Runs a blocking WSGI application under uvicorn, streaming bodies both ways.

The stock bridges cross between threads once per message, never use the main thread, and do not
stop a generator whose caller has gone. Here a small call crosses once each way, and its reply
leaves in one write. `runtimes/tests/bridges.py` compares them.
"""

import asyncio
import io
import sys
from asyncio import run_coroutine_threadsafe
from collections.abc import Callable, Coroutine, Iterable
from functools import lru_cache
from itertools import chain
from typing import Any
from wsgiref.types import WSGIApplication, WSGIEnvironment

from uvicorn.protocols.http.httptools_impl import HEADER_RE, HEADER_VALUE_RE

from fissile_address import Address
from fissile_background import on_behalf_of
from fissile_environ import build_environ
from fissile_exchange import Exchange
from fissile_loops import main_loop
from fissile_threads import Threads

WITHOUT_BODY = (204, 304)


class RequestBody(io.RawIOBase):
    """`wsgi.input`: blocks on `next_chunk`, which returns nothing at the end."""

    def __init__(self, first_chunk: bytes, next_chunk: Callable[[], bytes]) -> None:
        self._unread = memoryview(first_chunk)
        self._next_chunk = next_chunk

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if not self._unread:
            self._unread = memoryview(self._next_chunk())
        size = min(len(buffer), len(self._unread))
        buffer[:size] = self._unread[:size]
        self._unread = self._unread[size:]
        return size


class WsgiCall:
    """`answer` runs on the server's loop, and the rest on a call thread."""

    def __init__(self, exchange: Exchange) -> None:
        self._exchange = exchange
        self._length: int | None = None

    async def answer(self, app: WSGIApplication, address: Address, threads: Threads) -> None:
        exchange = self._exchange
        body: io.BufferedIOBase = io.BytesIO()
        if exchange.more_body:
            body = io.BufferedReader(RequestBody(await exchange.read_chunk(), self._next_chunk))
        environ = build_environ(exchange.scope, address, body)
        rest = await threads.run(lambda: self._run(app, environ))
        await exchange.write(rest, more=False)

    def _run(self, app: WSGIApplication, environ: WSGIEnvironment) -> bytes:
        """Call the application, and return the part of its reply that is still to be sent."""
        exchange = self._exchange
        if exchange.caller_left():
            return b""
        exchange.running = True
        try:
            with on_behalf_of(exchange):
                chunks = app(environ, self._start_response)
                try:
                    return self._stream(chunks)
                finally:
                    if hasattr(chunks, "close"):
                        chunks.close()
        except (SystemExit, KeyboardInterrupt, StopIteration, asyncio.CancelledError) as error:
            # A future cannot carry these, or they would stop the event loop.
            raise RuntimeError(f"the function raised {type(error).__name__}") from error
        finally:
            exchange.running = False

    def _stream(self, chunks: Iterable[bytes]) -> bytes:
        exchange = self._exchange
        if self._length is not None or exchange.status in WITHOUT_BODY:
            rest = iter(chunks)
            first = next(rest, b"")
            if not exchange.started and len(first) == (self._length or 0):
                return first
            chunks = chain([first], rest)
        # A task may feed the body, and other calls need the loop while a slow caller reads.
        with main_loop.kept_running():
            for chunk in chunks:
                if exchange.scope["method"] == "HEAD":
                    break
                self._write_chunk(chunk)
                if exchange.caller_left():
                    break
        return b""

    def _start_response(
        self, status: str, headers: list[tuple[str, str]], exc_info: Any = None
    ) -> Callable[[bytes], None]:
        if exc_info and self._exchange.started:
            raise exc_info[1]
        self._exchange.status = int(status[:3])
        self._exchange.headers = [encode_header(name, value) for name, value in headers]
        lengths = [int(value) for name, value in headers if name.lower() == "content-length"]
        self._length = lengths[0] if lengths else None
        return self._write_chunk

    def _write_chunk(self, chunk: bytes) -> None:
        self._wait(self._exchange.write(chunk, more=True))

    def _next_chunk(self) -> bytes:
        exchange = self._exchange
        chunk: bytes = self._wait(exchange.read_chunk()) if exchange.more_body else b""
        if exchange.cut_short:
            raise _disconnected()
        return chunk

    def _wait(self, work: Coroutine[Any, Any, Any]) -> Any:
        return run_coroutine_threadsafe(work, self._exchange.loop).result()


def _disconnected() -> Exception:
    """Flask expects an error of the function's own Werkzeug, and other frameworks an OSError."""
    werkzeug = getattr(sys.modules.get("werkzeug.exceptions"), "ClientDisconnected", None)
    bases = (werkzeug, ConnectionResetError) if werkzeug else (ConnectionResetError,)
    error: Exception = type("ClientDisconnected", bases, {})()
    return error


@lru_cache(maxsize=128)
def encode_header(name: str, value: str) -> tuple[bytes, bytes]:
    """WSGI gives each byte of a header as one character of Latin-1."""
    try:
        # Django starts the value of Set-Cookie with a space.
        return check_header(name.encode("latin-1"), value.strip(" ").encode("latin-1"))
    except UnicodeEncodeError as error:
        raise ValueError(f"the header {name} is not Latin-1; percent-encode its text") from error


def check_header(name: bytes, value: bytes) -> tuple[bytes, bytes]:
    """uvicorn checks too, but only once it is too late to answer 500."""
    if HEADER_RE.search(name) or HEADER_VALUE_RE.search(value):
        raise ValueError(f"the header {name!r} holds a character that HTTP does not allow")
    return name, value
