"""Plain NumPy arrays on the host."""

from __future__ import annotations

from argparse import Namespace
from typing import Any

from lanekit.devices.base import Device, DeviceInfo
from lanekit.errors import Unavailable
from lanekit.lazy import Array, np
from lanekit.system.cpu import cpu_name

_ALIGNMENT = 64  # a cache line, as in PyTorch; NumPy alone promises 16


class NumpyDevice(Device):
    def __init__(self, options: Namespace) -> None:
        super().__init__(options)
        if options.device not in ("auto", "cpu"):
            raise Unavailable(f"this lane has no device {options.device!r}; use --device cpu")
        self.info = DeviceInfo(cpu_name(), "cpu", threads=options.threads)

    def upload(self, host: Array, dtype: str) -> Array:
        raw = np.empty(host.nbytes + _ALIGNMENT, np.uint8)
        start = -raw.ctypes.data % _ALIGNMENT
        buffer = raw[start : start + host.nbytes].view(host.dtype).reshape(host.shape)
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
