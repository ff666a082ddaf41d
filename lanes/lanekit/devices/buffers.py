"""Copies of a user's arguments that keep their strides."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from functools import partial
from itertools import starmap
from typing import Any

from lanekit.devices.arrays import ArgumentCopy, dtype_of, framework_of
from lanekit.devices.guards import Guards, Place
from lanekit.host.memory import discard_pages
from lanekit.kinds.kind import block_for, spans
from lanekit.model.dtypes import DTYPES, is_float, is_identical
from lanekit.model.holding import Holding
from lanekit.model.lazy import Array, np
from lanekit.model.sliced import spans_of
from lanekit.model.undo import Undo

_MOST_SPREAD, _FEW_ELEMENTS = 8, 1 << 18  # wider gaps would take too long to read after each call
_MOST_WATCHED_ROOM = 1 << 24  # elements


def overlaps_itself(array: Any) -> bool:
    """Whether some elements share memory, as in a broadcast or a sliding window."""
    return _overlap(array.shape, framework_of(array).steps(array) or ())


def _overlap(shape: Sequence[int], steps: Sequence[int]) -> bool:
    reach = 0
    for step, length in sorted(zip(map(abs, steps), shape)):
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


def _dense_steps(shape: Sequence[int], inner_first: Sequence[int]) -> tuple[int, ...]:
    lengths = [shape[axis] for axis in inner_first]
    return tuple(math.prod(lengths[: inner_first.index(axis)]) for axis in range(len(shape)))


def _transposed_steps(shape: Sequence[int], steps: Sequence[int]) -> tuple[int, ...]:
    """The outermost axis in memory becomes the innermost. A single axis gets gaps instead."""
    dense = _dense_steps(shape, sorted(range(len(shape)), key=lambda axis: -abs(steps[axis])))
    long = [step for step, length in zip(steps, shape) if length > 1]
    spread = 1 if len(long) > 1 else 3 if long == [2] else 2
    return tuple(spread * step for step in dense)


class StridedCopy(ArgumentCopy):
    """Each upload gives a new view of the same memory, which lies between guard regions."""

    def __init__(self, given: Any, steps: Sequence[int] | None = None, room: int = 0) -> None:
        """`steps` replace the given array's, and `room` is the least span, in elements."""
        super().__init__(given)
        self._shape, self._steps = tuple(given.shape), steps or self._framework.steps(given) or ()
        reaches = [step * (length - 1) for step, length in zip(self._steps, self._shape)]
        self._first = -sum(min(reach, 0) for reach in reaches)  # first element's index in `_span`
        reach = sum(map(abs, reaches)) + 1
        self._count = max(reach, room)
        # Room that is never written takes no memory on a host, so that of a large array is not.
        self._watched = self._count if self._count <= _MOST_WATCHED_ROOM else reach
        self._overlaps = _overlap(self._shape, self._steps)
        self._has_gaps = math.prod(self._shape) < self._watched or self._overlaps
        self._span: Any = None  # the memory that the elements span, viewed as integers
        self._guards: Guards | None = None
        self._gap = 0

    @abstractmethod
    def _allocate(self, dtype: str) -> tuple[Any, Guards]:
        """Allocate the span, and the guard regions around it."""

    @abstractmethod
    def _new_view(self, host: Array) -> Any:
        """A view of the span with the given array's dtype and shape, and this copy's strides."""

    def can_hold(self, holding: Holding) -> bool:
        long = [step for step, length in zip(self._steps, self._shape) if length > 1]
        if holding is Holding.TRANSPOSED:
            return bool(long)
        return any(long) if holding is Holding.BROADCAST else True

    def stand_in(self, holding: Holding) -> "StridedCopy":
        shape, usual = self._shape, self._steps
        if holding is Holding.TRANSPOSED:
            steps = _transposed_steps(shape, usual)
        elif holding is Holding.BROADCAST:
            steps = (0,) * len(shape)
        else:
            return self._another(None, 0)
        # For each axis, a kernel may use the real stride, or assume the usual or a row-major one.
        row_major = _dense_steps(shape, range(len(shape))[::-1])
        widest = map(max, steps, usual, row_major)
        return self._another(steps, 1 + sum(s * (n - 1) for s, n in zip(widest, shape)))

    def _another(self, steps: Sequence[int] | None, room: int) -> "StridedCopy":
        other = type(self)(self._given, steps, room)
        other.is_resident = self.is_resident
        return other

    def upload(self, host: Array, dtype: str) -> Any:
        if self._guards is None:
            self._span, self._guards = self._allocate(dtype)
            # The gaps between strides spoil the result of a kernel that reads them.
            self._gap = self._guards.element if is_float(dtype) else 1
        self._guards.renew()
        if self._has_gaps:
            self._span[: self._watched] = self._gap
        return self.refill(self._new_view(host), host)

    def refill(self, buffer: Any, host: Array) -> Any:
        for span in spans_of(host):
            super().refill(buffer[span], host[span])
        return buffer

    def set_aside(self) -> None:
        """A large one gives back most pages. The first keep their poison, in case it is read."""
        size = DTYPES[dtype_of(self._given) or ""].bytes
        if self._is_in_host_memory and not self._has_gaps and self._count > _MOST_WATCHED_ROOM:
            start = (self._framework.address(self._span) or 0) + _FEW_ELEMENTS * size
            discard_pages(start, (self._count - _FEW_ELEMENTS) * size)

    @property
    def _is_in_host_memory(self) -> bool:
        return True

    def holds(self, buffer: Any, stored: Array) -> bool:
        parts = ((self._in_place(buffer[span]), stored[span]) for span in spans_of(stored))
        return tuple(buffer.shape) == stored.shape and all(starmap(is_identical, parts))

    def download(self, buffer: Any) -> Array:
        return self._in_place(buffer).copy() if self.is_resident else super().download(buffer)

    def _in_place(self, array: Any) -> Array:
        """Its values where the judge works, with no copy if they are there in row-major order."""
        values = self._framework.resident(array) if self.is_resident else None
        return self._framework.to_host(array) if values is None else values

    def stray_write(self, buffer: Any) -> str | None:
        assert self._guards
        return self._guards.stray_write() or self._write_in_gaps()

    def overwrite(self, place: Place, element: Any, undo: Undo) -> None:
        """Fill a guard region or the gaps with `element`, as `Guards.overwrite` does."""
        assert self._guards
        self._guards.overwrite(place, element, undo)
        if place is Place.GAPS and self._has_gaps:
            undo.append(partial(self._fill_gaps, self._gap))
            self._fill_gaps(element)

    def _fill_gaps(self, element: Any) -> None:
        values = self._framework.download(self._span)
        filled = np.full_like(values, element)
        self._host_view(filled, values.dtype)[...] = self._host_view(values, values.dtype)
        self.refill(self._span, filled)

    def _write_in_gaps(self) -> str | None:
        """Report a write between the strides, where the caller's array holds other data."""
        most = _MOST_SPREAD * math.prod(self._shape) + _FEW_ELEMENTS
        if not self._has_gaps or self._watched > most:
            return None
        values = self._in_place(self._span[: self._watched])
        if self._overlaps:  # its elements cannot be counted, so blank them out of a copy
            values, elements = values.copy(), 0
            self._host_view(values, values.dtype)[...] = self._gap
        else:
            elements = self._unlike_gaps(self._host_view(values, values.dtype))
        return "in the gaps between its strides" if self._unlike_gaps(values) > elements else None

    def _unlike_gaps(self, values: Array) -> int:
        blocks = spans(len(values), values.size // len(values), block_for(values))
        return sum(int(np.count_nonzero(values[block] != self._gap)) for block in blocks)

    def _host_view(self, span: Array, dtype: Any) -> Array:
        strides = [step * span.itemsize for step in self._steps]
        return np.ndarray(self._shape, dtype, span, self._first * span.itemsize, strides)
