"""Moves to new floats of the usual size.

Moves of floats only scale and index, so that they can run where the values are.
"""

from __future__ import annotations

import math
from functools import partial
from typing import TYPE_CHECKING, cast

from lanekit.judge.automatic.moves.move import FLOATS, Argument, Move, in_place, in_turn
from lanekit.judge.automatic.noise import size_of, with_noise
from lanekit.judge.automatic.roles import Role, is_diagonal, role_of, sentinel_in
from lanekit.judge.blocks import on_a_grid
from lanekit.model.lazy import Array, np

if TYPE_CHECKING:
    from numpy.random import Generator

SIZED = (*FLOATS, Role.SCALAR, Role.ORDERED)
_NOISY = (*FLOATS, Role.SCALAR, Role.UPSTREAM)


def _is_signed(argument: Argument) -> bool:
    return argument.is_signed


def noisy(
    x: Array, argument: Argument, rng: Generator, signed: bool = False, gain: float = 1
) -> Array:
    if not np.isfinite(x.max() + x.min()):  # any masks among them are put back later
        x = np.where(np.isfinite(x), x, argument.size)
    return with_noise(rng, x, signed, gain)


def _other_shares(x: Array, argument: Argument, rng: Generator) -> Array:
    """Some rows' first and last shares become their largest."""
    x = np.roll(x, int(rng.integers(1, x.shape[-1])), -1)
    x[..., :: x.shape[-1] - 1] *= x.shape[-1] ** rng.random((*x.shape[:-1], 2))
    return cast(Array, x / x.sum(-1, keepdims=True, dtype=np.float64))


def _symmetric_signs(x: Array, argument: Argument, rng: Generator) -> Array:
    """D·x·D is as symmetric and as definite as x."""
    signs = np.append((1, -1), rng.choice((1, -1), x.shape[-1] - 2)).astype(x.dtype)
    return cast(Array, x * rng.uniform(0.5, 1) * signs * signs[:, None])


def _filled_in(x: Array, argument: Argument, rng: Generator) -> Array:
    spread = rng.uniform(-1, 1, x.shape) * argument.size / (4 * math.sqrt(x.shape[-1]))
    return cast(Array, x + spread + np.swapaxes(spread, -1, -2))


def ramp(x: Array, low: float, high: float) -> Array:
    """A factor for each row, rising from 2^low to 2^high. A lone row gets the middle one."""
    rows = math.prod(x.shape[:-1])
    scales: Array = np.exp2(low + (high - low) * (np.arange(rows) + 0.5) / rows)
    return scales.astype(x.dtype).reshape(*x.shape[:-1], 1)


@in_place
def _row_scales(x: Array, argument: Argument, rng: Generator) -> None:
    """Small values alone would leave an activation in its linear part."""
    x *= max(1.0, 1 / argument.size) * rng.permuted(ramp(x, -2, 2))


SMALLER = Move("smaller random values in {}", partial(noisy, gain=1 / 1.5), _NOISY)
SAME_SIGNS = in_turn(Move("random values in {}", noisy, _NOISY), SMALLER)
NEW_SIGNS = Move(
    "random signs and sizes in {}",
    partial(noisy, signed=True),
    suits=lambda argument: argument.given.size > 1 or argument.role is Role.FREE,
    weaker=SAME_SIGNS,
)
COARSE = Move(
    "values of three bits in {}",
    lambda x, *_: on_a_grid(x, 2 * (size_of(x, sentinel_in(x)) or 1.0)),
    suits=lambda argument: argument.grows and argument.given.ndim,
)
OTHER_SHARES = Move("other shares in {}", _other_shares, [Role.SHARES])
RESCALED = Move("{} rescaled", lambda x, _, rng: x * rng.uniform(0.5, 1), [Role.ORDERED])
SYMMETRIC_SIGNS = Move(
    "random signs in {}, which stays symmetric",
    _symmetric_signs,
    [Role.ORDERED],
    suits=lambda argument: argument.is_matrix and role_of(argument.given) is Role.ORDERED,
    weaker=RESCALED,
)
ROW_SCALES = Move("rows of other sizes in {}", _row_scales, suits=lambda x: x.is_first)
# A diagonal matrix hides most wrong products.
FILLED_IN = Move(
    "values off the diagonal of {}",
    _filled_in,
    [Role.FREE, Role.ORDERED],
    suits=lambda argument: is_diagonal(argument.given),
)
# This finds a maximum that starts from zero, and sums that lose their small terms.
NEGATIVE = Move("negative values in {}", lambda x, *_: np.copysign(x, -1, out=x), suits=_is_signed)
POSITIVE = Move("positive values in {}", lambda x, *_: np.abs(x, out=x), suits=_is_signed)
