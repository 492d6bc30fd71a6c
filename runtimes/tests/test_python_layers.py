"""Layers in the Python runtime: where modules come from, files that come late, and asking."""

import importlib.metadata
import json
import select
from pathlib import Path

import pytest
from test_python import own_copy

from harness import TIMEOUT, wait_until
from indexes import build

A_WHILE = 0.2


@pytest.fixture
def language():
    return "python"


def named(origin, *modules):
    return {f"{module}.py": f"ORIGIN = {origin!r}" for module in modules}


def test_code_wins_over_layers_and_an_earlier_layer_over_a_later_and_the_image(generic):
    layers = generic.add_layers(named("first", "a", "b"), named("second", "a", "b", "c", "idna"))
    code = "import a, b, c, idna\ndef main(): return [each.ORIGIN for each in (a, b, c, idna)]"
    generic.specialize({"main.py": code, **named("code", "a")}, layers=layers)
    assert generic.call("/").json == ["code", "first", "second", "second"]


def test_one_file_and_its_children_find_a_layers_modules_commands_and_metadata(generic):
    about = {"a-1.5.dist-info/METADATA": "Name: a\nVersion: 1.5"}
    (layer,) = generic.add_layers(
        {**named("layer", "a"), **about, "bin/tool": "#!/bin/sh\necho hi"}
    )
    Path(layer, "bin/tool").chmod(0o755)
    code = """
import a, importlib.metadata, os, sys
from subprocess import check_output
def main():
    child = check_output([sys.executable, "-c", "import a; print(a.ORIGIN)"], text=True)
    tool = check_output("tool", text=True)
    return [a.ORIGIN, child, tool, importlib.metadata.version("a"), os.environ["PATH"][-5:]]
"""
    generic.specialize(code, layers=[layer], env={"PATH": "/mine"})
    assert generic.call("/").json == ["layer", "layer\n", "hi\n", "1.5", "/mine"]


def test_the_housekeeping_of_a_layers_library_holds_no_pod(generic):
    pool = "from threading import *\ndef open(): Thread(target=Event().wait, daemon=True).start()"
    layers = generic.add_layers({"pool.py": pool, "pool-1.dist-info/RECORD": "pool.py,,"})
    generic.specialize("import pool\ndef main(): pool.open()", layers=layers)
    assert generic.call("/").status == 204
    generic.process.terminate()
    assert generic.process.wait(TIMEOUT) == 0


@pytest.mark.parametrize("primed", [False, True])
@pytest.mark.parametrize("name", ["flask", "werkzeug", "click"])
def test_a_layers_version_of_a_preloaded_library_is_the_one_used(generic, name, primed):
    layers = generic.add_layers(own_copy(name, "0.1"))
    if primed:
        assert generic.prime(layers, [name]).status == 200
    code = f"import flask, {name}\ndef main(): return {name}.MARK + flask.request.path"
    assert generic.specialize(code, layers=layers).status == 200
    assert generic.call("/a").text == "own/a"
    assert generic.ask("imports").json[0] == name


def test_the_first_layer_with_a_library_decides_whether_it_is_replaced(generic):
    same = own_copy("flask", importlib.metadata.version("flask"))
    layers = generic.add_layers(same, own_copy("flask", "0.1"))
    generic.specialize("import flask\ndef main(): return [hasattr(flask, 'MARK')]", layers=layers)
    assert generic.call("/").json == [False]


def test_a_layers_bytecode_is_used_though_it_was_built_elsewhere(generic, tmp_path):
    files = {"requirements.txt": "", "lib/__init__.py": "def origin(): return 'bytecode'"}
    built = build("python", tmp_path / "elsewhere", files)
    layer = built.folder.rename(tmp_path / "layer")
    source = layer / "lib/__init__.py"
    source.write_text("def origin(): return 'source'")
    code = "from lib import origin\ndef main(): return [origin(), origin.__code__.co_filename]"
    generic.specialize(code, layers=[str(layer)])
    assert generic.call("/").json == ["bytecode", str(source)]


def test_the_outermost_imports_into_layers_are_learned_in_order(generic):
    library = {
        "b/__init__.py": "import inner, csv\ndef later(): import b.lazy",
        **named("", "a", "inner", "b/lazy", "b/part", "primed", "tuned", "probed"),
        "broken.py": "raise ImportError",
    }
    layers = generic.add_layers(library)
    code = """
import contextlib, importlib.util, os, wave, helper, a
from b import part, later
importlib.util.find_spec("probed")
with contextlib.suppress(ImportError): import broken
def main():
    later()
    os.environ["TUNING"] = "1"
    import tuned
"""
    generic.prime(layers, ["primed"])
    generic.specialize({"main.py": code, "helper.py": "import b"}, layers=layers)
    assert generic.ask("imports").json == ["primed", "b", "a", "b.part"]
    assert generic.call("/").status == 204
    assert generic.ask("imports").json == ["primed", "b", "a", "b.part", "b.lazy"]


