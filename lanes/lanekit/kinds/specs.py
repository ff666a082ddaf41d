"""The spec of a kind at one dtype and size."""

from collections.abc import Mapping
from dataclasses import dataclass

from lanekit.kinds.kind import Kind
from lanekit.model.dtypes import DTYPES
from lanekit.model.specs import Shape, TensorSpec, WorkloadSpec


@dataclass(frozen=True)
class WorkloadName:
    """A name that has been parsed. Its spec may take a run of the reference to find."""

    name: str
    kind: str
    dtype: str
    dims: Shape

    @property
    def identity(self) -> tuple[str, str, Shape]:
        return self.kind, self.dtype, self.dims


def evaluate(expression: str, sizes: Mapping[str, int]) -> float:
    """Arithmetic on the size's numbers, from the kind's own definition."""
    try:
        value: float = sizes.get(expression) or eval(expression, {"__builtins__": {}}, dict(sizes))
    except ZeroDivisionError:
        raise ValueError(f"{expression} divides by zero at this size") from None
    return value


def tensors_of(kind: Kind, named: WorkloadName, role: str) -> list[TensorSpec]:
    """Raise ValueError if the size does not suit the kind."""
    sizes, tensors = kind.sizes(named.dims), []
    for name, operand in (kind.inputs if role == "input" else kind.outputs).items():
        extents = [evaluate(extent, sizes) for extent in operand.shape]
        for text, extent in zip(operand.shape, extents):
            if extent < 1 or extent != int(extent):
                raise ValueError(f"{text} is {extent:g} at this size, not a whole number from 1")
        shape = tuple(map(int, extents))
        tensors.append(TensorSpec(name, shape, operand.dtype or named.dtype, role, operand.place))
    return tensors


def spec_of(kind: Kind, named: WorkloadName) -> WorkloadSpec:
    spec = _spec_with(kind, named, tensors_of(kind, named, "output"))
    return _spec_with(kind, named, list(kind.find_outputs(spec))) if kind.find_outputs else spec


def _spec_with(kind: Kind, named: WorkloadName, outputs: list[TensorSpec]) -> WorkloadSpec:
    dims, inputs = named.dims, tensors_of(kind, named, "input")
    if kind.moved:
        moved_bytes = DTYPES[named.dtype].bytes * kind.moved(*dims)
    else:
        crosses_link = any(tensor.place != "device" for tensor in inputs + outputs)
        moved = inputs if crosses_link else inputs + outputs  # a link carries each byte once
        moved_bytes = sum((DTYPES[tensor.dtype].bits * tensor.count + 7) // 8 for tensor in moved)
    counts = [sum(tensor.count for tensor in tensors) for tensors in (inputs, outputs)]
    copies = sum(count * each for count, each in zip(counts, kind.copies))
    flops = kind.flops(*dims)
    is_intense = flops > 10 * moved_bytes
    return WorkloadSpec(
        name=named.name,
        kind=kind.name,
        dtype=named.dtype,
        dims=dims,
        tensors=(*inputs, *outputs),
        flops=flops,
        moved_bytes=moved_bytes,
        # The reference's rows come on top of the operands' copies.
        host_bytes=4 * copies + 64 * max(dims[1:], default=0) + kind.workspace(*dims),
        compute_bound=is_intense if kind.compute_bound is None else kind.compute_bound,
        digest=kind.digest,
    )
