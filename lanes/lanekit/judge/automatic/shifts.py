"""Shifts or scales an input to tell a mean, a softmax, a plain sum, or indices that tie."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from enum import Enum, auto

from lanekit.judge.automatic.noise import factors, pool_size, sample, scatter
from lanekit.judge.automatic.operation import Operation
from lanekit.judge.automatic.reference import Change
from lanekit.kinds.rounding import largest_of
from lanekit.model.dtypes import is_float
from lanekit.model.lazy import Array, np

_SHIFT = 3.0
_NUDGE, _MAGNIFIED = 2.0**-20, 8
_EXTREME_SCALES = (2.0**12, 2.0**-80)


class Response(Enum):
    IGNORES = auto()  # as a softmax or a variance does
    FOLLOWS = auto()  # as a logsumexp or a mean does


@dataclass(frozen=True)
class WatchedOutput:
    """The first floating-point output of an operation."""

    operation: Operation
    output: int
    usual: Array  # a sample of the output on the timed inputs

    @classmethod
    def of(cls, operation: Operation, expected: Sequence[Array]) -> WatchedOutput | None:
        for index, tensor in enumerate(operation.spec.outputs):
            if is_float(tensor.dtype) and tensor.count and tensor.name not in operation.gradients:
                return cls(operation, index, sample(expected[index]))
        return None

    def on(self, inputs: Sequence[Array], change: Change | None = None) -> Array | None:
        """The output on these inputs, or None if the reference raises."""
        outputs = self.operation.if_defined(inputs, change)
        return outputs[self.output] if outputs else None

    def response(self, which: int, where: Array | int = 1) -> Response | None:
        """How the output responds to a shift of input `which`, wherever `where` is 1."""

        def shift(index: int, x: Array) -> None:
            if index == which:
                x += _SHIFT * where

        finite = np.isfinite(self.usual)
        if not finite.any() or (shifted := self.on(self.operation.timed, shift)) is None:
            return None
        moved = sample(shifted)[finite] - self.usual[finite]
        is_still = np.abs(moved) <= 1e-9 * largest_of(self.usual[finite])
        if is_still.all():
            return Response.IGNORES
        return Response.FOLLOWS if np.allclose(moved[~is_still], _SHIFT) else None

    def magnifies(self, which: Collection[int]) -> bool:
        """Whether a small relative change of these inputs makes a much larger one in the output."""
        rng = np.random.default_rng(0)

        def change(index: int, x: Array) -> None:
            if index in which:
                scatter(rng, 1 + _NUDGE * factors(rng, pool_size(x), signed=True), x, x)

        if (moved := self.on(self.operation.timed, change)) is None:
            return False
        finite = np.isfinite(self.usual)
        apart, size = map(
            np.linalg.norm, ((sample(moved) - self.usual)[finite], self.usual[finite])
        )
        return bool(apart > _MAGNIFIED * _NUDGE * size)

    def depends_on(self, which: int) -> bool:
        """False for an input that a mode leaves unused, such as a norm's running mean."""

        def change(index: int, x: Array) -> None:
            if index == which:
                x += np.arange(x.shape[-1]) % 2 + np.abs(x)

        y = self.on(self.operation.timed, change)
        return y is None or not np.array_equal(sample(y), self.usual)

    def is_linear_in(self, which: int) -> bool:
        scaled = self.operation.if_scaled([which], -2)
        return bool(scaled) and np.allclose(sample(scaled[self.output]), -2 * self.usual, atol=0)


def saturating(
    operation: Operation, expected: Sequence[Array], quantised: Collection[int]
) -> dict[int, Array]:
    """The outputs that hold indices which extreme inputs make arbitrary, by causing ties.

    An example is the top two of a softmax: beside a spike, all other values are zero and tie. Each
    output has the columns in which large inputs do that, which here leaves out the first.
    """
    dtypes = [tensor.dtype for tensor in operation.spec.outputs]
    indices = [i for i, dtype in enumerate(dtypes) if not (is_float(dtype) or i in quantised)]
    if not indices:
        return {}
    large, small = (operation.if_scaled(operation.free, scale) for scale in _EXTREME_SCALES)
    if not (large and small):
        return dict.fromkeys(indices, np.array(True))
    moved = {i: large[i] != expected[i] for i in indices}
    return {
        i: y.any(tuple(range(y.ndim - 1)) if y.ndim > 1 else None)
        for i, y in moved.items()
        if y.any() or not np.array_equal(small[i], expected[i])
    }
