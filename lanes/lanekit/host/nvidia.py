"""An NVIDIA GPU's identity, driver and clocks, from the driver's own libraries.

As a program, it prints `cuda_cards()`. So it imports only the standard library.
"""

from __future__ import annotations

import ctypes
import itertools
import json
import uuid
from typing import Any

# nvmlClocksEventReason* in nvml.h. Idling and clocks set by the user are no fault.
_THROTTLES = {
    0x04: "power cap",
    0x08: "hardware slowdown",
    0x20: "temperature",
    0x40: "temperature",
    0x80: "power brake",
}
# The second is deprecated, and older drivers lack the first.
_REASONS = ("nvmlDeviceGetCurrentClocksEventReasons", "nvmlDeviceGetCurrentClocksThrottleReasons")
_SM_CLOCK = 1  # NVML_CLOCK_SM


def uuid_text(raw: bytes) -> str:
    """As `nvidia-smi -L` prints it."""
    return f"GPU-{uuid.UUID(bytes=raw)}"


def cuda_uuid(ordinal: int) -> str | None:
    """CUDA numbers its devices in an order of its own, so only this tells which one is meant."""
    if (found := _cuda_device(ordinal)) is None:
        return None
    (cuda, device), raw = found, ctypes.create_string_buffer(16)
    # Only the newer call tells the MIG instances of one GPU apart.
    get_uuid = getattr(cuda, "cuDeviceGetUuid_v2", None) or cuda.cuDeviceGetUuid
    return None if get_uuid(raw, device) else uuid_text(raw.raw)


def cuda_cards() -> dict[str, str]:
    """The PCI address of each visible device by UUID, in CUDA's order. It makes no context.

    The MIG instances of a card have its address. It is empty where CUDA does not say.
    """
    cards = {}
    for ordinal in itertools.count():
        if not ((found := _cuda_device(ordinal)) and (identity := cuda_uuid(ordinal))):
            break
        (cuda, device), text = found, ctypes.create_string_buffer(32)
        failed = cuda.cuDeviceGetPCIBusId(text, len(text), device)
        cards[identity] = "" if failed else text.value.decode()
    return cards


def _cuda_device(ordinal: int) -> tuple[ctypes.CDLL, ctypes.c_int] | None:
    device = ctypes.c_int()
    try:
        cuda = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
    failed = cuda.cuInit(0) or cuda.cuDeviceGet(ctypes.byref(device), ordinal)
    return None if failed else (cuda, device)


class NvidiaGpu:
    """What this driver's NVML cannot say is None."""

    def __init__(self, library: Any, handle: ctypes.c_void_p) -> None:
        self._library, self._handle = library, handle
        self.name = self._text("nvmlDeviceGetName", handle)
        self.driver = self._text("nvmlSystemGetDriverVersion")

    @classmethod
    def find(cls, which: int | str | None) -> NvidiaGpu | None:
        """By NVML's index or by UUID. None without a driver or such a GPU."""
        handle = ctypes.c_void_p()
        try:
            library = ctypes.CDLL("libnvidia-ml.so.1")
        except OSError:
            return None
        if which is None or library.nvmlInit_v2():
            return None
        if isinstance(which, int):
            failed = library.nvmlDeviceGetHandleByIndex_v2(which, ctypes.byref(handle))
        else:
            names = (name.encode() for name in (which, which.replace("GPU-", "MIG-")))
            failed = all(library.nvmlDeviceGetHandleByUUID(n, ctypes.byref(handle)) for n in names)
        return None if failed else cls(library, handle)

    def newest_cuda(self) -> tuple[int, int] | None:
        """The newest version of CUDA that the driver can run."""
        version = self._number("nvmlSystemGetCudaDriverVersion", ctypes.c_int())
        return (version // 1000, version % 1000 // 10) if version else None

    def clock_mhz(self) -> int | None:
        return self._number("nvmlDeviceGetClockInfo", ctypes.c_uint(), self._handle, _SM_CLOCK)

    def is_exclusive(self) -> bool:
        """Whether its compute mode is other than the default, in which processes share it."""
        return bool(self._number("nvmlDeviceGetComputeMode", ctypes.c_int(), self._handle))

    def throttling(self) -> list[str]:
        masks = (self._number(name, ctypes.c_ulonglong(), self._handle) for name in _REASONS)
        mask = next((value for value in masks if value is not None), 0)
        return sorted({reason for bit, reason in _THROTTLES.items() if mask & bit})

    def _number(self, name: str, result: Any, *arguments: object) -> int | None:
        return int(result.value) if self._call(name, *arguments, ctypes.byref(result)) else None

    def _text(self, name: str, *arguments: object) -> str | None:
        text = ctypes.create_string_buffer(96)
        return text.value.decode() if self._call(name, *arguments, text, len(text)) else None

    def _call(self, name: str, *arguments: object) -> bool:
        return hasattr(self._library, name) and not getattr(self._library, name)(*arguments)


if __name__ == "__main__":
    print(json.dumps(cuda_cards()))
