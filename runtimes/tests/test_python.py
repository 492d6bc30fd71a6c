"""The Python runtime's entry points and handler API."""

import hmac
import importlib.metadata
import importlib.util
from pathlib import Path

import pytest
import yaml

from harness import RUNTIMES, TIMEOUT, wait_until

SOURCE = "def main(): return 'main'\ndef other(): return 'other'\n"

HINT = "check the entry point (functionName, or --entrypoint)"
NOR_AN_APP = "and no 'app', 'application' or 'lambda_handler'"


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
        ("main = 1", f"AttributeError: the code defines no function 'main', {NOR_AN_APP}; {HINT}"),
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


def test_sigterm_is_heard_though_it_does_not_interrupt_the_main_thread(generic):
    generic.specialize("import signal\ndef main(): signal.raise_signal(signal.SIGTERM)")
    assert generic.call("/").status == 204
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
        "/none": lambda: (None, 202),
        "/number": lambda: 1,
        "/exit": sys.exit,
    }[request.path]()
"""
    generic.specialize(code)
    assert generic.call("/exit").status == 500
    assert generic.call("/number").status == 500
    assert generic.call("/none").status == 202
    assert generic.call("/empty").status == 204
    assert generic.call("/abort").status == 418
    assert generic.call("/redirect").headers["Location"] == "/there"
    assert generic.call("/file").body == b"x" * 100_000
    assert generic.post("/form", "a=b+c", "application/x-www-form-urlencoded").text == "b c"
    assert generic.call("/context").text == "/context/context"
    assert generic.call("/name", headers={"X_Fission_Function_Name": "forged"}).text == "absent"
    assert "logged" in generic.log


@pytest.mark.parametrize("setup", ["", "logging.basicConfig(format='own %(message)s')"])
@pytest.mark.parametrize("logger", ["logging", "logging.getLogger(__name__)"])
def test_info_is_logged_once_and_debug_is_not(generic, setup, logger):
    code = f"import logging\n{setup}\ndef main(): {logger}.info('told'); {logger}.debug('noise')"
    generic.specialize(code)
    generic.call("/")
    assert (generic.log.count("told"), generic.log.count("noise")) == (1, 0)
    assert ("own told" in generic.log) == bool(setup)


def test_an_async_handler_that_blocks_or_exits_holds_up_no_other(generic):
    code = """
import sys, threading
from flask import request
released = threading.Event()
async def main():
    print("entered")
    {"/block": released.wait, "/release": released.set, "/exit": sys.exit}[request.path]()
"""
    generic.specialize(code)
    assert generic.call("/exit").status == 500
    blocked = generic.send("/block")
    wait_until(lambda: generic.log.count("entered\n") == 2, "the handler blocks")
    assert generic.call("/release").status == 204
    assert blocked.getresponse().status == 204


def own_copy(name, version):
    """The files of a library that the runtime has, marked, as pip would install that version."""
    folder = Path(importlib.util.find_spec(name).origin).parent
    files = {
        f"{name}/{file.relative_to(folder)}": file.read_bytes() for file in folder.rglob("*.py")
    }
    files[f"{name}/__init__.py"] += b"\nMARK = 'own'\n"
    return {**files, f"{name}-{version}.dist-info/METADATA": ""}


@pytest.mark.parametrize("name", ["flask", "werkzeug", "jinja2", "markupsafe", "click", "uvicorn"])
def test_a_functions_version_of_a_preloaded_library_is_the_one_used(generic, name):
    code = f"""
import flask, werkzeug.exceptions, {name} as library
def main():
    if flask.request.path == "/missing":
        raise werkzeug.exceptions.NotFound
    return flask.render_template_string("{{{{ mark }}}} {{{{ request.path }}}}", mark=library.MARK)
"""
    assert generic.specialize({"main.py": code, **own_copy(name, "0.1")}).status == 200
    assert generic.call("/a").text == "own /a"
    assert generic.call("/missing").status == 404
    generic.process.terminate()
    assert generic.process.wait(TIMEOUT) == 0


def test_the_runtimes_own_version_is_not_imported_again(generic):
    files = own_copy("flask", importlib.metadata.version("flask"))
    generic.specialize(
        {"main.py": "import flask\ndef main(): return [hasattr(flask, 'MARK')]", **files}
    )
    assert generic.call("/").json == [False]


def test_a_library_that_flask_cannot_use_fails_the_load_by_name(generic):
    reply = generic.specialize({"main.py": SOURCE, "werkzeug/__init__.py": ""})
    assert reply.status == 500
    assert "Flask cannot start with the function's own werkzeug" in reply.text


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


def test_a_reply_header_is_latin_1_or_the_call_fails(generic):
    code = "import flask\ndef main(): return '', {'X-Name': flask.request.args['name']}"
    assert generic.specialize(code).status == 200
    assert generic.call("/?name=caf%C3%A9").headers["X-Name"] == "café"
    assert generic.call("/?name=%E6%97%A5").status == 500


def test_bytes_of_a_routers_header_that_are_not_utf_8_are_kept(generic):
    code = (
        "import flask\n"
        "def main():\n"
        "    value = flask.request.headers['X-Fission-Params-Id']\n"
        "    return value.encode(errors='surrogateescape').hex()"
    )
    assert generic.specialize(code).status == 200
    assert generic.call("/", headers={"X-Fission-Params-Id": b"a\xff"}).text == "61ff"


def test_a_load_error_keeps_what_utf_8_cannot_hold(generic):
    assert r"\udcff" in generic.specialize("raise ValueError(chr(0xDCFF))").text


@pytest.mark.parametrize("method", ["GET", "HEAD"])
@pytest.mark.parametrize("value", ["'caf\\xe9'", "b'\\xff'", "''"])
def test_text_and_bytes_are_sent_as_a_response_of_them_is(generic, method, value):
    code = f"""
import flask
def main(): return {value} if flask.request.path == "/plain" else flask.make_response({value})
"""
    generic.specialize(code)
    plain, made = (generic.call(path, method) for path in ("/plain", "/made"))
    assert (plain.status, plain.body) == (made.status, made.body)
    assert plain.headers.items() == made.headers.items()


@pytest.mark.parametrize(
    ("at_load", "in_call"),
    [
        ("app.after_request(mark)", ""),
        ("", "flask.after_this_request(mark)"),
        ("flask.request_finished.connect(on_signal)", ""),
        ("app.secret_key = 'key'", "flask.session['seen'] = True"),
        ("app.session_interface = Sessions()", ""),
        ("app.response_class = Marked", ""),
        ("app.process_response = mark", ""),
        ("flask.Flask.make_response = lambda app, text: Marked(text)", ""),
    ],
)
def test_what_changes_responses_also_changes_a_reply_of_plain_text(generic, at_load, in_call):
    code = f"""
import flask
app = flask.current_app
def mark(response):
    response.set_cookie("seen")
    return response
def on_signal(sender, response): mark(response)
class Sessions(flask.sessions.SessionInterface):
    def open_session(self, app, request): return {{}}
    def save_session(self, app, session, response): mark(response)
class Marked(flask.Response):
    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        mark(self)
{at_load}
def main():
    {in_call}
    return "text"
"""
    assert generic.specialize(code).status == 200
    reply = generic.call("/")
    assert reply.text == "text"
    assert reply.headers["set-cookie"]


def test_plain_text_has_the_default_type_that_the_function_has_set(generic):
    code = "import flask\nflask.Response.default_mimetype = 'text/plain'\ndef main(): return 'text'"
    generic.specialize(code)
    assert generic.call("/").headers["content-type"] == "text/plain; charset=utf-8"
