"""How the runtime uses uvicorn: its settings, a hold on each connection, and draining."""

import asyncio
import socket
from collections.abc import Awaitable, Callable
from typing import Any, cast

import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

Scope = dict[str, Any]
Receive = Callable[[], Awaitable[dict[str, Any]]]
Send = Callable[[dict[str, Any]], Awaitable[None]]

BACKLOG = 4096
# Longer than any router keeps an idle connection, so that the router closes first.
KEEP_ALIVE_SECONDS = 620
# The end of a connection is seen only once all that came before it has been read.
READ_AHEAD_BYTES = 8 << 20
DRAIN_POLL_SECONDS = 0.02


class CorkedTransport:
    """A transport that can join writes: uvicorn sends a reply's head and body apart."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport = transport
        self._held: list[bytes] | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def cork(self) -> None:
        self._held = []

    def uncork(self) -> None:
        held, self._held = self._held, None
        if held and not self._transport.is_closing():
            self._transport.writelines(held)

    def write(self, data: bytes) -> None:
        if self._held is None:
            self._transport.write(data)
        else:
            self._held.append(data)

    def writelines(self, pieces: list[bytes]) -> None:
        for piece in pieces:
            self.write(piece)

    def close(self) -> None:
        self.uncork()
        self._transport.close()


class Connection(HttpToolsProtocol):
    """Tells each request whether its caller has left, for which ASGI has no way.

    A router says so by closing its half. It holds the call's slot until this side closes too.
    """

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self.corked = CorkedTransport(transport)
        super().connection_made(cast(asyncio.Transport, self.corked))
        self.app_state = {"connection": self}
        self.caller_left: asyncio.Future[None] = self.loop.create_future()
        self._in_call = False
        self._reading_ahead = False

    def begin_call(self) -> None:
        self._in_call = True

    def end_call(self) -> None:
        self._in_call = False
        if self.caller_left.done():
            self.transport.abort()

    def read_ahead(self, wanted: bool) -> None:
        """Take in more of a body than the handler has asked for, to notice if the caller leaves."""
        self._reading_ahead = wanted
        self._keep_reading()

    def on_body(self, body: bytes) -> None:
        super().on_body(body)
        self._keep_reading()

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._reading_ahead = False

    def eof_received(self) -> bool:  # type: ignore[override]
        if not self._in_call:
            return False
        self._note_departure()
        # Wakes a handler that is waiting to read or to write.
        self.cycle.disconnected = True
        self.cycle.message_event.set()
        self.flow.resume_writing()
        return True

    def connection_lost(self, exc: Exception | None) -> None:
        self._note_departure()
        super().connection_lost(exc)

    def _note_departure(self) -> None:
        if not self.caller_left.done():
            self.caller_left.set_result(None)

    def _keep_reading(self) -> None:
        if self._reading_ahead and len(self.cycle.body) < READ_AHEAD_BYTES:
            self.flow.resume_reading()


class Server(uvicorn.Server):
    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Finish the calls whose callers still wait. uvicorn would wait for every handler."""
        for server in self.servers:
            server.close()
        connections = cast(set[Connection], self.server_state.connections)
        while waiting := [each for each in connections if not each.caller_left.done()]:
            for connection in waiting:
                connection.shutdown()
            await asyncio.sleep(DRAIN_POLL_SECONDS)


def server_config(app: Callable[[Scope, Receive, Send], Awaitable[None]]) -> uvicorn.Config:
    config = uvicorn.Config(
        app,
        interface="asgi3",
        http=Connection,
        ws="none",
        lifespan="off",
        backlog=BACKLOG,
        timeout_keep_alive=KEEP_ALIVE_SECONDS,
        # X-Forwarded-For must not stand in for the peer's address, which guards specialize.
        proxy_headers=False,
        server_header=False,
        date_header=False,
        access_log=False,
        log_config=None,
        log_level="warning",
    )
    config.load()
    return config
