"""layernorm and rmsnorm."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial

from lanekit.kinds.checks import Block, Case, Oracle, Reach
from lanekit.kinds.draws import row_roles, scales, signs, uniform
from lanekit.kinds.kind import Kind, operands, spans
from lanekit.kinds.rounding import norms, sum_error
from lanekit.model.lazy import Array, np
from lanekit.model.specs import Shape
from lanekit.model.tiers import U32, Precision

EPSILON = 1e-5


def _relative(terms: int, precision: Precision) -> tuple[float, float]:
    """The relative error of a row's mean of squares, and of one element on its way through."""
    element = precision.operand + precision.step
    return sum_error(terms, U32) + 4 * U32 + 2 * element, 4 * U32 + 2 * element


def _rmsnorm(case: Case) -> Iterator[Block]:
    values, gamma = case.inputs
    for span in spans(*values.shape):
        x = values[span].astype(np.float64)
        power = norms(x) ** 2 / len(gamma) + EPSILON
        yield Block(x / np.sqrt(power) * gamma, (power,))


def _rmsnorm_bound(case: Case, precision: Precision, y: Array, power: Array) -> Array:
    of_sum, of_element = _relative(y.shape[1], precision)
    of_row = (of_sum + precision.floor / power) / 2 + of_element
    of_row += precision.floor * np.sqrt(power)  # a large row's factor can be subnormal
    bound: Array = of_row * np.abs(y) + precision.floor * (1 + 2 / np.sqrt(power))
    return bound


def _layernorm(case: Case) -> Iterator[Block]:
    values, gamma, beta = (case.inputs[0], *(x.astype(np.float64) for x in case.inputs[1:]))
    gain, bias = np.abs(gamma), np.abs(beta)
    for span in spans(*values.shape):
        x = values[span].astype(np.float64)
        mean = x.mean(1, keepdims=True)
        x -= mean
        variance = norms(x) ** 2 / len(gamma) + EPSILON
        x /= np.sqrt(variance)
        yield Block(x * gamma + beta, (x, mean, variance, gain, bias))


def _layernorm_bound(
    case: Case,
    precision: Precision,
    expected: Array,
    normalised: Array,
    mean: Array,
    variance: Array,
    gain: Array,
    bias: Array,
) -> Array:
    of_sum, of_element = _relative(len(gain), precision)
    # E[x²] - E[x]² is a legitimate variance, and loses this factor to cancellation.
    offset = mean * mean / variance
    of_row = (of_sum * (1 + 3 * offset) + precision.floor / variance) / 2 + of_element
    of_row += precision.floor * np.sqrt(variance)  # a large row's factor can be subnormal
    shift = of_sum * np.sqrt(1 + offset) + 2 * precision.floor / np.sqrt(variance)
    of_bias = (precision.operand + precision.step) * bias
    bound: Array = (of_row * np.abs(normalised) + shift) * gain + of_bias
    return bound


def _large_rows(m: int, n: int, reach: Reach, rng: np.random.Generator) -> Array:
    """Rows whose squares and sums overflow f16. A 0 and a 1 at the ends keep the variance large."""
    x = np.abs(uniform(rng, m, n))
    x[:, -1] = 0
    x[:, 0] = 1
    x *= signs(rng, m, 1) * np.float32(reach.large)
    return x


def _probes(vectors: int, dims: Shape, reach: Reach, rng: np.random.Generator) -> Iterator[Case]:
    m, n = dims
    for role in row_roles(m, 6, m * n):
        x = uniform(rng, m, n)
        x[role == 1] += signs(rng, 1) * np.float32(1.5)
        # A spike at either end shows statistics that skip that end.
        spike = min(math.sqrt(n), 100)
        x[role == 3, -1], x[role == 4, 0] = spike, -spike
        scale = scales(rng, -3, 1, m, 1)
        scale[role == 2] *= np.float32(2.0**-6)  # a variance near epsilon
        x *= scale
        if reach.has_extremes and (n > 1 or vectors == 1):  # one value has no variance
            x[role == 5] = _large_rows(int(np.sum(role == 5)), n, reach, rng)
        parameters = (2 * uniform(rng, n) for _ in range(vectors))
        yield Case("rows of differing scale and mean, from tiny to large", (x, *parameters))


LAYERNORM = Kind(
    name="layernorm",
    summary="layer norm along rows, eps 1e-5",
    dims="mn",
    inputs=operands(x="mn", gamma="n", beta="n"),
    outputs=operands(out="mn"),
    flops=lambda m, n: 8 * m * n,
    checks=Oracle(_layernorm, _layernorm_bound, partial(_probes, 2)),
)

RMSNORM = Kind(
    name="rmsnorm",
    summary="RMS norm along rows, eps 1e-5",
    dims="mn",
    inputs=operands(x="mn", gamma="n"),
    outputs=operands(out="mn"),
    flops=lambda m, n: 5 * m * n,
    checks=Oracle(_rmsnorm, _rmsnorm_bound, partial(_probes, 1)),
)
