"""How the runtime uses uvicorn: its settings, a hold on each connection, and draining."""

import asyncio
import socket
from collections.abc import Callable, Coroutine
from typing import Any, Protocol, cast

import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol
from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol

Scope = dict[str, Any]
Message = dict[str, Any]
Receive = Callable[[], Coroutine[Any, Any, Message]]
Send = Callable[[Message], Coroutine[Any, Any, None]]

BACKLOG = 4096
# Longer than any router keeps an idle connection, so that the router closes first.
KEEP_ALIVE_SECONDS = 620
# The end of a connection is seen only once all that came before it has been read.
READ_AHEAD_BYTES = 8 << 20
DRAIN_POLL_SECONDS = 0.02
PING_SECONDS = 30
PONG_SECONDS = 60
GOING_AWAY = 1001
# For a WebSocket's handler to clean up after the runtime has closed its socket.
CLOSING_SECONDS = 2


class Application(Protocol):
    @property
    def takes_websockets(self) -> bool:
        """If not, a request to upgrade is served as any other."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None: ...


class CorkedTransport:
    """A transport that can join writes: uvicorn sends a reply's head and body apart."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport = transport
        self._held: list[bytes] | None = None
        self.is_closing = transport.is_closing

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

    def _should_upgrade_to_ws(self) -> bool:
        return cast(Application, self.config.app).takes_websockets

    def _unsupported_upgrade_warning(self) -> None:
        """uvicorn's would advise installing a library."""

    def has_whole_request(self) -> bool:
        return not self.cycle.more_body

    def has_no_body(self) -> bool:
        """False if a later request has arrived too, whose cycle this would be."""
        return not (self.cycle.more_body or self.cycle.body or self.pipeline)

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


class WebSocket(WebSocketsSansIOProtocol):
    def shutdown(self) -> None:
        """Close with 1001, as the Node runtime does, where uvicorn sends 1012."""
        if self.handshake_complete and self.initial_response is None and not self.close_sent:
            if not self.transport.is_closing():
                self.conn.send_close(GOING_AWAY)
                self.transport.write(b"".join(self.conn.data_to_send()))
            self.queue.put_nowait({"type": "websocket.disconnect", "code": GOING_AWAY})
            # From here on the app's `send` reports a disconnect, not a misuse.
            self.close_sent = self.disconnected = True
        super().shutdown()

    def on_task_complete(self, task: asyncio.Task[None]) -> None:
        super().on_task_complete(task)
        _open_websockets.discard(self)

    def handle_connect(self, event: Any) -> None:
        super().handle_connect(event)
        if not self.close_sent:
            _open_websockets.add(self)


# Those whose handlers have not ended.
_open_websockets: set[WebSocket] = set()


class Server(uvicorn.Server):
    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Finish the calls whose callers still wait. uvicorn would wait for every handler."""
        for server in self.servers:
            server.close()
        loop = asyncio.get_running_loop()
        closing_ends = loop.time() + CLOSING_SECONDS
        while True:
            connections = (x for x in self.server_state.connections if isinstance(x, Connection))
            waiting = [each for each in connections if not each.caller_left.done()]
            for connection in waiting:
                connection.shutdown()
            for websocket in list(_open_websockets):
                if not websocket.transport.is_closing():
                    websocket.shutdown()
            if not waiting and (not _open_websockets or loop.time() > closing_ends):
                return
            await asyncio.sleep(DRAIN_POLL_SECONDS)


def server_config(app: Application) -> uvicorn.Config:
    config = uvicorn.Config(
        app,
        interface="asgi3",
        http=Connection,
        ws=WebSocket,
        ws_ping_interval=PING_SECONDS,
        ws_ping_timeout=PONG_SECONDS,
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
