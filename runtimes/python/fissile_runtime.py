"""The HTTP contract: a generic server that is specialized once and then serves its function."""

import asyncio
import importlib
import json
import os
import queue
import sys
from collections.abc import Callable
from concurrent.futures import Executor
from typing import NoReturn

from fissile_admission import TOKEN, Terms, Turns, parse_terms
from fissile_app import FunctionApp
from fissile_http import Receive, Scope, Send
from fissile_libraries import FLASK_CORE, forget_replaced
from fissile_loader import describe_failure, load
from fissile_log import log
from fissile_process import abilities, set_variables
from fissile_wsgi import Exchange

V1_CODE = os.path.join(os.environ.get("USERFUNCVOL", "/userfunc"), "user")
SPECIALIZE_PATHS = {"/specialize", "/v2/specialize"}
# Not all of 127.0.0.0/8: service meshes deliver outside traffic from 127.0.0.6.
LOOPBACK = {"127.0.0.1", "::ffff:127.0.0.1", "::1"}
# Only the main thread runs signal handlers. A signal does not wake it if it reaches another thread,
# or comes just before the wait begins.
SIGNAL_CHECK_SECONDS = 0.25

Answer = tuple[int, str]


class MainThread:
    """Lends the main thread to the event loop."""

    def __init__(self) -> None:
        self._jobs: queue.SimpleQueue[tuple[Callable[[], Answer], asyncio.Future[Answer]]]
        self._jobs = queue.SimpleQueue()

    async def call(self, job: Callable[[], Answer]) -> Answer:
        done: asyncio.Future[Answer] = asyncio.get_running_loop().create_future()
        self._jobs.put((job, done))
        return await done

    def run(self) -> NoReturn:
        while True:
            try:
                job, done = self._jobs.get(timeout=SIGNAL_CHECK_SECONDS)
            except queue.Empty:
                continue
            done.get_loop().call_soon_threadsafe(done.set_result, job())


class Runtime:
    """The ASGI application behind the runtime's port."""

    def __init__(self, main_thread: MainThread, pool: Executor) -> None:
        self._main_thread = main_thread
        self._pool = pool
        self._app = FunctionApp()
        self._turns = Turns()
        self.terms = Terms()
        # Stays set after a failed load, which may have run part of the function's code.
        self._claimed = False
        self.specialized = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        exchange = Exchange(scope, receive, send)
        if scope["method"] == "POST" and scope["path"] in SPECIALIZE_PATHS:
            await exchange.send_text(*await self._specialize(scope, exchange))
        elif not self.specialized:
            if scope["path"] == "/healthz":
                await exchange.send_text(200, "", abilities())
            else:
                await exchange.send_text(500, "this runtime holds no function")
        elif self.terms.admit(exchange.request_headers):
            await exchange.serve(self._app, self._pool, self._turns)
        elif is_health_check(scope, exchange):
            await exchange.send_text(200, "", abilities())
        else:
            await exchange.send_text(403, "this function takes calls only from a router")

    async def _specialize(self, scope: Scope, exchange: Exchange) -> Answer:
        if not scope["client"] or scope["client"][0] not in LOOPBACK:
            return 403, "specialize is accepted only from loopback"
        v1 = scope["path"] == "/specialize"
        target = (V1_CODE, "", {}) if v1 else parse_v2(await exchange.read_body())
        if target is None:
            return 400, "expected JSON with the strings filepath and functionName, and a map env"
        terms = parse_terms(exchange.request_headers)
        if terms is None:
            return 400, "X-Fissile-Call-Token-Sha256 or X-Fissile-Background-Seconds is malformed"
        if self._claimed:
            return 400, "specialize is accepted only once"
        self._claimed = True
        self.terms = terms
        return await self._main_thread.call(lambda: self._load(*target))

    def _load(self, filepath: str, entry_point: str, variables: dict[str, str]) -> Answer:
        try:
            set_variables(variables)
            if os.path.isdir(filepath):
                self._use_folder(filepath)
            self._app.handler = load(filepath, entry_point)
        except BaseException as error:  # `sys.exit()` at the top level is a failed load too.
            log.exception("the function could not be loaded")
            return 500, describe_failure(error, filepath)
        self.specialized = True
        return 200, ""

    def _use_folder(self, folder: str) -> None:
        sys.path.insert(0, folder)
        replaced = forget_replaced(folder) & FLASK_CORE
        if not replaced:
            return
        try:
            self._app = importlib.import_module("fissile_app").FunctionApp()
        except Exception as error:
            names = ", ".join(sorted(replaced))
            cause = f"Flask cannot start with the function's own {names}"
            raise ImportError(f"{cause}; list versions that suit each other: {error}") from error


def is_health_check(scope: Scope, exchange: Exchange) -> bool:
    tokenless = TOKEN not in exchange.request_headers
    return tokenless and scope["method"] == "GET" and scope["path"] == "/healthz"


def parse_v2(body: bytes) -> tuple[str, str, dict[str, str]] | None:
    """Return the code's path, the entry point and the variables, or None if it is malformed."""
    try:
        fields = json.loads(body)
        filepath, entry_point = fields["filepath"], fields.get("functionName", "")
        variables = fields.get("env", {})
        texts = [filepath, entry_point, *variables.values()]
    except (ValueError, KeyError, TypeError, AttributeError):
        return None
    if all(isinstance(text, str) for text in texts):
        return filepath, entry_point, variables
    return None
