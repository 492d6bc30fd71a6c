"""A token endpoint for the client `me`, whose secret is `right`. Its tokens are not signed.

Usage: tokens.py ADDRESS PEM-FILE
"""

import base64
import json
import ssl
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs


def part(value):
    return base64.urlsafe_b64encode(json.dumps(value).encode()).decode().rstrip("=")


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        form = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
        now = int(time.time())
        claims = {"sub": "me", "iat": now - 1, "exp": now + 600, "scope": form["scope"][0].split()}
        status, answer = 401, {"error": "invalid_client"}
        if self.headers["Authorization"] == "Basic " + base64.b64encode(b"me:right").decode():
            token = f"{part({'alg': 'none'})}.{part(claims)}."
            status, answer = 200, {"access_token": token, "expires_in": 600}
        body = json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


host, port = sys.argv[1].rsplit(":", 1)
context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain(sys.argv[2])
server = ThreadingHTTPServer((host, int(port)), Handler)
server.socket = context.wrap_socket(server.socket, server_side=True)
server.serve_forever()
