"""An NVIDIA GPU's name, driver and throttling, from the driver's own NVML library."""

from __future__ import annotations

import ctypes
import uuid
from typing import Any

# nvmlClocksThrottleReason* in nvml.h. Idling and clocks set by the user are no fault.
_THROTTLES = {
    0x04: "power cap",
    0x08: "hardware slowdown",
    0x20: "temperature",
    0x40: "temperature",
    0x80: "power brake",
}


class NvidiaGpu:
    def __init__(self, library: Any, handle: ctypes.c_void_p) -> None:
        self._library, self._handle = library, handle
        self.name = self._text(library.nvmlDeviceGetName, handle)
        self.driver = self._text(library.nvmlSystemGetDriverVersion)

    @classmethod
    def find(cls, which: int | str) -> NvidiaGpu | None:
        """By NVML index or by UUID. None without a driver or such a GPU."""
        handle = ctypes.c_void_p()
        try:
            library = ctypes.CDLL("libnvidia-ml.so.1")
        except OSError:
            return None
        if library.nvmlInit_v2():
            return None
        if isinstance(which, int):
            failed = library.nvmlDeviceGetHandleByIndex_v2(which, ctypes.byref(handle))
        else:
            failed = library.nvmlDeviceGetHandleByUUID(which.encode(), ctypes.byref(handle))
        return None if failed else cls(library, handle)

    @classmethod
    def of_cuda_device(cls, ordinal: int) -> NvidiaGpu | None:
        """CUDA numbers its devices in an order of its own, so go through the UUID."""
        device, raw = ctypes.c_int(), ctypes.create_string_buffer(16)
        try:
            cuda = ctypes.CDLL("libcuda.so.1")
        except OSError:
            return None
        if cuda.cuInit(0) or cuda.cuDeviceGet(ctypes.byref(device), ordinal):
            return None
        if cuda.cuDeviceGetUuid(raw, device):
            return None
        return cls.find(f"GPU-{uuid.UUID(bytes=raw.raw)}")

    def throttling(self) -> list[str]:
        mask = ctypes.c_ulonglong()
        if self._library.nvmlDeviceGetCurrentClocksThrottleReasons(
            self._handle, ctypes.byref(mask)
        ):
            return []
        return sorted({reason for bit, reason in _THROTTLES.items() if mask.value & bit})

    @staticmethod
    def _text(function: Any, *arguments: object) -> str | None:
        text = ctypes.create_string_buffer(96)
        return None if function(*arguments, text, len(text)) else text.value.decode()
