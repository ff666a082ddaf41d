"""Rearranging operands outside the timed call.

A layout function is run on element numbers, never on values, so it can transpose, tile and pad
but cannot compute any part of the answer. Number 0 is padding, which is what `np.pad` adds.
"""

import math
from collections.abc import Callable

from lanekit.model.lazy import Array, np
from lanekit.model.specs import Shape


class Layout:
    def __init__(self, name: str, shape: Shape, arrange: Callable[[Array], Array] | None) -> None:
        self._logical = self.shape = shape
        self._numbers: Array | None = None
        if arrange is None:
            return
        count = math.prod(shape)
        plain = np.arange(1, count + 1, dtype=np.int32 if count < 2**31 - 1 else np.int64)
        numbers = np.asarray(arrange(plain.reshape(shape).copy()))
        if numbers.dtype.kind not in "iu" or numbers.min() < 0 or numbers.max() > count:
            raise ValueError(f"the layout of {name!r} may only move, repeat and zero-pad elements")
        self.shape = numbers.shape
        if not np.array_equal(numbers.reshape(-1), plain):  # a reshape needs no table
            self._numbers = np.ascontiguousarray(numbers)

    @property
    def moves(self) -> bool:
        return self._numbers is not None

    def apply(self, values: Array) -> Array:
        if self._numbers is None:
            return values.reshape(self.shape)
        laid: Array = np.concatenate([np.zeros(1, values.dtype), values.reshape(-1)])[self._numbers]
        return laid

    def undo(self, laid: Array) -> Array:
        """Back to the kind's layout. An element that the layout dropped is NaN, and so fails."""
        if self._numbers is None:
            return laid.reshape(self._logical)
        dropped = np.nan if laid.dtype.kind == "f" else -1
        values = np.full(math.prod(self._logical) + 1, np.array(dropped).astype(laid.dtype))
        values[self._numbers] = laid
        return values[1:].reshape(self._logical)
