"""Takes in a function: its layers, its variables and its code. All of it on the main thread."""

import contextvars
import importlib
import inspect
import os
from contextlib import nullcontext
from typing import cast

from fissile_app import FunctionApp
from fissile_bound import holdings
from fissile_declining import Declined
from fissile_entry import HINT, EntryPoint, parse_entry_point
from fissile_exceptions import track
from fissile_kinds import Kind
from fissile_lambda import lambda_variables
from fissile_layers import search_first, show_to_children, with_layers
from fissile_learning import Learner
from fissile_libraries import FLASK_CORE, forget_replaced
from fissile_lines import end_lines
from fissile_loader import Loaded, Loader, describe_failure
from fissile_log import keep_enabled, log
from fissile_loops import main_loop
from fissile_orders import Prime, Specialize
from fissile_pending import Pending
from fissile_priming import Primer, Refusal
from fissile_process import set_variables
from fissile_serving import AsgiFunction, Function, LambdaFunction, WsgiFunction
from fissile_shadowing import CODE_VARIABLE, OwnModules
from fissile_signals import guard_own_handlers
from fissile_sqlite import note_kept
from fissile_threads import Threads

Answer = tuple[int, str]


class Host:
    def __init__(self, threads: Threads) -> None:
        self._threads = threads
        # The one around a Fission handler.
        self.app = _new_app()
        self.function: Function | None = None
        self.pending = Pending()
        self.learner = Learner()
        self.primer = Primer()
        self.context = contextvars.Context()

    def prime(self, order: Prime, port: int) -> Refusal | None:
        def use_layers() -> None:
            set_variables(with_layers({}, order.layers))
            search_first(order.layers)

        def use_their_libraries() -> None:
            if error := self._use_libraries(order.layers, set()):
                raise error

        return self.primer.prime(order, port, use_layers, use_their_libraries)

    def load(self, order: Specialize) -> Answer:
        try:
            entry = parse_entry_point(order.entry_point)
            own = OwnModules(_code_folders(order.filepath, entry))
            variables = with_layers(order.variables, order.layers)
            os.chdir(order.filepath if own.folders else os.path.dirname(order.filepath) or ".")
            os.environ[CODE_VARIABLE] = os.pathsep.join(own.folders) or order.filepath
            with self.primer.unnoticed(order, variables):
                self._load(order, entry, own, variables)
        except Declined as declined:
            return 409, str(declined)
        except BaseException as error:  # `sys.exit()` at the top level is a failed load too.
            keep_enabled()
            log.exception("the function could not be loaded")
            return 500, describe_failure(error, order.filepath)
        finally:
            end_lines(None)
        keep_enabled()
        return 200, ""

    def _load(
        self, order: Specialize, entry: EntryPoint, own: OwnModules, variables: dict[str, str]
    ) -> None:
        set_variables(variables)
        # There they would hide the standard library from every Python program.
        if not own.hide_standard_modules:
            with self.primer.overlooking():
                show_to_children(own.folders)
        if order.pending:
            self.pending.guard(order.pending, order.layers)
        self.learner.start(order.layers, self.primer.imports)
        search_first([*own.folders, *order.layers])
        # A primed runtime has the layers' libraries, and has declined code that brings its own.
        folders = [] if self.primer.imports else [*own.folders, *order.layers]
        flask_error = self._use_libraries(folders, own.names)
        own.install()

        def expect_lambda() -> None:
            for name, value in lambda_variables(order.name or "function").items():
                os.environ.setdefault(name, value)

        root = own.folders[0] if own.folders else os.getcwd()
        if flask_error:
            log.warning("%s", flask_error)
        with nullcontext() if flask_error else self.app.loading(root):
            loaded = Loader(order.filepath, own, expect_lambda).load(entry)
        if flask_error and loaded.kind is Kind.FISSION:
            raise flask_error
        if not flask_error and loaded.kind in (Kind.FISSION, Kind.WSGI):
            self.app.cover_leftover_context()
        self.function = self._start(loaded, order.filepath)
        self.learner.loaded()
        track(order.filepath)
        note_kept()
        guard_own_handlers()
        self.context = contextvars.copy_context()

    def _start(self, loaded: Loaded, code: str) -> Function:
        if loaded.kind is Kind.ASGI:
            return AsgiFunction(loaded.target)
        holdings.adopt(loaded.target, loaded.module, code, alone=loaded.kind is Kind.LAMBDA)
        if loaded.kind is Kind.LAMBDA:
            return LambdaFunction(loaded.target, self._threads)
        if loaded.kind is Kind.WSGI:
            return WsgiFunction(loaded.target, self._threads, is_handler=False)
        if inspect.iscoroutinefunction(loaded.target):
            main_loop.adopt()
        self.app.handler = loaded.target
        return WsgiFunction(self.app, self._threads, is_handler=True)

    def _use_libraries(self, folders: list[str], own: set[str]) -> ImportError | None:
        """Return why Flask cannot start with them, which only a Fission handler needs it to."""
        replaced = forget_replaced(folders, own) & FLASK_CORE
        try:
            self.app = _new_app() if replaced else self.app
        except Exception as error:
            cause = f"Flask cannot start with the function's own {', '.join(sorted(replaced))}"
            failure = ImportError(f"{cause}; list versions that suit each other: {error}")
            failure.__cause__ = error
            return failure
        return None


def _code_folders(filepath: str, entry: EntryPoint) -> list[str]:
    """Those that go on `sys.path`, in order. One file has none."""
    if not os.path.isdir(filepath):
        return []
    if not entry.folder:
        return [filepath]
    inner = os.path.join(filepath, entry.folder)
    if not os.path.isdir(inner):
        raise FileNotFoundError(f"the code has no folder {entry.folder!r}; {HINT}")
    return [filepath, inner] if entry.is_lambda else [inner, filepath]


def _new_app() -> FunctionApp:
    """One of whichever Flask is now the one to import."""
    return cast(FunctionApp, importlib.import_module("fissile_app").FunctionApp())
