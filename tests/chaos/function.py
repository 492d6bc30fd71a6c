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
V1, V2 = "/sys/fs/cgroup/memory/memory.limit_in_bytes", "/sys/fs/cgroup/memory.max"
with open(V1 if os.path.exists(V1) else V2) as limit:
    LOADED = [os.environ.get("OWNER", ""), int(limit.read()) >> 20]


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
    return {**run, "loaded": LOADED}
