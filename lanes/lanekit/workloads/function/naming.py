"""A comparison as a workload. Cases that differ get different names, so saved ones stay apart."""

import hashlib
from dataclasses import replace
from typing import Any

from lanekit.devices.arrays import is_tensor
from lanekit.devices.introspection import definition_of
from lanekit.devices.jax.arrays import is_jax
from lanekit.model.specs import Shape, WorkloadSpec
from lanekit.workloads.function.example import Example

_LONGEST_DETAILS = 24  # characters


def workload_of(task: Example, name: str | None, flops: int) -> WorkloadSpec:
    """Such as rms_f32_8x64_64: the operation, the dtype, and each argument's shape or value."""
    spec, digest = task.spec, task.digest()
    kind = f"{name}_backward" if name and task.terms.backward else name or spec.kind
    strides = [_strides(operand.given) for operand in task.operands]
    return replace(
        spec,
        name="_".join([kind, spec.dtype, _size(spec.dims), *_details(task, strides)]),
        kind=kind,
        flops=flops,
        compute_bound=flops > 0,
        digest=_digest([digest, strides], 12) if any(strides) else digest,
    )


def _details(task: Example, strides: list[Shape]) -> list[str]:
    """What follows the first shape. A digest stands for whatever has no short form."""
    inputs = [operand.tensor for operand in task.operands]
    given = [operand.tensor for operand in task.operands if operand.position is not None]
    arguments = task.arguments([tensor.name for tensor in inputs])
    sizes = {tensor.name: _size(tensor.shape) for tensor in given}
    words = [
        sizes.get(f"args[{position}]") or _number(value) for position, value in enumerate(arguments)
    ]
    is_plain = "args[0]" in sizes and all(words)
    is_plain &= all(tensor.dtype == task.spec.dtype for tensor in given)
    shown = [word for word in words[1:] if word]
    if len("_".join(shown)) > _LONGEST_DETAILS:
        shown, is_plain = [], False
    if is_plain and not (any(strides) or task.weights or task.inplace):
        return shown
    shapes = [(tensor.shape, tensor.dtype) for tensor in inputs]
    case = [definition_of(arguments), shapes, strides, repr(task.module), task.inplace]
    return [*shown, _digest(case, 6)]


def _size(shape: Shape) -> str:
    return "x".join(map(str, shape)) or "1"


def _number(value: Any) -> str | None:
    """A whole number has a mark, or it would read as a length."""
    if type(value) is int:
        return f"n{value}"
    return repr(value) if type(value) in (bool, float) else None


def _strides(array: Any) -> Shape:
    """Empty if it is in row-major order."""
    if is_jax(array):
        return ()
    if is_tensor(array):
        return () if array.is_contiguous() else tuple(array.stride())
    return () if array.flags.c_contiguous else tuple(array.strides)


def _digest(parts: list[Any], digits: int) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:digits]
