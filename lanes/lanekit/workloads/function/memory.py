"""How much memory a check of a function takes, where its arguments live."""

from collections.abc import Iterable

from lanekit.judge.automatic.slices import Cut
from lanekit.model.dtypes import DTYPES
from lanekit.model.specs import TensorSpec, WorkloadSpec

# The kernel's own, two for one with other strides, and one if the kernel makes that contiguous.
_INPUT_COPIES = 4
_OUTPUT_COPIES = 3  # the kernel's, the one that is judged, and the one that has passed
_HELD_PER_INPUT = 8  # bytes for each element: the random values, and the probe made from them
_WIDE_PER_INPUT, _WIDE_PER_OUTPUT = 12, 40  # the same in float64, with experiments and bounds


def needed_bytes(spec: WorkloadSpec, cut: Cut | None, workspace_bytes: int | None = None) -> int:
    """Beside the caller's arguments. `workspace_bytes` is the most that the reference holds."""
    inputs, outputs = _stored_bytes(spec.inputs), _stored_bytes(spec.outputs)
    largest = max((_stored_bytes([tensor]) for tensor in spec.tensors), default=0)
    if workspace_bytes is None:
        workspace_bytes = 3 * largest
    judged, share = (cut.spec_of(spec, cut.rows), cut.rows / cut.count) if cut else (spec, 1)
    judged_in, judged_out = (sum(x.count for x in side) for side in (judged.inputs, judged.outputs))
    held = _HELD_PER_INPUT * judged_in + 8 * judged_out + _OUTPUT_COPIES * outputs
    workspace_bytes = max(workspace_bytes - outputs, 0)
    in_a_call = _INPUT_COPIES * inputs + workspace_bytes
    in_float64 = inputs + _WIDE_PER_INPUT * judged_in + _WIDE_PER_OUTPUT * judged_out
    steps_bytes = max(workspace_bytes, largest)  # one operator may hold as much, unseen
    in_float64 += int(share * steps_bytes * 8 / DTYPES[spec.dtype].bytes)
    return held + max(in_a_call, in_float64)


def _stored_bytes(tensors: Iterable[TensorSpec]) -> int:
    return sum(DTYPES[tensor.dtype].bytes * tensor.count for tensor in tensors)
