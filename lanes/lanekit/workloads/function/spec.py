"""The spec of a function on its arguments."""

from collections.abc import Sequence

from lanekit.model.dtypes import DTYPES, is_float
from lanekit.model.specs import TensorSpec, WorkloadSpec
from lanekit.model.tiers import TIERS


def spec_of(kind: str, tensors: Sequence[TensorSpec], rounded: Sequence[str]) -> WorkloadSpec:
    """Its dtype is the narrowest of `rounded`, as whatever meets that may be rounded alike."""
    dtypes = rounded or [tensor.dtype for tensor in tensors if is_float(tensor.dtype)]
    dtype = max(dtypes, key=TIERS.index, default="f32")
    shape = tensors[0].shape if tensors else ()
    return WorkloadSpec(
        name=f"{kind}_{dtype}_{'x'.join(map(str, shape)) or 1}",
        kind=kind,
        dtype=dtype,
        dims=shape,
        tensors=tuple(tensors),
        flops=0,
        moved_bytes=sum(DTYPES[tensor.dtype].bytes * tensor.count for tensor in tensors),
        host_bytes=0,
        compute_bound=False,
        digest="",
    )
