"""Moves to a few terms that outweigh a long sum, so that their errors are not averaged away."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import TYPE_CHECKING

from lanekit.judge.automatic.moves.move import Argument, Move, in_place
from lanekit.judge.automatic.reference import Change
from lanekit.judge.automatic.sums import LONG
from lanekit.model.lazy import Array, np

if TYPE_CHECKING:
    from numpy.random import Generator

# TF32 rounds both of these down to 1, and their squares by nearly as much.
_BETWEEN_TF32_VALUES = (1 + 0.7 * 2.0**-11, 1 + 0.6 * 2.0**-11)
_MOST_SHORT_GAIN = 16.0  # in a short range, products of two such values still add up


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


def _outliers(*powers: int) -> Move:
    """They set a quantiser's scale, so that other values are a step or so, where rounding shows."""

    def change(x: Array, argument: Argument, rng: Generator) -> Array:
        # Codes that are returned may have a scale for each group. A sum would only show outliers.
        first = x.reshape(-1, x.shape[-1])[:, :: 32 if argument.findings.formats else x.shape[-1]]
        heights = np.resize(np.exp2(powers), (len(first), 1)).astype(x.dtype)
        first[...] = np.sign(first) * _spike(argument, 1) * heights
        return x

    return Move("outliers in {}", change, suits=lambda x: x.is_first and x.grows)


OUTLIERS = _outliers(10, 7, 5, 3)
# The first takes the other values to fp8's subnormals.
TALL_OUTLIERS = replace(
    _outliers(16, 7), suits=lambda x: OUTLIERS.fits(x) and not x.has_short_range
)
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
