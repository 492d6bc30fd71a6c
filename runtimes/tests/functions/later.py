"""Starts the kind of work that the path names, and replies at once. `later.js` is its twin."""

import asyncio
import multiprocessing
import os
import subprocess
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import pool
from flask import request

GO = os.path.join(os.environ["USERFUNCVOL"], "go")
executor = ThreadPoolExecutor()
own_loop = asyncio.new_event_loop()
threading.Thread(target=own_loop.run_forever).start()


def work():
    while not os.path.exists(GO):
        time.sleep(0.01)
    print("work done", flush=True)


async def async_work():
    while not os.path.exists(GO):
        await asyncio.sleep(0.01)
    print("work done")


async def task():
    asyncio.create_task(async_work())  # noqa: RUF006 - as functions do


async def housekeeping():
    """Leaves nothing but what idles."""
    executor.submit(int).result()
    await asyncio.to_thread(int)
    subprocess.run("true")
    pool.connect()


def stuck():
    thread = threading.Thread(target=work)
    thread.start()
    print("stuck")
    thread.join()


def start(thread):
    thread.start()


fork = multiprocessing.get_context("fork")
STARTERS = {
    "thread": lambda: start(threading.Thread(target=work)),
    "daemon": lambda: start(threading.Thread(target=work, daemon=True)),
    "timer": lambda: start(threading.Timer(0.05, work)),
    "nested": lambda: executor.submit(lambda: start(threading.Timer(0, executor.submit, [work]))),
    "executor": lambda: executor.submit(work),
    "process-pool": lambda: ProcessPoolExecutor(1, fork).submit(work),
    "process": lambda: start(fork.Process(target=work)),
    "command": lambda: subprocess.Popen(
        ["sh", "-c", 'until [ -e "$0" ]; do sleep 0.01; done; echo work done', GO]
    ),
    "own-loop": lambda: asyncio.run_coroutine_threadsafe(async_work(), own_loop),
    "stuck": stuck,
}


def main():
    name = request.path[1:]
    if name in STARTERS:
        STARTERS[name]()
        return None
    return {"task": task, "housekeeping": housekeeping}[name]()
