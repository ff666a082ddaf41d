"""Shifts or scales an input to find out if the operation is a mean, a softmax or a plain sum."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto

from lanekit.judge.automatic.operation import Operation
from lanekit.judge.automatic.reference import Change
from lanekit.kinds.rounding import largest_of
from lanekit.model.dtypes import is_float
from lanekit.model.errors import BadReference
from lanekit.model.lazy import Array, np

_SHIFT = 3.0
_SAMPLE = 4096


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
        try:
            return self.operation.exact(inputs, change)[self.output]
        except BadReference:
            return None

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

    def is_linear_in(self, which: int) -> bool:
        def scale(index: int, x: Array) -> None:
            if index == which:
                x *= -2

        scaled = self.on(self.operation.timed, scale)
        return scaled is not None and np.allclose(sample(scaled), -2 * self.usual, atol=0)


def sample(y: Array) -> Array:
    return y.reshape(-1)[:: y.size // _SAMPLE | 1].astype(np.float64)
