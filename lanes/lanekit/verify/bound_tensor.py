"""One input or output of a bound kernel: how its values get to its buffer, and back."""

from dataclasses import dataclass
from typing import Any, cast

from lanekit.devices.arrays import ArgumentCopy, UsersArrays
from lanekit.devices.base import Device
from lanekit.model.dtypes import DTYPES, decode, encode, is_float, is_identical
from lanekit.model.lazy import Array, np
from lanekit.model.sliced import Sliced, in_slices, rows_of
from lanekit.model.specs import TensorSpec
from lanekit.verify.layout import Layout


@dataclass(frozen=True)
class BoundTensor:
    tensor: TensorSpec
    layout: Layout
    owner: Device  # the device that holds its buffer
    may_stay: bool = False  # it is judged on its accelerator, if it is on one
    rows: int = 0  # in each slice, if it is judged in slices

    def read(self, buffer: Any) -> Array:
        if self.may_stay and isinstance(self.owner, UsersArrays):
            return self.owner.snapshot(buffer)
        return self.owner.download(buffer)

    def read_later(self, buffer: Any) -> Array:
        """As `read`, but a large one is read only as it is judged, and must not change by then."""
        if not (self.rows and buffer.shape):
            return self.read(buffer)
        return cast(Array, Sliced(tuple(buffer.shape), self.rows, lambda at: self.read(buffer[at])))

    def holds(self, buffer: Any, stored: Array) -> bool:
        if isinstance(self.owner, ArgumentCopy):
            return self.owner.holds(buffer, stored)
        return is_identical(self.owner.download(buffer), stored)

    def laid_out(self, values: Array) -> Array:
        stored = encode(values, self.tensor.dtype)
        return stored if rows_of(stored) else self.layout.apply(stored)

    def restored(self, stored: Array) -> Array:
        if self.rows:
            return decode(in_slices(stored, self.rows), self.tensor.dtype)
        return self.layout.undo(decode(stored, self.tensor.dtype))

    def poison(self, turn: int = 0) -> Array:
        """An array of NaN. A dtype that has none alternates between the ends of its range."""
        dtype, codes = self.tensor.dtype, DTYPES[self.tensor.dtype].codes
        if is_float(dtype) or (codes and np.isnan(codes.values).any()):
            value = encode(np.array(np.nan), dtype)
        elif codes:
            value = encode(codes.grid[0 if turn % 2 else -1], dtype)
        elif dtype == "bool":
            value = np.array(bool(turn % 2))
        else:
            limits = np.iinfo(DTYPES[dtype].storage)
            value = np.array(limits.min if turn % 2 else limits.max, limits.dtype)
        shape = self.layout.shape
        return (
            np.broadcast_to(value, shape) if self.may_stay or self.rows else np.full(shape, value)
        )
