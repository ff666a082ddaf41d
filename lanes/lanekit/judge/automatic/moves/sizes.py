"""Moves to small and large floats."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from lanekit.judge.automatic.moves.floats import ramp
from lanekit.judge.automatic.moves.move import FLOATS, Argument, Move, in_place
from lanekit.judge.automatic.noise import size_of
from lanekit.judge.automatic.reference import Change
from lanekit.judge.automatic.roles import Role
from lanekit.model.lazy import Array, np

if TYPE_CHECKING:
    from numpy.random import Generator

_LARGE = 64.0  # values of this size overflow a float32 exp that is not shifted


def _shrunk(x: Array, argument: Argument, low: float, high: float) -> None:
    """Keeps the example's signs: it says on which side of zero accuracy matters."""
    is_variance = not argument.is_signed and argument.grows and not argument.is_first
    power = 2 if is_variance and not argument.has_short_range else 1
    if argument.role is Role.ORDERED:
        low = high
    x *= ramp(x, power * low, power * high) / (argument.size if argument.grows else 1.0)
    np.copysign(x, argument.given.reshape(x.shape), out=x)


@in_place
def _small(x: Array, argument: Argument, rng: Generator) -> None:
    """With small inputs, biases and gains, every layer's values are small and epsilons matter."""
    _shrunk(x, argument, *((-7, -3) if argument.has_short_range else (-14, -4)))


@in_place
def _near_zero(x: Array, argument: Argument, rng: Generator) -> None:
    """So small that adding 1 loses more than the tier allows."""
    is_fine = argument.findings.tier in ("f32", "f64")
    _shrunk(
        x,
        argument,
        *((-9, -6) if argument.has_short_range else (-22, -18) if is_fine else (-16, -10)),
    )


@in_place
def _large(x: Array, argument: Argument, rng: Generator) -> None:
    """These overflow a naive exp, and some rows are far from zero."""
    x *= max(1.0, _LARGE / argument.size)
    rows = x.reshape(-1, x.shape[-1])
    rows[:, :: max(x.shape[-1] - 1, 1)] *= 4
    for sign, some in ((-1, rows[1::4]), (1, rows[3::4])) if argument.is_signed else ():
        some[...] = np.where(some, sign * (2 * _LARGE + np.abs(some)), 0)


def of_size(power: float) -> Move:
    def change(x: Array, argument: Argument, rng: Generator) -> Array:
        x *= 2.0**power / argument.size
        return x

    return Move(f"values of about 2^{power:.3g} in {{}}", change)


def to_a_mild_size(huge: Argument) -> Change:
    """A reference's own stand-in for infinity, such as a mask of -1e4, holds only at such sizes."""

    def change(index: int, x: Array) -> None:
        if index == huge.index:
            x *= 16 * min(huge.size, 1.0) / (size_of(x) or 1.0)

    return change


SMALL = Move(
    "small values in {}",
    _small,
    suits=lambda x: x.is_like_first or not x.is_matrix or not x.is_signed,
)
NEAR_ZERO = Move("values near zero in {}", _near_zero, (*FLOATS, Role.ORDERED))
LARGE = Move("large values in {}", _large, [Role.FREE], suits=lambda x: x.grows)


# Values that fit a short range, though their squares or their sum do not


@in_place
def _overflowing_squares(x: Array, argument: Argument, rng: Generator) -> None:
    """One spike in each of a few rows, so that a variance or a product still fits."""
    length, root = x.shape[-1], math.sqrt(argument.dtype.largest)
    first = argument.findings.operation.timed[argument.findings.operation.free[0]]
    # A gated layer multiplies two products. Otherwise the spike may also overflow a float64 exp,
    # so that the probe is dropped if the reference does not shift its exp.
    is_gated = any(matrix.shape != first.shape for matrix in argument.findings.other_matrices)
    height = root * min(max(0.8 * math.sqrt(length), 1.17), 1.17 if is_gated else 3)
    for row in x.reshape(-1, length)[:8:2]:
        places = np.flatnonzero(row)
        place = places[rng.choice(len(places))] if len(places) else 0
        row[place] = np.sign(row[place]) * height


@in_place
def _overflowing_sums(x: Array, argument: Argument, rng: Generator) -> None:
    """Values of one sign that lie close together, so that their variance fits."""
    terms = min((length for length in x.shape if length >= 16), default=1)
    level, signs = argument.dtype.largest * min(2 / terms, 1 / 8), np.sign(x)
    x *= min(_LARGE, level / 4) / argument.size
    x += level * (np.abs(signs) if argument.is_signed else signs)


def _may_overflow(argument: Argument) -> bool:
    is_f16 = argument.dtype.has_short_range and not argument.dtype.codes
    return argument.role is Role.FREE and argument.grows and is_f16


def _may_overflow_sums(argument: Argument) -> bool:
    """False if a matrix or a softmax's temperature could scale the values out of range."""
    findings = argument.findings
    if not (argument.is_first and _may_overflow(argument) and findings.watched) or findings.logits:
        return False
    return not findings.other_matrices or findings.watched.response(argument.index) is not None


OVERFLOWING_SQUARES = Move(
    "values in {} whose squares overflow float16", _overflowing_squares, suits=_may_overflow
)
OVERFLOWING_SUMS = Move(
    "values in {} whose sum overflows float16", _overflowing_sums, suits=_may_overflow_sums
)
