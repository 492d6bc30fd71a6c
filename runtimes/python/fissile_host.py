"""Takes in a function: its layers, its variables and its code. All of it on the main thread."""

import contextvars
import importlib
import os
from typing import cast

from fissile_app import FunctionApp
from fissile_bound import holdings
from fissile_declining import Declined
from fissile_layers import search_first, with_layers
from fissile_learning import Learner
from fissile_libraries import FLASK_CORE, forget_replaced
from fissile_loader import describe_failure, load
from fissile_log import log
from fissile_orders import Prime, Specialize
from fissile_pending import Pending
from fissile_priming import Primer, Refusal
from fissile_process import set_variables
from fissile_signals import guard_own_handlers
from fissile_sqlite import note_kept

Answer = tuple[int, str]


class Host:
    def __init__(self) -> None:
        self.app = _new_app()
        self.pending = Pending()
        self.learner = Learner()
        self.primer = Primer()
        self.context = contextvars.Context()

    def prime(self, order: Prime, port: int) -> Refusal | None:
        def use_layers() -> None:
            set_variables(with_layers({}, order.layers))
            search_first(order.layers)

        return self.primer.prime(order, port, use_layers, lambda: self._use_libraries(order.layers))

    def load(self, order: Specialize) -> Answer:
        try:
            variables = with_layers(order.variables, order.layers)
            with self.primer.unnoticed(order, variables):
                self._load(order, variables)
        except Declined as declined:
            return 409, str(declined)
        except BaseException as error:  # `sys.exit()` at the top level is a failed load too.
            log.exception("the function could not be loaded")
            return 500, describe_failure(error, order.filepath)
        return 200, ""

    def _load(self, order: Specialize, variables: dict[str, str]) -> None:
        set_variables(variables)
        if order.pending:
            self.pending.guard(order.pending, order.layers)
        self.learner.start(order.layers, self.primer.imports)
        code = [order.filepath] if os.path.isdir(order.filepath) else []
        search_first([*code, *order.layers])
        # A primed runtime has the layers' libraries, and has declined code that brings its own.
        if not self.primer.imports:
            self._use_libraries([*code, *order.layers])
        self.app.handler = load(order.filepath, order.entry_point)
        self.learner.loaded()
        holdings.adopt(self.app.handler, order.filepath)
        note_kept()
        guard_own_handlers()
        self.context = contextvars.copy_context()

    def _use_libraries(self, folders: list[str]) -> None:
        replaced = forget_replaced(folders) & FLASK_CORE
        if not replaced:
            return
        try:
            self.app = _new_app()
        except Exception as error:
            names = ", ".join(sorted(replaced))
            cause = f"Flask cannot start with the function's own {names}"
            raise ImportError(f"{cause}; list versions that suit each other: {error}") from error


def _new_app() -> FunctionApp:
    """One of whichever Flask is now the one to import."""
    return cast(FunctionApp, importlib.import_module("fissile_app").FunctionApp())
