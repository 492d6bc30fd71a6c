"""Answers each message with its own body, unless the body asks for something else."""

import os
import threading
import time
from collections import Counter

from flask import request

tries = Counter()
lock = threading.Lock()
busy = {"now": 0, "most": 0}


def main():
    body = request.get_data(as_text=True, cache=False) if request.method == "POST" else ""
    if request.method == "GET":
        return {"tries": tries, "most": busy["most"]}
    if body == "headers":
        return {name.lower(): value for name, value in request.headers}
    if body == "crash":
        os._exit(1)
    if body == "large":
        return "x" * (2 << 20)
    if body == "huge":
        return "x" * (9 << 20)
    if body == "long":
        tries[body] += 1
        time.sleep(7)
    if body in ("poison", "flaky"):
        tries[body] += 1
        if body == "poison" or tries[body] < 3:
            return "no", 500
    if body.startswith("slow"):
        with lock:
            busy["now"] += 1
            busy["most"] = max(busy.values())
        time.sleep(0.3)
        with lock:
            busy["now"] -= 1
    return body
