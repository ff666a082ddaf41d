"""Arrays of other libraries, which are read through DLPack or `__array__`, and never probed.

A lazy one does its work when it is read, so reading it is part of the timed call.
"""

import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import Any

from lanekit.devices.arrays import imported_frameworks, is_array
from lanekit.devices.tinygrad import results as tinygrad
from lanekit.model.dtypes import is_stored_as_bits
from lanekit.model.errors import one_line
from lanekit.model.lazy import np
from lanekit.model.trees import BadNesting, leaves, mapped

_METAL = 8  # among DLPack's device types. The host can address its memory
_IS_FOREIGN: dict[type, bool] = {}  # a timed call looks its results up


def is_foreign(value: object) -> bool:
    if (kind := type(value)) not in _IS_FOREIGN:
        converts = hasattr(kind, "__dlpack__") or hasattr(kind, "__array__")
        is_ours = isinstance(value, np.generic) or is_array(value)
        _IS_FOREIGN[kind] = (converts and not is_ours) or tinygrad.is_tensor(value)
    return _IS_FOREIGN[kind]


def foreign_in(tree: Any) -> list[Any]:
    with contextlib.suppress(BadNesting):  # whoever looks for the outputs reports it
        return list(filter(is_foreign, leaves(tree, "").values()))
    return []


def type_name(value: object) -> str:
    """With its library, since several call their arrays Tensor."""
    return f"{type(value).__module__.partition('.')[0]}.{type(value).__name__}"


class ForeignReader:
    """Remembers the way in which each type could be read, so that no timed call tries others."""

    def __init__(self) -> None:
        self._ways: dict[type, Callable[[Any], Any]] = {}

    def finish(self, result: Any) -> Any:
        """Have all the work behind a result done, with no copy where its library allows that."""
        pending: list[Any] = []

        def finish(leaf: Any) -> Any:
            if not is_foreign(leaf):
                return leaf
            if not tinygrad.is_tensor(leaf):
                return self._imported(leaf)
            pending.append(tinygrad.stored(leaf))
            return pending[-1]

        result = finish(result) if is_foreign(result) else mapped(result, finish)
        if pending:
            tinygrad.realize(pending)
        return result

    def read(self, result: Any) -> Any:
        """The result with NumPy, torch or JAX arrays in place of the foreign ones."""
        return mapped(self.finish(result), lambda y: _from_tinygrad(y) if is_foreign(y) else y)

    def _imported(self, array: Any) -> Any:
        if way := self._ways.get(type(array)):
            with contextlib.suppress(Exception):  # this one may have another dtype
                return way(array)
        errors = []
        for way in _ways_to_import(array):
            try:
                imported = way(array)
            except Exception as error:
                errors.append(error)
            else:
                self._ways[type(array)] = way
                return imported
        has_others = "torch" in sys.modules or "jax" in sys.modules
        advice = "" if has_others else ". For a dtype or a device that NumPy lacks, import torch"
        cause = f"reading a {type_name(array)} raised {one_line(errors[0])}{advice}"
        raise TypeError(cause) from errors[0]


def _ways_to_import(array: Any) -> Iterator[Callable[[Any], Any]]:
    """NumPy comes first, as it alone keeps read-only memory so. `__array__` may make a copy."""
    has_array = hasattr(array, "__array__")
    if hasattr(array, "__dlpack__"):
        yield np.from_dlpack
        with contextlib.suppress(Exception):
            if has_array and array.__dlpack_device__()[0] == _METAL:
                yield np.asarray
        if torch := sys.modules.get("torch"):
            yield torch.from_dlpack
        if jax := sys.modules.get("jax"):
            yield jax.numpy.from_dlpack
    if has_array:
        yield np.asarray


def _from_tinygrad(tensor: Any) -> Any:
    host, dtype = tinygrad.to_host(tensor)
    return imported_frameworks()[0].from_host(host, dtype) if is_stored_as_bits(dtype) else host
