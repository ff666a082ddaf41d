"""Where a function's values are judged: on their accelerator if the check fits there."""

from collections.abc import Sequence

from lanekit.devices.arrays import framework_of, values_of
from lanekit.model.dtypes import is_float
from lanekit.model.lazy import Array
from lanekit.model.resident import is_resident, on_host
from lanekit.model.specs import TensorSpec
from lanekit.workloads.function.operands import Operand

# The judge takes about half of this. The rest is for the reference's own steps in float64.
_BYTES_PER_ELEMENT = 128


def given_values(operands: Sequence[Operand], may_stay: bool) -> list[Array]:
    """Integers and booleans come to the host, since their moves sort them."""
    may_stay = may_stay and _has_room(operands, ())
    return [values_of(x.given, may_stay and is_float(x.tensor.dtype)) for x in operands]


def settled(
    values: list[Array], operands: Sequence[Operand], outputs: Sequence[TensorSpec], may_stay: bool
) -> list[Array]:
    """Decide for good, once the outputs and their upstream gradients are known."""
    if not (any(map(is_resident, values)) and may_stay and _has_room(operands, outputs)):
        return list(map(on_host, values))
    for operand in operands:
        operand.copy.is_resident = True
    return [
        x if is_resident(x) or x.dtype.kind != "f" else values_of(operand.given, may_stay=True)
        for x, operand in zip(values, operands)
    ]


def _has_room(operands: Sequence[Operand], outputs: Sequence[TensorSpec]) -> bool:
    frameworks = {framework_of(operand.given) for operand in operands}
    if len(frameworks) != 1:  # a move may give one argument's values to another
        return False
    framework = frameworks.pop()
    by_device = {framework.location(operand.given): operand.given for operand in operands}
    rooms = [room for room in map(framework.free_bytes, by_device.values()) if room is not None]
    elements = sum(tensor.count for tensor in (*(x.tensor for x in operands), *outputs))
    return _BYTES_PER_ELEMENT * elements < min(rooms, default=0)
