"""Buffers that lie in memory as the caller's arrays do: on their device, with their strides."""

import math
from argparse import Namespace
from typing import Any

from lanekit.devices.arrays import dtype_of, is_array, is_tensor, stored
from lanekit.devices.base import Device
from lanekit.devices.guards import GUARD_BYTES, Guards, guards_of
from lanekit.devices.jax.arrays import from_jax, is_jax, jax, to_jax, to_jax_reference
from lanekit.devices.numpy.device import HostMemory
from lanekit.devices.torch.guards import guards_in
from lanekit.devices.torch.tensors import from_host, torch
from lanekit.model.dtypes import ITEM_BYTES, is_float
from lanekit.model.errors import WrongResult
from lanekit.model.lazy import Array, np
from lanekit.verify.binding import same_bits

_PAGE_BYTES = 4096  # speed depends on the place in a page, so every copy has the caller's
_MOST_SPREAD, _FEW_ELEMENTS = 8, 1 << 18  # wider gaps would take too long to read after each call


def is_operand(value: Any) -> bool:
    """Any other argument is passed as it is."""
    if not is_array(value) or not dtype_of(value) or 0 in value.shape:
        return False
    if is_tensor(value):
        return type(value) in (torch.Tensor, torch.nn.Parameter) and value.layout == torch.strided
    return is_jax(value) or type(value) in (np.ndarray, np.memmap)


def overlaps_itself(array: Any) -> bool:
    """As a broadcast or a sliding window does."""
    if is_jax(array):
        return False
    reach = 0
    for step, length in sorted(zip(map(abs, _steps(array)), array.shape)):
        if length > 1 and step <= reach:
            return True
        reach += step * (length - 1)
    return False


def as_held_by(array: Any, values: Array) -> Array:
    """Elements that share their memory in `array` get one value."""
    if not overlaps_itself(array):
        return values
    places = sum(map(np.multiply, np.indices(values.shape, sparse=True), _steps(array)))
    _, firsts, shared = np.unique(places, return_index=True, return_inverse=True)
    return values.reshape(-1)[firsts[shared]].reshape(values.shape)