@pytest.mark.parametrize("question", ["imports", "load"])
def test_only_a_tokenless_request_from_loopback_can_ask(generic, question):
    generic.specialize("def main(): return 'handler'")
    assert generic.ask(question).headers["Content-Type"] == "application/json"
    assert generic.ask(question, source="127.0.0.6").text == "handler"
    headers = {"X-Fissile-Ask": question, "X-Fissile-Call-Token": "any"}
    assert generic.call("/healthz", headers=headers).text == "handler"


def test_the_load_shows_work_and_memory_but_not_sleep(generic):
    code = """
import flask, time
held = []
def main():
    if flask.request.path == "/sleep":
        return time.sleep(0.5)
    held.append(b"x" * (64 << 20))
    end = time.thread_time() + 0.3
    while time.thread_time() < end: pass
"""
    generic.specialize(code)
    first = generic.ask("load").json
    generic.call("/sleep")
    slept = generic.ask("load").json
    generic.call("/work")
    worked = generic.ask("load").json
    assert slept["busyMicros"] - first["busyMicros"] < 250_000
    assert worked["busyMicros"] - slept["busyMicros"] >= 300_000
    assert worked["memory"] - slept["memory"] > 60 << 20
    assert set(worked) == {"busyMicros", "memory", "memoryLimit", "alone"}


class Unpacking:
    """A layer whose folder `late` lacks `mod.py` until `finish`."""

    def __init__(self, runtime):
        (self.layer,) = runtime.add_layers({"early.py": "", "late/data.txt": "data"})
        self.late = Path(self.layer, "late")
        self.marker = Path(self.layer).with_name("pending.json")
        self.marker.write_text(json.dumps([str(self.late)]))
        self.fields = {"layers": [self.layer], "pending": str(self.marker)}

    def finish(self):
        (self.late / "mod.py").write_text("VALUE = 1\n")
        (self.late / "__init__.py").write_text("")
        self.marker.unlink()


TOUCHES = [
    "importlib.import_module('late.mod').VALUE",
    "open(FILE).read()",
    "os.open('mod.py', os.O_RDONLY, dir_fd=os.open(LATE, os.O_RDONLY))",
    "Kept().stat(FILE).st_size",
    "os.path.isfile(f'{LATE}/../late/mod.py')",
    "os.access(FILE.encode(), os.R_OK)",
    "os.chdir(LATE) or os.path.exists('mod.py')",
    "os.symlink(FILE, LATE + '/../link') or os.path.exists(LATE + '/../link')",
    "'mod.py' in os.listdir(LATE)",
    "any('mod.py' in files for _, _, files, _ in os.fwalk(LATE))",
    "glob.glob(f'{LATE}/../*/m*.py')",
    "list(pathlib.Path(LATE).parent.rglob('mod.py'))",
    "pathlib.Path(FILE).read_text()",
    "(importlib.resources.files('late') / 'mod.py').read_text()",
    "linecache.getline(FILE, 1)",
    "tokenize.open(FILE).read()",
    "subprocess.run(['test', '-e', FILE]).returncode == 0",
    "os.system(f'test -e {FILE}') == 0",
    "os.waitpid(os.fork() or os._exit(0), 0)",
]


@pytest.mark.parametrize("touch", TOUCHES)
def test_code_waits_for_a_file_that_is_still_to_come(generic, touch):
    unpacking = Unpacking(generic)
    code = f"""
import early, glob, importlib.resources, linecache, os, pathlib, subprocess, tokenize
LATE = {str(unpacking.late)!r}
FILE = LATE + "/mod.py"
class Kept:
    from os import stat
def main():
    print("touching")
    return [bool({touch})]
"""
    assert generic.specialize(code, **unpacking.fields).status == 200
    connection = generic.send("/")
    generic.wait_for_log("touching")
    assert not select.select([connection.sock], [], [], A_WHILE)[0]
    unpacking.finish()
    assert json.load(connection.getresponse()) == [True]


def test_the_guard_holds_up_nothing_else_and_is_taken_down(generic):
    unpacking = Unpacking(generic)
    code = f"""
import os, pickle
from os import stat
assert open("{unpacking.late}/data.txt").read() == "data"
assert not os.path.exists("{unpacking.late}/absent.txt") and not os.path.exists("/absent.py")
assert stat in os.supports_fd and pickle.loads(pickle.dumps(stat)) == stat
def main():
    return [type(os.stat) is type(open) is type(len), stat("{unpacking.late}/data.txt").st_size]
"""
    assert generic.specialize(code, **unpacking.fields).status == 200
    assert generic.call("/").json == [False, 4]
    unpacking.finish()
    wait_until(lambda: generic.call("/").json == [True, 4], "the guard is gone")


def test_the_list_of_pending_folders_may_be_gone_already(generic):
    unpacking = Unpacking(generic)
    unpacking.finish()
    code = "import late.mod\ndef main(): return [late.mod.VALUE]"
    assert generic.specialize(code, **unpacking.fields).status == 200
    assert generic.call("/").json == [1]
