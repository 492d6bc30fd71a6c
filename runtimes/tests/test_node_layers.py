"""Layers in the Node runtime: what wins, files that come late, and what it tells the fetcher."""

import hashlib
import json
import time
from pathlib import Path

import pytest

from harness import wait_until
from node_layers import ask, dual, lay_out, package

IMPORTS = """
import fs, {readFileSync} from 'node:fs';
import fsp from 'node:fs/promises';
import cp, {execSync} from 'node:child_process';
import {once} from 'node:events';
import {createRequire} from 'node:module';
import {text} from 'node:stream/consumers';
import {promisify} from 'node:util';
import {Worker} from 'node:worker_threads';
const require = createRequire(import.meta.url), root = import.meta.dirname;
const tea = `${root}/node_modules/tea`, docs = `${tea}/docs`, file = `${docs}/a.md`;
const stat = `require("fs").statSync("${file}")`;
"""


@pytest.fixture
def language():
    return "node"


@pytest.fixture
def pending(generic):
    """The fields of a specialize for which a layer's docs/a.md is still to come."""
    exports = {".": "./index.js", "./manual": "./docs/a.md", "./docs/*": "./docs/*"}
    files = package("tea", "", package_json=json.dumps({"exports": exports}), here_md="here")
    layers = lay_out(generic, files)
    tea = Path(layers[0], "node_modules/tea")
    (tea / "docs").mkdir()
    (tea / "link").symlink_to("docs/a.md")
    file = Path(layers[0]).with_name("pending.json")
    file.write_text(json.dumps([str(tea / "docs")]))
    return {"layers": layers, "pending": str(file)}


def finish(pending):
    Path(pending["layers"][0], "node_modules/tea/docs/a.md").write_text("late")
    Path(pending["pending"]).unlink()


def test_code_wins_over_layers_and_layers_over_the_image(generic):
    def named(origin, *names):
        code = f"module.exports = '{origin}'"
        return {file: code for name in names for file in package(name, code)}

    layers = lay_out(generic, named("first", "a", "b"), named("second", "b", "express", "ws"))
    main = "module.exports = () => ['a', 'b', 'express', 'ws'].map(require)"
    assert generic.specialize({"main.js": main, **named("own", "a")}, layers=layers).status == 200
    assert generic.call("/").json == ["own", "first", "second", "second"]
    assert ask(generic, "imports").json == ["require:b", "require:express", "require:ws"]


def test_a_layers_programs_are_on_the_path(generic):
    layers = lay_out(generic, {"node_modules/.bin/brew": "#!/bin/sh\necho brewed"})
    Path(layers[0], "node_modules/.bin/brew").chmod(0o755)
    code = "module.exports = () => require('child_process').execSync('brew')"
    assert generic.specialize(code, layers=layers, env={"PATH": "/bin"}).status == 200
    assert generic.call("/").text == "brewed\n"


@pytest.mark.parametrize("fields", [{"layers": "/a"}, {"layers": ["a"]}, {"pending": 1}])
def test_malformed_layers_are_refused(generic, fields):
    reply = generic.specialize("", **fields)
    assert (reply.status, reply.text) == (400, "expected absolute paths in layers and pending")


def test_outermost_requires_are_learned_in_order_also_from_calls(generic):
    files = {**package("tea", "require('water')"), **package("water", ""), **dual("milk")}
    code = "require('fs'); require('ws'); require('tea'); module.exports = () => require('milk')"
    assert generic.specialize(code, layers=lay_out(generic, files)).status == 200
    assert ask(generic, "imports").json == ["require:tea"]
    generic.call("/")
    assert ask(generic, "imports").json == ["require:tea", "require:milk"]


@pytest.mark.parametrize("top", ["", "await null;"])
def test_imports_are_learned_from_the_files_that_the_function_loads(generic, top):
    layers = lay_out(generic, {**dual("tea"), **dual("@a/milk"), **dual("sugar"), **dual("salt")})
    code = {
        "main.mjs": f"import 'tea'; import './b.mjs'; {top} export default () => import('sugar')",
        "b.mjs": "export * from '@a/milk'; import './main.mjs'; /** @type {import('salt')} */",
        "unused.mjs": "import 'salt'",
    }
    assert generic.specialize(code, "main", layers=layers).status == 200
    assert ask(generic, "imports").json == ["import:tea", "import:@a/milk", "import:sugar"]


