"""Notes each call, answers with its body, and gives the notes at /log.

The query sets `seconds` and `status`. A workflow's state does so by its name.
"""

import time

from flask import request

STATES = {"slow": {"seconds": "3"}, "flaky": {"status": "503"}, "refused": {"status": "400"}}
calls = []
mended = []


def main():
    if request.path == "/log":
        return calls
    if request.path == "/mend":
        mended.append(True)
        return "mended"
    headers = {name.lower(): value for name, value in request.headers}
    body = request.get_data()
    seen = {"method": request.method, "target": request.full_path, "body": body.decode("latin-1")}
    calls.append({**seen, "at": time.time(), **headers})
    orders = STATES.get(headers.get("x-fission-workflow-state"), request.args)
    time.sleep(float(orders.get("seconds", 0)))
    return body, 200 if mended else int(orders.get("status", 200))
