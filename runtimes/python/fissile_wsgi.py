"""Runs a blocking WSGI application under uvicorn, streaming bodies both ways.

The stock bridges cross between threads once per message and do not stop a generator whose caller
has gone. Here a small call crosses once each way, and its reply leaves in one write.
"""

import asyncio
import io
import os
import sys
from collections.abc import Callable, Coroutine, Iterable
from concurrent.futures import Executor
from typing import Any
from urllib.parse import unquote_to_bytes
from wsgiref.types import WSGIApplication, WSGIEnvironment

from werkzeug.exceptions import ClientDisconnected

from fissile_app import log
from fissile_http import CorkedTransport, Receive, Scope, Send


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
    """One request and its reply. Coroutines run on the event loop, the rest on a pool thread."""

    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._scope = scope
        self._receive = receive
        self._send = send
        self._transport: CorkedTransport = scope["state"]["transport"]
        self._loop = asyncio.get_running_loop()
        self._more_body = True
        self._cut_short = False
        self._status = 500
        self._headers: list[tuple[bytes, bytes]] = []
        self._length: int | None = None
        self._started = False

    async def read_body(self) -> bytes:
        body = b""
        while chunk := await self._read_chunk():
            body += chunk
        return body

    async def send_text(
        self, status: int, text: str, headers: Iterable[tuple[bytes, bytes]] = ()
    ) -> None:
        body = text.encode(errors="replace")
        self._status = status
        self._headers = [
            (b"content-type", b"text/plain; charset=utf-8"),
            (b"content-length", b"%d" % len(body)),
            *headers,
        ]
        await self._write(body, more=False)

    async def serve(self, app: WSGIApplication, pool: Executor) -> None:
        body = io.BufferedReader(RequestBody(await self._read_chunk(), self._next_chunk))
        environ = build_environ(self._scope, body)
        try:
            rest = await self._loop.run_in_executor(pool, self._run, app, environ)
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
        if self._transport.is_closing():
            return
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
        try:
            chunks = app(environ, self._start_response)
            try:
                return self._stream(chunks)
            finally:
                if hasattr(chunks, "close"):
                    chunks.close()
        except (SystemExit, KeyboardInterrupt, StopIteration, asyncio.CancelledError) as error:
            # A future cannot carry these, or they would stop the event loop.
            raise RuntimeError(f"the function raised {type(error).__name__}") from error

    def _stream(self, chunks: Iterable[bytes]) -> bytes:
        for chunk in chunks:
            if not self._started and len(chunk) == self._length:
                return chunk
            self._write_chunk(chunk)
            if self._transport.is_closing():
                break
        return b""

    def _start_response(
        self, status: str, headers: list[tuple[str, str]], _exc_info: object = None
    ) -> Callable[[bytes], None]:
        self._status = int(status[:3])
        self._headers = [(name.encode("latin-1"), encode_value(value)) for name, value in headers]
        lengths = (int(value) for name, value in headers if name.lower() == "content-length")
        self._length = next(lengths, None)
        return self._write_chunk

    def _write_chunk(self, chunk: bytes) -> None:
        self._wait(self._write(chunk, more=True))

    def _next_chunk(self) -> bytes:
        chunk: bytes = self._wait(self._read_chunk()) if self._more_body else b""
        if self._cut_short:
            raise ClientDisconnected
        return chunk

    def _wait(self, work: Coroutine[Any, Any, Any]) -> Any:
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()


def encode_value(value: str) -> bytes:
    """Encode a header value as Latin-1, as WSGI asks, or as UTF-8 where that cannot hold it."""
    try:
        return value.encode("latin-1")
    except UnicodeEncodeError:
        return value.encode()


def build_environ(scope: Scope, body: io.BufferedIOBase) -> WSGIEnvironment:
    server, client = scope["server"] or ("", 0), scope["client"] or ("", 0)
    environ: WSGIEnvironment = {
        "REQUEST_METHOD": scope["method"],
        "SCRIPT_NAME": "",
        "PATH_INFO": unquote_to_bytes(scope["raw_path"]).decode("latin-1"),
        "QUERY_STRING": scope["query_string"].decode("latin-1"),
        "SERVER_NAME": server[0],
        "SERVER_PORT": str(server[1]),
        "SERVER_PROTOCOL": f"HTTP/{scope['http_version']}",
        "REMOTE_ADDR": client[0].removeprefix("::ffff:"),
        "wsgi.version": (1, 0),
        "wsgi.url_scheme": "http",
        "wsgi.input": body,
        "wsgi.input_terminated": True,
        "wsgi.errors": sys.stderr,
        "wsgi.multithread": True,
        "wsgi.multiprocess": False,
        "wsgi.run_once": False,
    }
    for name, raw_value in scope["headers"]:
        # WSGI spells `_` and `-` alike, so X_Fission_Function_Name would pass for the router's
        # header. Only the name of a path parameter, which the router sets, may hold `_`.
        if b"_" in name and not name.startswith(b"x-fission-params-"):
            continue
        key = name.decode("latin-1").upper().replace("-", "_")
        if key not in ("CONTENT_TYPE", "CONTENT_LENGTH"):
            key = f"HTTP_{key}"
        value = raw_value.decode("latin-1")
        separator = "; " if key == "HTTP_COOKIE" else ", "
        environ[key] = environ[key] + separator + value if key in environ else value
    return environ
