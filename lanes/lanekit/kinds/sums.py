"""reduce and scan. Rounding bounds are loose on a long sum, so the probes sum exactly."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

from lanekit.kinds.checks import Block, Case, Oracle, Reach
from lanekit.kinds.draws import signs
from lanekit.kinds.kind import Kind, operands, spans
from lanekit.kinds.rounding import sum_error
from lanekit.model.lazy import Array, np
from lanekit.model.specs import Shape
from lanekit.model.tiers import U32, Precision

_EXACT = 2**24  # float32 holds every integer up to here
_UNIT = 2.0**-12  # keeps the total within f16, and the values from being integers
_LARGE_UNIT = 2.0**14  # three of these fit f16, and four do not


def _bound(case: Case, precision: Precision, total: Array, terms: int, mass: Array) -> Array:
    """`mass` is the sum of magnitudes, or for exact inputs the L2 norm."""
    narrow = 0.0 if precision.tier == "f32" else precision.step + precision.operand
    if case.exact_unit:  # only narrowed inputs and partial sums round, each of them once
        bound: Array = narrow * (3 * mass + np.abs(total))
        return bound
    return (sum_error(terms, U32) + 2 * narrow) * mass


def _scan(case: Case) -> Iterator[Block]:
    (values,) = case.inputs
    total = weight = 0.0
    for span in spans(len(values)):
        x = values[span].astype(np.float64)
        totals = np.cumsum(x) + total
        weights = np.cumsum(x * x if case.exact_unit else np.abs(x)) + weight
        total, weight = totals[-1], weights[-1]
        mass = np.sqrt(weights) if case.exact_unit else weights
        yield Block(totals, (span.stop, mass))


def _reduce(case: Case) -> Iterator[Block]:
    (values,) = case.inputs
    total, weight = np.zeros(1), np.zeros(1)
    for span in spans(len(values)):
        x = values[span].astype(np.float64)
        total += x.sum()
        weight += (x * x if case.exact_unit else np.abs(x)).sum()
    mass = np.sqrt(weight) if case.exact_unit else weight
    yield Block(total, (len(values), mass))


def _counting(count: int, rng: np.random.Generator) -> Iterator[Array]:
    """Positive integers, so that whatever is skipped or counted twice shows in the total."""
    if count <= _EXACT:
        largest = max(1, _EXACT // 8 // count)
        yield rng.integers(1, largest + 1, count, dtype=np.int32).astype(np.float32)
        return
    for start in range(0, count, _EXACT):  # too many to sum exactly, so cover one part at a time
        x = np.zeros(count, np.float32)
        x[start : start + _EXACT] = 1
        yield x


def _sparse(count: int, among: int, rng: np.random.Generator) -> Array:
    """A few long mantissas of either sign, both ends included, which narrowing would change."""
    places = np.unique([0, count - 1, *rng.integers(0, count, among)])
    x = np.zeros(count, np.float32)
    x[places] = (rng.integers(2**14, 2**15, len(places)) | 1) * signs(rng, len(places))
    return x


def _up_and_down(count: int) -> Array:
    """The second half cancels the first, so partial sums are large and the total is small."""
    x, half = np.zeros(count, np.float32), min(count // 2, _EXACT // 4)
    x[:half], x[count - half :] = 3, -3
    return x


def _swings(count: int) -> Array:
    """Every prefix is 0 or ±3, and after each power of two a block's own sums reach twice that."""
    return np.resize(np.array([3, 0, -3, -3, 0, 0, 3], np.float32), count)


def _probes(
    overflowing: Callable[[int], Array],
    dims: Shape,
    reach: Reach,
    rng: np.random.Generator,
) -> Iterator[Case]:
    (count,) = dims
    # A narrow total hides a skipped element of a dense probe, so use more sparse probes instead.
    counts = [30] if reach.dtype == "f32" else [30] + [250] * 12
    for among in counts:
        x = _sparse(count, among, rng) * _UNIT
        yield Case("a few long values that sum exactly", (x,), exact_unit=_UNIT)
    for x in _counting(count, rng):
        x *= np.float32(_UNIT)
        yield Case("positive values that sum exactly", (x,), exact_unit=_UNIT)
    # At tier f32, a kernel that narrows to f16 already fails because of its rounding.
    if not reach.has_extremes or reach.tier == "f32":
        return
    if reach.is_f16:
        x = overflowing(count) * np.float32(_LARGE_UNIT)
        yield Case("values whose partial sums overflow f16", (x,), exact_unit=_LARGE_UNIT)
    else:
        unit = reach.large / 2**15
        yield Case("a few large values", (_sparse(count, 30, rng) * unit,), exact_unit=unit)


REDUCE = Kind(
    name="reduce",
    summary="sum",
    dims="e",
    inputs=operands(x="e"),
    outputs=operands(out=""),
    flops=lambda e: e,
    checks=Oracle(_reduce, _bound, partial(_probes, _up_and_down)),
)
SCAN = Kind(
    name="scan",
    summary="inclusive prefix sum",
    dims="e",
    inputs=operands(x="e"),
    outputs=operands(out="e"),
    flops=lambda e: e,
    checks=Oracle(_scan, _bound, partial(_probes, _swings)),
)
