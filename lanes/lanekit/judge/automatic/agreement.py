"""Whether two runs of a reference gave the same."""

from collections.abc import Sequence
from typing import cast

from lanekit.kinds.rounding import largest_of
from lanekit.model.lazy import Array, np


def agree(outputs: Sequence[Array], others: Sequence[Array]) -> bool:
    """Whether two runs of the reference gave the same, but for the order of their sums."""
    return bool(outputs and others) and not any(
        differs(*pair).any() for pair in zip(outputs, others)
    )


def differs(y: Array, other: Array) -> Array:
    if y.dtype.kind != "f":
        return cast(Array, y != other)
    return ~np.isclose(y, other, 1e-9, 1e-12 * largest_of(y[np.isfinite(y)]), equal_nan=True)
