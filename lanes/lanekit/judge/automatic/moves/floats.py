"""Moves of floats. They only scale and index, so that they can run where the values are."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, cast

from lanekit.judge.automatic.moves.move import FLOATS, Argument, Move, in_turn
from lanekit.judge.automatic.noise import size_of, with_noise
from lanekit.judge.automatic.reference import Change
from lanekit.judge.automatic.roles import Role, is_diagonal, sentinel_in
from lanekit.judge.automatic.sums import LONG
from lanekit.judge.blocks import on_a_grid
from lanekit.model.lazy import Array, np

if TYPE_CHECKING:
    from numpy.random import Generator

SIZED = (*FLOATS, Role.SCALAR, Role.ORDERED)
_NOISY = (*FLOATS, Role.SCALAR, Role.UPSTREAM)
_LARGE = 64.0  # values of this size overflow a float32 exp that is not shifted
# TF32 rounds both of these down to 1, and their squares by nearly as much.
_BETWEEN_TF32_VALUES = (1 + 0.7 * 2.0**-11, 1 + 0.6 * 2.0**-11)
_MOST_SHORT_GAIN = 16.0  # in a short range, products of two such values still add up


def in_place(change: Callable[..., object]) -> Callable[..., Array]:
    """For a change that writes to its values."""

    def changed(x: Array, *others: object, **options: object) -> Array:
        change(x, *others, **options)
        return x

    return changed


def _grows(argument: Argument) -> bool:
    return argument.grows


def _is_signed(argument: Argument) -> bool:
    return argument.is_signed


# New values of the usual size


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
    suits=lambda argument: argument.given.ndim > 1,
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


# A few terms that outweigh a long sum, so that their rounding or their loss is not averaged away.


def _spike_height(argument: Argument) -> float:
    terms = argument.findings.terms
    return _spike(argument, math.sqrt(terms) if terms <= LONG else terms)


def _spike(argument: Argument, gain: float) -> float:
    """A power of two, about `gain` times the usual size."""
    gain = min(gain, _MOST_SHORT_GAIN / 2) if argument.dtype.has_short_range else gain
    return math.pow(2, math.ceil(math.log2(argument.size * gain)))


def _spike_places(x: Array) -> list[int]:
    """The flat indices of the first element and the end of its row, or of the array's end."""
    return [0, x.shape[-1] - 1] if x.shape[-1] > 2 else [0, -1]


def _add_spikes(x: Array, height: float, argument: Argument) -> None:
    flat, places = x.reshape(-1), _spike_places(x)
    signs = np.sign(flat[places])
    flat[places] = (np.abs(signs) if argument.is_signed else signs) * height * _BETWEEN_TF32_VALUES


@in_place
def _spikes(x: Array, argument: Argument, rng: Generator) -> None:
    _add_spikes(x, height := _spike_height(argument), argument)
    # Spikes in several rows would average out in one total.
    if min(tensor.count for tensor in argument.findings.operation.spec.outputs) >= 8:
        others = x.reshape(-1, x.shape[-1])[1:-1][:15, 0]
        others[...] = np.sign(others) * height * rng.uniform(1, 2, len(others))


@in_place
def _spikes_in_rows(x: Array, argument: Argument, rng: Generator) -> None:
    for row in x.reshape(-1, x.shape[-1])[:16]:
        _add_spikes(row, 2 * _spike_height(argument), argument)


@in_place
def _lone_spikes(x: Array, argument: Argument, rng: Generator) -> None:
    """The first and the last element each outweigh all the others together."""
    flat = x.reshape(-1)
    signs = np.sign(flat[[0, -1]])
    height = _spike(argument, 16 * x.size) * _BETWEEN_TF32_VALUES[0]
    flat[[0, -1]] = (np.abs(signs) if argument.is_signed else signs) * height


def halving_the_rest(spiked: Argument) -> Change:
    """Halves all but the spikes, to measure how much the other terms add to the result."""
    least, free = _spike_height(spiked) / 2, spiked.findings.operation.free
    rest = np.zeros(0, bool)

    def change(index: int, x: Array) -> None:
        nonlocal rest
        if index == spiked.index:
            rest = np.abs(x) < least
        if index in free and x.shape == spiked.given.shape:
            np.multiply(x, 0.5, out=x, where=rest)

    return change


