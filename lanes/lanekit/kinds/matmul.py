"""matmul and dense."""

from __future__ import annotations

import math
from collections.abc import Iterator

from lanekit.kinds.checks import Block, Case, Oracle, Reach
from lanekit.kinds.draws import scales, signs, uniform
from lanekit.kinds.kind import Kind, operands, spans
from lanekit.kinds.rounding import SPLIT_PRODUCT, TRUNCATION, norms, sum_error, tanh_error
from lanekit.model.lazy import Array, np
from lanekit.model.specs import Shape
from lanekit.model.tiers import Precision

_PANEL_ELEMENTS = 1 << 21  # enough rows at once to keep BLAS efficient
_LONGEST_CANCELLING = 2**23  # terms; beyond it, float32 would round their partial sums


class _Exact(Case):
    """Terms with so few bits that the tier rounds neither them nor their sums."""


class _SingleTerms(Case):
    """Each row of `a` has one value, so no long sum's allowance hides a narrowed factor."""


def dot_error(terms: int, independent: bool, precision: Precision) -> tuple[float, float]:
    """(p, q) such that a dot product a·b errs by at most p·‖a‖‖b‖ + q·|a·b|."""
    u, truncation = precision.accumulate, terms * TRUNCATION
    # A narrow tier may round each product, if not both of its factors.
    narrowing = max(precision.operand, precision.step, SPLIT_PRODUCT / 2)
    if not independent:
        return sum_error(terms, u) + truncation + 2 * narrowing, 0.0
    # With random signs, partial sums are about ‖a‖‖b‖/√n, which cancels the √n of roundings.
    # A rounding's deviation is 0.42 of its limit, so 3 limits are seven deviations.
    root = math.sqrt(terms)
    of_norms = min(terms, 8) * u + 1.5 * truncation / root + min(2, 3 / root) * narrowing
    return of_norms, 4 * root * u + truncation + narrowing


def _terms(case: Case) -> int:
    return 1 if isinstance(case, _SingleTerms) else len(case.inputs[1])


def _single_products(a: Array, b: Array) -> Iterator[Block]:
    for span in spans(len(a), max(b.shape)):
        left = a[span].sum(1, np.float64, keepdims=True)
        right = b[np.abs(a[span]).argmax(1)].astype(np.float64)
        yield Block(left * right, (np.abs(left), np.abs(right)))


def _product(case: Case) -> Iterator[Block]:
    if isinstance(case, _SingleTerms):
        yield from _single_products(*case.inputs[:2])
        return
    a, b = case.inputs[0], case.inputs[1].astype(np.float64)
    columns = norms(b.T).T
    for panel in spans(len(a), max(b.shape), _PANEL_ELEMENTS):
        left = a[panel].astype(np.float64)
        product, rows = left @ b, norms(left)
        for span in spans(*product.shape):
            yield Block(product[span], (rows[span], columns))


def _product_bound(
    case: Case, precision: Precision, product: Array, row_norms: Array, column_norms: Array
) -> Array:
    if isinstance(case, _Exact):
        return np.zeros_like(product)
    terms = _terms(case)
    of_norms, of_result = dot_error(terms, case.independent, precision)
    # Underflow is absolute: it can move each product, and each operand that is narrowed.
    of_products = precision.floor * min(terms, 4 * math.sqrt(terms))
    of_operand = 4 * precision.floor if precision.operand else 0.0
    bound: Array = row_norms * (of_norms * column_norms + of_operand)
    bound += of_operand * column_norms + of_products
    bound += of_result * np.abs(product)
    return bound


def _dense(case: Case) -> Iterator[Block]:
    bias = case.inputs[2].astype(np.float64)
    for product in _product(case):
        z = product.expected + bias
        yield Block(np.tanh(z), (z, bias, product))


def _dense_bound(
    case: Case, precision: Precision, expected: Array, z: Array, bias: Array, product: Block
) -> Array:
    # The bias may initialise the accumulator, and so be rounded with every addition. 3×TF32 takes
    # three steps even for a single term.
    terms = _terms(case) + 1
    of_bias = sum_error(terms, precision.accumulate) + (terms + 4) * TRUNCATION
    of_bias += precision.operand + 2 * precision.step
    of_product = _product_bound(case, precision, product.expected, *product.terms)
    error = of_product + of_bias * np.abs(bias) + 2 * precision.step * np.abs(product.expected)
    steepest = 1 - np.tanh(np.maximum(np.abs(z) - error, 0)) ** 2
    bound: Array = error * steepest + tanh_error(precision)
    return bound


