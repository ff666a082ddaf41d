"""A gain or an offset in a kernel's results, which rounding does not explain.

The block tiers' bounds can be as large as the values, so half the right answer fits them. Averages
over many elements are sharper. They are taken on inputs that these formats hold exactly, because
truncating both operands of a product to bf4 would itself lose a third of it.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

from lanekit.kinds.rounding import largest_of
from lanekit.model.lazy import Array, np
from lanekit.model.tiers import INNER_LOSS, precision_of

PROBE_NAME = "the probe with values of three bits"
_MOST_KEPT = 1 << 16  # elements sampled from one output
_FEWEST_DRAWS, _MOST_DRAWS = 6, 32  # used if each draw gives only a few large values
_FEWEST_TO_PASS, _ENOUGH = 32, 1024  # counts of large values
_STANDARD_ERRORS = 4
_MOST_LOSS = 0.35  # four truncations to bf4; much more could not be told from half the answer
_FEW_PLACES = 12  # large results span up to 7 steps in bf4, and at least 16 in finer formats
_MOST_GAIN = 1.65  # four truncations of a divisor, yet less than twice the answer, truncated
# Limits on relative L2 error. All zeros give 1, and zeros in half of the rows give 0.71. The first
# limit is looser because small values may be lost entirely.
_MOST_ERROR, _MOST_LARGE_ERROR = 0.75, 0.65

Gains = tuple[float, float]  # the least and the most


@dataclass(frozen=True)
class SystematicTolerance:
    """What a right kernel may show, beside the rounding of its last step."""

    tier: str
    is_chain: bool = False  # the kernel may round many intermediate results to the tier
    rtol: float = 0.0
    atol: float = 0.0


@dataclass(frozen=True)
class Sample:
    """Elements of one output, spread evenly over it."""

    got: Array
    expected: Array
    places: Array  # the last place that each result may have been rounded to

    @classmethod
    def of(cls, blocks: Iterable[tuple[Array, Array]], count: int, tier: str) -> Sample:
        """`blocks` are pairs of results and expected values, `count` of each in all."""
        stride, start, largest, kept = count // _MOST_KEPT | 1, 0, 0.0, []
        for got, expected in blocks:
            largest = max(largest, largest_of(got[np.isfinite(got)]))
            some = slice(-start % stride, None, stride)
            kept.append(np.stack([got[some], expected[some]], dtype=np.float64))
            start += expected.size
        pairs = np.concatenate(kept, axis=1)
        got, expected = pairs[:, np.isfinite(pairs).all(0)]  # the other probes judge the rest
        # A block's place follows its largest value, and its values are multiples of that place.
        coarsest = math.ldexp(precision_of("f32", tier).shared, math.frexp(largest)[1])
        return cls(got, expected, np.minimum(_lowest_bits(got), coarsest))

    def joined(self, other: Sample) -> Sample:
        return Sample(
            np.append(self.got, other.got),
            np.append(self.expected, other.expected),
            np.append(self.places, other.places),
        )

    def large(self) -> Sample:
        """The elements with large expected values, which a block float cannot lose entirely."""
        chosen = np.abs(self.expected) > largest_of(self.expected) / 2
        return Sample(self.got[chosen], self.expected[chosen], self.places[chosen])

    def scatter(self) -> float:
        """What is left of the errors once a gain and an offset are taken out."""
        got, expected = self.got - self.got.mean(), self.expected - self.expected.mean()
        gain = np.sum(got * expected) / (np.sum(expected * expected) or 1)
        return _rms(got - gain * expected)

    def means_of_roundings(self, weights: Array | float, gains: Gains) -> tuple[float, float]:
        """The lowest and highest weighted mean, whether the last step rounds or truncates."""
        means = [
            float(np.mean(weights * last(gain * self.expected / self.places) * self.places))
            for gain in gains
            for last in (np.trunc, np.round)
        ]
        return min(means), max(means)


def _lowest_bits(x: Array) -> Array:
    """The largest power of two that divides each value."""
    fractions, exponents = np.frexp(x)
    digits = np.ldexp(fractions, 53).astype(np.int64)
    return np.where(digits, np.ldexp(digits & -digits, exponents - 53), np.inf)


def systematic_error(
    draws: Iterator[Mapping[str, Sample]], leeway: SystematicTolerance
) -> str | None:
    """Each draw has a call's outputs, by name. More are taken only while a verdict is in doubt."""
    outputs: dict[str, _Averages] = {}
    for count, draw in enumerate(itertools.islice(draws, _MOST_DRAWS), 1):
        for name, sample in draw.items():
            so_far = outputs[name].all.joined(sample) if name in outputs else sample
            outputs[name] = _Averages(so_far, leeway)
        if all(output.is_settled(count) for output in outputs.values()):
            break
    faults = ((name, output.fault(_STANDARD_ERRORS)) for name, output in outputs.items())
    return "; ".join(f"in {name}, {fault}" for name, fault in faults if fault) or None


