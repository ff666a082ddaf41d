"""One input or output of a bound kernel: how its values get to its buffer, and back."""

from dataclasses import dataclass
from typing import Any

from lanekit.devices.arrays import UsersArrays
from lanekit.devices.base import Device
from lanekit.model.dtypes import DTYPES, decode, encode, is_float
from lanekit.model.lazy import Array, np
from lanekit.model.specs import TensorSpec
from lanekit.verify.layout import Layout


@dataclass(frozen=True)
class BoundTensor:
    tensor: TensorSpec
    layout: Layout
    owner: Device  # the device that holds its buffer
    may_stay: bool = False  # it is judged on its accelerator, if it is on one

    def read(self, buffer: Any) -> Array:
        if self.may_stay and isinstance(self.owner, UsersArrays):
            return self.owner.snapshot(buffer)
        return self.owner.download(buffer)

    def laid_out(self, values: Array) -> Array:
        return self.layout.apply(encode(values, self.tensor.dtype))

    def restored(self, stored: Array) -> Array:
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
        return np.broadcast_to(value, shape) if self.may_stay else np.full(shape, value)
