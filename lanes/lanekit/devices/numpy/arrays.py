"""NumPy's arrays."""

import contextlib
from functools import partial
from typing import Any, cast

from lanekit.devices.arrays import Arrays, dtype_of, to_host
from lanekit.devices.buffers import StridedCopy, overlaps_itself, without_broadcast
from lanekit.devices.guards import Guards, guards_of
from lanekit.devices.numpy.device import guarded_array
from lanekit.devices.numpy.precision import IS_WIDE, POSITIONS, as_watched, precision
from lanekit.model.dtypes import DTYPES, decode, is_stored_as_bits
from lanekit.model.lazy import Array, np
from lanekit.model.undo import Undo


class NumpyArrays(Arrays):
    title = "NumPy"

    def holds(self, value: object) -> bool:
        return isinstance(value, np.ndarray)

    def is_plain(self, array: Array) -> bool:
        return type(array) in (np.ndarray, np.memmap)

    def strides(self, array: Array) -> tuple[int, ...] | None:
        return None if array.flags.c_contiguous else tuple(array.strides)

    def steps(self, array: Array) -> tuple[int, ...]:
        return tuple(stride // array.itemsize for stride in array.strides)

    def address(self, array: Array) -> int:
        return array.ctypes.data

    def from_host(self, host: Array, dtype: str) -> Array:
        """A dtype that NumPy lacks is that of ml_dtypes, from which the user's own array came."""
        return host.view(DTYPES[dtype].full_name) if is_stored_as_bits(dtype) else host

    def to_host(self, array: Array) -> Array:
        return _as_stored(np.asarray(array, order="C"))

    def download(self, array: Array) -> Array:
        return _as_stored(np.array(array, order="C"))

    def fill(self, array: Array, host: Array) -> None:
        array, host = without_broadcast(_as_stored(array), host)
        if array.flags.writeable:
            array[...] = host

    def as_real(self, array: Array) -> Array:
        array = np.asarray(array)
        return array[..., None].view(array.real.dtype) if array.dtype.kind == "c" else array

    def argument_copy(self, given: Array) -> StridedCopy:
        return _ArrayCopy(given)

    def converted(self, array: Any) -> Array:
        return as_watched(self.for_reference(to_host(array), dtype_of(array) or ""))

    def for_reference(self, host: Array, dtype: str) -> Array:
        """A dtype that NumPy lacks is decoded, so that no machine needs ml_dtypes."""
        return decode(host, dtype) if is_stored_as_bits(dtype) else host

    def precision(self, wide: bool) -> contextlib.AbstractContextManager[object]:
        return precision(wide)

    def keep_generators(self, undo: Undo) -> None:
        undo.append(partial(np.random.set_state, np.random.get_state(legacy=False)))

    def keep_switches(self, undo: Undo) -> None:
        import numpy  # the real module, since `np` is a lazy proxy

        undo.keep_attributes(numpy, *POSITIONS)
        undo.keep(IS_WIDE.get, IS_WIDE.set)
        undo.keep(np.geterr, lambda before: np.seterr(**before))


def _as_stored(array: Array) -> Array:
    dtype = dtype_of(array) or ""
    return array.view(DTYPES[dtype].storage) if is_stored_as_bits(dtype) else array


class _ArrayCopy(StridedCopy):
    def _allocate(self, dtype: str) -> tuple[Array, Guards]:
        span = guarded_array((self._count,), np.dtype(f"i{DTYPES[dtype].bytes}"), dtype)
        guards = guards_of(span)
        assert guards
        return span, guards

    def _new_view(self, host: Array) -> Array:
        return self._host_view(self._span, self._given.dtype)

    def for_reference(self, host: Array, dtype: str) -> Array:
        """A dense array whose axes are in the same memory order as the given array's."""
        host = cast(Array, self._framework.from_host(host, dtype))
        if self._given.flags.c_contiguous or overlaps_itself(self._given):
            return host
        array: Array = np.empty_like(self._given, host.dtype, subok=False, shape=host.shape)
        array[...] = host
        return array
