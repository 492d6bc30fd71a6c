"""Wraps built-in functions for a while, under every name in loaded modules and their classes.

An audit hook would be simpler, but it cannot be removed, slows even `id()`, and misses `stat`.
"""

import os
import pkgutil
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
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

    def __init__(self, original: Function, around: Around | None = None) -> None:
        self.__wrapped__ = original
        self.around = around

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


@dataclass
class Place:
    """A name that a module or a class has for a function. Using it runs no code of a metaclass."""

    owner: Namespace | type
    name: str
    original: object

    def swap(self, old: object, new: object) -> None:
        """What other code has put there since stays."""
        if _attributes(self.owner).get(self.name) is not old:
            return
        if type(self.owner) is dict:
            self.owner[self.name] = new
        else:
            type.__setattr__(self.owner, self.name, new)


class Hooks:
    def __init__(self, functions: Iterable[Function], among: Iterable[Namespace] = ()) -> None:
        """Finds the names, which takes milliseconds. Installing takes microseconds."""
        self._stand_ins = {id(function): StandIn(function) for function in functions}
        self._places = [
            (Place(owner, name, value), stand_in)
            for owner in among or _modules_and_classes()
            for name, value in list(_attributes(owner).items())
            if (stand_in := self._stand_ins.get(id(_unwrapped(value))))
        ]

    def install(self, arounds: dict[Function, Around]) -> None:
        for function, around in arounds.items():
            self._stand_ins[id(function)].around = around
        for place, stand_in in self._places:
            place.swap(place.original, stand_in)

    def remove(self) -> None:
        for stand_in in self._stand_ins.values():
            stand_in.around = None
        for place, stand_in in self._places:
            place.swap(stand_in, place.original)


def _modules_and_classes() -> list[Namespace | type]:
    """Classes keep such functions too: since Python 3.13, the one behind `Path.glob` does."""
    modules = namespaces().values()
    values = (value for module in modules for value in list(module.values()))
    classes = {id(value): value for value in values if issubclass(type(value), type)}
    return [*modules, *classes.values()]


def _attributes(owner: Namespace | type) -> Mapping[str, Any]:
    if type(owner) is dict:
        return owner
    attributes: Mapping[str, Any] = type.__getattribute__(owner, "__dict__")
    return attributes


def _unwrapped(value: Any) -> object:
    """A module that was imported under earlier hooks may have kept their stand-in."""
    while type(value) is staticmethod or (type(value) is StandIn and value.around is None):
        value = value.__wrapped__
    return value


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
