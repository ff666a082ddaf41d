"""tinygrad's buffers between guard regions.

Only a Buffer's memory is moved. Its tensor's graph stays that of an allocation, so the kernels
and the JIT's launches are the same as without guards.
"""

import ctypes
from typing import Any

from lanekit.devices import guards
from lanekit.devices.guards import GUARD_BYTES, Guards
from lanekit.devices.tinygrad.results import element_of
from lanekit.devices.tinygrad.setup import copy_in, runtime, tinygrad
from lanekit.model.lazy import Array, deferred, np

cl = deferred("tinygrad.runtime.autogen.opencl")
ops_cl = deferred("tinygrad.runtime.ops_cl")

_UNGUARDED = ("WEBGPU", "NULL")  # WEBGPU cannot address part of a buffer; NULL has no memory


def guarded_tensor(host: Array, dtype: str, device: str) -> Any:
    tensor = tinygrad.Tensor.empty(host.shape, dtype=element_of(dtype), device=device)
    allocate_guarded(tensor.uop.base.buffer, dtype)
    copy_in(tensor.uop.base.buffer, host)
    return tensor


def stray_write(tensor: Any) -> str | None:
    return guards.stray_write(tensor.uop.base.realized)


def allocate_guarded(buffer: Any, dtype: str) -> None:
    """Give a Buffer that has no memory yet the middle of a larger one."""
    backend, size, byte = buffer.device.split(":")[0], buffer.nbytes, tinygrad.dtypes.uint8
    if backend in _UNGUARDED:
        buffer.allocate()
        return
    whole = runtime.Buffer(buffer.device, size + 2 * GUARD_BYTES, byte).allocate()
    offsets = (0, GUARD_BYTES + size)
    if backend == "CL":
        parent = _OpenClParent(whole)
        buffer.options = runtime.BufferSpec(nolru=True)  # or the part would be cached for reuse
        buffer.allocate(parent.part(GUARD_BYTES, size))
        guards.attach(buffer, Guards(dtype, *offsets, parent.read, parent.write))
        return
    buffer._base, buffer.offset = whole.ref(buffer.uop_refcount), GUARD_BYTES  # as `view` would
    buffer.allocate()
    before, after = (whole.view(GUARD_BYTES, byte, offset).allocate() for offset in offsets)
    guards.attach(buffer, Guards(dtype, before, after, _copy_out, copy_in))


def _copy_out(region: Any) -> Array:
    values = np.empty(GUARD_BYTES, np.uint8)
    region.allocator._copyout(values.data, region._buf)
    return values


class _OpenClParent:
    """tinygrad has no views on OpenCL, but OpenCL has sub-buffers."""

    def __init__(self, whole: Any) -> None:
        self._whole, self._queue = whole, tinygrad.Device[whole.device].queue

    def part(self, offset: int, size: int) -> Any:
        region, status = (ctypes.c_size_t * 2)(offset, size), ctypes.c_int32()
        kind = cl.CL_BUFFER_CREATE_TYPE_REGION
        part = cl.clCreateSubBuffer(self._whole._buf, cl.CL_MEM_READ_WRITE, kind, region, status)
        ops_cl.check(status.value)
        return part

    def read(self, offset: int) -> Array:
        values = np.empty(GUARD_BYTES, np.uint8)
        self._transfer(cl.clEnqueueReadBuffer, offset, values)
        return values

    def write(self, offset: int, values: Array) -> None:
        self._transfer(cl.clEnqueueWriteBuffer, offset, values)

    def _transfer(self, enqueue: Any, offset: int, values: Array) -> None:
        blocking, no_events = True, (0, None, None)
        span = (offset, values.nbytes, values.ctypes.data)
        ops_cl.check(enqueue(self._queue, self._whole._buf, blocking, *span, *no_events))