def _scaled(
    dims: Shape, rng: np.random.Generator, gain: float, last_row: float = 1
) -> tuple[Array, Array]:
    m, k, n = dims
    a, b = uniform(rng, m, k), uniform(rng, k, n)
    a *= scales(rng, -3, 2, m, 1)
    a[-1] *= np.float32(last_row)
    b *= scales(rng, -3, 2, 1, n) * np.float32(gain)
    return a, b


def _beyond_f16(reach: Reach) -> float:
    """A scale that f16 cannot hold, or 1 if the kernel may narrow to that."""
    return reach.large if reach.has_extremes and not reach.is_f16 else 1


def _cancelling(
    dims: Shape, reach: Reach, rng: np.random.Generator, *bias: Array
) -> Iterator[Case]:
    """Each product fits f16, but a sum of two does not. The second half cancels the first."""
    m, k, n = dims
    if not (reach.has_extremes and reach.is_f16 and 4 <= k <= _LONGEST_CANCELLING):
        return
    profile = np.zeros((k, 1), np.float32)
    profile[: k // 2], profile[-(k // 2) :] = 256, -256
    a, b = np.repeat(192 * signs(rng, m, 1), k, axis=1), profile * signs(rng, 1, n)
    yield _Exact("terms whose partial sums overflow f16", (a, b, *bias))


def _single_terms(
    dims: Shape, reach: Reach, rng: np.random.Generator, with_bias: bool = False
) -> Iterator[Case]:
    m, k, n = dims
    if reach.tier != "f32":
        return
    for draw in range(1 if m >= 4 and m * n >= 64 else 4):
        a, places = np.zeros((m, k), np.float32), rng.integers(0, k, m)
        role = (np.arange(m) + draw) % 4
        places[role == 0], places[role == 1] = k - 1, 0  # the ends often have special code
        a[np.arange(m), places] = signs(rng, m) * scales(rng, -1, 1, m)
        inputs = (a, uniform(rng, k, n), *([uniform(rng, n)] if with_bias else []))
        yield _SingleTerms("rows with a single term", inputs, independent=False)


def _summing_exactly(dims: Shape, rng: np.random.Generator) -> tuple[Array, Array]:
    m, k, n = dims
    a = rng.integers(1, min(2**14, 2**24 // k) + 1, (m, k)).astype(np.float32)
    a *= np.float32(2.0**-14)
    return a, signs(rng, k, n)


def _matmul_probes(dims: Shape, reach: Reach, rng: np.random.Generator) -> Iterator[Case]:
    m, k, n = dims
    yield Case("rows and columns of differing scale", _scaled(dims, rng, 1, _beyond_f16(reach)))
    yield from _single_terms(dims, reach, rng)
    # Rounding bounds are too loose on long sums, and a few outputs may all pass them by chance.
    if reach.dtype == "f32" and k <= 2**24 and (k > 4096 or m * n < 4096):
        yield Case("values that sum exactly", _summing_exactly(dims, rng), exact_unit=2.0**-14)
    yield from _cancelling(dims, reach, rng)


def _dense_probes(dims: Shape, reach: Reach, rng: np.random.Generator) -> Iterator[Case]:
    m, k, n = dims
    gain = 3 / math.sqrt(k)  # keeps tanh off its flat ends, where errors hide
    for _ in range(1 if m * n >= 64 else 4):
        yield Case(
            "rows and columns of differing scale", (*_scaled(dims, rng, gain), uniform(rng, n))
        )
    yield from _single_terms(dims, reach, rng, with_bias=True)
    if reach.tier == "f32" and 4096 < k <= 2**24:
        a, b = _summing_exactly(dims, rng)
        b *= np.float32(2.0 ** -math.ceil(math.log2(norms(a).max())))  # avoid tanh's flat ends
        yield _Exact("values that sum exactly", (a, b, np.zeros(n, np.float32)))
    if m * n * k <= 2**30:
        a, b = _scaled(dims, rng, 64 * gain, _beyond_f16(reach) if m > 1 else 1)
        yield Case("sums that overflow a naive exp", (a, b, uniform(rng, n)))
    yield from _cancelling(dims, reach, rng, np.zeros(n, np.float32))


MATMUL = Kind(
    name="matmul",
    summary="a @ b",
    dims="mkn",
    inputs=operands(a="mk", b="kn"),
    outputs=operands(out="mn"),
    flops=lambda m, k, n: 2 * m * n * k,
    checks=Oracle(_product, _product_bound, _matmul_probes),
    square=True,
    compute_bound=True,
)

DENSE = Kind(
    name="dense",
    summary="tanh(a @ b + bias)",
    dims="mkn",
    inputs=operands(a="mk", b="kn", bias="n"),
    outputs=operands(out="mn"),
    flops=lambda m, k, n: 2 * m * n * k + 2 * m * n,
    checks=Oracle(_dense, _dense_bound, _dense_probes),
    square=True,
    compute_bound=True,
)
