"""Takes more memory or disk than a function has by default, but not all of the node's."""

import os
import socket
import tempfile

from flask import request

PIECE = 16 << 20


def main() -> str:
    if request.path == "/memory":
        held = [b"x" * PIECE for _ in range((3 << 30) // PIECE)]
        return str(len(held))
    if request.path == "/disk":
        # The local cluster keeps a container's own files, /tmp included, in memory.
        descriptor, _ = tempfile.mkstemp(dir="/userfunc")
        os.posix_fallocate(descriptor, 0, 5 << 30)
    return socket.gethostname()
