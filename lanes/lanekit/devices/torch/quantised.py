"""torch's quantised and grouped products in float64, so that one can be a reference."""

import itertools
from functools import lru_cache
from typing import Any

import torch

from lanekit.devices.torch.preconditions import are_groups

_BLOCK = 128  # of float32 scales


def _scaled_mm(a: Any, b: Any, a_scale: Any, b_scale: Any, bias: Any = None, *others: Any) -> Any:
    _, dtype, *_ = *others, None, None
    product = _scaled(a, a_scale) @ _scaled(b, b_scale)
    return (product if bias is None else product + bias).to(dtype or a.dtype)


def _scaled(codes: Any, scales: Any) -> Any:
    """Along each axis there is one scale, one for each code, or one for each block."""
    if scales.numel() > 1:
        if scales.dtype != torch.float64 or scales.ndim != 2:
            raise NotImplementedError("scaled_mm has no float64 form for MX or NVFP4 scales")
        for axis, length in enumerate(codes.shape):
            if scales.shape[axis] not in (1, length):
                scales = scales.repeat_interleave(_BLOCK, axis).narrow(axis, 0, length)
    return codes.double() * scales


def _scaled_mm_v2(a: Any, b: Any, *others: Any) -> Any:
    a_scales, a_recipes, _, b_scales, b_recipes, _, bias, dtype, *rest = others
    kinds = torch.nn.functional.ScalingType
    plain = ([kinds.TensorWise.value], [kinds.RowWise.value])
    if a_recipes not in plain or b_recipes not in plain or (rest and rest[0]):
        raise NotImplementedError("scaled_mm has a float64 form only for scales of tensors or rows")
    return _scaled_mm(a, b, a_scales[0], b_scales[0], bias, None, dtype)


def _grouped_mm(x: Any, y: Any, ends: Any = None, bias: Any = None, dtype: Any = None) -> Any:
    if bias is not None:
        raise NotImplementedError("grouped_mm takes no bias")
    if ends is None:
        return torch.bmm(x, y)
    if not are_groups(x, y, ends):
        raise RuntimeError("torch's grouped_mm needs offsets that rise within its rows")
    parts = [slice(*pair) for pair in itertools.pairwise([0, *ends.tolist()])]
    if x.ndim == y.ndim:
        return torch.stack([x[:, part] @ y[part] for part in parts])
    # What lies after the last group is never written.
    result = x.new_full((x.shape[-2], y.shape[-1]), torch.nan)
    for group, part in enumerate(parts):
        if x.ndim == 2:
            result[part] = x[part] @ y[group]
        else:
            result[:, part] = x[group] @ y[:, part]
    return result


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
    "_scaled_mm_v2": _scaled_mm_v2,
    "_grouped_mm": _grouped_mm,
    "_weight_int8pack_mm": _int8pack_mm,
    "_weight_int4pack_mm_for_cpu": _int4pack_mm,
}
IN_FLOAT64 = {
    getattr(torch.ops.aten, name).default: function
    for name, function in _BY_NAME.items()
    if hasattr(torch.ops.aten, name)
}
