"""Does what the request's path names. Any other path describes the request."""

import os
import socket
import time

from flask import Response, request

POD = socket.gethostname()
VERSION = "first"
sleepers = []


def describe():
    return {
        "pod": POD,
        "version": VERSION,
        "uid": os.getuid(),
        "method": request.method,
        "path": request.path,
        "query": request.query_string.decode(),
        "headers": {name.lower(): value for name, value in request.headers},
    }


def sleep():
    """`sharing` is how many calls were asleep on this pod once this one had joined them."""
    sleepers.append(None)
    sharing = len(sleepers)
    time.sleep(float(request.args["seconds"]))
    sleepers.pop()
    return {"pod": POD, "sharing": sharing}


def burn():
    end = time.thread_time() + float(request.args["seconds"])
    while time.thread_time() < end:
        pass
    return {"pod": POD}


def events():
    count, gap = int(request.args["count"]), float(request.args.get("gap", 1))

    def generate():
        for index in range(count):
            time.sleep(gap if index else 0)
            yield f"data: {POD}\n\n"

    return Response(generate(), mimetype="text/event-stream")


def relay():
    """Sends each piece of the body back as it arrives."""
    body = request.environ["wsgi.input"]
    return Response(iter(lambda: body.read1(65536), b""))


def mirror():
    return Response(request.get_data(), 201, [("Set-Cookie", "a=1"), ("Set-Cookie", "b=2")])


def read():
    with open(request.args["path"], "rb") as file:
        return file.read()


def files():
    found = [
        os.path.join(folder, name)
        for folder, _, names in os.walk(request.args["under"])
        for name in names
    ]
    return sorted(found)


def variables():
    return dict(os.environ)


def fail():
    raise ValueError("private detail")


def hang():
    while True:
        time.sleep(0.1)


def die():
    print("last words")
    os._exit(3)


def allocate():
    return str(len(b"x" * (int(request.args["mebibytes"]) << 20)))


ACTIONS = [sleep, burn, events, relay, mirror, read, files, variables, fail, hang, die, allocate]


def main():
    return next((action for action in ACTIONS if request.path == f"/{action.__name__}"), describe)()
