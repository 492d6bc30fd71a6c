"""The Flask application that gives a handler `flask.request` and interprets what it returns."""

import asyncio
import inspect
import logging
from collections.abc import Callable
from typing import Any

import flask

# Also `flask.current_app.logger`, which takes the application's name.
log = logging.getLogger("function")


class FunctionApp(flask.Flask):
    """Sends every method and path to one handler."""

    handler: Callable[[], Any]

    def __init__(self) -> None:
        super().__init__(log.name, static_folder=None, root_path="/", instance_path="/")
        # The WSGI bridge reports failures, since those of a streamed body never reach Flask.
        self.config["PROPAGATE_EXCEPTIONS"] = True

    def create_url_adapter(self, request: flask.Request | None) -> None:
        """Skip URL matching: the router has done it."""

    def dispatch_request(self) -> Any:
        result = self.handler()
        return asyncio.run(result) if inspect.iscoroutine(result) else result
