"""The function that the warm-up loads and calls."""

from flask import request


def main() -> object:
    if request.method == "GET":
        return "warm"
    return {"query": request.args, "body": request.get_json()}
