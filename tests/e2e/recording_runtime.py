"""A runtime that loads nothing, and answers each call with how it was specialized."""

import hashlib
import json
import socket
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer

seen = {}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with open(request["filepath"], "rb") as file:
            seen.update(
                path=self.path, request=request, sha256=hashlib.sha256(file.read()).hexdigest()
            )
        self.do_GET()

    def do_GET(self):
        body = json.dumps(seen).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


class Server(ThreadingTCPServer):
    address_family = socket.AF_INET6 if socket.has_dualstack_ipv6() else socket.AF_INET


Server(("", 8888), Handler).serve_forever()
