"""An admission webhook for pods. Usage: HOST PORT CERTIFICATE_AND_KEY orphan|delay

It marks a dry run, and orphans or delays the first real pod.
"""

import base64
import json
import ssl
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

host, port, pem, fault = sys.argv[1:]
faults = [fault]


def changes(request):
    if request["dryRun"]:
        return [{"op": "add", "path": "/metadata/labels", "value": {"admitted": "yes"}}]
    fault = faults.pop() if faults else None
    if fault == "orphan":
        return [
            {"op": "remove", "path": f"/metadata/{key}"} for key in ("labels", "ownerReferences")
        ]
    if fault == "delay":
        time.sleep(14)
    return []


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        review = json.loads(self.rfile.read(int(self.headers["content-length"])))
        request = review.pop("request")
        review["response"] = {
            "uid": request["uid"],
            "allowed": True,
            "patchType": "JSONPatch",
            "patch": base64.b64encode(json.dumps(changes(request)).encode()).decode(),
        }
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(review).encode())


tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
tls.load_cert_chain(pem)
server = ThreadingHTTPServer((host, int(port)), Handler)
server.socket = tls.wrap_socket(server.socket, server_side=True)
server.serve_forever()
