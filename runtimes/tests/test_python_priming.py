"""Priming the Python runtime: what it refuses to import ahead, and which functions it declines."""

import importlib.util
import io
import random
import struct
import sys
from pathlib import Path

import pytest

from harness import RUNTIMES

sys.path.append(str(RUNTIMES / "python"))
from fissile_native import names_in

LIBRARY = {
    "lib/__init__.py": """
import os, urllib.request, colorsys, shared
from time import sleep
print("lib was imported")
MODE = os.environ.get("LIB_MODE")
PROXIES = urllib.request.getproxies()
CONFIGURED = os.path.exists("lib.cfg")
key = None
try:
    import speedups
except ImportError:
    pass
""",
    "lib/client.py": "from lib import key",
    "shared.py": "",
    "unused.py": "",
}
MAIN = "\nimport lib\ndef main(): return 'served'"
ORDINARY = dict.fromkeys(["DATABASE_URL", "AWS_REGION", "API_KEY", "LOG_LEVEL", "PORT"], "s3cret")


@pytest.fixture
def language():
    return "python"


@pytest.fixture
def env(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path.parent)
    return {"LIB_MODE": "usual"}


@pytest.fixture
def layers(generic):
    layers = generic.add_layers(LIBRARY)
    assert generic.prime(layers, ["lib"]).json["memory"] > 1 << 20
    assert generic.prime(layers, ["lib", "lib.client"]).status == 200
    return layers


@pytest.mark.parametrize(
    ("top", "files", "variables"),
    [
        ("", {}, {**ORDINARY, "LIB_MODE": "usual"}),
        ("import os; os.environ['OTHER'] = '1'", {}, {}),
        (
            "import os, sys; sys.path.insert(0, os.path.dirname(__file__) + '/v')",
            {"v/x.py": ""},
            {},
        ),
        ("import lib, lib.client; lib.key = 'k'", {}, {}),
        ("import logging; logging.basicConfig()", {"unused.py": "", "shared/a.txt": ""}, {}),
    ],
)
def test_an_ordinary_function_finds_its_imports_made(generic, layers, top, files, variables):
    assert generic.log == "lib was imported\n"
    reply = generic.specialize({"main.py": top + MAIN, **files}, layers=layers, env=variables)
    assert (reply.status, generic.call("/").text) == (200, "served")
    assert generic.log == "lib was imported\n"


SET_BY_NAME = "import os\nfor name in ['LIB_MODE']: os.environ[name] = 's3cret'"
VENDOR = "import os, sys; sys.path.insert(0, os.path.dirname(__file__) + '/v')"


@pytest.mark.parametrize(
    ("top", "files", "variables", "named"),
    [
        ("", {}, {"LIB_MODE": "s3cret"}, "LIB_MODE"),
        ("", {}, {"my_proxy": "s3cret"}, "my_proxy"),
        ("", {}, {"TZ": "s3cret"}, "TZ"),
        (SET_BY_NAME, {}, {}, "LIB_MODE"),
        (f"try: exec({SET_BY_NAME!r})\nexcept BaseException: pass", {}, {}, "LIB_MODE"),
        ("import os; del os.environ['LIB_MODE']", {}, {}, "LIB_MODE"),
        ("def later(): os.environ['LIB_MODE'] = 's3cret'", {}, {}, "LIB_MODE"),
        ("", {"shared.py": ""}, {}, "shared"),
        ("", {"speedups/__init__.py": ""}, {}, "speedups"),
        ("", {"colorsys.py": ""}, {}, "colorsys"),
        ("", {"flask.py": ""}, {}, "flask"),
        (f"{VENDOR}; import lib; del sys.path[0]", {"v/shared.py": ""}, {}, "shared"),
        ("import sys; sys.modules['shared'] = sys", {}, {}, "shared"),
        ("import sys; sys.modules['speedups'] = sys", {}, {}, "speedups"),
        ("import sys; sys.meta_path.insert(0, sys.meta_path[-1])", {}, {}, "import hook"),
        ("import time; time.sleep = print", {}, {}, "time.sleep"),
        ("import time; time.sleep = print; raise ValueError", {}, {}, "time.sleep"),
        ("import lib; lib.key = 's3cret'; import lib.client", {}, {}, "lib.key"),
        ("", {"lib.cfg": ""}, {}, "lib.cfg"),
        ("import os; os.chdir('..')", {}, {}, "working directory"),
    ],
)
def test_a_function_that_could_tell_is_declined(generic, layers, top, files, variables, named):
    reply = generic.specialize({"main.py": top + MAIN, **files}, layers=layers, env=variables)
    assert reply.status == 409
    assert named in reply.text
    assert "s3cret" not in reply.text
    assert generic.call("/").status == 500


def test_a_fault_of_the_functions_own_is_still_its_own(generic, layers):
    reply = generic.specialize("import lib\nraise KeyError(1)", layers=layers)
    assert (reply.status, reply.text) == (500, "KeyError: 1 (line 2)")


def test_a_function_with_other_layers_is_declined(generic, layers):
    assert generic.specialize(MAIN, layers=[*layers, *layers]).status == 409


def test_a_copy_of_all_variables_makes_any_of_them_matter(generic):
    layers = generic.add_layers({"lib.py": "import os\nALL = os.environ.copy()"})
    assert generic.prime(layers, ["lib"]).status == 200
    assert generic.specialize(MAIN, layers=layers, env={"ANY": "1"}).status == 409


