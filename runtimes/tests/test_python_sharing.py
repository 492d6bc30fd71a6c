"""Python code that works one call at a time must also work in a burst, and when it is stopped."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import TIMEOUT

SHARED = {"X-Fissile-Max-Calls": "100"}


@pytest.fixture
def language():
    return "python"


def burst(runtime):
    with ThreadPoolExecutor(3) as callers:
        return list(callers.map(lambda _: runtime.call("/", headers=SHARED).text, range(3)))


def test_overlapping_calls_have_the_settings_that_the_load_made(generic):
    code = """
import contextvars, decimal, threading
decimal.getcontext().prec = 3
unit = contextvars.ContextVar("unit", default="none")
unit.set("kg")
everyone = threading.Barrier(3, timeout=10)
def main():
    everyone.wait()
    decimal.getcontext().prec += 1
    everyone.wait()
    return f"{decimal.Decimal(1) / 3} {unit.get()}"
"""
    generic.specialize(code)
    assert burst(generic) == ["0.3333 kg"] * 3


@pytest.mark.parametrize(
    ("top", "in_call"),
    [
        ("import signal", "signal.signal(signal.SIGALRM, print); signal.alarm(9); signal.alarm(0)"),
        ("import asyncio", "asyncio.get_event_loop().run_until_complete(asyncio.sleep(0))"),
        ("import os\nclass Job:\n  def run(self): os.chdir('/')", "Job().run()"),
        ("import threading; mine = threading.local(); mine.client = 1", "mine.client"),
        ("import matplotlib.pyplot as plt", "plt"),
    ],
)
def test_calls_that_need_the_main_thread_or_the_whole_process_take_turns(generic, top, in_call):
    code = f"""
import time
{top}
running = []
def main():
    running.append(1)
    {in_call}
    time.sleep(0.05)
    count = len(running)
    running.pop()
    return str(count)
"""
    layers = generic.add_layers({"matplotlib/pyplot.py": ""})
    generic.specialize(code, layers=layers)
    assert burst(generic) == ["1"] * 3
    assert generic.ask("load").json["alone"]


def test_a_signal_handler_or_an_empty_thread_local_does_not_stop_sharing(generic):
    code = """
import signal, threading
signal.signal(signal.SIGTERM, print)
mine = threading.local()
def main(): pass
"""
    assert generic.specialize(code).status == 200
    assert not generic.ask("load").json["alone"]


def test_a_connection_that_a_slow_first_call_hides_is_not_used_from_other_threads(generic):
    code = """
import functools, sqlite3, time
@functools.cache
def database(): return sqlite3.connect(":memory:")
def main():
    (one,) = database().execute("select 1").fetchone()
    time.sleep(0.3)
    return str(one)
"""
    generic.specialize(code)
    assert burst(generic) == ["1"] * 3


@pytest.mark.parametrize("kind", ["def", "async def"])
def test_a_sigterm_handler_that_exits_lets_the_running_call_finish(generic, kind):
    code = f"""
import signal, sys, time
told = []
signal.signal(signal.SIGTERM, lambda *_: (told.append(1), sys.exit(0)))
{kind} main():
    print("entered")
    while not told:
        time.sleep(0.01)
    return "finished"
"""
    generic.specialize(code)
    connection = generic.send("/", headers=SHARED)
    generic.wait_for_log("entered")
    generic.process.terminate()
    assert connection.getresponse().read() == b"finished"
    assert generic.process.wait(TIMEOUT) == 0
