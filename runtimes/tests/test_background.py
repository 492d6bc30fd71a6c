"""Work that goes on after the reply holds a stopping runtime, up to a bound. Idle things do not."""

import subprocess

import pytest

from harness import RUNTIMES, TIMEOUT

FUNCTIONS = RUNTIMES / "tests/functions"
# Each has a library whose pool starts its housekeeping at first use.
FILES = {
    "python": {
        "main.py": (FUNCTIONS / "later.py").read_text(),
        "pool.py": """
import asyncio, threading
def connect():
    threading.Thread(target=threading.Event().wait, daemon=True).start()
    asyncio.create_task(asyncio.sleep(600))
""",
        "pool-1.dist-info/RECORD": "pool.py,,",
    },
    "node": {
        "index.js": (FUNCTIONS / "later.js").read_text(),
        "node_modules/pool/index.js": "exports.connect = () => setInterval(async () => {}, 5)",
    },
}
KINDS = {
    "python": "thread daemon timer nested executor process-pool process command task own-loop",
    "node": "waitUntil promise chain timer fetch request command",
}


def start(runtime, kind, seconds):
    terms = {"X-Fissile-Background-Seconds": str(seconds)}
    assert runtime.specialize(FILES[runtime.language], headers=terms).status == 200
    return runtime.send(f"/{kind}")


@pytest.mark.parametrize(
    ("language", "kind"),
    [(language, kind) for language, kinds in KINDS.items() for kind in kinds.split()],
)
def test_sigterm_waits_for_work_that_a_call_started(generic, kind, tmp_path):
    assert start(generic, kind, 600).getresponse().status == 204
    generic.process.terminate()
    try:
        with pytest.raises(subprocess.TimeoutExpired):
            generic.process.wait(0.5)
    finally:
        (tmp_path / "go").touch()
    assert generic.process.wait(TIMEOUT) == 0
    assert "work done" in generic.log


@pytest.mark.parametrize(
    ("language", "kind", "named"),
    [
        ("python", "thread", "(work)"),
        ("python", "task", "task async_work"),
        ("python", "process", "process ForkProcess-1"),
        ("node", "waitUntil", "waitUntil at index.js:"),
        ("node", "timer", "timer at index.js:"),
        ("node", "promise", "promise"),
    ],
)
def test_work_past_the_bound_is_cut_and_named(generic, kind, named):
    assert start(generic, kind, 1).getresponse().status == 204
    generic.process.terminate()
    assert generic.process.wait(TIMEOUT) == 75
    (line,) = (line for line in generic.log.splitlines() if "was cut after 1 s" in line)
    assert named in line


@pytest.mark.parametrize("seconds", [0, 600])
def test_what_only_idles_neither_holds_the_runtime_nor_counts_as_cut(generic, seconds):
    assert start(generic, "housekeeping", seconds).getresponse().status == 204
    generic.process.terminate()
    assert (generic.process.wait(TIMEOUT), generic.log) == (0, "")


def test_the_work_of_an_abandoned_handler_is_not_waited_for(generic):
    connection = start(generic, "stuck", 600)
    generic.wait_for_log("stuck")
    connection.close()
    generic.process.terminate()
    assert generic.process.wait(TIMEOUT) == 0


@pytest.mark.parametrize("language", ["node"])
def test_a_rejection_given_to_wait_until_is_logged_with_its_call(generic):
    generic.specialize("""module.exports = ({waitUntil}) =>
      waitUntil(new Promise((_, reject) => setTimeout(reject, 50, new Error("lost mail"))))""")
    assert generic.call("/", headers={"X-Fission-Request-ID": "id-1"}).status == 204
    generic.wait_for_log("(request id-1): Error: lost mail")
