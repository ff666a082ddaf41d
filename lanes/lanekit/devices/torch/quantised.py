"""torch's quantised products in float64, which they do not take, so that one can be a reference."""

from functools import lru_cache
from typing import Any

import torch


def _scaled_mm(a: Any, b: Any, a_scale: Any, b_scale: Any, bias: Any = None, *others: Any) -> Any:
    if max(a_scale.shape[1:], default=1) > 1 or max(b_scale.shape[:-1], default=1) > 1:
        raise NotImplementedError("_scaled_mm has scales only for tensors, rows and columns here")
    _, dtype, *_ = *others, None, None
    product = a.double() @ b.double() * a_scale * b_scale
    return (product if bias is None else product + bias).to(dtype or a.dtype)


def _int8pack_mm(x: Any, codes: Any, scales: Any) -> Any:
    return x @ codes.double().T * scales


def _int4pack_mm(x: Any, packed: Any, group: int, scales_and_zeros: Any) -> Any:
    outputs, inputs = len(packed), x.shape[1]
    codes = _nibbles(packed)[_places(outputs, inputs)].view(outputs, -1, group).double() - 8
    scales, zeros = scales_and_zeros.transpose(0, 1).split(1, -1)
    return x @ codes.mul_(scales).add_(zeros).flatten(1).T


def _nibbles(packed: Any) -> Any:
    return torch.stack([packed & 15, packed >> 4], -1).flatten()


@lru_cache(1)
def _places(outputs: int, inputs: int) -> Any:
    """Of each code in the packing, which depends on the CPU. Their numbers go through it in hex."""
    numbers = torch.arange(outputs * inputs, dtype=torch.int32, device="cpu").view(outputs, inputs)
    moved = sum(
        _nibbles(torch._convert_weight_to_int4pack_for_cpu(numbers >> shift & 15, 1)).int() << shift
        for shift in range(0, numbers.numel().bit_length(), 4)
    )
    return torch.as_tensor(moved).argsort().int()


_BY_NAME: dict[str, Any] = {
    "_scaled_mm": _scaled_mm,
    "_weight_int8pack_mm": _int8pack_mm,
    "_weight_int4pack_mm_for_cpu": _int4pack_mm,
}
IN_FLOAT64 = {
    getattr(torch.ops.aten, name).default: function
    for name, function in _BY_NAME.items()
    if hasattr(torch.ops.aten, name)
}
