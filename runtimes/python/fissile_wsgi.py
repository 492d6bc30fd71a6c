"""Runs a blocking WSGI application under uvicorn, streaming bodies both ways.

The stock bridges cross between threads once per message and do not stop a generator whose caller
has gone. Here a small call crosses once each way, and its reply leaves in one write.
"""

import asyncio
import io
import os
from asyncio import run_coroutine_threadsafe
from collections.abc import Callable, Coroutine, Iterable
from contextlib import nullcontext
from json import dumps
from typing import Any
from wsgiref.types import WSGIApplication, WSGIEnvironment

from fissile_admission import max_calls
from fissile_background import on_behalf_of
from fissile_environ import build_environ
from fissile_http import Connection, Receive, Scope, Send
from fissile_log import log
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


class Exchange:
    """One request and its reply. Coroutines run on the event loop, the rest on a call thread."""

    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._scope = scope
        self._receive = receive
        self._send = send
        self.request_headers: dict[bytes, bytes] = dict(scope["headers"])
        self._connection: Connection = scope["state"]["connection"]
        self._transport = self._connection.corked
        self._running = False
        self._loop = asyncio.get_running_loop()
        self._more_body = True
        self._cut_short = False
        self._status = 500
        self._headers: list[tuple[bytes, bytes]] = []
        self._length: int | None = None
        self._started = False

    @property
    def abandoned(self) -> bool:
        return self._running and self._caller_left()

    def _caller_left(self) -> bool:
        return self._connection.caller_left.done() or self._transport.is_closing()

    async def read_body(self) -> bytes:
        body = b""
        while chunk := await self._read_chunk():
            body += chunk
        return body

    async def send_text(
        self,
        status: int,
        text: str,
        headers: Iterable[tuple[bytes, bytes]] = (),
        content_type: bytes = b"text/plain; charset=utf-8",
    ) -> None:
        body = text.encode(errors="backslashreplace")
        self._status = status
        self._headers = [
            (b"content-type", content_type),
            (b"content-length", b"%d" % len(body)),
            *headers,
        ]
        await self._write(body, more=False)

    async def send_json(self, status: int, value: object) -> None:
        await self.send_text(status, dumps(value), content_type=b"application/json")

    async def serve(self, app: WSGIApplication, threads: Threads) -> None:
        turn = threads.turns.join(max_calls(self.request_headers))
        self._connection.begin_call()
        try:
            if not turn.done():
                self._connection.read_ahead(True)
                either = [turn, self._connection.caller_left]
                await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
                self._connection.read_ahead(False)
            if not self._caller_left():
                await self._answer(app, threads)
        finally:
            threads.turns.leave(turn)
            self._connection.end_call()

    async def _answer(self, app: WSGIApplication, threads: Threads) -> None:
        body = io.BufferedReader(RequestBody(await self._read_chunk(), self._next_chunk))
        environ = build_environ(self._scope, body)
        try:
            rest = await threads.run(lambda: self._run(app, environ))
            await self._write(rest, more=False)
        except Exception as error:
            request_id = environ.get("HTTP_X_FISSION_REQUEST_ID", "-")
            log.exception("the function failed (request %s)", request_id)
            if isinstance(error, MemoryError):
                os._exit(1)
            if self._started:
                # Closing without the last chunk tells the caller that the reply is incomplete.
                self._transport.close()
            else:
                await self.send_text(500, "Internal server error")

    async def _read_chunk(self) -> bytes:
        chunk = b""
        while self._more_body and not chunk:
            message = await self._receive()
            self._cut_short = message["type"] == "http.disconnect"
            self._more_body = message.get("more_body", False)
            chunk = message.get("body", b"")
        return chunk

    async def _write(self, body: bytes, *, more: bool) -> None:
        if self._caller_left():
            return
        if more:
            self._connection.read_ahead(True)
        self._transport.cork()
        try:
            if not self._started:
                self._started = True
                start = {"status": self._status, "headers": self._headers}
                await self._send({"type": "http.response.start", **start})
            await self._send({"type": "http.response.body", "body": body, "more_body": more})
        finally:
            self._transport.uncork()

    def _run(self, app: WSGIApplication, environ: WSGIEnvironment) -> bytes:
        """Call the application, and return the part of its reply that is still to be sent."""
        if self._caller_left():
            return b""
        self._running = True
        try:
            with on_behalf_of(self):
                chunks = app(environ, self._start_response)
                try:
                    streamed = self._length is None and self._status not in WITHOUT_BODY
                    with main_loop.kept_running() if streamed else nullcontext():
                        return self._stream(chunks)
                finally:
                    if hasattr(chunks, "close"):
                        chunks.close()
        except (SystemExit, KeyboardInterrupt, StopIteration, asyncio.CancelledError) as error:
            # A future cannot carry these, or they would stop the event loop.
            raise RuntimeError(f"the function raised {type(error).__name__}") from error
        finally:
            self._running = False

    def _stream(self, chunks: Iterable[bytes]) -> bytes:
        for chunk in chunks:
            if not self._started and len(chunk) == self._length:
                return chunk
            self._write_chunk(chunk)
            if self._caller_left():
                break
        return b""

    def _start_response(
        self, status: str, headers: list[tuple[str, str]], _exc_info: object = None
    ) -> Callable[[bytes], None]:
        self._status = int(status[:3])
        self._headers = [encode_header(name, value) for name, value in headers]
        lengths = (int(value) for name, value in headers if name.lower() == "content-length")
        self._length = next(lengths, None)
        return self._write_chunk

    def _write_chunk(self, chunk: bytes) -> None:
        self._wait(self._write(chunk, more=True))

    def _next_chunk(self) -> bytes:
        chunk: bytes = self._wait(self._read_chunk()) if self._more_body else b""
        if self._cut_short:
            # Only now is it known whose Werkzeug the function uses.
            from werkzeug.exceptions import ClientDisconnected

            raise ClientDisconnected
        return chunk

    def _wait(self, work: Coroutine[Any, Any, Any]) -> Any:
        return run_coroutine_threadsafe(work, self._loop).result()


def encode_header(name: str, value: str) -> tuple[bytes, bytes]:
    """WSGI gives each byte of a header as one character of Latin-1."""
    try:
        return name.encode("latin-1"), value.encode("latin-1")
    except UnicodeEncodeError as error:
        raise ValueError(f"the header {name} is not Latin-1; percent-encode its text") from error
