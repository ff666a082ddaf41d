"""Plain NumPy arrays on the host."""

import math
from argparse import Namespace
from collections.abc import Sequence
from typing import Any

from lanekit.devices.base import Device, DeviceInfo
from lanekit.devices.guards import GUARD_BYTES, Guards, attach
from lanekit.devices.host_meter import HostMeter
from lanekit.devices.meter import Meter
from lanekit.host.cpu import cpu_name
from lanekit.host.threads import usual_threads
from lanekit.model.errors import Unavailable
from lanekit.model.lazy import Array, np

_ALIGNMENT = 4096  # a page, as in tinygrad; buffers at nearly equal page offsets suffer 4K aliasing


def guarded_array(shape: Sequence[int], storage: Any, dtype: str) -> Array:
    """New memory between guard regions. Its pages are not touched."""
    size = math.prod(shape) * storage.itemsize
    raw = np.empty(size + 2 * GUARD_BYTES + _ALIGNMENT, np.uint8)
    start = GUARD_BYTES + -raw.ctypes.data % _ALIGNMENT
    end = start + size
    buffer: Array = raw[start:end].view(storage).reshape(shape)
    before, after = raw[start - GUARD_BYTES : start], raw[end : end + GUARD_BYTES]
    attach(buffer, Guards(dtype, before, after, np.asarray, np.copyto))
    return buffer


class HostMemory(Device):
    """Buffers in host memory, which are also the host's side of an upload or a download."""

    def upload(self, host: Array, dtype: str) -> Array:
        buffer = guarded_array(host.shape, host.dtype, dtype)
        buffer[...] = host
        return buffer

    def refill(self, buffer: Any, host: Array) -> Any:
        if isinstance(buffer, np.ndarray) and buffer.flags.writeable:
            buffer[...] = host
        return buffer

    def download(self, buffer: Any) -> Array:
        # An object that merely converts to an array could do its work here, outside the timing.
        if not isinstance(buffer, np.ndarray | np.generic):
            raise TypeError(f"the kernel returned {type(buffer).__name__}, not a NumPy array")
        return np.array(buffer, order="C")

    def address(self, buffer: Any) -> int | None:
        return buffer.ctypes.data if isinstance(buffer, np.ndarray) else None


class NumpyDevice(HostMemory):
    def __init__(self, options: Namespace) -> None:
        super().__init__(options)
        if options.device.lower() not in ("auto", "cpu"):
            raise Unavailable(f"this lane has no device {options.device!r}; use --device cpu")
        self.info = DeviceInfo(cpu_name(), "cpu", threads=options.threads)

    def meter(self) -> Meter | None:
        return HostMeter(self.is_callers)


class CallersNumpyDevice(NumpyDevice):
    """For functions that run in the caller's process."""

    is_callers = True

    def __init__(self, locations: Sequence[Any]) -> None:
        super().__init__(Namespace(device="cpu", threads=usual_threads()))
