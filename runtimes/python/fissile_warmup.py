"""Rehearses a cold start on a throwaway runtime, so that the real one finds nothing to import."""

import asyncio
import hashlib
import json
import os

from uvicorn.server import ServerState

from fissile_http import Connection, server_config
from fissile_runtime import Runtime

FUNCTION = os.path.join(os.path.dirname(__file__), "fissile_warmup_function.py")
TOKEN = "warm"
HEADERS = (
    "Host: localhost\r\nConnection: close\r\nContent-Type: application/json\r\n"
    f"X-Fissile-Call-Token-Sha256: {hashlib.sha256(TOKEN.encode()).hexdigest()}\r\n"
    f"X-Fissile-Call-Token: {TOKEN}\r\nX-Fissile-Max-Calls: 1\r\nX-Fission-Prefix: /warm\r\n"
)


async def warm_up(runtime: Runtime) -> None:
    config = server_config(runtime)
    server = await asyncio.get_running_loop().create_server(
        lambda: Connection(config, ServerState(), {}), "127.0.0.1", 0
    )
    port = server.sockets[0].getsockname()[1]
    await _call(port, "POST /v2/specialize", json.dumps({"filepath": FUNCTION}))
    await _call(port, "GET /", "")
    await _call(port, "POST /?warm=up", "{}")
    server.close()


async def _call(port: int, target: str, body: str) -> None:
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    request = f"{target} HTTP/1.1\r\n{HEADERS}Content-Length: {len(body)}\r\n\r\n{body}"
    writer.write(request.encode())
    reply = await reader.read()
    writer.close()
    if not reply.startswith(b"HTTP/1.1 200"):
        raise RuntimeError(f"warm-up call {target} was answered: {reply!r}")
