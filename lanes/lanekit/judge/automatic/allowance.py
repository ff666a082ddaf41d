"""How much rounding a right kernel may show. docs/reference.md gives the reasons."""

import math
from dataclasses import dataclass
from enum import Enum, auto

from lanekit.judge.automatic.sums import LONG, Sums
from lanekit.kinds.rounding import TRUNCATION
from lanekit.model.dtypes import DTYPES, is_float
from lanekit.model.tiers import U32, precision_of, tier_for

_LEAST_ROUNDINGS = 32
_SATURATED = 16  # large inputs flatten a gradient, and multiply what is left of its terms


class Style(Enum):
    """What is known of a set of inputs."""

    GIVEN = auto()  # nothing, so its terms may line up
    RANDOM = auto()
    ONE_SIGN = auto()
    SPIKED = auto()
    DOMINATED = auto()  # by its spikes; what the other terms add is measured, and allowed for
    SPARSE = auto()
    # These are ill-conditioned on purpose, and good only for gross faults.
    UNEVEN = auto()
    TINY = auto()
    LARGE = auto()
    # At the ends of a range, where it is no excuse that the reference overflows in its own dtypes.
    OVERFLOWING = auto()
    PEAKED = auto()


STRICT = (Style.OVERFLOWING, Style.PEAKED)


# How many times the usual rounding of its inputs a narrow kernel is allowed.
_LENIENCY = {
    Style.GIVEN: 2,
    Style.ONE_SIGN: 2,
    Style.UNEVEN: 4,
    Style.TINY: 4,
    Style.LARGE: 12,
    Style.OVERFLOWING: 12,
}


@dataclass(frozen=True, kw_only=True)
class Allowance:
    """Relative errors, for one output on one set of inputs."""

    step: float  # of the output's own value
    inputs: float  # of every input, however much that moves the output
    last: float  # its last rounding
    of_largest: float  # of the output's largest value
    of_usual: float  # of its largest on the given inputs
    floor: float  # absolute, from underflow
    residue: float  # of a row's norm, in a few elements: what is left of a sum that should cancel
    is_lenient: bool
    may_tie: bool  # the inputs are so small that rounding may make different values equal
    adds_one: bool  # a formula may add 1 to a small input, and so round it as coarsely as 1


def sparse_terms(sums: Sums) -> int:
    """How many terms of a sum the sparse probe keeps."""
    return int(min(1024, sums.terms / 8))


def allowance_for(
    dtype: str, tier: str, sums: Sums, style: Style, kept: float, is_gradient: bool
) -> Allowance:
    """`kept` is the share of terms that are not zero."""
    dtype = dtype if is_float(dtype) else "f64"
    stored = precision_of(dtype, tier_for(dtype, tier) if DTYPES[dtype].is_narrow else tier)
    unit = stored.step if tier == "f64" else U32
    narrowing = 0.0 if stored.step == unit else stored.step
    chance, bias = _sum_errors(sums, unit, style, kept)
    cancelled = 0.0  # what is left of large values that should cancel, as in 1 - tanh(x)
    if is_lenient := style in (Style.UNEVEN, Style.TINY, Style.LARGE, *STRICT):
        chance, bias = 32 * chance, 32 * bias
    if is_lenient or is_gradient:
        cancelled = 2 * narrowing + 16 * _LEAST_ROUNDINGS * unit
    if is_gradient and style in (Style.SPIKED, Style.DOMINATED, Style.UNEVEN):
        cancelled *= _SATURATED
    elif is_gradient and style is Style.LARGE:
        cancelled = _SATURATED  # only an overflow counts
    leniency = _LENIENCY.get(style, 1)
    truncation = _truncation(sums, style, kept) if tier != "f64" else 0.0
    in_any_order = 1.0
    if sums.is_linear and style not in (Style.SPARSE, Style.DOMINATED):
        # In a bad order, partial sums reach the sum of the terms' sizes, √n times their norm.
        in_any_order = max(1.0, math.sqrt(sums.per_element) / 2)
    return Allowance(
        step=narrowing + chance + bias + truncation,
        inputs=narrowing * leniency + (chance + bias / 4) * in_any_order,
        last=stored.store,
        of_largest=2 * unit + 2 * stored.shared + cancelled,
        of_usual=cancelled,
        floor=stored.floor,
        residue=4 * leniency * (narrowing + unit) + chance + bias if is_gradient else 0.0,
        is_lenient=is_lenient,
        may_tie=style is Style.TINY,
        adds_one=not narrowing and tier != "f64" and style is not Style.SPARSE,
    )


def _truncation(sums: Sums, style: Style, kept: float) -> float:
    """A step counts three times in a bound: twice of the element, and once of its row."""
    if not sums.may_truncate or style is Style.RANDOM:  # whose partial sums stay small
        return 0.0
    if style is Style.SPARSE:  # each term has a tensor core's steps to itself
        return kept * sums.terms * TRUNCATION
    return sums.along_axis * TRUNCATION / 2


def _sum_errors(sums: Sums, unit: float, style: Style, kept: float) -> tuple[float, float]:
    """From roundings that are independent, and from those that all go one way."""
    least, chance = _LEAST_ROUNDINGS * unit, 2 * math.sqrt(kept * sums.terms) * unit
    if style is Style.SPARSE:
        # In a variance, zeros become equal terms, which all round the same way.
        equal_terms = 0.0 if sums.is_linear else min(sums.terms * unit, 16 / sums.terms)
        return max(least, chance), equal_terms
    if style is Style.DOMINATED:
        # So do the terms beside a spike, which has shifted their mean.
        equal_terms = 0.0 if sums.is_linear else min(sums.terms * unit, 1 / sums.terms)
        return 2 * math.sqrt(min(sums.terms, LONG)) * unit, equal_terms
    if sums.is_linear:  # the sparse probe is sharp, so the others may allow the worst
        terms, most = sums.terms, math.inf
    else:
        terms, most, chance = sums.along_axis, 2.0**-10, min(chance, 2.0**-13)
    if style is Style.SPIKED:  # after a spike, the other terms are nearer the total's last place
        terms, most = 2 * terms, math.inf
    bias = min(math.pow(terms * unit, 1.5), most / 2)
    lined_up = min(terms * unit / 8, most) if style is Style.GIVEN else 0.0
    return max(least, chance, lined_up), bias
