"""Does what the request's path names. `probe.js` is its twin."""

import os
import signal
import threading

from flask import Response, request

released = threading.Event()
signal.signal(signal.SIGUSR2, lambda *_: released.set())


def echo():
    headers = [("X-Method", request.method), ("Set-Cookie", "a=1"), ("Set-Cookie", "b=2")]
    return Response(request.get_data(), 201, headers, "application/octet-stream")


def describe():
    return {"query": request.args, "param": request.headers.get("X-Fission-Params-user_id")}


def address():
    return {"url": request.url, "prefix": request.script_root, "path": request.path}


def headers():
    return str(request.environ)


def nothing():
    pass


def note():
    print("note", request.args["name"])
    return ""


def lingering():
    """Goes on for as long as the test wants, whether or not the caller is there."""
    try:
        yield "first\n"
        released.wait()
        yield "second\n"
    finally:
        released.wait()
        print("generator closed")


def hold():
    print("holding")
    released.wait()
    return "released"


def release():
    released.set()
    return ""


def events():
    def generate():
        yield "data: first\n\n"
        released.wait()
        yield "data: second\n\n"

    return Response(generate(), mimetype="text/event-stream", headers={"Connection": "keep-alive"})


def endless():
    try:
        while True:
            yield "more\n"
    finally:
        print("generator closed")


def broken():
    yield "partial"
    fail()


def fail():
    raise ValueError("private detail")


def die():
    os._exit(3)


def main():
    if "address" in request.args:
        return address()
    return globals().get(request.path[1:], echo)()