class _Averages:
    """The averages of one output over the draws so far."""

    def __init__(self, sample: Sample, leeway: SystematicTolerance) -> None:
        self.all, self._large, self._leeway = sample, sample.large(), leeway

    def is_settled(self, draws: int) -> bool:
        count = self._large.got.size
        is_plenty = count >= _FEWEST_TO_PASS or draws >= _FEWEST_DRAWS
        return count >= _ENOUGH or (is_plenty and not self.fault(0))

    def fault(self, standard_errors: float) -> str | None:
        if not self._large.got.size:
            return None
        return self._gain(standard_errors) or self._offset(standard_errors) or self._noise()

    def _gain(self, standard_errors: float) -> str | None:
        large = self._large
        signs, size = np.sign(large.expected), float(np.abs(large.expected).mean())
        low, high = large.means_of_roundings(signs, self._inner_gains)
        scatter = max(large.scatter(), self.all.scatter())  # a few values may agree by chance
        slack = standard_errors * scatter / math.sqrt(large.got.size) + self._leeway.atol
        if low - slack <= (mean := float(np.mean(signs * large.got))) <= high + slack:
            return None
        return (
            f"the large results are on average {mean / size:.2f} times what they should be, "
            f"where rounding explains {(low - slack) / size:.2f} to {(high + slack) / size:.2f}"
        )

    def _offset(self, standard_errors: float) -> str | None:
        sample, usual = self.all, float(self.all.expected.mean())
        low, high = sample.means_of_roundings(1.0, self._inner_gains)
        # A term that many results share, such as a mean, is rounded one way for them all.
        shared = (1 - self._inner_gains[0]) * _rms(sample.expected)
        slack = standard_errors * sample.scatter() / math.sqrt(sample.got.size) + self._leeway.atol
        low, high = min(low - usual, -shared) - slack, max(high - usual, shared) + slack
        if low <= (offset := float(sample.got.mean()) - usual) <= high:
            return None
        return (
            f"the results are on average off by {offset:+.2g}, "
            f"where rounding explains {low:+.2g} to {high:+.2g}"
        )

    def _noise(self) -> str | None:
        """Reject very noisy results, whose scatter would excuse any gain or offset."""
        limits = (
            ("large results", self._large, _MOST_LARGE_ERROR),
            ("results", self.all, _MOST_ERROR),
        )
        for name, sample, most in limits:
            error = (_rms(sample.got - sample.expected) - self._leeway.atol) / _rms(sample.expected)
            if error > most + self._leeway.rtol:
                return f"the {name} have a relative L2 error of {error:.2g}"
        return None

    @cached_property
    def _inner_gains(self) -> Gains:
        """The range of gain from the steps before the last. A truncated divisor raises it."""
        large, leeway = self._large, self._leeway
        size, place = _rms(large.expected), float(np.median(large.places))
        if leeway.is_chain and place > _rms(large.got) / _FEW_PLACES:
            return 1 - _MOST_LOSS - leeway.rtol, _MOST_GAIN + leeway.rtol
        # Truncation both shrinks and scatters values, so more scatter implies more loss.
        inner_scatter = math.sqrt(max(large.scatter() ** 2 - place**2 / 12, 0))
        loss = min(INNER_LOSS[leeway.tier] + inner_scatter / size, _MOST_LOSS) + leeway.rtol
        return 1 - loss, 1 + loss


def _rms(x: Array) -> float:
    return math.sqrt(np.mean(np.square(x)))
