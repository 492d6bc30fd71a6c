"""Where the runtime's and the function's output goes."""

import logging
import os

from fissile_background import Call, on_behalf_of
from fissile_exceptions import report
from fissile_lines import tag_output

# Also `flask.current_app.logger`, which takes the application's name.
log = logging.getLogger("function")


def configure_output() -> None:
    tag_output()
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    # A handler on the root logger would turn a function's `basicConfig` into a no-op. The last
    # resort serves only until the function sets one.
    logging.lastResort = handler
    logging.getLogger().setLevel(logging.INFO)
    log.addHandler(handler)
    log.setLevel(logging.DEBUG)
    log.propagate = False


def keep_enabled() -> None:
    """By default, `logging.config` disables each logger that a configuration does not name."""
    log.disabled = False


def log_failure(call: Call, error: BaseException) -> None:
    """Ends the process if it is out of memory."""
    keep_enabled()
    request_id = call.request_id.decode("latin-1") or "-"
    with on_behalf_of(call):
        log.error("the function failed (request %s)", request_id, exc_info=error)
    report(call, error)
    if isinstance(error, MemoryError):
        os._exit(1)
