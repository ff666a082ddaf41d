"""A comparison as a workload. Cases that differ get different names, so saved ones stay apart."""

from dataclasses import replace
from typing import Any

from lanekit.devices.arrays import framework_of
from lanekit.devices.introspection import definition_of
from lanekit.model.digests import short_digest
from lanekit.model.specs import Shape, WorkloadSpec
from lanekit.workloads.function.example import Example

_LONGEST_DETAILS = 24  # characters


def workload_of(example: Example, name: str | None, flops: int) -> WorkloadSpec:
    """Such as rms_f32_8x64_64: the operation, the dtype, and each argument's shape or value."""
    spec, digest = example.spec, example.digest()
    kind = f"{name}_backward" if name and example.options.backward else name or spec.kind
    strides = [
        framework_of(operand.given).strides(operand.given) or () for operand in example.operands
    ]
    return replace(
        spec,
        name="_".join([kind, spec.dtype, _size(spec.dims), *_details(example, strides)]),
        kind=kind,
        flops=flops,
        compute_bound=flops > 0,
        digest=short_digest(repr([digest, strides])) if any(strides) else digest,
    )


def _details(example: Example, strides: list[Shape]) -> list[str]:
    """What follows the first shape. A digest stands for whatever has no short form."""
    inputs = [operand.tensor for operand in example.operands]
    given = [operand.tensor for operand in example.operands if operand.position is not None]
    arguments = example.arguments([tensor.name for tensor in inputs])
    sizes = {tensor.name: _size(tensor.shape) for tensor in given}
    words = [
        sizes.get(f"args[{position}]") or _number(value) for position, value in enumerate(arguments)
    ]
    is_plain = "args[0]" in sizes and all(words)
    is_plain &= all(tensor.dtype == example.spec.dtype for tensor in given)
    shown = [word for word in words[1:] if word]
    if len("_".join(shown)) > _LONGEST_DETAILS:
        shown, is_plain = [], False
    if is_plain and not (any(strides) or example.weights or example.inplace):
        return shown
    shapes = [(tensor.shape, tensor.dtype) for tensor in inputs]
    case = [definition_of(arguments), shapes, strides, repr(example.module), example.inplace]
    return [*shown, short_digest(repr(case), 6)]


def _size(shape: Shape) -> str:
    return "x".join(map(str, shape)) or "1"


def _number(value: Any) -> str | None:
    """A whole number has a mark, or it would read as a length."""
    if type(value) is int:
        return f"n{value}"
    return repr(value) if type(value) in (bool, float) else None
