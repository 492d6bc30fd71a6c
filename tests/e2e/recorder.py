"""Notes each call, and gives the notes at /log."""

from flask import request

calls = []


def main():
    if request.path == "/log":
        return calls
    body = request.get_json(silent=True) or {}
    headers = {name.lower(): value for name, value in request.headers}
    calls.append({"method": request.method, "target": request.full_path, "body": body, **headers})
    return "", 500 if body.get("data", {}).get("value") == "poison" else 200
