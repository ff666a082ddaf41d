"""Values that stay on an accelerator, where the judge computes on them in NumPy's spelling.

NumPy hands its functions over to such an array, except those that make one. So write `as_array`
for `np.asarray`, give `np.empty` and `np.zeros` a `like=`, and fetch a summary with `on_host`.
"""

from abc import abstractmethod
from collections import Counter
from typing import Any, cast

from lanekit.model.lazy import Array, np

# By NumPy's name for it, the bytes that were downloaded for an operation that the device lacks.
FALLBACK_BYTES: Counter[str] = Counter()


class Resident:  # no ABC, whose isinstance would slow every step on the host
    """It passes for an `Array`. Host arrays that meet it are uploaded, and scalars come back."""

    @abstractmethod
    def to_host(self) -> Array:
        """A copy."""

    @abstractmethod
    def to_framework(self) -> Any:
        """The framework's own array, which may share the memory."""

    @abstractmethod
    def checksum(self) -> int:
        """64 bits that depend on each element's bits and place."""


def is_resident(values: object) -> bool:
    return isinstance(values, Resident)


def as_array(values: Any, dtype: Any = None, order: Any = None) -> Array:
    """As `np.asarray`, but resident values stay where they are."""
    if isinstance(values, Resident):
        return np.asarray(values, dtype, order, like=cast(Array, values))
    return np.asarray(values, dtype, order)


def on_host(values: Array) -> Array:
    return values.to_host() if isinstance(values, Resident) else values
