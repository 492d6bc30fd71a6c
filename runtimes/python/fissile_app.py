"""The Flask application that gives a handler `flask.request` and interprets what it returns.

This module is imported anew when a function brings its own Flask, so it must suit old ones too.
"""

import inspect
import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

import flask
from flask.sessions import SecureCookieSessionInterface
from werkzeug.urls import uri_to_iri
from werkzeug.utils import cached_property

from fissile_log import log
from fissile_loops import run_coroutine

# Flask 2.2 to 3.1 have it. With any other, every reply is a `Response`.
_REQUEST_CONTEXT = getattr(flask.globals, "_cv_request", None)
HTML = ("Content-Type", "text/html; charset=utf-8")


def _reply_makers() -> tuple[object, ...]:
    """What a function or a tracing agent may replace in Flask itself."""
    app, response = flask.Flask, flask.Response
    steps = (app.finalize_request, app.make_response, app.process_response)
    return (*steps, response.default_mimetype, response.default_status)


_STOCK_MAKERS = _reply_makers()


class Request(flask.Request):
    """Gives the URL that the caller used. WSGI's parts would turn `/route` into `/route/`."""

    @cached_property
    def url(self) -> str:
        target = self.environ.get("HTTP_X_FISSION_FULL_URL")
        return uri_to_iri(f"{self.scheme}://{self.host}{target}") if target else super().url

    @cached_property
    def base_url(self) -> str:
        return self.url.partition("?")[0]


class FunctionApp(flask.Flask):
    """Sends every method and path to one handler."""

    request_class = Request
    handler: Callable[[], Any]

    def __init__(self) -> None:
        super().__init__(log.name, static_folder=None, root_path="/", instance_path="/")
        # The WSGI bridge reports failures, since those of a streamed body never reach Flask.
        self.config["PROPAGATE_EXCEPTIONS"] = True

    @contextmanager
    def loading(self, folder: str) -> Iterator[None]:
        """Gives the code's top level a `current_app`, whose files and templates are in `folder`."""
        self.root_path = self.config.root_path = folder
        context = self.app_context()
        context.push()
        try:
            yield
        finally:
            # The top level of a Flask app may push a context of its own, and leave it.
            if flask.has_app_context() and flask.g.__dict__ is context.g.__dict__:
                context.pop()

    def cover_leftover_context(self) -> None:
        """Keep calls from sharing an app context that the load has pushed, and with it `flask.g`.

        Flask gives a request a new one only if the current one belongs to another app.
        """
        if flask.has_app_context():
            FunctionApp().app_context().push()

    def create_url_adapter(self, request: flask.Request | None) -> None:
        """Skip URL matching: the router has done it."""

    def preprocess_request(self, *context: Any) -> Any:
        """Few handlers have hooks, so the search for them is skipped."""
        if self.before_request_funcs or self.url_value_preprocessors:
            return super().preprocess_request(*context)
        return None

    def url_for(self, *_endpoint: object, **_values: object) -> str:
        raise RuntimeError("a function has no routes for url_for to name; use request.url_root")

    def dispatch_request(self, *_context: object) -> Any:
        result = self.handler()
        if inspect.iscoroutine(result):
            result = run_coroutine(result)
        if result is None:
            return "", 204
        if isinstance(result, tuple) and result and result[0] is None:
            return "", *result[1:]
        return result

    def finalize_request(self, *arguments: Any, **options: Any) -> Any:
        """Making and sending a `Response` takes as long as all else that Flask does for a call."""
        result = arguments[0]
        if type(result) in (str, bytes) and not self._needs_response():
            return _plain_reply(result.encode() if type(result) is str else result)
        return super().finalize_request(*arguments, **options)

    def _needs_response(self) -> bool:
        """Whether the function has set up anything that would see it or change it."""
        return bool(
            _REQUEST_CONTEXT is None
            or _REQUEST_CONTEXT.get()._after_request_functions
            or self.after_request_funcs
            or self.config["SECRET_KEY"]
            or type(self.session_interface) is not SecureCookieSessionInterface
            or self.response_class is not flask.Response
            or getattr(flask.request_finished, "receivers", None)
            or not vars(self).keys().isdisjoint(("make_response", "process_response"))
            or any(map(operator.is_not, _reply_makers(), _STOCK_MAKERS))
        )


def _plain_reply(body: bytes) -> WSGIApplication:
    def reply(_environ: WSGIEnvironment, start_response: StartResponse) -> list[bytes]:
        start_response("200 OK", [HTML, ("Content-Length", str(len(body)))])
        return [body]

    return reply
