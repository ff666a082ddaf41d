"""How much rounding a right kernel may show. docs/reference.md gives the reasons."""

import math
from dataclasses import dataclass, replace
from enum import Enum, auto

from lanekit.judge.automatic.sums import LONG, Sums
from lanekit.kinds.rounding import TRUNCATION
from lanekit.model.dtypes import DTYPES, is_float
from lanekit.model.tiers import ACCUMULATOR_STEP, U32, precision_of, tier_for

_LEAST_ROUNDINGS = 32
_SATURATED = 16  # large inputs shrink a gradient, but magnify the rounding left in its terms

_ANY_FINITE = 2.0**64


class Style(Enum):
    """What is known of a set of inputs."""

    GIVEN = auto()  # nothing is known, so rounding errors may all go one way
    RANDOM = auto()
    ONE_SIGN = auto()
    SPIKED = auto()
    DOMINATED = auto()  # spikes dominate; the other terms' share is measured and allowed for
    SPARSE = auto()
    FOCUSED = auto()  # a softmax has a few weights, and all others are zero
    # These are ill-conditioned on purpose, so they show only gross faults.
    REINDEXED = auto()  # other indices, which may make any sum long or short
    TIED = auto()  # zeros and equal values, so any choice between them is right
    UNEVEN = auto()
    TINY = auto()
    LARGE = auto()
    HUGE = auto()  # a result counts only as far as it is like that on milder values
    BLANK = auto()  # a row has no terms, so any finite result is right
    NAN = auto()
    INFINITE = auto()
    SUBNORMAL = auto()
    # These two test the ends of a range. A kernel must pass even if the reference overflows there.
    OVERFLOWING = auto()
    PEAKED = auto()


STRICT = (Style.OVERFLOWING, Style.PEAKED)
MILD = (Style.GIVEN, Style.RANDOM, Style.ONE_SIGN, Style.REINDEXED, Style.TIED)
_RANDOM_SIGNS = (Style.RANDOM, Style.SPIKED, Style.DOMINATED, Style.SPARSE, Style.FOCUSED)
_ROUGH = (
    Style.REINDEXED,
    Style.TIED,
    Style.UNEVEN,
    Style.TINY,
    Style.NAN,
    Style.INFINITE,
    Style.SUBNORMAL,
)


# A narrow kernel is allowed this multiple of the usual rounding of its inputs.
_LENIENCY = {
    Style.GIVEN: 2,
    Style.ONE_SIGN: 2,
    **dict.fromkeys(_ROUGH, 4),
    Style.LARGE: 12,
    Style.HUGE: 12,
    Style.OVERFLOWING: 12,
}


@dataclass(frozen=True, kw_only=True)
class Allowance:
    """Relative errors, for one output on one set of inputs."""

    step: float  # relative to the element's expected value
    inputs: float  # relative to every input, however much that changes the output
    last: float  # the error of the output's final rounding
    of_largest: float  # relative to the output's largest value
    of_usual: float  # relative to the output's largest value on the given inputs
    floor: float  # absolute, from underflow
    residue: float  # what a sum that should cancel may leave in a few elements, over the row's norm
    rounds_once: bool  # the output's dtype is narrow, but the steps before it are not
    may_tie: bool  # the inputs are so small that rounding may make different values equal
    has_ties: bool  # zeros and equal values are tied, and a result may follow any of them
    is_large: bool  # near ties are common, and experiments overturn only some of them
    is_huge: bool
    any_infinity: bool  # any infinity or NaN may stand for another
    any_for_nan: bool  # a NaN in the result is an accident of the formula, such as inf * 0
    adds_one: bool  # a formula may add 1 to a small input, and so round it as coarsely as 1


def sparse_terms(sums: Sums) -> int:
    """How many terms of a sum the sparse probe keeps."""
    return int(min(1024, sums.terms / 8))


@dataclass(frozen=True)
class Arithmetic:
    """How a kernel may compute."""

    tier: str  # of its operands and intermediate values
    narrow_terms: float = 0  # how many it may add in an fp8 tensor core's accumulator
    is_exact: bool = False  # its operands are quantised, so a narrow output is rounded only once


