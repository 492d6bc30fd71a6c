"""Where the runtime's and the function's output goes."""

import io
import logging
import sys

# Also `flask.current_app.logger`, which takes the application's name.
log = logging.getLogger("function")


def configure_output() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(line_buffering=True, write_through=True)
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    # A handler on the root logger would turn a function's `basicConfig` into a no-op. The last
    # resort serves only until the function sets one.
    logging.lastResort = handler
    logging.getLogger().setLevel(logging.INFO)
    log.addHandler(handler)
    log.setLevel(logging.DEBUG)
    log.propagate = False