def _steps(array: Any) -> tuple[int, ...]:
    """Strides in elements."""
    if is_tensor(array):
        return tuple(array.stride())
    return tuple(stride // array.itemsize for stride in array.strides)


def _write(buffer: Any, host: Array) -> None:
    host = host.reshape(buffer.shape)
    if 0 in _steps(buffer):  # a broadcast axis holds one element
        once = tuple(slice(None if step else 1) for step in _steps(buffer))
        buffer, host = buffer[once], host[once]
    if is_tensor(buffer):
        with torch.inference_mode():  # which alone may write to outputs made under it
            buffer.detach().copy_(from_host(host))
    elif buffer.flags.writeable:
        buffer[...] = host


class Results(Device):
    """Holds whatever arrays a function returns."""

    def __init__(self) -> None:
        super().__init__(Namespace())

    def upload(self, host: Array, dtype: str) -> Any:
        raise TypeError("a function makes its own results")

    def refill(self, buffer: Any, host: Array) -> Any:
        if not is_jax(buffer):
            _write(buffer, host)
        return buffer

    def download(self, buffer: Any) -> Array:
        if is_jax(buffer):
            return from_jax(buffer)
        if is_tensor(buffer):
            return stored(
                buffer.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
            )
        return np.array(buffer, order="C")

    def address(self, buffer: Any) -> int | None:
        if is_jax(buffer):
            return None
        return int(buffer.data_ptr() if is_tensor(buffer) else buffer.ctypes.data)


class JaxPlace(Results):
    """Holds one argument's arrays, which cannot be written. The given values have one copy."""

    def __init__(self, given: Any) -> None:
        super().__init__()
        self._values, self._shared = from_jax(given), None
        # An array that was never placed may meet others anywhere, and jit compiles for that too.
        self._place = given.sharding if given.committed else None
        self._is_weak = given.weak_type

    def upload(self, host: Array, dtype: str = "") -> Any:
        """Apart from the shared copy, which a kernel that donates would take from the others."""
        return self._typed(to_jax(host, self._place))

    def refill(self, buffer: Any, host: Array) -> Any:
        if not same_bits(host, self._values):
            return self.upload(host)
        if self._shared is None:
            self._shared = self.upload(host)
        return self._shared

    def download(self, buffer: Any) -> Array:
        if buffer.is_deleted():
            raise WrongResult(
                "the kernel donates an argument, so it cannot be called again on it; "
                "pass it without donate_argnums"
            )
        return from_jax(buffer)

    def for_reference(self, host: Array) -> Any:
        array = to_jax_reference(host, self._place)
        return array if host.dtype == np.float64 else self._typed(array)

    def _typed(self, array: Any) -> Any:
        """One that was made from a Python number takes on the dtype of what it meets."""
        if not self._is_weak:
            return array
        convert = jax.lax.convert_element_type_p.bind
        return convert(array, new_dtype=array.dtype, weak_type=True, sharding=None)


class Place(Results):
    """Holds the copy of one argument. Each upload gives a new view of the same memory."""

    def __init__(self, given: Any) -> None:
        super().__init__()
        self._given, self._shape, self._steps = given, tuple(given.shape), _steps(given)
        reaches = [step * (length - 1) for step, length in zip(self._steps, self._shape)]
        self._first = -sum(min(reach, 0) for reach in reaches)  # in `_span`
        self._count = sum(map(abs, reaches)) + 1
        self._span: Any = None  # from its lowest element to its highest, as integers
        self._guards: Guards | None = None
        self._gap = 0

    def upload(self, host: Array, dtype: str) -> Any:
        if self._guards is None:
            allocate = self._allocate_tensor if is_tensor(self._given) else self._allocate_array
            self._guards = allocate(dtype)
            # The gaps between strides spoil the result of a kernel that reads them.
            self._gap = self._guards.element if is_float(dtype) else 1
        self._guards.renew()
        if self._count > math.prod(self._shape) or overlaps_itself(self._given):
            self._span[...] = self._gap
        if is_tensor(self._given):
            # Not as_strided, for autograd would see the writes through the other views.
            storage, offset = self._span.untyped_storage(), self._span.storage_offset()
            buffer = self._given.detach().new_empty(0)
            buffer.set_(storage, offset, self._shape, self._steps)
            buffer.requires_grad_(self._given.requires_grad)
        else:
            buffer = self._view_of(self._span, host.dtype)
        return self.refill(buffer, host)

    def stray_write(self, buffer: Any) -> str | None:
        assert self._guards
        return self._guards.stray_write() or self._write_in_gaps()

    def _write_in_gaps(self) -> str | None:
        """In the caller's array, the gaps hold other data."""
        elements = math.prod(self._shape)
        if not elements < self._count <= _MOST_SPREAD * elements + _FEW_ELEMENTS:
            return None
        values = self.download(self._span)
        self._view_of(values, values.dtype)[...] = self._gap
        return "in the gaps between its strides" if (values != self._gap).any() else None

    def _view_of(self, span: Array, dtype: Any) -> Array:
        strides = [step * span.itemsize for step in self._steps]
        return np.ndarray(self._shape, dtype, span, self._first * span.itemsize, strides)

    def _allocate_array(self, dtype: str) -> Guards:
        integers = np.broadcast_to(np.zeros((), f"i{ITEM_BYTES[dtype]}"), self._count)
        self._span = HostMemory().upload(integers, dtype)
        guards = guards_of(self._span)
        assert guards
        return guards

    def _allocate_tensor(self, dtype: str) -> Guards:
        size, given = ITEM_BYTES[dtype], self._given.detach()
        integer, room = getattr(torch, f"int{8 * size}"), (_PAGE_BYTES + 2 * GUARD_BYTES) // size
        memory = given.new_empty(room + self._count, dtype=integer)
        if memory.is_cpu:  # a kernel can then not free it under the others
            memory = torch.from_dlpack(memory)
        start = (GUARD_BYTES + (given.data_ptr() - memory.data_ptr()) % _PAGE_BYTES) // size
        self._span = memory[start : start + self._count]
        return guards_in(memory.view(torch.uint8), start * size, self._count * size, dtype)

    def for_reference(self, host: Array) -> Any:
        """An array of `host`'s dtype, with its axes in the given order but without gaps."""
        given = self._given
        if not is_tensor(given):
            if given.flags.c_contiguous or overlaps_itself(given):
                return host
            array = np.empty_like(given, host.dtype, subok=False)
        else:
            tensor = from_host(host)
            device = "cpu" if given.is_mps and host.dtype == np.float64 else given.device
            if given.is_contiguous() or overlaps_itself(given):
                return tensor.to(device).requires_grad_(given.requires_grad)
            array = torch.empty_like(given, dtype=tensor.dtype, device=device)
            array.requires_grad_(given.requires_grad)
        _write(array, host)
        return array
