"""The arrays that a user's function takes and gives, in NumPy, torch or JAX."""

import sys
from typing import Any

from lanekit.devices.jax.arrays import from_jax, is_jax, jax
from lanekit.devices.torch.tensors import torch
from lanekit.model.dtypes import STORAGE
from lanekit.model.lazy import Array, np

_BY_NAME = {("bfloat16" if dtype == "bf16" else name): dtype for dtype, name in STORAGE.items()}


def is_tensor(value: object) -> bool:
    return "torch" in sys.modules and isinstance(value, torch.Tensor)


def is_array(value: object) -> bool:
    return isinstance(value, np.ndarray) or is_tensor(value) or is_jax(value)


def dtype_of(array: Any) -> str | None:
    """None for one that the kit cannot hold, such as float8."""
    return _BY_NAME.get(str(array.dtype).removeprefix("torch."))


def as_result(leaf: Any) -> Any:
    """One output as a real array. None if it is neither an array nor a number."""
    if is_tensor(leaf):
        return torch.view_as_real(leaf.resolve_conj()) if leaf.is_complex() else leaf
    if is_jax(leaf):
        return jax.numpy.stack([leaf.real, leaf.imag], -1) if jax.numpy.iscomplexobj(leaf) else leaf
    if not isinstance(leaf, np.ndarray | np.generic | bool | int | float | complex):
        return None
    array = np.asarray(leaf)
    return array[..., None].view(array.real.dtype) if array.dtype.kind == "c" else array


def stored(array: Any) -> Array:
    """In the form that `encode` gives, and on the array's own memory where that is possible."""
    if is_jax(array):
        return from_jax(array)
    if not is_tensor(array):
        return np.asarray(array, order="C")
    tensor = array.detach().cpu().resolve_neg().contiguous()
    narrow = tensor.dtype == torch.bfloat16
    host: Array = tensor.view(torch.int16).numpy().view(np.uint16) if narrow else tensor.numpy()
    return host
