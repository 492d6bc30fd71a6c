"""Notes which imports reach into layers, so that another pod can make them ahead."""

import inspect
import os
import sys
from types import FrameType

from fissile_layers import prefixes

# Far more than the operator keeps.
MAX_NOTED = 4096


class Learner:
    """A finder that finds nothing. Python consults it only for a module that is not yet loaded."""

    def __init__(self) -> None:
        self._layers: tuple[str, ...] = ()
        self._primed: dict[str, None] = {}
        self._outermost: dict[str, None] = {}
        self._variables: dict[bytes, bytes] | None = None

    def start(self, layers: list[str], primed: list[str]) -> None:
        self._layers = prefixes(layers)
        self._primed = dict.fromkeys(primed)
        if layers:
            sys.meta_path.insert(0, self)

    def loaded(self) -> None:
        if self._layers:
            self._variables = dict(os.environb)

    def find_spec(self, name: str, _path: object = None, _target: object = None) -> None:
        if name in self._outermost or len(self._outermost) >= MAX_NOTED:
            return
        if self._inside_a_layers_import():
            return
        # A call may set a variable for the import that follows. By then it is too late to decline.
        if self._variables is None or self._variables == dict(os.environb):
            self._outermost[name] = None

    def invalidate_caches(self) -> None:
        """It has none."""

    def imports(self) -> list[str]:
        learned = [name for name in list(self._outermost) if self._is_in_a_layer(name)]
        return list(self._primed | dict.fromkeys(learned))

    def _inside_a_layers_import(self) -> bool:
        frame: FrameType | None = sys._getframe(2)
        while frame:
            code = frame.f_code
            if code.co_name == "<module>" and code.co_filename.startswith(self._layers):
                return True
            frame = frame.f_back
        return False

    def _is_in_a_layer(self, name: str) -> bool:
        # Plain `getattr` would make a lazy module load.
        spec = inspect.getattr_static(sys.modules.get(name), "__spec__", None)
        origin = getattr(spec, "origin", None)
        return isinstance(origin, str) and origin.startswith(self._layers)
