"""Tells the collector of each execution, and answers with its mark and the time."""

import json
import os
import socket
import time
import uuid

from flask import request

collector = socket.create_connection(os.environ["COLLECTOR"].rsplit(":", 1))


def main():
    headers = request.headers
    mark = f"mark-{uuid.uuid4()}"
    told = {
        "work": f"{request.json}{headers.get('X-Fission-Workflow-State', '')}",
        "key": headers.get("Idempotency-Key") or headers["X-Fission-Invocation-Id"],
        "began": time.time(),
        "mark": mark,
    }
    collector.sendall(f"{json.dumps(told)}\n".encode())
    time.sleep(0.02)
    return f"{mark} {time.time()}"