def allowance_for(
    dtype: str, arithmetic: Arithmetic, sums: Sums, style: Style, kept: float, is_gradient: bool
) -> Allowance:
    """`kept` is the share of terms that are not zero."""
    dtype, tier = dtype if is_float(dtype) else "f64", arithmetic.tier
    is_narrower = DTYPES[dtype].is_narrow and tier_for(dtype, tier) != tier
    rounds_once = is_narrower and arithmetic.is_exact
    stored = precision_of(dtype, dtype if is_narrower and not rounds_once else tier)
    unit = stored.step if tier == "f64" else U32
    narrowing = 0.0 if stored.step == unit else stored.step
    if style is Style.FOCUSED:  # its longest sums are the softmax's
        sums = replace(sums, terms=min(sums.terms, LONG), along_axis=min(sums.along_axis, LONG))
    chance, bias = _sum_errors(sums, unit, style, kept)
    cancelled = 0.0  # what is left of large values that should cancel, as in 1 - tanh(x)
    if is_lenient := style in (*_ROUGH, Style.LARGE, Style.HUGE, *STRICT):
        chance, bias = 32 * chance, 32 * bias
    if is_lenient or is_gradient:
        cancelled = 2 * narrowing + 16 * _LEAST_ROUNDINGS * unit
    if is_gradient and style in (Style.SPIKED, Style.DOMINATED, Style.UNEVEN):
        cancelled *= _SATURATED
    elif is_gradient and style in (Style.LARGE, Style.HUGE, Style.TIED):
        cancelled = _ANY_FINITE  # only an overflow counts
    if style is Style.BLANK:
        cancelled = _ANY_FINITE
    is_faint = style in (Style.TINY, Style.SUBNORMAL)  # so its results must be as exact as small
    leniency = _LENIENCY.get(style, 1)
    truncation = _truncation(sums, style, kept) if tier != "f64" else 0.0
    scatter, loss = _accumulator_errors(min(arithmetic.narrow_terms, sums.along_axis), style)
    in_any_order = 1.0
    if sums.is_linear and style not in (Style.SPARSE, Style.DOMINATED):
        # In a bad order, partial sums reach the sum of the terms' sizes, √n times their norm.
        in_any_order = max(1.0, math.sqrt(sums.per_element) / 2)
    return Allowance(
        step=narrowing + chance + bias + truncation + scatter + loss,
        inputs=narrowing * leniency + (chance + bias / 4) * in_any_order + scatter,
        last=stored.store,
        of_largest=2 * unit + 2 * stored.shared + cancelled,
        of_usual=0.0 if is_faint and not is_gradient else cancelled,
        floor=DTYPES[dtype].smallest_normal / 16 if style is Style.SUBNORMAL else stored.floor,
        residue=4 * leniency * (narrowing + unit) + chance + bias if is_gradient else 0.0,
        rounds_once=rounds_once,
        may_tie=is_faint,
        has_ties=style is Style.TIED,
        is_large=style is Style.LARGE,
        is_huge=style is Style.HUGE,
        any_infinity=style in (Style.NAN, Style.INFINITE),
        any_for_nan=style is Style.INFINITE,
        adds_one=not (narrowing or is_faint) and tier != "f64" and style is not Style.SPARSE,
    )


def _accumulator_errors(terms: float, style: Style) -> tuple[float, float]:
    """Each term is cut off at the sum's last place: the errors by chance, and with one sign."""
    is_random = style in _RANDOM_SIGNS
    loss = 0.0 if is_random else min(terms * ACCUMULATOR_STEP / 2, 0.5)
    return 0.75 * math.sqrt(terms) * ACCUMULATOR_STEP, loss


def _truncation(sums: Sums, style: Style, kept: float) -> float:
    """The error from truncating sums. A bound counts it twice per element and once per row."""
    if not sums.may_truncate or style in (Style.RANDOM, Style.FOCUSED):
        return 0.0  # random signs keep sums small
    if style is Style.SPARSE:  # each nonzero term may be truncated in a separate tensor core step
        return kept * sums.terms * TRUNCATION
    return sums.along_axis * TRUNCATION / 2


def _sum_errors(sums: Sums, unit: float, style: Style, kept: float) -> tuple[float, float]:
    """The relative errors from independent roundings, and from roundings that all go one way."""
    least, chance = _LEAST_ROUNDINGS * unit, 2 * math.sqrt(kept * sums.terms) * unit
    if style is Style.SPARSE:
        # In a variance, zeros become equal terms, which all round the same way.
        equal_terms = 0.0 if sums.is_linear else min(sums.terms * unit, 16 / sums.terms)
        return max(least, chance), equal_terms
    if style is Style.DOMINATED:
        # A spike shifts the mean, so the other terms are nearly equal and round the same way.
        equal_terms = 0.0 if sums.is_linear else min(sums.terms * unit, 1 / sums.terms)
        return 2 * math.sqrt(min(sums.terms, LONG)) * unit, equal_terms
    if sums.is_linear:  # the sparse probe is tight, so the others can allow the worst case
        terms, most = sums.terms, math.inf
    else:
        terms, most, chance = sums.along_axis, 2.0**-10, min(chance, 2.0**-13)
    if style is Style.SPIKED:  # after a spike, the other terms are nearer the total's last place
        terms, most = 2 * terms, math.inf
    bias = min(math.pow(terms * unit, 1.5), most / 2)
    lined_up = min(terms * unit / 8, most) if style is Style.GIVEN else 0.0
    return max(least, chance, lined_up), bias
