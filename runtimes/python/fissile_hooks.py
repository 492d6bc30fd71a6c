"""Wraps built-in functions for a while, under every name that loaded modules have for them.

An audit hook would be simpler, but it cannot be removed, slows even `id()`, and misses `stat`.
"""

import os
import pkgutil
import sys
from collections.abc import Callable, Iterable
from types import ModuleType
from typing import Any

Function = Callable[..., Any]
# It is given the original, and then the arguments of the call.
Around = Callable[..., Any]
Namespace = dict[str, Any]

FILE_FUNCTIONS: tuple[Function, ...] = (open, os.open, os.stat, os.lstat, os.access)
LIST_FUNCTIONS: tuple[Function, ...] = (os.listdir, os.scandir)


class StandIn:
    """Passes for a built-in function, and goes on working for whoever has kept it.

    A Python function would not: as a class's attribute it is bound, and `os.supports_fd` lacks it.
    """

    def __init__(self, original: Function, around: Around) -> None:
        self.__wrapped__ = original
        self.around: Around | None = around

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if around := self.around:
            return around(self.__wrapped__, *args, **kwargs)
        return self.__wrapped__(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__wrapped__, name)

    def __eq__(self, other: object) -> bool:
        return bool(self.__wrapped__ == other)

    def __hash__(self) -> int:
        return hash(self.__wrapped__)

    def __reduce__(self) -> tuple[Function, tuple[str]]:
        return pkgutil.resolve_name, (f"{self.__wrapped__.__module__}:{self.__wrapped__.__name__}",)


class Hooks:
    def __init__(self, functions: Iterable[Function], among: Iterable[Namespace] = ()) -> None:
        """Finds the names, which takes milliseconds. Installing takes microseconds."""
        wanted = {id(function) for function in functions}
        self._places: list[tuple[Namespace, str, Function]] = [
            (namespace, name, value)
            for namespace in among or namespaces().values()
            for name, value in list(namespace.items())
            if id(value) in wanted
        ]
        self._stand_ins: dict[Function, StandIn] = {}

    def install(self, arounds: dict[Function, Around]) -> None:
        self._stand_ins = {each: StandIn(each, around) for each, around in arounds.items()}
        for namespace, name, original in self._places:
            if namespace.get(name) is original:
                namespace[name] = self._stand_ins[original]

    def remove(self) -> None:
        for stand_in in self._stand_ins.values():
            stand_in.around = None
        for namespace, name, original in self._places:
            # What other code has put there since then stays.
            if original in self._stand_ins and namespace.get(name) is self._stand_ins[original]:
                namespace[name] = original


def namespaces() -> dict[str, Namespace]:
    """The globals of each loaded module, got in a way that makes no lazy module load."""
    return {
        name: object.__getattribute__(module, "__dict__")
        for name, module in sys.modules.copy().items()
        if issubclass(type(module), ModuleType)
    }


def path_of(args: tuple[Any, ...], kwargs: dict[str, Any]) -> str:
    """What a call of one of the file or list functions is about. Empty if it is no path."""
    path = args[0] if args else kwargs.get("path", kwargs.get("file"))
    if isinstance(path, int):
        return f"/proc/self/fd/{path}"
    try:
        text = os.fsdecode("." if path is None else path)
    except TypeError:
        return ""
    folder = kwargs.get("dir_fd")
    return text if folder is None else os.path.join(f"/proc/self/fd/{folder}", text)
