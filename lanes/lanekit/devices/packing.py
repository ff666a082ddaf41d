"""Quantised formats in a device's bytes, where its framework has no dtype for single codes."""

from typing import Any

from lanekit.devices.base import Device
from lanekit.model.codes import nibbles_of
from lanekit.model.dtypes import DTYPES
from lanekit.model.errors import WrongResult
from lanekit.model.lazy import Array, np
from lanekit.model.specs import Shape


def holder_of(device: Device, dtype: str, shape: Shape) -> Device:
    """What moves one tensor to `device` and back. An upload replaces `shape` with its own."""
    container = device.container_of(dtype) if DTYPES[dtype].codes else dtype
    if container == dtype:
        return device
    return (
        _Bytes(device, container) if DTYPES[dtype].bits == 8 else _Pairs(device, container, shape)
    )


class _Bytes(Device):
    def __init__(self, device: Device, container: str) -> None:
        super().__init__()
        self._device, self._container = device, container

    def upload(self, host: Array, dtype: str) -> Any:
        return self._device.upload(host, self._container)

    def refill(self, buffer: Any, host: Array) -> Any:
        return self._device.refill(buffer, host)

    def download(self, buffer: Any) -> Array:
        return self._device.download(buffer)

    def stray_write(self, buffer: Any) -> str | None:
        return self._device.stray_write(buffer)

    def address(self, buffer: Any) -> int | None:
        return self._device.address(buffer)


class _Pairs(_Bytes):
    """Two 4-bit codes to a byte along the last axis, the low nibble first."""

    def __init__(self, device: Device, container: str, shape: Shape) -> None:
        super().__init__(device, container)
        self._shape = shape

    def upload(self, host: Array, dtype: str) -> Any:
        self._shape = host.shape
        return super().upload(_packed(host), dtype)

    def refill(self, buffer: Any, host: Array) -> Any:
        return super().refill(buffer, _packed(host))

    def download(self, buffer: Any) -> Array:
        pairs = super().download(buffer)
        *rows, length = self._shape or (1,)
        if pairs.shape != (shape := (*rows, (length + 1) // 2)) or pairs.dtype != np.uint8:
            raise WrongResult(
                f"the output is {pairs.dtype} of shape {pairs.shape}; expected uint8 of shape "
                f"{shape}, with two 4-bit codes in a byte and the low nibble first"
            )
        return np.ascontiguousarray(nibbles_of(pairs)[..., :length]).reshape(self._shape)


def _packed(codes: Array) -> Array:
    """A row of odd length ends with a nibble of zero."""
    codes = np.atleast_1d(codes)
    pairs = codes[..., ::2].copy()
    pairs[..., : codes.shape[-1] // 2] |= codes[..., 1::2] << 4
    return pairs