@in_place
def _mostly_zeros(x: Array, argument: Argument, rng: Generator) -> None:
    assert argument.findings.sparsity
    (share, terms), flat = argument.findings.sparsity, x.reshape(-1)
    kept = np.append(rng.integers(0, x.size, math.ceil(share * x.size)), (0, x.shape[-1] - 1, -1))
    values = flat[kept]
    flat[:] = 0
    flat[kept] = values
    if argument.grows:
        _add_spikes(x, _spike(argument, math.sqrt(terms)), argument)
    if not argument.dtype.has_short_range:  # small values expose an offset in the result
        x *= 2.0**-10


@in_place
def _plain_spikes(x: Array, argument: Argument, rng: Generator) -> None:
    """Multiplying another input's spike by a power of two keeps its mantissa."""
    x.reshape(-1)[_spike_places(x)] = _spike(argument, 1)


def _is_twin(argument: Argument) -> bool:
    """A second input like the first may have a sum of its own, unless both are mere factors."""
    findings = argument.findings
    is_second = argument.index in findings.operation.free[1:2] and argument.is_like_first
    return is_second and argument.grows and findings.terms <= LONG and not findings.is_linear


def _is_largest(argument: Argument) -> bool:
    return argument.index == argument.findings.operation.largest_free


def _is_like_largest(argument: Argument) -> bool:
    operation = argument.findings.operation
    return bool(argument.given.shape == operation.timed[operation.largest_free or 0].shape)


@in_place
def _large_ends(x: Array, argument: Argument, rng: Generator) -> None:
    if argument.is_signed and x.ndim > 1:
        # Positive rows have a large dot product, such as the last query with the last key.
        stack = x.reshape(-1, *x.shape[-2:])
        for rows in (stack[::2, -1], stack[1::2, 0]):
            np.abs(rows, out=rows)
    total, flat = 1.0, x.reshape(-1)
    for axis, length in enumerate(x.shape):
        if length > 2:
            x.swapaxes(0, axis)[:: length - 1] *= 2 * math.sqrt(length)
            total *= 2 * math.sqrt(length)
    if argument.is_signed:  # a softmax's peak must be positive
        flat[[0, -1]] = 3 * argument.size * total * (flat[[0, -1]] != 0)
    if not argument.grows:
        x /= total
    elif argument.dtype.has_short_range:
        np.clip(x, -_MOST_SHORT_GAIN * argument.size, _MOST_SHORT_GAIN * argument.size, out=x)


@in_place
def _positive_last_rows(x: Array, argument: Argument, rng: Generator) -> None:
    np.abs(x[..., -1, :], out=x[..., -1, :])


@in_place
def _tiny_ends(x: Array, argument: Argument, rng: Generator) -> None:
    """Where values cannot grow, tiny ones still dominate a sum of logarithms."""
    x[..., :: max(x.shape[-1] - 1, 1)] *= 2.0 ** (-7 if argument.has_short_range else -14)


@in_place
def _nearly_certain(x: Array, argument: Argument, rng: Generator) -> None:
    x[..., :: max(x.shape[-1] - 1, 1)] = 1 - 2.0**-13


@in_place
def _biased_columns(x: Array, argument: Argument, rng: Generator) -> None:
    """A router or a top-k then always takes the last, and never the first."""
    gain = 4 * math.sqrt(x.shape[-1])
    bias = argument.size * (min(gain, _MOST_SHORT_GAIN / 2) if argument.has_short_range else gain)
    first, last = x[..., 0], x[..., -1]
    last += bias * (last != 0 if argument.is_signed else np.sign(last))
    first += -bias * (first != 0) if argument.is_signed else -0.99 * first


