"""The Python runtime's process: warm up, listen, and drain on SIGTERM.

Three kinds of thread share it. One runs the event loop that owns every socket; a pool runs the
handler; the main thread loads the function, so that its top level may do all that a script may.
The other modules are named `fissile_*` to leave ordinary names free for functions.
"""

import atexit
import gc
import io
import logging
import os
import signal
import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import NoReturn

import uvicorn
import uvloop

from fissile_app import log
from fissile_http import server_config
from fissile_runtime import MainThread, Runtime
from fissile_warmup import warm_up

PORT = int(os.environ.get("RUNTIME_PORT", "8888"))
THREADS = int(os.environ.get("RUNTIME_THREADS", "256"))


def bind(port: int) -> socket.socket:
    """Bind every address without listening yet."""
    dual_stack = socket.has_dualstack_ipv6()
    listener = socket.socket(socket.AF_INET6 if dual_stack else socket.AF_INET)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    if dual_stack:
        listener.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
    listener.bind(("", port))
    return listener


def configure_output() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(line_buffering=True, write_through=True)
    # The root logger gets no handler, which would turn a function's `basicConfig` into a no-op.
    logging.getLogger().setLevel(logging.INFO)
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    log.addHandler(handler)
    log.setLevel(logging.DEBUG)
    log.propagate = False


def exit_now(status: int) -> NoReturn:
    """Exit without waiting for threads that the function may have left running."""
    try:
        atexit._run_exitfuncs()
        sys.stdout.flush()
        sys.stderr.flush()
    finally:
        os._exit(status)


def main() -> None:
    configure_output()
    sys.dont_write_bytecode = True
    main_thread = MainThread()
    pool = ThreadPoolExecutor(THREADS, thread_name_prefix="handler")
    runtime = Runtime(main_thread, pool)
    server = uvicorn.Server(server_config(runtime))

    def drain(_signal: int, _frame: object) -> None:
        if not runtime.specialized:
            os._exit(0)
        server.should_exit = True

    async def serve() -> None:
        await warm_up(Runtime(main_thread, pool))
        # Spares a cold start the cost of collecting among all that was imported.
        gc.freeze()
        await server.serve([bind(PORT)])

    def run_loop() -> None:
        try:
            uvloop.new_event_loop().run_until_complete(serve())
        except BaseException:
            log.exception("the runtime could not serve")
            exit_now(1)
        exit_now(0)

    signal.signal(signal.SIGTERM, drain)
    signal.signal(signal.SIGINT, drain)
    # `multiprocessing` ends its children with SIGTERM.
    os.register_at_fork(after_in_child=lambda: signal.signal(signal.SIGTERM, signal.SIG_DFL))
    threading.Thread(target=run_loop, name="server").start()
    main_thread.run()


if __name__ == "__main__":
    main()
