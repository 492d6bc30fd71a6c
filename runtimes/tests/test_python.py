"""The Python runtime's entry points and handler API."""

import hmac

import pytest
import yaml

from harness import RUNTIMES, TIMEOUT

SOURCE = "def main(): return 'main'\ndef other(): return 'other'\n"


@pytest.fixture
def language():
    return "python"


@pytest.mark.parametrize(
    ("code", "entry_point", "expected"),
    [
        (SOURCE, "other", "other"),
        (SOURCE, "ignored.other", "other"),
        ({"main.py": SOURCE}, "", "main"),
        ({"main.py": SOURCE}, "other", "other"),
        ({"a/b.py": "from server import other", "server.py": SOURCE}, "a.b.other", "other"),
        ("async def main(): return 'async'", "", "async"),
    ],
)
def test_the_entry_point_picks_the_handler(generic, code, entry_point, expected):
    assert generic.specialize(code, entry_point).status == 200
    assert generic.call("/").text == expected


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("x = 1\ndef main(:\n", "SyntaxError: invalid syntax (line 2)"),
        ("\nimport absent", "ModuleNotFoundError: No module named 'absent' (line 2)"),
        ("raise SystemExit(2)", "SystemExit: 2 (line 1)"),
        ("main = 1", "AttributeError: the code defines no function 'main'; check functionName"),
        ({"main.py": "import a", "a.py": "{}[1]"}, "KeyError: 1 (a.py, line 1)"),
    ],
)
def test_a_failed_load_names_its_cause(generic, code, cause):
    reply = generic.specialize(code)
    assert (reply.status, reply.text) == (500, cause)
    assert "Traceback" in generic.log


def test_the_top_level_may_do_what_a_script_does(generic):
    code = """
import asyncio, multiprocessing, signal, threading
signal.signal(signal.SIGUSR1, signal.SIG_IGN)
asyncio.run(asyncio.sleep(0))
threading.Thread(target=threading.Event().wait).start()
child = multiprocessing.get_context("fork").Process(target=signal.raise_signal, args=[15])
child.start()
child.join()
def main(): return str(child.exitcode)
"""
    assert generic.specialize(code).status == 200
    assert generic.call("/").text == "-15"
    generic.process.terminate()
    assert generic.process.wait(5) == 0


def test_flask_helpers_work(generic):
    code = """
import io, sys
from flask import abort, current_app, redirect, request, send_file, stream_with_context
def main():
    current_app.logger.info("logged")
    return {
        "/abort": lambda: abort(418),
        "/redirect": lambda: redirect("/there"),
        "/file": lambda: send_file(io.BytesIO(b"x" * 100_000), "image/png"),
        "/form": lambda: request.form["a"],
        "/context": lambda: stream_with_context(request.path for _ in "12"),
        "/name": lambda: request.headers.get("X-Fission-Function-Name", "absent"),
        "/empty": lambda: ("", 204),
        "/none": lambda: None,
        "/exit": sys.exit,
    }[request.path]()
"""
    generic.specialize(code)
    assert generic.call("/exit").status == 500
    assert generic.call("/none").status == 500
    assert generic.call("/empty").status == 204
    assert generic.call("/abort").status == 418
    assert generic.call("/redirect").headers["Location"] == "/there"
    assert generic.call("/file").body == b"x" * 100_000
    assert generic.post("/form", "a=b+c", "application/x-www-form-urlencoded").text == "b c"
    assert generic.call("/context").text == "/context/context"
    assert generic.call("/name", headers={"X_Fission_Function_Name": "forged"}).text == "absent"
    assert "logged" in generic.log


def test_running_out_of_memory_ends_the_process(generic):
    generic.specialize("def main(): return bytes(1 << 60)")
    with pytest.raises(ConnectionError):
        generic.call("/")
    assert generic.process.wait(TIMEOUT) == 1


def test_the_webhook_sample_accepts_only_a_signed_body(generic, tmp_path):
    manifest = (RUNTIMES.parent / "config/samples/webhook.yaml").read_text()
    secret, function, _trigger = yaml.safe_load_all(manifest)
    key = secret["stringData"]["key"].encode()
    (tmp_path / "team/webhook").mkdir(parents=True)
    (tmp_path / "team/webhook/key").write_bytes(key)
    generic.specialize(function["spec"]["code"].replace("/secrets", str(tmp_path)))

    def status(body, signature):
        headers = {"X-Fission-Function-Namespace": "team"}
        if signature:
            headers["X-Hub-Signature-256"] = signature
        return generic.post("/", body, "application/x-www-form-urlencoded", **headers).status

    signature = "sha256=" + hmac.new(key, b"a=%41", "sha256").hexdigest()
    assert status(b"a=%41", signature) == 200
    assert status(b"a=A", signature) == 401
    assert status(b"a=%41", "sha256=é") == 401
    assert status(b"a=%41", None) == 401
