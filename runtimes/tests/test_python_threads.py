"""Which thread runs a Python call, and what is done for objects that are bound to one."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import TIMEOUT, wait_until

ONE = {"X-Fissile-Max-Calls": "1"}
SHARED = {"X-Fissile-Max-Calls": "100"}


@pytest.fixture
def language():
    return "python"


def at_once(runtime, count):
    with ThreadPoolExecutor(count) as callers:
        return list(callers.map(lambda _: runtime.call("/", headers=SHARED).text, range(count)))


@pytest.mark.parametrize("headers", [ONE, SHARED, {}])
@pytest.mark.parametrize(
    "handler",
    [
        "def main(): return here()",
        "def main(): return (here() for _ in '1')",
        "async def main(): await asyncio.sleep(0); return here()",
        "async def main(): return (here() for _ in '1')",
    ],
)
def test_calls_that_do_not_overlap_run_on_the_thread_that_loaded_the_code(
    generic, handler, headers
):
    top = "import asyncio, _thread\nloader = _thread.get_ident()\n"
    generic.specialize(f"{top}def here(): return str(_thread.get_ident() == loader)\n{handler}")
    assert [generic.call("/", headers=headers).text for _ in range(3)] == ["True"] * 3


def test_a_task_can_feed_a_streamed_body(generic):
    code = """
import asyncio, queue
async def feed(chunks):
    for chunk in ("a", "b", None):
        await asyncio.sleep(0.01)
        chunks.put(chunk)
async def main():
    chunks = queue.Queue()
    asyncio.create_task(feed(chunks))
    return iter(chunks.get, None)
"""
    generic.specialize(code)
    assert [generic.call("/", headers=ONE).text for _ in range(2)] == ["ab", "ab"]


def test_sigterm_is_heard_while_native_code_holds_the_main_thread(generic):
    code = """
import sqlite3
def main():
    print("entered")
    endless = "with recursive n(i) as (select 1 union all select i from n) select count(*) from n"
    sqlite3.connect(":memory:").execute(endless)
"""
    generic.specialize(code)
    connection = generic.send("/", headers=ONE)
    generic.wait_for_log("entered")
    generic.process.terminate()
    wait_until(lambda: not generic.listening(), "it stops listening")
    connection.close()
    assert generic.process.wait(TIMEOUT) == 0


COUNTING = """
import sqlite3, time
database = None
def connect():
    global database
    if database is None:
        database = sqlite3.connect(":memory:")
        database.execute("create table calls (n)")
def main():
    connect()
    (count,) = database.execute("select count(*) from calls").fetchone()
    time.sleep(0.02)
    database.execute("insert into calls values (1)")
    return str(count)
"""


@pytest.mark.parametrize("at_load", ["connect()", ""])
def test_a_kept_sqlite_connection_makes_calls_take_turns(generic, at_load):
    generic.specialize(COUNTING + at_load)
    assert generic.ask("load").json["alone"] == bool(at_load)
    assert sorted(map(int, at_once(generic, 12))) == list(range(12))
    assert generic.ask("load").json["alone"]


def test_a_connection_that_a_library_keeps_is_noticed(generic):
    layers = generic.add_layers({"orm.py": "import sqlite3\nkept = [sqlite3.Connection('')]"})
    generic.specialize("import orm\ndef main(): pass", layers=layers)
    assert generic.ask("load").json["alone"]


@pytest.mark.parametrize(
    ("top", "in_call", "count"),
    [
        ("", "", 100),
        ("import sqlite3", "sqlite3.connect('').execute('select 1')", 5),
        ("import sqlite3; kept = sqlite3.connect('', check_same_thread=False)", "", 5),
        ("import sqlite3; kept = sqlite3.connect(''); kept.close()", "", 5),
    ],
)
def test_other_functions_overlap(generic, top, in_call, count):
    code = f"""
import threading
{top}
everyone = threading.Barrier({count}, timeout={TIMEOUT / 2})
def main():
    {in_call}
    return str(everyone.wait())
"""
    generic.specialize(code)
    for _ in range(2):
        assert sorted(map(int, at_once(generic, count))) == list(range(count))
    assert not generic.ask("load").json["alone"]


def test_async_calls_that_share_an_object_overlap_on_one_loop(generic):
    code = """
import asyncio
everyone = asyncio.Barrier(10)
async def main():
    await everyone.wait()
    return str(id(asyncio.get_running_loop()))
"""
    generic.specialize(code)
    (loop,) = set(at_once(generic, 10))
    assert loop.isdigit()


def test_calls_that_run_one_loop_themselves_take_turns(generic):
    code = """
import asyncio
loop = asyncio.new_event_loop()
def main(): return loop.run_until_complete(asyncio.sleep(0.01, "done"))
"""
    generic.specialize(code)
    assert at_once(generic, 10) == ["done"] * 10
