"""Moves for an argument whose change has not yet shown in the result."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, cast

from lanekit.judge.automatic.moves.codes import NEW_CODES, NEW_EXPONENTS
from lanekit.judge.automatic.moves.discrete import NEW_MASK, REDRAWN, random_mask
from lanekit.judge.automatic.moves.floats import (
    FILLED_IN,
    OTHER_SHARES,
    SIZED,
    SMALLER,
    noisy,
)
from lanekit.judge.automatic.moves.move import Argument, Move
from lanekit.judge.automatic.noise import size_of
from lanekit.judge.automatic.roles import Role
from lanekit.model.lazy import Array, np

if TYPE_CHECKING:
    from numpy.random import Generator


def _redrawn(x: Array, argument: Argument, rng: Generator) -> Array:
    if argument.role is not Role.ORDERED:
        return noisy(x, argument, rng)
    if x.ndim == 1:
        way = 1 if x[0] < x[-1] else -1
        return cast(Array, np.sort(noisy(x, argument, rng) * way) * way)
    scales = rng.uniform(0.5, 1, x.shape[-1])  # D·x·D is as symmetric and as definite as x
    return cast(Array, x * np.outer(scales, scales))


def _of_size(x: Array, argument: Argument, rng: Generator, size: float) -> Array:
    x = _redrawn(x, argument, rng).astype(np.float64)
    return x * size / (size_of(x, 64 * argument.size) or 1.0)


def _half_zeros(x: Array, argument: Argument, rng: Generator) -> Array:
    """An array of ones or of zeros may be a mask that hides nothing."""
    return np.where(random_mask(x, 0.5, rng), x if x.any() else 1, 0)


def _same_norms(x: Array, argument: Argument, rng: Generator) -> Array:
    y = noisy(x.astype(np.float64), argument, rng)
    before, after = (np.linalg.norm(z, axis=-1, keepdims=True) for z in (x, y))
    return cast(Array, y * before / np.where(after, after, 1))


def _nearer_the_mean(x: Array, argument: Argument, rng: Generator) -> Array:
    masked = argument.findings.extent(argument.index)[1]
    return cast(Array, (x + (x if masked is None else x[~masked]).mean()) / 2)


def _rows_shuffled(x: Array, argument: Argument, rng: Generator) -> Array:
    places = np.broadcast_to(np.arange(x.shape[-1]), x.shape).copy()
    return np.take_along_axis(x, rng.permuted(places, axis=-1), -1)


def _rolled(*axes: int) -> Move:
    words = "its first axis" if axes == (0,) else "its last two axes"
    roles = _UNORDERED if axes == (0,) else (*_UNORDERED, Role.ORDERED)
    return Move(
        f"{{}} rolled along {words}",
        lambda x, *_: np.roll(x, 1, axes),
        roles,
        suits=lambda argument: argument.given.ndim >= len(axes),
    )


def _times(factor: float) -> Move:
    return Move(
        f"{{}} multiplied by {factor}",
        lambda x, *_: x * factor,
        (*SIZED, Role.MASK),
        suits=lambda argument: argument.dtype.roundoff,
    )


_UNORDERED = (Role.FREE, Role.SHARES, Role.MASK)
_SHUFFLED = Move("each row of {} shuffled", _rows_shuffled, _UNORDERED)
_HALF_ZEROS = Move(
    "zeros in half of {}", _half_zeros, [Role.FREE], suits=lambda x: x.dtype.name != "e8m0"
)

NEW_VALUES = Move("{} drawn again", _redrawn, (*SIZED, Role.UPSTREAM))
# The first of these that fits an argument draws it again.
REDRAWS = [NEW_EXPONENTS, FILLED_IN, NEW_VALUES, OTHER_SHARES, NEW_MASK, REDRAWN, NEW_CODES]

# For one whose redraw changes the result by less than its bound, as an epsilon's does.
STRONGER = [
    Move("values of about 1 in {}", partial(_of_size, size=1.0), SIZED),
    _HALF_ZEROS,
    *(
        Move(f"values of about 2^{power} in {{}}", partial(_of_size, size=2.0**power), SIZED)
        for power in (-6, 6, -12, 12)
    ),
    _times(16),
    _SHUFFLED,  # the result may depend only on where its zeros are
]

# For one whose redraw the reference refuses, say by asserting a range, a norm or a count.
NARROWER = [
    SMALLER,
    Move("other rows of the same norm in {}", _same_norms, [Role.FREE]),
    Move("the values of {} nearer their mean", _nearer_the_mean, (Role.FREE, Role.ORDERED)),
    _SHUFFLED,
    _rolled(0),
    _rolled(-2, -1),
    *map(_times, (0.875, 1.125, 0.998, 1.002)),
    _HALF_ZEROS,
]
