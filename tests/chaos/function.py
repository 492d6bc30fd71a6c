"""Sleeps, and tells the collector of it. NAME, VERSION and COLLECTOR are appended."""

import json
import os
import socket
import threading
import time

from flask import request

POD = socket.gethostname()
lock = threading.Lock()
running = set()


def main():
    call = object()
    with lock:
        running.add(call)
        overlap = len(running)
    run = {"id": request.args["id"], "pod": POD, "overlap": overlap, "at": time.time()}
    run.update(function=NAME, version=VERSION, edit=os.environ.get("EDIT", ""))  # noqa: F821
    try:
        with socket.create_connection(COLLECTOR, 30) as collector:  # noqa: F821
            collector.sendall(json.dumps(run).encode() + b"\n")
            time.sleep(float(request.args["seconds"]))
            collector.sendall(f"{time.time()}\n".encode())
    finally:
        with lock:
            running.remove(call)
    return run
