"""ewchain, gelu and gelutanh."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator
from functools import partial

from lanekit.kinds.checks import Block, Case, Oracle, Reach
from lanekit.kinds.draws import scales, signs, uniform
from lanekit.kinds.kind import Kind, operands, spans
from lanekit.kinds.rounding import largest_of, tanh_error
from lanekit.model.lazy import Array, np
from lanekit.model.specs import Shape
from lanekit.model.tiers import U32, Precision


def _ewchain(case: Case) -> Iterator[Block]:
    (values,) = case.inputs
    largest = largest_of(values)
    for span in spans(len(values)):
        x = values[span].astype(np.float64)
        steps = [x]
        for _ in range(4):
            step = np.square(steps[-1])
            step += x
            steps.append(np.tanh(step, out=step))
        yield Block(steps[-1], (steps, largest))


def _ewchain_bound(
    case: Case, precision: Precision, expected: Array, steps: list[Array], largest: float
) -> Array:
    # One step rounds r², r² + x and the result, each of them at most 1 where tanh is steep.
    per_step = tanh_error(precision) + (2 * precision.step + precision.operand) / 2
    if precision.shared:
        per_step += precision.shared * (2 * largest * largest + largest)
    error, work = np.full_like(expected, precision.operand / 2), np.empty_like(expected)
    for before, after in itertools.pairwise(steps):
        error *= np.abs(before, out=work)
        error *= 2
        error *= np.subtract(1, np.square(after, out=work), out=work)
        error += per_step
    return error


def _erf_cdf(x: Array) -> Array:
    erf = np.fromiter(map(math.erf, (x / math.sqrt(2)).tolist()), np.float64, len(x))
    return 0.5 + 0.5 * erf


def _tanh_cdf(x: Array) -> Array:
    tanh: Array = np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))
    return 0.5 + 0.5 * tanh


def _gelu(cdf: Callable[[Array], Array], case: Case) -> Iterator[Block]:
    (values,) = case.inputs
    for span in spans(len(values)):
        x = values[span].astype(np.float64)
        yield Block(x * cdf(x), (x,))


def _gelu_bound(case: Case, precision: Precision, expected: Array, x: Array) -> Array:
    # 1 + erf cancels for negative x, so the error scales with x and not with the result.
    cdf_error = 16 * U32 + 2 * precision.store + precision.step + precision.operand
    bound: Array = cdf_error * np.abs(x)
    return bound


def _probes(dims: Shape, reach: Reach, rng: np.random.Generator) -> Iterator[Case]:
    (count,) = dims
    for shift in range(1 if count >= 64 else 8):
        x = uniform(rng, count + shift)
        x *= np.float32(2)
        x[1::4] *= np.float32(2.5)
        x[2::16] *= np.float32(2.0**-6)
        x[3::16] *= np.float32(64)  # overflows a naive exp
        if reach.has_extremes:  # in f16, first the cube overflows, then the square, then 2x
            between = len(x[4::32])
            x[4::32] = signs(rng, between) * scales(rng, 5, int(math.log2(reach.large)), between)
            x[6::64], x[7::64] = reach.large, -reach.large
        yield Case("values from tiny to large", (x[shift:],))  # shifts vary a short input


def _pointwise(name: str, summary: str, flops: int, checks: Oracle) -> Kind:
    return Kind(
        name=name,
        summary=summary,
        dims="e",
        inputs=operands(x="e"),
        outputs=operands(out="e"),
        flops=lambda e: flops * e,
        checks=checks,
    )


EWCHAIN = _pointwise(
    "ewchain", "r = x; four times r = tanh(r*r + x)", 12, Oracle(_ewchain, _ewchain_bound, _probes)
)
GELU = _pointwise("gelu", "GELU by erf", 5, Oracle(partial(_gelu, _erf_cdf), _gelu_bound, _probes))
GELUTANH = _pointwise(
    "gelutanh", "GELU by tanh", 9, Oracle(partial(_gelu, _tanh_cdf), _gelu_bound, _probes)
)
