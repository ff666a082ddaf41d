"""Variations of the user's inputs that expose a kernel's faults."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

from lanekit.judge.automatic.allowance import Style
from lanekit.judge.automatic.moves import labels_like
from lanekit.judge.automatic.noise import factors, pool_size, scatter, size_of
from lanekit.judge.automatic.operation import Operation, Role, sentinel_in
from lanekit.judge.automatic.reference import Change
from lanekit.judge.automatic.trial import Trial
from lanekit.judge.blocks import in_blocks, on_a_grid
from lanekit.kinds.checks import Case
from lanekit.model.dtypes import DTYPES, round_to
from lanekit.model.lazy import Array, np
from lanekit.model.tiers import BLOCK_TIERS

Inputs = tuple[Array, ...]

_LARGE = 64.0  # values of this size overflow a float32 exp that is not shifted
# TF32 rounds both of these down to 1, and their squares by nearly as much.
_BETWEEN_TF32_VALUES = (1 + 0.7 * 2.0**-11, 1 + 0.6 * 2.0**-11)
_MOST_F16_GAIN = 16.0  # products of two such values still add up in float16
# The square of either spike overflows float16. The larger also overflows a float64 exp, so the
# probe is dropped if the reference does not shift its exp, and the kernel need not do so either.
_LEAST_F16_SPIKE, _MOST_F16_SPIKE = 300.0, 768.0
_MOST_F16_LEVEL = 8192.0
_GRID_REACH = 2.0  # a coarse probe's largest value, as a multiple of the input's usual size


@dataclass(frozen=True)
class Probe(Case):
    style: Style = Style.RANDOM
    kept: float = 1.0  # the share of a sparse input that is not zero
    rest: Change | None = None  # changes the terms that are not spikes
    is_made_up: bool = True  # such a probe may be dropped; the user's own inputs never are
    is_control: bool = False  # a kernel that fails a control is excused from it and the next probe
    # This caches the probe's one Trial. A copy made by `replace` starts empty.
    trial: list[Trial] = field(default_factory=list, init=False, repr=False)


@dataclass(frozen=True)
class Domain:
    """How far probes may go before the reference stops being defined."""

    signed: frozenset[int] = frozenset()  # the inputs whose signs may change
    grows: bool = True  # False where values may only shrink, as probabilities do
    moves_only: bool = False  # values may only be permuted


# Changes a noisy copy of one free input in place. It also gets the input's position.
Variation = Callable[[Domain, int, Array], None]


class Probes:
    """`make` gives a set of inputs, and most other methods are a Variation to pass to it."""

    def __init__(self, operation: Operation, rng: np.random.Generator, tier: str) -> None:
        self._operation, self._given, self._rng = operation, operation.timed, rng
        self._tier = tier
        self._dtypes = [tensor.dtype for tensor in operation.spec.inputs]
        self.free = operation.free

    @property
    def can_vary(self) -> bool:
        fixed = (Role.FIXED, Role.MASK)
        return bool(self._operation.draws) or any(r not in fixed for r in self._operation.roles)

    @property
    def other_matrices(self) -> list[Array]:
        """The inputs that may multiply the first free input, and so spread one value over many."""
        return [
            x
            for index, (x, role) in enumerate(zip(self._given, self._operation.roles))
            if index != self.free[0] and index not in self._operation.upstream.values()
            if role is not Role.MASK and x.dtype.kind == "f" and x.squeeze().ndim > 1
        ]

    def domains(self) -> Iterator[Domain]:
        """The domains to try, widest first. A one-signed input may be a variance or probability."""
        yield Domain(frozenset(self.free))
        mixed = frozenset(i for i in self.free if self._given[i].min() < 0 < self._given[i].max())
        one_signed = [index for index in self.free if index not in mixed]
        narrower = [mixed | set(one_signed[:1]), mixed | set(one_signed[1:]), mixed]
        for signed in dict.fromkeys(narrower):
            if len(signed) < len(self.free):
                yield Domain(signed)
        yield Domain(grows=False)
        yield Domain(grows=False, moves_only=True)

    def make(self, domain: Domain, vary: Variation) -> Inputs:
        """Zeros, infinities and masked places stay as they are."""
        with np.errstate(all="ignore"):
            return tuple(self._input(index, domain, vary) for index in range(len(self._given)))

    def random(self, domain: Domain, index: int, x: Array) -> None:
        if domain.grows and index == self.free[0]:
            # Small values alone would leave an activation in its linear part.
            x *= max(1.0, 1 / self._sizes[index]) * self._rng.permuted(_ramp(x, -2, 2))

    def coarse(self, domain: Domain) -> Inputs:
        """Inputs like the given ones, with values that the block tiers hold exactly."""
        inputs = list(self.make(domain, lambda *_: None))
        for index, (x, role) in enumerate(zip(inputs, self._operation.roles)):
            if role in (Role.FREE, Role.WEIGHT) and domain.grows and x.ndim:
                size = size_of(x, self._sentinels[index]) or 1.0
                with np.errstate(all="ignore"):
                    inputs[index] = on_a_grid(x, _GRID_REACH * size)
                if index in self._masked:
                    np.copyto(inputs[index], x, where=self._masked[index])
        return tuple(inputs)

    def negative(self, domain: Domain, index: int, x: Array) -> None:
        """Finds a maximum that starts from zero, and sums that lose their small terms."""
        if index in domain.signed:
            np.copysign(x, -1, out=x)

    def spiked(self, height: float, rows: int, domain: Domain, index: int, x: Array) -> None:
        """A few elements outweigh a long sum, so their rounding is not averaged away."""
        if index == self.free[0]:
            spike = self._spike(index, height)
            _add_spikes(x, spike, index in domain.signed)
            others = x.reshape(-1, x.shape[-1])[1:-1][: rows - 1, 0]
            others[...] = np.sign(others) * spike * self._rng.uniform(1, 2, len(others))

    def halving_the_rest(self, height: float) -> Change:
        """Halves all but the spikes, to measure how much the other terms add to the result."""
        least, shape = self._spike(self.free[0], height) / 2, self._given[self.free[0]].shape
        rest = np.zeros(0, bool)

        def change(index: int, x: Array) -> None:
            nonlocal rest
            if index == self.free[0]:
                rest = np.abs(x) < least
            if index in self.free and x.shape == shape:
                np.multiply(x, 0.5, out=x, where=rest)

        return change

    def ends(self, which: int, domain: Domain, index: int, x: Array) -> None:
        """The first and last term of any sum over one input outweigh the rest."""
        if index in domain.signed and x.ndim > 1:
            # Positive rows have a large dot product, such as the last query with the last key.
            stack = x.reshape(-1, *x.shape[-2:])
            for rows in (stack[::2, -1], stack[1::2, 0]) if index == which else (stack[:, -1],):
                np.abs(rows, out=rows)
        if index != which:
            return
        size, total = self._sizes[index], _raise_ends(x)
        flat = x.reshape(-1)
        if index in domain.signed and flat[-1]:  # a softmax's peak must be positive
            flat[-1] = 3 * size * total
        if not domain.grows:
            x /= total
        elif self._dtypes[index] == "f16":
            np.clip(x, -_MOST_F16_GAIN * size, _MOST_F16_GAIN * size, out=x)

    def faint_ends(self, domain: Domain, index: int, x: Array) -> None:
        """Tiny first and last terms dominate a sum of logarithms, where values may not grow."""
        if index == self.free[0]:
            power = -7 if self._dtypes[index] == "f16" else -14
            x[..., :: max(x.shape[-1] - 1, 1)] *= 2.0**power

    def tiny(self, domain: Domain, index: int, x: Array) -> None:
        """Shrinks the first input, others of its shape, and any variance, so an epsilon matters."""
        variances = set(self.free) - domain.signed if domain.signed else set()
        if index in variances or x.shape == self._given[self.free[0]].shape:
            if self._dtypes[index] == "f16":
                scales = _ramp(x, -7, -3)
            else:  # a variance must get very small to show an epsilon added to its root
                scales = _ramp(x, -26 if variances else -14, -4)
                scales **= 2 if index in variances else 1
            x *= scales / (self._sizes[index] if domain.grows else 1.0)

    def large(self, which: int, domain: Domain, index: int, x: Array) -> None:
        """One input overflows a naive exp, and some of its rows are far from zero."""
        if index != which:
            if index in domain.signed:  # positive values keep the products large too
                np.abs(x, out=x)
            return
        x *= max(1.0, _LARGE / self._sizes[index])
        rows = x.reshape(-1, x.shape[-1])
        rows[:, :: max(x.shape[-1] - 1, 1)] *= 4
        if index in domain.signed:
            for sign, some in ((-1, rows[1::4]), (1, rows[3::4])):
                some[...] = np.where(some, sign * (2 * _LARGE + np.abs(some)), 0)

    def overflowing_squares(self, which: int, domain: Domain, index: int, x: Array) -> None:
        """Spikes one value in each of a few rows, so a variance or a product still fits float16."""
        if index != which:
            return
        length = x.shape[-1]
        height = min(max(200 * math.sqrt(length), _LEAST_F16_SPIKE), _MOST_F16_SPIKE)
        if any(matrix.shape != self._given[self.free[0]].shape for matrix in self.other_matrices):
            height = _LEAST_F16_SPIKE  # a gated layer multiplies two of their products
        for row in x.reshape(-1, length)[:8:2]:
            place = self._rng.choice(np.flatnonzero(row)) if row.any() else 0
            row[place] = np.sign(row[place]) * height

    def overflowing_sums(self, domain: Domain, index: int, x: Array) -> None:
        """Values of one sign that lie close together, so that their variance fits float16."""
        if index == self.free[0]:
            terms = min((length for length in x.shape if length >= 16), default=1)
            level = min(2 * DTYPES["f16"].largest / terms, _MOST_F16_LEVEL)
            signs = np.sign(x)
            x *= min(_LARGE, level / 4) / self._sizes[index]
            x += level * (np.abs(signs) if index in domain.signed else signs)

    def sparse(
        self, which: int, share: float, terms: float, domain: Domain, index: int, x: Array
    ) -> None:
        """Only a `share` of one input is not zero, which makes a long sum a short one."""
        if index == which:
            flat = x.reshape(-1)
            kept = self._rng.integers(0, x.size, math.ceil(share * x.size))
            kept = np.append(kept, (0, x.shape[-1] - 1, -1))
            values = flat[kept]
            flat[:] = 0
            flat[kept] = values
            if domain.grows:
                _add_spikes(x, self._spike(index, math.sqrt(terms)), index in domain.signed)
            if self._dtypes[index] != "f16":  # small values expose an offset in the result
                x *= 2.0**-10
        elif x.shape == self._given[which].shape and index in domain.signed:
            # Multiplying a spike by a power of two keeps its mantissa unchanged.
            x.reshape(-1)[_spike_places(x)] = self._spike(index, 1)

    def aligned(self) -> Inputs:
        """Inputs whose upstream gradients are mostly positive and follow the outputs.

        Random gradients average to zero, which hides terms that use their mean, as in a norm.
        """
        operation, inputs = self._operation, list(self._given)
        with np.errstate(all="ignore"):
            for tensor, y in zip(operation.spec.outputs, operation.exact(self._given)):
                if (index := operation.upstream.get(tensor.name)) is not None:
                    leaning = np.clip(np.nan_to_num(y / (size_of(y) or 1.0)), -4, 4) + 0.5
                    inputs[index] = round_to(inputs[index] / 2 + leaning, self._dtypes[index])
        return tuple(inputs)

    def _spike(self, index: int, height: float) -> float:
        """A power of two, about `height` times the input's usual size."""
        if self._dtypes[index] == "f16":
            height = min(height, _MOST_F16_GAIN / 2)
        return math.pow(2, math.ceil(math.log2(self._sizes[index] * height)))

    def _input(self, index: int, domain: Domain, vary: Variation) -> Array:
        role, dtype = self._operation.roles[index], self._dtypes[index]
        if draw := self._operation.draws.get(index):
            return draw(self._rng)
        if role not in (Role.FREE, Role.WEIGHT) or domain.moves_only:
            return self._with_its_structure(index)
        x = self._noisy(index, domain)
        if role is Role.FREE:
            vary(domain, index, x)
        if index in self._masked:
            np.copyto(x, self._given[index], where=self._masked[index])
        elif self._tier in BLOCK_TIERS and domain.grows:
            x = in_blocks(x, self._tier, least=1)
        if dtype == "f16":
            largest = DTYPES[dtype].largest
            np.clip(x, -largest, largest, out=x, where=np.isfinite(x))
        return round_to(x, dtype)

    def _noisy(self, index: int, domain: Domain) -> Array:
        given = self._given[index]
        is_weight = self._operation.roles[index] is Role.WEIGHT
        signed = index in domain.signed
        if not size_of(given) and not given.any():  # a bias of zeros would hide whether it is used
            if not domain.grows:
                return given.copy()
            signed |= is_weight and bool(domain.signed) and given.size > 1
            given = np.full_like(given, 0.5 if is_weight else 1.0)
        pool = factors(self._rng, pool_size(given), signed)
        return scatter(self._rng, pool if domain.grows else pool / 1.5, given, np.empty_like(given))

    def _with_its_structure(self, index: int) -> Array:
        given, role, rng = self._given[index], self._operation.roles[index], self._rng
        if role is Role.ORDERED:
            return round_to(given * rng.uniform(0.5, 1), self._dtypes[index])
        if role is Role.LABELS and given.ndim:
            return labels_like(given, rng)
        if role is Role.SHARES:  # some rows' first and last shares become their largest
            x = np.roll(given, rng.integers(1, given.shape[-1]), -1)
            x[..., :: x.shape[-1] - 1] *= x.shape[-1] ** rng.random((*x.shape[:-1], 2))
            return round_to(x / x.sum(-1, keepdims=True, dtype=np.float64), self._dtypes[index])
        if role is Role.FREE:
            return np.roll(given, rng.integers(1, max(given.shape[-1], 2)), -1)
        return given

    @cached_property
    def _sentinels(self) -> dict[int, float]:
        """For the inputs whose values are varied, by position."""
        varied = (Role.FREE, Role.WEIGHT)
        pairs = enumerate(zip(self._given, self._operation.roles))
        return {index: sentinel_in(x) for index, (x, role) in pairs if role in varied}

    @cached_property
    def _sizes(self) -> dict[int, float]:
        return {i: size_of(self._given[i], self._sentinels[i]) or 1.0 for i in self.free}

    @cached_property
    def _masked(self) -> dict[int, Array]:
        """Where an input is masked: infinite, NaN or a stand-in for infinity."""
        return {
            index: ~(np.abs(self._given[index]) < sentinel)
            for index, sentinel in self._sentinels.items()
            if not -sentinel < self._given[index].min() <= self._given[index].max() < sentinel
        }


def _ramp(x: Array, low: int, high: int) -> Array:
    """A factor for each row, rising from 2^low to 2^high. A lone row gets the middle one."""
    rows = math.prod(x.shape[:-1])
    scales: Array = np.exp2(low + (high - low) * (np.arange(rows) + 0.5) / rows)
    return scales.astype(x.dtype).reshape(*x.shape[:-1], 1)


def _raise_ends(x: Array) -> float:
    """Enlarge the first and last slice along every axis. Return the gain at the corners."""
    total = 1.0
    for axis, length in enumerate(x.shape):
        if length > 2:
            gain = 2 * math.sqrt(length)
            x.swapaxes(0, axis)[:: length - 1] *= gain
            total *= gain
    return total


def _spike_places(x: Array) -> list[int]:
    """The flat indices of the first element and the end of its row, or of the array's end."""
    return [0, x.shape[-1] - 1] if x.shape[-1] > 2 else [0, -1]


def _add_spikes(x: Array, spike: float, may_change_sign: bool) -> None:
    flat, places = x.reshape(-1), _spike_places(x)
    signs = np.sign(flat[places])
    flat[places] = (np.abs(signs) if may_change_sign else signs) * spike * _BETWEEN_TF32_VALUES
