"""One HTTP request and its reply, as the server's event loop sees them."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from json import dumps

from fissile_admission import Turns, max_calls
from fissile_http import Connection, Message, Receive, Scope, Send
from fissile_lines import end_lines
from fissile_location import under_prefix
from fissile_log import log_failure

REQUEST_ID = b"x-fission-request-id"

HeaderList = list[tuple[bytes, bytes]]


class Exchange:
    """Its coroutines run on the server's loop. Any thread may read its attributes."""

    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self.scope = scope
        self.receive = receive
        self._send = send
        self.request_headers: dict[bytes, bytes] = dict(scope["headers"])
        self.request_id = self.request_headers.get(REQUEST_ID, b"")
        self.connection: Connection = scope["state"]["connection"]
        self._transport = self.connection.corked
        self.loop = self.connection.loop
        # Whether the function is at work on the reply.
        self.running = False
        self.more_body = not self.connection.has_no_body()
        self.cut_short = False
        self.status = 500
        self.headers: HeaderList = []
        self.started = False
        # Whether the function was told the route's prefix. None leaves its redirects as they are.
        self._knows_prefix: bool | None = None

    @property
    def abandoned(self) -> bool:
        return self.running and self.caller_left()

    def caller_left(self) -> bool:
        return self.connection.caller_left.done() or self._transport.is_closing()

    def prefix_redirects(self, *, knows_prefix: bool) -> None:
        self._knows_prefix = knows_prefix

    async def serve(self, turns: Turns, answer: Callable[[], Awaitable[None]]) -> None:
        """Wait for a turn, and keep it and the connection until `answer` has ended."""
        turn = turns.join(max_calls(self.request_headers))
        self.connection.begin_call()
        try:
            if turn and not turn.done():
                self.connection.read_ahead(True)
                either = [turn, self.connection.caller_left]
                await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
                self.connection.read_ahead(False)
            if not self.caller_left():
                await answer()
        except Exception as error:
            log_failure(self, error)
            await self.send_failure()
        finally:
            end_lines(self)
            turns.leave(turn)
            self.connection.end_call()

    async def read_chunk(self) -> bytes:
        """The next part of the request's body, or nothing at its end."""
        chunk = b""
        while self.more_body and not chunk:
            message = await self.receive()
            self.cut_short = message["type"] == "http.disconnect"
            self.more_body = message.get("more_body", False)
            chunk = message.get("body", b"")
        return chunk

    async def read_body(self) -> bytes:
        body = b""
        while chunk := await self.read_chunk():
            body += chunk
        return body

    async def write(self, body: bytes, *, more: bool) -> None:
        """Send a part of the reply, after `status` and `headers` if it is the first."""
        if self.caller_left():
            return
        if more:
            self.connection.read_ahead(True)
        self._transport.cork()
        try:
            if not self.started:
                self.started = True
                start: Message = {"status": self.status, "headers": self._reply_headers()}
                await self._send({"type": "http.response.start", **start})
            await self._send({"type": "http.response.body", "body": body, "more_body": more})
        finally:
            self._transport.uncork()

    def _reply_headers(self) -> HeaderList:
        if self._knows_prefix is None:
            return self.headers
        headers = []
        for name, value in self.headers:
            if name.lower() == b"location":
                headers.append(
                    (name, under_prefix(value, self.scope, knows_prefix=self._knows_prefix))
                )
            else:
                headers.append((name, value))
        return headers

    async def send_text(
        self,
        status: int,
        text: str,
        headers: Iterable[tuple[bytes, bytes]] = (),
        content_type: bytes = b"text/plain; charset=utf-8",
    ) -> None:
        body = text.encode(errors="backslashreplace")
        self.status = status
        self.headers = [
            (b"content-type", content_type),
            (b"content-length", b"%d" % len(body)),
            *headers,
        ]
        await self.write(body, more=False)

    async def send_json(self, status: int, value: object) -> None:
        await self.send_text(status, dumps(value), content_type=b"application/json")

    async def send_failure(self) -> None:
        if self.started:
            # Closing without the last chunk tells the caller that the reply is incomplete.
            self._transport.close()
        else:
            await self.send_text(500, "Internal server error")
