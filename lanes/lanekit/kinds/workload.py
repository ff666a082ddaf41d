"""A workload is a kind at one dtype and size."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from lanekit.kinds.checks import Case, Oracle
from lanekit.kinds.inputs import input_stream
from lanekit.kinds.kind import Kind, Operand
from lanekit.model.dtypes import ITEM_BYTES, round_to
from lanekit.model.lazy import np
from lanekit.model.specs import Shape, TensorSpec, WorkloadSpec


@dataclass(frozen=True)
class Workload:
    kind: Kind
    spec: WorkloadSpec

    def timed_case(self) -> Case:
        """Consecutive runs of the input stream, each rounded to its tensor's dtype."""
        inputs, start = [], 0
        for tensor in self.spec.inputs:
            values = input_stream(start, tensor.count)
            inputs.append(round_to(values, tensor.dtype).reshape(tensor.shape))
            start += tensor.count
        return Case("the timed inputs", tuple(inputs), independent=False)

    def probe_cases(self, rng: np.random.Generator) -> Iterator[Case]:
        assert isinstance(self.kind.checks, Oracle)
        for case in self.kind.checks.probes(self.spec.dims, self.spec.dtype, rng):
            pairs = zip(case.inputs, self.spec.inputs, strict=True)
            yield replace(case, inputs=tuple(round_to(x, tensor.dtype) for x, tensor in pairs))


def spec_of(name: str, kind: Kind, dtype: str, dims: Shape) -> WorkloadSpec:
    sizes = dict(zip(kind.dims, dims))

    def tensors(role: str, named: Mapping[str, Operand]) -> Iterator[TensorSpec]:
        for name, operand in named.items():
            shape = tuple(sizes.get(letter) or int(letter) for letter in operand.shape)
            yield TensorSpec(name, shape, operand.dtype or dtype, role, operand.place)

    inputs, outputs = list(tensors("input", kind.inputs)), list(tensors("output", kind.outputs))
    if kind.moved:
        moved_bytes = ITEM_BYTES[dtype] * kind.moved(*dims)
    else:
        crosses_link = any(tensor.place != "device" for tensor in inputs + outputs)
        moved = inputs if crosses_link else inputs + outputs  # a link carries each byte once
        moved_bytes = sum(ITEM_BYTES[tensor.dtype] * tensor.count for tensor in moved)
    # A worker holds several float32 copies of each operand, and the reference's rows.
    copies = 5 * sum(t.count for t in inputs) + 4 * sum(t.count for t in outputs)
    return WorkloadSpec(
        name=name,
        kind=kind.name,
        dtype=dtype,
        dims=dims,
        tensors=(*inputs, *outputs),
        flops=kind.flops(*dims),
        moved_bytes=moved_bytes,
        host_bytes=4 * copies + 64 * max(dims[1:], default=0) + kind.workspace(*dims),
        compute_bound=kind.compute_bound,
        digest=kind.digest,
    )
