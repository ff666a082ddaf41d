"""NumPy arrays that keep a reference at one precision, whatever it casts to."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from functools import cache
from typing import Any, ClassVar, cast

import numpy as np

from lanekit.model.dtypes import dtype_called, is_coded_float, is_float, round_to
from lanekit.model.lazy import Array
from lanekit.model.nudge import nudged
from lanekit.model.trees import mapped

_ROUNDING = (np.rint.__call__, np.round, np.around)
IS_WIDE = ContextVar("is_wide", default=False)  # a reference is running in float64


class _Watched(np.ndarray[Any, np.dtype[Any]]):
    """Every array that NumPy computes from one of these goes through `adopt`."""

    @classmethod
    def adopt(cls, result: Any) -> Any:
        raise NotImplementedError

    def options(self, given: dict[str, Any]) -> dict[str, Any]:
        return given

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        return self._through(getattr(ufunc, method), inputs, options)

    def __array_function__(self, function: Any, types: Any, inputs: Any, options: Any) -> Any:
        return self._through(function, inputs, options)

    def _through(self, function: Callable[..., Any], inputs: Any, options: Any) -> Any:
        inputs, options = mapped((inputs, self.options(options)), _plain)
        return mapped(function(*inputs, **options), self.adopt)


def _plain(value: Any) -> Any:
    return value.view(np.ndarray) if isinstance(value, _Watched) else value


def _widened(dtype: Any) -> Any:
    """A cast to float8 or to an integer is part of what the operation means, and stays."""
    if dtype is None:
        return None
    given = np.dtype(dtype)
    if given.kind in "fV" and (name := _name_of(given)):
        return np.float64 if is_float(name) else dtype
    return {"f": np.float64, "c": np.complex128}.get(given.kind, dtype)


@cache
def _name_of(dtype: np.dtype[Any]) -> str | None:
    return dtype_called(dtype.name)


class Wide(_Watched):
    """A cast to a narrower float gives float64."""

    @classmethod
    def adopt(cls, result: Any) -> Any:
        if type(result) is not np.ndarray:
            return result
        return result.astype(_widened(result.dtype), copy=False).view(cls)

    def options(self, given: dict[str, Any]) -> dict[str, Any]:
        return {**given, "dtype": _widened(given["dtype"])} if "dtype" in given else given

    def astype(self, dtype: Any, *others: Any, **options: Any) -> Any:
        quantises = self.dtype == np.float64 and is_coded_float(_name_of(np.dtype(dtype)) or "")
        values = nudged(self) if quantises else self
        return np.ndarray.astype(np.asanyarray(values), _widened(dtype), *others, **options)

    def _through(self, function: Callable[..., Any], inputs: Any, options: Any) -> Any:
        if function in _ROUNDING and len(inputs) == 1 and self.dtype == np.float64:
            inputs = [nudged(inputs[0])]
        return super()._through(function, inputs, options)


def as_watched(array: Array) -> Array:
    return cast(Array, Wide.adopt(array)) if IS_WIDE.get() else array


class _Rounded(_Watched):
    """Float32, rounded after each step. NumPy has no bfloat16, and no fast float16."""

    rounded_to: ClassVar[str]

    @classmethod
    def adopt(cls, result: Any) -> Any:
        if type(result) is not np.ndarray:
            return result
        if result.dtype.kind == "f" and result.flags.writeable:
            result[...] = round_to(result, cls.rounded_to)
        return result.view(cls)

    def astype(self, dtype: Any, *others: Any, **options: Any) -> Any:
        """Stop rounding after a cast, since a reference casts up to make later steps exact."""
        return self.view(np.ndarray).astype(dtype, *others, **options)


@cache
def rounding_to(dtype: str) -> type[_Rounded]:
    return type(f"Rounded_{dtype}", (_Rounded,), {"rounded_to": dtype})


@contextlib.contextmanager
def precision(wide: bool) -> Iterator[None]:
    token = IS_WIDE.set(wide)
    try:
        yield
    finally:
        IS_WIDE.reset(token)


POSITIONS = ("arange", "linspace", "indices")  # NumPy's functions that make coordinates


@contextlib.contextmanager
def positions_watched(wide: bool) -> Iterator[None]:
    """Make coordinates, which derive from no input, float64 if `wide`, or else float32."""
    adopt = (Wide if wide else rounding_to("f32")).adopt
    threads = {threading.get_ident()}  # emptied on exit, as a module may keep the wrapper

    def watching(make: Callable[..., Any]) -> Callable[..., Any]:
        def watched(*arguments: Any, **options: Any) -> Any:
            result = make(*arguments, **options)
            return mapped(result, adopt) if threading.get_ident() in threads else result

        return watched

    with contextlib.ExitStack() as stack:
        stack.callback(threads.clear)
        for name in POSITIONS:
            stack.callback(setattr, np, name, getattr(np, name))
            setattr(np, name, watching(getattr(np, name)))
        yield
