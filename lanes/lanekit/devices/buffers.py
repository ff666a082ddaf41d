"""Copies of a user's arguments that keep their strides."""

import math
from abc import abstractmethod
from typing import Any

from lanekit.devices.arrays import ArgumentCopy, framework_of
from lanekit.devices.guards import Guards
from lanekit.model.dtypes import is_float
from lanekit.model.lazy import Array, np

_MOST_SPREAD, _FEW_ELEMENTS = 8, 1 << 18  # wider gaps would take too long to read after each call


def overlaps_itself(array: Any) -> bool:
    """Whether some elements share memory, as in a broadcast or a sliding window."""
    reach, steps = 0, framework_of(array).steps(array) or ()
    for step, length in sorted(zip(map(abs, steps), array.shape)):
        if length > 1 and step <= reach:
            return True
        reach += step * (length - 1)
    return False


def as_held_by(array: Any, values: Array) -> Array:
    """Elements that share their memory in `array` get one value."""
    if not overlaps_itself(array):
        return values
    steps = framework_of(array).steps(array) or ()
    places = sum(map(np.multiply, np.indices(values.shape, sparse=True), steps))
    _, firsts, shared = np.unique(places, return_index=True, return_inverse=True)
    return values.reshape(-1)[firsts[shared]].reshape(values.shape)


def without_broadcast(array: Any, host: Array) -> tuple[Any, Array]:
    """Both arrays in the same shape, with each broadcast axis reduced to its one element."""
    host, steps = host.reshape(array.shape), framework_of(array).steps(array) or ()
    if 0 not in steps:
        return array, host
    once = tuple(slice(None if step else 1) for step in steps)
    return array[once], host[once]


class StridedCopy(ArgumentCopy):
    """Each upload gives a new view of the same memory, which lies between guard regions."""

    def __init__(self, given: Any) -> None:
        super().__init__(given)
        self._shape, self._steps = tuple(given.shape), self._framework.steps(given) or ()
        reaches = [step * (length - 1) for step, length in zip(self._steps, self._shape)]
        self._first = -sum(min(reach, 0) for reach in reaches)  # first element's index in `_span`
        self._count = sum(map(abs, reaches)) + 1
        self._span: Any = None  # the memory that the elements span, viewed as integers
        self._guards: Guards | None = None
        self._gap = 0

    @abstractmethod
    def _allocate(self, dtype: str) -> tuple[Any, Guards]:
        """Allocate the span, and the guard regions around it."""

    @abstractmethod
    def _new_view(self, host: Array) -> Any:
        """A view of the span with the given array's dtype, shape and strides."""

    def upload(self, host: Array, dtype: str) -> Any:
        if self._guards is None:
            self._span, self._guards = self._allocate(dtype)
            # The gaps between strides spoil the result of a kernel that reads them.
            self._gap = self._guards.element if is_float(dtype) else 1
        self._guards.renew()
        if self._count > math.prod(self._shape) or overlaps_itself(self._given):
            self._span[...] = self._gap
        return self.refill(self._new_view(host), host)

    def stray_write(self, buffer: Any) -> str | None:
        assert self._guards
        return self._guards.stray_write() or self._write_in_gaps()

    def _write_in_gaps(self) -> str | None:
        """Report a write between the strides, where the caller's array holds other data."""
        elements = math.prod(self._shape)
        if not elements < self._count <= _MOST_SPREAD * elements + _FEW_ELEMENTS:
            return None
        values = self.download(self._span)
        self._host_view(values, values.dtype)[...] = self._gap
        return "in the gaps between its strides" if (values != self._gap).any() else None

    def _host_view(self, span: Array, dtype: Any) -> Array:
        strides = [step * span.itemsize for step in self._steps]
        return np.ndarray(self._shape, dtype, span, self._first * span.itemsize, strides)
