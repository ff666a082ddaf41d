"""Where a function's values are judged: on their accelerator if the check fits there."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import cast

from lanekit.devices.arrays import framework_of, stored_of, values_of
from lanekit.judge.automatic.independence import find_slices
from lanekit.judge.automatic.operation import Operation
from lanekit.judge.automatic.slices import Cut, Slices, is_large, possible_cuts, rows_in_a_slice
from lanekit.model.dtypes import decode, is_float
from lanekit.model.lazy import Array
from lanekit.model.resident import is_resident
from lanekit.model.sliced import Sliced, in_slices, rows_of
from lanekit.model.tiers import BLOCK_TIERS
from lanekit.workloads.function.operands import Operand
from lanekit.workloads.function.options import CheckOptions


def room_on_device(operands: Sequence[Operand]) -> int:
    """The bytes that are free where they live, or 0 if the host suits the judge better."""
    frameworks = {framework_of(operand.given) for operand in operands}
    if len(frameworks) != 1:  # a move may give one argument's values to another
        return 0
    framework = frameworks.pop()
    if sum(operand.tensor.count for operand in operands) < framework.least_resident:
        return 0
    by_device = {framework.location(operand.given): operand.given for operand in operands}
    rooms = (room for room in map(framework.free_bytes, by_device.values()) if room is not None)
    return min(rooms, default=0)


def first_values(operands: Sequence[Operand], may_stay: bool) -> list[Array]:
    """Large arguments are not yet widened, since they may turn out to be judged in slices."""
    return [
        _in_slices(x, may_stay, rows_in_a_slice(x.tensor))
        if x.position is not None and is_large(x.tensor)
        else _whole(x, may_stay)
        for x in operands
    ]


def whole_values(operands: Sequence[Operand], read: Sequence[Array]) -> list[Array]:
    """On the host, where nothing is judged. Arguments that came in slices are left so."""
    return [x if rows_of(x) else _whole(operand, False, x) for operand, x in zip(operands, read)]


def settled(
    operands: Sequence[Operand],
    whole: Operation,
    fits: Callable[[Cut | None], bool],
    options: CheckOptions,
) -> tuple[list[Array], Slices | None]:
    """Decide for good. `fits` says whether a check that is cut so has room on the accelerator."""
    slices = None
    # The coarsest tiers' test of the average error takes all of a result.
    if options.math not in BLOCK_TIERS and (cuts := list(possible_cuts(whole.spec))):
        placed = tuple(first_values(operands, fits(cuts[0])))
        slices = find_slices(replace(whole, timed=placed), cuts, options.seed)
    may_stay = fits(cut := slices.cut if slices else None)
    for operand in operands:
        operand.copy.is_resident = may_stay
    values = [
        _in_slices(x, may_stay, cut.rows)
        if cut and index in cut.inputs
        else _whole(x, may_stay, read)
        for index, (x, read) in enumerate(zip(operands, whole.timed))
    ]
    return values, slices and replace(slices, given=tuple(values))


def _whole(operand: Operand, may_stay: bool, read: Array | None = None) -> Array:
    """Values that were `read` before are kept, if they are whole and in the right place."""
    may_stay &= is_float(operand.tensor.dtype)  # the moves of integers and masks sort them
    if read is not None and not rows_of(read) and is_resident(read) == may_stay:
        return read
    return values_of(operand.given, may_stay)


def _in_slices(operand: Operand, may_stay: bool, rows: int) -> Array:
    given, tensor = operand.given, operand.tensor
    may_stay &= is_float(tensor.dtype) or tensor.dtype == "bool"
    if framework_of(given).strides(given) is None:
        stored = in_slices(stored_of(given, may_stay), rows)
    else:  # a row-major copy of it all would be as large again
        stored = cast(Array, Sliced(tensor.shape, rows, lambda at: stored_of(given[at], may_stay)))
    return decode(stored, tensor.dtype)
