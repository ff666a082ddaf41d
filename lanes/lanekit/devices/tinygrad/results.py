"""tinygrad's tensors as a user's function gives them. They offer neither DLPack nor `__array__`."""

import sys
from collections.abc import Sequence
from typing import Any

from lanekit.model.dtypes import DTYPES
from lanekit.model.lazy import Array, deferred, np

tinygrad = deferred("tinygrad")


def element_of(dtype: str) -> Any:
    """tinygrad's dtype, or None if it has none."""
    record = DTYPES[dtype]
    return getattr(tinygrad.dtypes, f"fp8{dtype}" if record.codes else record.full_name, None)


def is_tensor(value: object) -> bool:
    return "tinygrad" in sys.modules and isinstance(value, tinygrad.Tensor)


def stored(tensor: Any) -> Any:
    """A view or a constant would otherwise leave its work to whoever reads it."""
    if tensor.uop.has_buffer_identity():  # ten times quicker than what follows, in a timed call
        return tensor
    return tensor.contiguous() if tensor.device else tensor.clone()


def realize(tensors: Sequence[Any]) -> None:
    """All in one schedule, since they may share their work. Then wait for it."""
    if lazy := [tensor for tensor in tensors if not tensor.uop.has_buffer_identity()]:
        tinygrad.Tensor.realize(*lazy)
    for place in {tensor.device for tensor in tensors}:
        for name in [place] if isinstance(place, str) else place or ():
            tinygrad.Device[name].synchronize()


def to_host(tensor: Any) -> tuple[Array, str]:
    """Its stored values and its dtype. They are its own memory, if the host can address that."""
    if (dtype := next((x for x in DTYPES if element_of(x) == tensor.dtype), None)) is None:
        raise TypeError(f"{tensor.dtype} is not a dtype that can be judged")
    if 0 in tensor.shape:
        return np.empty(tensor.shape, DTYPES[dtype].storage), dtype
    return np.asarray(_Memory(tensor, DTYPES[dtype].storage)), dtype


class _Memory:
    """Keeps a tensor's buffer from being freed while an array views it."""

    def __init__(self, tensor: Any, storage: str) -> None:
        self._buffer = tensor._buffer()
        self._values = np.frombuffer(self._buffer.as_memoryview(allow_zero_copy=True), storage)
        self.__array_interface__ = self._values.reshape(tensor.shape).__array_interface__
