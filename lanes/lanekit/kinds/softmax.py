"""softmax and attention."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

from lanekit.kinds.checks import Block, Case, Oracle
from lanekit.kinds.draws import row_roles, scales, signs, uniform
from lanekit.kinds.kind import Kind, operands, spans
from lanekit.kinds.matmul import dot_error
from lanekit.kinds.reach import Reach
from lanekit.kinds.rounding import norms, sum_error
from lanekit.model.lazy import Array, np
from lanekit.model.specs import Shape
from lanekit.model.tiers import U32, Precision

_OVERFLOW = 110.0  # exp leaves float32's range at +89 and at -104


@dataclass(frozen=True)
class _Rows:
    """Softmax along rows, and the steps that led to it."""

    peak: Array
    depth: Array  # of each logit below its row's peak
    total: Array
    weights: Array

    @classmethod
    def of(cls, logits: Array) -> _Rows:
        peak = logits.max(1, keepdims=True)
        depth = peak - logits
        weights = np.exp(-depth)
        total = weights.sum(1, keepdims=True)
        weights /= total
        return cls(peak, depth, total, weights)


def _weight_error(rows: _Rows, precision: Precision, logit_error: Array | float) -> Array:
    """The relative error of each weight, given the error in each row's logits."""
    weights, terms = rows.weights, rows.weights.shape[1]
    # Terms under the total's last place are lost outright, which a √n bound does not cover.
    u = precision.accumulate
    lost = np.minimum(weights, (2 * u) ** 2 / (weights + 1e-300)).sum(1, keepdims=True)
    total_error = np.minimum(terms * u, sum_error(terms, u) + lost)
    # An error in exp's argument is a relative error in its result, above and below the bar.
    per_depth = 3 * U32 + precision.step + precision.operand
    mean_depth = np.einsum("ij,ij->i", weights, rows.depth)[:, None]
    of_row = total_error + 2 * logit_error + per_depth * mean_depth + 4 * U32 * np.abs(rows.peak)
    of_row += precision.step * np.log(rows.total)  # exp(log_softmax) rounds this into its argument
    error: Array = rows.depth * per_depth
    error += of_row + 16 * U32 + 2 * precision.step
    return error if precision.tier == "f32" else np.expm1(error)


def _softmax(case: Case) -> Iterator[Block]:
    (values,) = case.inputs
    for span in spans(*values.shape):
        rows = _Rows.of(values[span].astype(np.float64))
        yield Block(rows.weights, (rows,))


def _softmax_bound(case: Case, precision: Precision, weights: Array, rows: _Rows) -> Array:
    narrowing = precision.operand * np.abs(rows.peak) if precision.operand else 0.0
    bound: Array = weights * _weight_error(rows, precision, narrowing)
    return bound


@dataclass(frozen=True)
class _Memory:
    """What the bound needs of the keys and values."""

    longest_key: float
    magnitudes: Array
    extent: Array  # of each column of the values


def _attention(case: Case) -> Iterator[Block]:
    q, kt, v = (x.astype(np.float64) for x in case.inputs)
    length, width = q.shape
    q /= math.sqrt(width)
    memory = _Memory(norms(kt.T).max(), np.abs(v), v.max(0) - v.min(0))
    for span in spans(length, length, 1 << 17):
        scores = q[span] @ kt
        largest = np.abs(scores).max(1, keepdims=True)
        rows = _Rows.of(scores)
        yield Block(rows.weights @ v, (rows, norms(q[span]), largest, memory))


def _attention_bound(
    case: Case,
    precision: Precision,
    expected: Array,
    rows: _Rows,
    query_norms: Array,
    largest_score: Array,
    memory: _Memory,
) -> Array:
    length, width = case.inputs[0].shape
    of_norms, of_result = dot_error(width, case.independent, precision)
    of_values = sum_error(length, precision.accumulate) + precision.operand
    of_weights = length * (precision.accumulate + precision.floor) + 16 * U32 + 3 * precision.step
    # Scaling may round q and k before the product, and the scores after it.
    of_keys = (of_norms + 2 * precision.step / math.sqrt(width)) * memory.longest_key
    score_error = of_keys * query_norms + (of_result + precision.step) * largest_score
    moved = rows.weights * _weight_error(rows, precision, score_error) + precision.floor
    mass = rows.weights @ memory.magnitudes
    # Errors in the scores only move weight between values, so they cancel where those agree.
    of_scores = np.minimum(
        moved @ memory.magnitudes, moved.sum(1, keepdims=True) * memory.extent + of_weights * mass
    )
    bound: Array = of_scores + of_values * mass
    return bound


def _softmax_probes(dims: Shape, reach: Reach, rng: np.random.Generator) -> Iterator[Case]:
    m, n = dims
    for role in row_roles(m, 7, m * n):
        x = uniform(rng, m, n)
        x *= scales(rng, -1, 3, m, 1)
        x += uniform(rng, m, 1)
        x[role == 1] += np.float32(_OVERFLOW)
        x[role == 2] -= np.float32(_OVERFLOW)
        # A peak shows a maximum or a sum that skips its place: either end, or any other.
        x[role == 3, -1] = _OVERFLOW
        x[role == 4, 0] = 12 + math.log(n)
        x[role == 5, rng.integers(0, n, np.count_nonzero(role == 5))] = _OVERFLOW
        x[role == 6, 0] = _OVERFLOW
        yield Case("rows of differing scale, some of which overflow a naive exp", (x,))


def _attention_probes(dims: Shape, reach: Reach, rng: np.random.Generator) -> Iterator[Case]:
    s, d = dims
    for role in row_roles(s, 5, s * max(s, d)):
        q, kt, v = uniform(rng, s, d), uniform(rng, d, s), uniform(rng, s, d)
        q *= scales(rng, 1, 4, s, 1)
        v *= scales(rng, -2, 2, 1, d)
        inner = rng.integers(s)
        # These keys are the longest, so a query along one of them attends to it.
        # Their elements differ in size, because equal terms would all round the same way.
        kt[:, inner], kt[:, 0], kt[:, -1] = signs(rng, 3, d) * (1 + np.abs(uniform(rng, 3, d)) / 8)
        q[role == 4] = kt[:, inner] * np.float32(2 * _OVERFLOW / math.sqrt(d))
        q[role == 1] = kt[:, -1] * np.float32(_OVERFLOW / math.sqrt(d))
        q[role == 3] = kt[:, 0] * np.float32((2 + math.log(s)) / math.sqrt(d))
        yield Case("peaked attention, some rows of which overflow a naive exp", (q, kt, v))
    q, kt = uniform(rng, s, d), uniform(rng, d, s)
    q[::2, 0], kt[0] = -2 * _OVERFLOW * math.sqrt(d), 1 + kt[0] / 16
    v = np.repeat(uniform(rng, 1, d), s, axis=0)
    yield Case("equal values, under scores that underflow a naive exp", (q, kt, v))


SOFTMAX = Kind(
    name="softmax",
    summary="softmax along rows",
    dims="mn",
    inputs=operands(x="mn"),
    outputs=operands(out="mn"),
    flops=lambda m, n: 5 * m * n,
    checks=Oracle(_softmax, _softmax_bound, _softmax_probes),
)

ATTENTION = Kind(
    name="attention",
    summary="softmax(q @ kt / sqrt(d)) @ v",
    dims="sd",
    inputs=operands(q="sd", kt="ds", v="sd"),
    outputs=operands(out="sd"),
    flops=lambda s, d: 4 * s * s * d + 5 * s * s,
    checks=Oracle(_attention, _attention_bound, _attention_probes),
    compute_bound=True,
)
