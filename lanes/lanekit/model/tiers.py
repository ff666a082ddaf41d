"""The math tiers that a kernel may declare, and the rounding that each allows."""

import math
from dataclasses import dataclass

from lanekit.model.dtypes import DTYPES, is_quantised
from lanekit.model.specs import WorkloadSpec

U32 = DTYPES["f32"].roundoff

# Tier: (unit roundoff, absolute error from underflow). Each float dtype is one, and so are these.
_FORMATS = {
    "tf32": (2.0**-11, 2.0**-126),
    "bf8": (2.0**-7, 2.0**-126),
    "lofi": (2.0**-5, 2.0**-126),
    "bf4": (2.0**-3, 2.0**-126),
} | {name: (dtype.roundoff, dtype.underflow) for name, dtype in DTYPES.items() if dtype.roundoff}
# In these, neighbours share an exponent, so a value's error follows the largest near it.
BLOCK_TIERS = ("bf8", "lofi", "bf4")
# The fp8 tensor cores of Ada and Hopper keep 13 fraction bits of a sum, and truncate. By tier, the
# most terms that they add before the sum is moved to float32. Operands keep their own tier.
ACCUMULATORS = {"fp22": 128, "fp22-fast": math.inf}
ACCUMULATOR_STEP = 2.0**-13
_PLAIN_TIERS = sorted(_FORMATS.keys() - BLOCK_TIERS, key=_FORMATS.__getitem__)
TIERS = (*_PLAIN_TIERS, *ACCUMULATORS, *BLOCK_TIERS)  # most exact first
# The share of every result that the steps before the last may lose. A LoFi product keeps 5 bits of
# one factor and 7 of the other, and so loses 2.8% on average: this allows four in a row. In bf8 it
# allows six truncations of about 1% each, and in bf4 one, or one rounding at its worst.
INNER_LOSS = {"bf8": 1 / 16, "lofi": 1 / 8, "bf4": 1 / 8}


@dataclass(frozen=True)
class Precision:
    """The rounding that a kernel of one dtype and tier is allowed, as relative errors."""

    tier: str
    store: float  # one rounding to the workload's dtype
    step: float  # one rounding of an intermediate value
    operand: float  # narrowing an input to the tier; 0 when it already fits
    accumulate: float  # one addition in a long sum
    floor: float  # absolute error from underflow
    shared: float  # one rounding to a block float, relative to the largest value near it


def precision_of(dtype: str, tier: str) -> Precision:
    step, floor = _FORMATS[tier]
    store, dtype_floor = _FORMATS[dtype]
    return Precision(
        tier=tier,
        store=store,
        step=step,
        operand=2 * step if step > store else 0.0,  # hardware may truncate
        accumulate=U32 if tier == "f32" else 8 * U32,  # matrix units truncate their sums too
        floor=max(floor, dtype_floor),
        shared=step if tier in BLOCK_TIERS else 0.0,
    )


def tiers_for(dtype: str) -> tuple[str, ...]:
    """The tiers that a kernel on `dtype` can declare, most exact first."""
    return TIERS[TIERS.index(dtype) :]


def tier_for(dtype: str, declared: str) -> str:
    """The tier that a kernel is held to. A narrow dtype is its own tier."""
    if declared not in TIERS:
        raise ValueError(f"math is one of {', '.join(tiers_for('f32'))}, not {declared!r}")
    return declared if declared in tiers_for(dtype) else dtype


def looser_tiers(tier: str) -> list[str]:
    """Those that a failure may suggest. The block tiers would let nearly anything pass."""
    return [other for other in tiers_for(tier)[1:] if other in _PLAIN_TIERS]


def has_exact_products(spec: WorkloadSpec) -> bool:
    """Whether it has quantised operands to multiply, and no 16-bit array beside them."""
    dtypes = [tensor.dtype for tensor in spec.inputs if tensor.count > 1]
    is_narrow = any(DTYPES[dtype].is_narrow for dtype in dtypes)
    return sum(map(is_quantised, dtypes)) > 1 and not is_narrow


def usual_tier(spec: WorkloadSpec) -> str:
    """For a kernel that declares none. Exact products are rounded to a narrow output only once."""
    return "f32" if DTYPES[spec.dtype].is_narrow and has_exact_products(spec) else spec.dtype