def test_with_no_imports_it_declines_nothing(generic):
    layers = generic.add_layers(LIBRARY)
    assert generic.prime(layers, []).status == 200
    code = {"main.py": "import time; time.sleep = print" + MAIN, "shared.py": ""}
    assert generic.specialize(code, layers=layers, env={"TZ": "JST-9"}).status == 200


@pytest.mark.parametrize(
    ("variables", "status"), [({"UV_THREADPOOL_SIZE": "1"}, 409), (ORDINARY, 200)]
)
def test_a_variable_that_a_native_library_names_is_declined(generic, variables, status):
    # A copy of libuv, which takes the size of its pool from a variable.
    native = Path(importlib.util.find_spec("uvloop.loop").origin).read_bytes()
    loader = "import ctypes, os\nctypes.CDLL(os.path.dirname(__file__) + '/native.so')"
    layers = generic.add_layers({"lib.py": loader, "native.so": native})
    assert generic.prime(layers, ["lib"]).status == 200
    assert generic.specialize(MAIN, layers=layers, env=variables).status == status


def test_a_damaged_table_of_sections_is_no_error():
    chance = random.Random(1)
    for _ in range(2000):
        table = b"".join(
            struct.pack("<I20xQQ24x", *(chance.randrange(300) for _ in range(3))) for _ in range(3)
        )
        numbers = [
            chance.choice([64, 1 << 63]),
            chance.choice([0, 64]),
            *chance.choices(range(5), k=2),
        ]
        header = b"\x7fELF\x02\x01" + struct.pack("<34xQ10xHHH", *numbers)
        assert b"SOME_NAME" in names_in(io.BytesIO(header + table + b"\0getenv\0SOME_NAME\0"))


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("raise ValueError('a\\nb')", "it raises ValueError: a"),
        ("import sys; sys.exit(1)", "SystemExit"),
        ("from threading import *; Thread(target=Event().wait).start()", "thread"),
        ("import socket; kept = socket.socket()", "socket"),
        ("import subprocess; kept = subprocess.Popen('cat', stdin=subprocess.PIPE)", "child"),
        ("import json; json.dumps = repr", "json.dumps"),
        ("import json; json.JSONEncoder.default = repr", "JSONEncoder.default"),
        ("import colorsys; colorsys.rgb_to_hsv = lambda: 0", "colorsys.rgb_to_hsv"),
        ("import builtins; builtins.open = lambda: 0", "builtins.open"),
        ("import logging; logging.basicConfig()", "root logger"),
        ("import random; random.seed(1)", "random"),
        ("import decimal; decimal.getcontext().prec = 3", "decimal"),
        ("import warnings; warnings.simplefilter('error')", "warnings"),
        ("import signal; signal.signal(signal.SIGUSR1, print)", "signal handler"),
        ("import os; os.environ['A'] = '1'", "variable"),
        ("import os; os.path.exists('/secrets/team/key')", "/secrets/team/key"),
        ("import glob; glob.glob('/configs/*')", "/configs"),
        ("import pathlib; list(pathlib.Path('/configs').glob('*'))", "/configs"),
        ("import os; os.path.isdir(os.environ['USERFUNCVOL'] + '/user')", "/user"),
    ],
)
def test_what_cannot_be_imported_ahead_is_refused_by_name(generic, source, cause):
    layers = generic.add_layers(
        {"good.py": "import subprocess; subprocess.run('true')", "bad.py": source}
    )
    reply = generic.prime(layers, ["good", "bad"])
    assert (reply.status, reply.json["import"]) == (422, "bad")
    assert cause in reply.json["cause"]
    assert generic.specialize("def main(): pass", layers=layers).status == 409


KEEPER = """
import os
from os import access
class Files:
    plain = os.access
    static = staticmethod(os.access)
"""


@pytest.mark.parametrize("kept", ["access", "Files.plain", "Files().static"])
@pytest.mark.parametrize("earlier", [[], ["keeper"]])
def test_a_read_is_noticed_through_a_function_that_an_earlier_import_kept(generic, kept, earlier):
    reader = f"import keeper; keeper.{kept}('/secrets/team/key', 0)"
    layers = generic.add_layers({"keeper.py": KEEPER, "reader.py": reader})
    assert generic.prime(layers, earlier).status == 200
    reply = generic.prime(layers, ["keeper", "reader"])
    assert (reply.status, reply.json["import"]) == (422, "reader")
    assert "/secrets/team/key" in reply.json["cause"]


SEALED = """
import os
class Sealed(type):
    def __setattr__(cls, name, value):
        raise AttributeError(name)
    def __getattribute__(cls, name):
        raise RuntimeError(name)
class Files(metaclass=Sealed):
    access = staticmethod(os.access)
"""


def test_a_class_whose_metaclass_refuses_access_does_not_stop_a_later_import(generic):
    layers = generic.add_layers({"sealed.py": SEALED, "later.py": ""})
    assert generic.prime(layers, ["sealed"]).status == 200
    assert generic.prime(layers, ["sealed", "later"]).status == 200


def test_prime_is_only_for_loopback_and_a_generic_runtime(generic):
    assert generic.call("/fissile/prime", "POST", "{}", source="127.0.0.6").status == 403
    for body in ("", "[]", '{"layers": "a"}', '{"layers": [], "imports": [1]}'):
        assert generic.call("/fissile/prime", "POST", body).status == 400
    generic.specialize("def main(): return 'handler'")
    assert generic.prime([], []).text == "handler"
