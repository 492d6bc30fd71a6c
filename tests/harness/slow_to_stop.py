"""Sends one event, then works for `seconds` before it sends the next."""

import json
import socket
import time
from collections.abc import Iterator

from flask import Response, request

running: list[None] = []


def main() -> Response:
    seconds = float(request.args["seconds"])

    def generate() -> Iterator[str]:
        running.append(None)
        try:
            state = {"pod": socket.gethostname(), "running": len(running)}
            yield f"data: {json.dumps(state)}\n\n"
            time.sleep(seconds)
            yield "data: done\n\n"
        finally:
            running.pop()

    return Response(generate(), mimetype="text/event-stream")
