"""Finds index outputs that extreme inputs would make arbitrary by causing ties."""

from __future__ import annotations

from collections.abc import Sequence

from lanekit.judge.automatic.bounds import QUANTISED
from lanekit.judge.automatic.operation import Operation, Role
from lanekit.model.dtypes import is_float
from lanekit.model.errors import BadReference
from lanekit.model.lazy import Array, np

_SCALES = (2.0**12, 2.0**-80)


def saturating(operation: Operation, expected: Sequence[Array]) -> set[int]:
    """The outputs that hold indices which change with the scale of the inputs.

    An example is the top two of a softmax: beside a spike, all other values are zero and tie.
    """
    dtypes = [tensor.dtype for tensor in operation.spec.outputs]
    indices = {i for i, dtype in enumerate(dtypes) if not (is_float(dtype) or dtype in QUANTISED)}
    unstable: set[int] = set()
    for scale in _SCALES if indices else ():

        def change(index: int, x: Array, scale: float = scale) -> None:
            if operation.roles[index] is Role.FREE:
                x *= scale

        try:
            scaled = operation.exact(operation.timed, change)
        except BadReference:
            return indices
        unstable |= {i for i in indices if not np.array_equal(scaled[i], expected[i])}
    return unstable
