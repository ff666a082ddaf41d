"""Imports that wait for first use, so `--help` and `--list` need no framework, nor NumPy."""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING, Any

__all__ = ["Array", "deferred", "np"]


class _Deferred(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") and name != "__version__":
            raise AttributeError(name)  # introspection must not trigger the import
        value = getattr(importlib.import_module(self.__name__), name)
        setattr(self, name, value)  # a timed call then pays a plain attribute look-up
        return value


def deferred(name: str) -> Any:
    """Return a stand-in for module `name` that imports it when an attribute is first read."""
    return _Deferred(name)


if TYPE_CHECKING:
    import numpy as np

    Array = np.ndarray[Any, np.dtype[Any]]
else:
    np = deferred("numpy")
    Array = Any
