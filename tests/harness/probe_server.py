"""Serves the function whose source is its argument, with no Fissile runtime."""

import os
import signal
import socket
import sys

from flask import Flask

function = {}
exec(sys.argv[1], function)
app = Flask(__name__)
app.before_request(function["main"])
# Like many servers, it drops its calls when told to stop.
signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
# The server looks up its own name before it listens, which takes long where DNS has no way out.
socket.getfqdn = lambda name="": name
app.run("::" if socket.has_dualstack_ipv6() else "0.0.0.0", 8080)
