"""What the runtimes report of uncaught exceptions, to a socket in the fetcher's place."""

import json
import socket

import pytest

from harness import TIMEOUT, python_frameworks
from node_layers import frameworks

ID = {"X-Fission-Request-Id": "id-1"}
HANDLERS = {
    "python": {
        "main.py": "from lib import look\ndef main():\n    look()\n",
        "lib.py": "def look():\n    raise TypeError('\\ud800 hidden' + '\\x01' * 99999)\n",
    },
    "node": {
        "index.js": "const { look } = require('./lib');\nmodule.exports = async () => look();\n",
        "lib.js": "exports.look = function look() {\n"
        "  throw new TypeError('\\ud800 hidden' + '\\x01'.repeat(99999));\n};\n",
    },
}
APPS = {
    "flask": (
        "python",
        "from flask import Flask\napp = Flask(__name__)\n"
        "@app.get('/')\ndef home():\n    raise TypeError('no')\n",
    ),
    "fastapi": (
        "python",
        "from fastapi import FastAPI\napp = FastAPI()\n"
        "@app.get('/')\ndef home():\n    raise TypeError('no')\n",
    ),
    "express": (
        "node",
        "const app = require('express')();\n"
        "app.get('/refused', () => { throw Object.assign(new Error(), {status: 404}) });\n"
        "app.get('/', function home() { throw new TypeError('no') });\nmodule.exports = app;\n",
    ),
    "fastify": (
        "node",
        "const app = require('fastify')();\n"
        "app.get('/', async function home() { throw new TypeError('no') });\n"
        "module.exports = app;\n",
    ),
}


@pytest.fixture
def fetcher():
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as listener:
        listener.bind(("127.0.0.1", 0))
        listener.settimeout(TIMEOUT)
        yield listener


@pytest.fixture
def env(fetcher):
    return {"FISSILE_FUNCTIONS_URL": f"http://127.0.0.1:{fetcher.getsockname()[1]}"}


def receive(fetcher):
    return json.loads(fetcher.recv(1 << 16))


def test_a_handlers_exception_goes_to_the_fetcher_and_not_to_the_caller(generic, fetcher):
    assert generic.specialize(HANDLERS[generic.language]).status == 200
    reply = generic.call("/", headers=ID)
    assert reply.status == 500
    assert "hidden" not in reply.text
    report = receive(fetcher)
    assert (report["type"], report["requestId"]) == ("TypeError", "id-1")
    assert report["place"] in ("look in lib.py", "look in lib.js")
    # It would raise on a lone surrogate, as the fetcher would.
    assert b"hidden" in report["message"].encode()


@pytest.mark.parametrize(("language", "code"), APPS.values(), ids=APPS)
def test_what_a_framework_answers_itself_is_reported_once(generic, fetcher, code):
    if generic.language == "python":
        loaded = generic.specialize({"main.py": code}, layers=python_frameworks())
    else:
        loaded = generic.specialize({"index.js": code}, layers=frameworks(generic))
    assert loaded.status == 200, loaded.text
    assert generic.call("/refused").status == 404
    for request_id in ("id-1", "id-2"):
        assert generic.call("/", headers={"X-Fission-Request-Id": request_id}).status == 500
        report = receive(fetcher)
        assert (report["type"], report["requestId"]) == ("TypeError", request_id)
        assert report["place"] in ("home in main.py", "home in index.js")
