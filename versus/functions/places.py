"""Buffers that lie in memory as the caller's arrays do: on their device, with their strides."""

import math
from argparse import Namespace
from typing import Any

from lanekit.automatic.arrays import dtype_of, is_array, is_tensor, stored
from lanekit.devices.base import Device
from lanekit.devices.guards import GUARD_BYTES, Guards, guards_of
from lanekit.devices.numpy.device import HostMemory
from lanekit.devices.torch.guards import guards_in
from lanekit.devices.torch.tensors import from_host, torch
from lanekit.model.dtypes import encode, is_float
from lanekit.model.lazy import Array, np

_PAGE_BYTES = 4096  # speed depends on the place in a page, so every copy has the caller's


def is_operand(value: Any) -> bool:
    """Any other argument is passed as it is."""
    if not is_array(value) or not dtype_of(value) or 0 in value.shape:
        return False
    if is_tensor(value):
        return type(value) in (torch.Tensor, torch.nn.Parameter) and value.layout == torch.strided
    return type(value) in (np.ndarray, np.memmap)


def overlaps_itself(array: Any) -> bool:
    """As a broadcast or a sliding window does."""
    reach = 0
    for step, length in sorted(zip(map(abs, _steps(array)), array.shape)):
        if length > 1 and step <= reach:
            return True
        reach += step * (length - 1)
    return False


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
        _write(buffer, host)
        return buffer

    def download(self, buffer: Any) -> Array:
        if is_tensor(buffer):
            return stored(
                buffer.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
            )
        return np.array(buffer, order="C")

    def address(self, buffer: Any) -> int | None:
        return int(buffer.data_ptr() if is_tensor(buffer) else buffer.ctypes.data)


class Place(Results):
    """Holds the copy of one argument. Each upload gives a new view of the same memory."""

    def __init__(self, given: Any) -> None:
        super().__init__()
        self._given = given
        self._memory: Any = None
        self._guards: Guards | None = None
        self._first = 0  # in a tensor's memory, the byte at which its copy starts

    def upload(self, host: Array, dtype: str) -> Any:
        shape, steps = tuple(self._given.shape), _steps(self._given)
        reaches = [step * (length - 1) for step, length in zip(steps, shape)]
        first, count = -sum(min(reach, 0) for reach in reaches), sum(map(abs, reaches)) + 1
        # The gaps between strides spoil the result of a kernel that reads them.
        gap = encode(np.array(np.nan if is_float(dtype) else 1), dtype)
        if is_tensor(self._given):
            size = self._given.element_size()
            if self._memory is None:
                self._allocate_tensor(count, dtype)
            if count > math.prod(shape):
                self._memory.copy_(from_host(gap))
            # Not as_strided, for autograd would see the writes through the other views.
            storage = self._memory.untyped_storage()
            buffer = self._memory.new_empty(0).set_(storage, self._first // size, shape, steps)
            buffer.requires_grad_(self._given.requires_grad)
        else:
            if self._memory is None:
                self._memory = HostMemory().upload(np.broadcast_to(gap, count), dtype)
                self._guards = guards_of(self._memory)
            self._memory[...] = gap
            strides = [step * host.itemsize for step in steps]
            buffer = np.ndarray(shape, host.dtype, self._memory, first * host.itemsize, strides)
        assert self._guards
        self._guards.renew()
        return self.refill(buffer, host)

    def _allocate_tensor(self, count: int, dtype: str) -> None:
        size = self._given.element_size()
        memory = self._given.detach().new_empty((_PAGE_BYTES + 2 * GUARD_BYTES) // size + count)
        # A kernel can then not free it under the others.
        self._memory = torch.from_dlpack(memory) if memory.is_cpu else memory
        self._first = GUARD_BYTES + (self._given.data_ptr() - memory.data_ptr()) % _PAGE_BYTES
        self._first -= self._first % size
        self._guards = guards_in(self._memory.view(torch.uint8), self._first, count * size, dtype)

    def stray_write(self, buffer: Any) -> str | None:
        return self._guards.stray_write() if self._guards else None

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
