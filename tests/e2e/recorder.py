"""Notes each call, and gives the notes at /log."""

from flask import request

calls = []
mended = []


def main():
    if request.path == "/log":
        return calls
    if request.path == "/mend":
        mended.append(True)
        return "mended"
    body = request.get_json(silent=True) or {}
    headers = {name.lower(): value for name, value in request.headers}
    calls.append({"method": request.method, "target": request.full_path, "body": body, **headers})
    return "", 500 if body.get("data", {}).get("value") == "poison" and not mended else 200