SPIKES = Move("spikes in {}", _spikes, suits=lambda x: x.is_first and x.grows)
TWIN_SPIKES = Move("spikes in {}", _spikes_in_rows, suits=_is_twin)
LONE_SPIKES = Move(
    "two tall spikes in {}", _lone_spikes, suits=lambda x: SPIKES.fits(x) and not x.has_short_range
)
MOSTLY_ZEROS = Move("mostly zeros in {}", _mostly_zeros, suits=_is_largest)
PLAIN_SPIKES = Move(
    "powers of two in {}", _plain_spikes, suits=lambda x: x.is_signed and _is_like_largest(x)
)
LARGE_ENDS = Move("large first and last values in {}", _large_ends)
POSITIVE_LAST_ROWS = Move(
    "positive last rows in {}",
    _positive_last_rows,
    suits=lambda x: x.is_signed and x.given.ndim > 1,
)
TINY_ENDS = Move(
    "tiny first and last values in {}", _tiny_ends, suits=lambda x: x.is_first and not x.grows
)
TINY_PROBABILITIES = Move(
    "tiny values in {}",
    lambda x, *_: x * 2.0**-24,
    suits=lambda x: not (x.grows or x.has_short_range),
)
NEARLY_CERTAIN = Move(
    "first and last values near 1 in {}",
    _nearly_certain,
    suits=lambda x: TINY_ENDS.fits(x) and x.given.max() <= 1,
)
BIASED_COLUMNS = Move(
    "a bias on the first and last columns of {}",
    _biased_columns,
    suits=lambda x: x.grows and x.given.ndim and x.given.shape[-1] > 1,
)


# Zeros and ties


def _leading(x: Array) -> Array:
    """Its slices along the first axis that has several. A vector is cut into four."""
    return x.squeeze() if x.size > 1 else x.reshape(1)


@in_place
def _zero_row(x: Array, argument: Argument, rng: Generator) -> None:
    rows = _leading(x)
    rows[: 1 if rows.ndim > 1 else max(len(rows) // 4, 1)] = 0


@in_place
def _zero_column(x: Array, argument: Argument, rng: Generator) -> None:
    _leading(x)[..., 0] = 0


@in_place
def _zero_block(x: Array, argument: Argument, rng: Generator) -> None:
    rows = _leading(x)
    rows[: len(rows) // 2, ..., : rows.shape[-1] // 2] = 0


@in_place
def _equal_values(x: Array, argument: Argument, rng: Generator) -> None:
    """Every argument gets the same value, so that they tie with each other too."""
    rows = _leading(x)
    last = rows[-1 if rows.ndim > 1 else -max(len(rows) // 4, 2) :]
    last[...] = 0.7 * (last != 0 if argument.is_signed else np.sign(last))


@in_place
def _nearly_equal_rows(x: Array, argument: Argument, rng: Generator) -> None:
    """A choice between them needs float32, and TF32 gets it wrong."""
    rows = x.reshape(-1, x.shape[-1])
    even = rows[: len(rows) // 2 * 2 : 2]
    rows[1::2] = even + 2.0**-12 * with_noise(rng, even.copy(), signed=True)


def _is_matrix(argument: Argument) -> bool:
    return argument.given.squeeze().ndim > 1


ZERO_ROW = Move("a row of zeros in {}", _zero_row)
ZERO_COLUMN = Move("a column of zeros in {}", _zero_column, suits=_is_matrix)
ZERO_BLOCK = Move("a block of zeros in {}", _zero_block, suits=_is_matrix)
EQUAL_VALUES = Move("a row of equal values in {}", _equal_values, (*FLOATS, Role.SCALAR))
NEARLY_EQUAL_ROWS = Move("nearly equal rows in {}", _nearly_equal_rows, suits=_is_matrix)
ALL_ZEROS = Move("only zeros in {}", lambda x, *_: np.zeros_like(x), [*FLOATS, Role.SCALAR])


# Other sizes


def ramp(x: Array, low: float, high: float) -> Array:
    """A factor for each row, rising from 2^low to 2^high. A lone row gets the middle one."""
    rows = math.prod(x.shape[:-1])
    scales: Array = np.exp2(low + (high - low) * (np.arange(rows) + 0.5) / rows)
    return scales.astype(x.dtype).reshape(*x.shape[:-1], 1)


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
    suits=lambda x: x.is_like_first or not _is_matrix(x) or not x.is_signed,
)
NEAR_ZERO = Move("values near zero in {}", _near_zero, (*FLOATS, Role.ORDERED))
LARGE = Move("large values in {}", _large, [Role.FREE], suits=_grows)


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
    return argument.role is Role.FREE and argument.grows and argument.dtype.has_short_range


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