@pytest.mark.parametrize(
    "expression",
    [
        "readFileSync(file, 'utf8') === 'late'",
        "fs.existsSync(new URL(`file://${file}`))",
        "fs.realpathSync.native(Buffer.from(file))",
        "fs.statSync(`${tea}/link`)",
        "await promisify(fs.exists)(file)",
        "await fsp.readFile(file)",
        "await text(fs.createReadStream(file))",
        "(await promisify(fs.readdir)(docs)).length",
        "fs.readdirSync(tea, {recursive: true}).includes('docs/a.md')",
        "require.resolve('tea/docs/a.md')",
        "require.resolve('tea/manual')",
        "execSync(`cat ${file}`)",
        "await promisify(cp.execFile)('cat', [file])",
        "(await once(new Worker(stat, {eval: true}), 'exit'))[0] === 0",
    ],
)
def test_code_waits_for_a_file_that_is_still_to_come(generic, pending, expression):
    handler = f"async () => {{ console.log('began'); return [Boolean({expression})] }}"
    assert generic.specialize(f"{IMPORTS} export default {handler}", **pending).status == 200
    connection = generic.send("/")
    generic.wait_for_log("began")
    time.sleep(0.1)
    finish(pending)
    assert connection.getresponse().read() == b"[true]"
    connection.close()


def test_other_files_need_no_wait_and_the_guard_goes_when_all_is_there(generic, pending):
    code = f"""{IMPORTS} import {{types}} from 'node:util'; import 'tea';
        fs.readFileSync(`${{tea}}/here.md`); fs.readdirSync(tea); fs.existsSync(`${{root}}/no.md`);
        try {{ require('absent') }} catch {{}}
        export default () => [fs.statSync, readFileSync, Worker].map(types.isProxy)"""
    assert generic.specialize(code, **pending).status == 200
    assert generic.call("/").json == [True] * 3
    finish(pending)
    wait_until(lambda: generic.call("/").json == [False] * 3, "the guard is out")


def test_nothing_may_be_pending_any_more(generic, pending):
    finish(pending)
    code = f"{IMPORTS} export default () => readFileSync(file)"
    assert generic.specialize(code, **pending).status == 200
    assert generic.call("/").text == "late"


def test_load_counts_work_and_not_waiting(generic):
    code = """module.exports = async ({request}) => {
        const until = performance.now() + 300;
        if (request.path === '/wait') await new Promise((resolve) => setTimeout(resolve, 300));
        while (performance.now() < until);
    }"""
    assert generic.specialize(code).status == 200
    start = ask(generic, "load").json
    generic.call("/wait")
    waited = ask(generic, "load").json
    generic.call("/work")
    worked = ask(generic, "load").json
    assert 0 <= waited["busyMicros"] - start["busyMicros"] < 200_000
    assert worked["busyMicros"] - waited["busyMicros"] > 250_000
    assert worked["memory"] > 1 << 20
    assert worked["alone"] is False


def test_only_loopback_may_ask(generic):
    token = {"X-Fissile-Call-Token-Sha256": hashlib.sha256(b"t").hexdigest()}
    assert generic.specialize("module.exports = () => 'called'", headers=token).status == 200
    assert ask(generic, "imports").json == []
    assert ask(generic, "imports", source="127.0.0.6").text == ""
    headers = {"X-Fissile-Ask": "load", "X-Fissile-Call-Token": "t"}
    assert generic.call("/healthz", headers=headers).text == "called"


def test_a_hundred_waiting_calls_share_the_process(generic):
    code = """let count = 0, release; const all = new Promise((resolve) => (release = resolve));
        module.exports = () => { if (++count === 100) release('together'); return all }"""
    assert generic.specialize(code).status == 200
    calls = [generic.send("/", headers={"X-Fissile-Max-Calls": "100"}) for _ in range(100)]
    for call in calls:
        assert call.getresponse().read() == b"together"
        call.close()
