"""Finds a function's handler by Fission's entry point rules, and explains a failure briefly."""

import importlib
import os
import sys
import traceback
from collections.abc import Callable
from types import ModuleType

SINGLE_FILE_MODULE = "fissile_function"
MAX_MESSAGE_LENGTH = 300


def load(filepath: str, entry_point: str) -> Callable[[], object]:
    """Load `module.function`, `function` or the default, `main.main`.

    `filepath` is a directory on `sys.path`, or one source file, which ignores the module part.
    """
    module_name, _, function_name = entry_point.rpartition(".")
    function_name = function_name or "main"
    if os.path.isdir(filepath):
        module = importlib.import_module(module_name or "main")
    else:
        module = _run_file(filepath)

    handler: Callable[[], object] | None = getattr(module, function_name, None)
    if not callable(handler):
        hint = "check the entry point (functionName, or --entrypoint)"
        raise AttributeError(f"the code defines no function {function_name!r}; {hint}")
    return handler


def _run_file(filepath: str) -> ModuleType:
    # Compiling bytes, not text, honours a BOM and a coding line.
    with open(filepath, "rb") as source:
        code = compile(source.read(), filepath, "exec", dont_inherit=True)
    module = ModuleType(SINGLE_FILE_MODULE)
    module.__file__ = filepath
    # dataclasses and pickle look a class's module up by name.
    sys.modules[SINGLE_FILE_MODULE] = module
    exec(code, module.__dict__)
    return module


def describe_failure(error: BaseException, filepath: str) -> str:
    """One line for the Function's status: error type, message and place, with no source text."""
    frames = traceback.walk_tb(error.__traceback__)
    places = [(frame.f_code.co_filename, line) for frame, line in frames]
    message = str(error)
    if isinstance(error, SyntaxError) and error.filename and error.lineno:
        places.append((error.filename, error.lineno))
        message = error.msg

    summary = f"{type(error).__name__}: {message}".splitlines()[0][:MAX_MESSAGE_LENGTH]
    for file, line in reversed(places):
        if file == filepath:
            return f"{summary} (line {line})"
        if file.startswith(os.path.join(filepath, "")):
            return f"{summary} ({os.path.relpath(file, filepath)}, line {line})"
    return summary
