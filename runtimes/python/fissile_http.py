"""How the runtime uses uvicorn: its settings, and a hold on each connection."""

import asyncio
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
    """Shows each request its transport: ASGI has no way to ask whether the caller has gone."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        corked = CorkedTransport(transport)
        super().connection_made(cast(asyncio.Transport, corked))
        self.app_state = {"transport": corked}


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
