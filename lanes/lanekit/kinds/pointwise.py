"""ewchain, gelu and gelutanh."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from functools import partial

from lanekit.kinds.draws import uniform
from lanekit.kinds.kind import Block, Case, Kind, Shape, spans
from lanekit.kinds.rounding import tanh_error
from lanekit.model.lazy import Array, np
from lanekit.model.tiers import U32, Precision


def _ewchain(case: Case, precision: Precision) -> Iterator[Block]:
    (values,) = case.inputs
    # One step rounds r², r² + x and the result, each of them at most 1 where tanh is steep.
    per_step = tanh_error(precision) + (2 * precision.step + precision.operand) / 2
    if precision.shared:
        largest = float(np.abs(values).max())
        per_step += precision.shared * (2 * largest * largest + largest)
    for span in spans(len(values)):
        r = x = values[span].astype(np.float64)
        error: Array | float = precision.operand / 2
        for _ in range(4):
            carried = 2 * np.abs(r) * error
            r = np.tanh(r * r + x)
            error = carried * (1 - r * r) + per_step
        yield Block(r, error)


def _erf_cdf(x: Array) -> Array:
    erf = np.fromiter(map(math.erf, (x / math.sqrt(2)).tolist()), np.float64, len(x))
    return 0.5 + 0.5 * erf


def _tanh_cdf(x: Array) -> Array:
    tanh: Array = np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))
    return 0.5 + 0.5 * tanh


def _gelu(cdf: Callable[[Array], Array], case: Case, precision: Precision) -> Iterator[Block]:
    (values,) = case.inputs
    # 1 + erf cancels for negative x, so the error scales with x and not with the result.
    cdf_error = 16 * U32 + 2 * precision.store + precision.step + precision.operand
    for span in spans(len(values)):
        x = values[span].astype(np.float64)
        yield Block(x * cdf(x), cdf_error * np.abs(x))


def _probes(dims: Shape, dtype: str, rng: np.random.Generator) -> Iterator[Case]:
    (count,) = dims
    for _ in range(1 if count >= 64 else 8):
        x = uniform(rng, count)
        x *= np.float32(2)
        x[1::4] *= np.float32(2.5)
        x[2::16] *= np.float32(2.0**-6)
        x[3::16] *= np.float32(16 if dtype == "f16" else 64)  # overflows a naive exp
        yield Case("values from tiny to large", (x,))


def _pointwise(
    name: str, summary: str, flops: int, reference: Callable[[Case, Precision], Iterator[Block]]
) -> Kind:
    return Kind(name, summary, "e", {"x": "e"}, "e", lambda e: flops * e, reference, _probes)


EWCHAIN = _pointwise("ewchain", "r = x; four times r = tanh(r*r + x)", 12, _ewchain)
GELU = _pointwise("gelu", "GELU by erf", 5, partial(_gelu, _erf_cdf))
GELUTANH = _pointwise("gelutanh", "GELU by tanh", 9, partial(_gelu, _tanh_cdf))
