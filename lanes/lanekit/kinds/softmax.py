"""softmax and attention."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

from lanekit.kinds.checks import Block, Case, Oracle, Reach
from lanekit.kinds.draws import row_roles, scales, signs, uniform
from lanekit.kinds.kind import Kind, operands, spans
from lanekit.kinds.matmul import dot_error
from lanekit.kinds.rounding import SPLIT_PRODUCT, TRUNCATION, norms, sum_error
from lanekit.model.dtypes import DTYPES
from lanekit.model.lazy import Array, np
from lanekit.model.specs import Shape
from lanekit.model.tiers import U32, Precision

_OVERFLOW = 110.0  # exp leaves float32's range at +89 and at -104
_DEEPEST = 600.0  # a logit this far under its peak has no weight; exp is slow where it underflows
# Only the very low probes have a peak beyond this, and no rounding can close the gap below it.
_FAR = 2.0**12
# A peak, and the logits under it. Both stay finite when multiplied by log2(e), and being powers
# of two they do so exactly, so a fused multiply-subtract leaves no remainder to overflow exp.
_LOWEST = (-(2.0**126), -(2.0**127))
_FEW_KEYS_SCORE = 2.0


class _FewKeys(Case):
    """Each score is one small product, and three keys have all the weight.

    So no long sum's allowance hides a narrowed query, key, weight or value.
    """


@dataclass(frozen=True)
class _Rows:
    """Softmax along rows, and the steps that led to it."""

    height: Array  # the magnitude of each row's peak
    settled: Array  # rows whose peak keeps all the weight, however the logits are rounded
    depth: Array  # of each logit below its row's peak
    total: Array
    weights: Array

    @classmethod
    def of(cls, logits: Array) -> _Rows:
        peak = logits.max(1, keepdims=True)
        depth = peak - logits
        depth.clip(0, _DEEPEST, out=depth)
        weights = np.negative(depth)
        np.exp(weights, out=weights)
        weights[depth == _DEEPEST] = 0
        total = weights.sum(1, keepdims=True)
        weights /= total
        settled = (np.abs(peak) > _FAR) & (total == 1)
        return cls(np.abs(peak), settled, depth, total, weights)


def _weight_error(rows: _Rows, precision: Precision, logit_error: Array | float) -> Array:
    """The relative error of each weight, given the error in each row's logits."""
    weights, terms = rows.weights, rows.weights.shape[1]
    # Terms under the total's last place are lost outright, which a √n bound does not cover.
    u = precision.accumulate
    each = weights + 1e-300
    np.divide((2 * u) ** 2, each, out=each)
    lost = np.minimum(weights, each, out=each).sum(1, keepdims=True)
    total_error = np.minimum(terms * u, sum_error(terms, u) + lost)
    # An error in exp's argument is a relative error in both the numerator and the denominator.
    per_depth = 3 * U32 + precision.step + precision.operand
    mean_depth = np.einsum("ij,ij->i", weights, rows.depth)[:, None]
    of_logits = np.where(rows.settled, 0, 2 * logit_error)
    # A peak beyond the range of f16 is a power of two, which scales exactly.
    of_peak = 4 * U32 * np.minimum(rows.height, DTYPES["f16"].largest)
    of_row = total_error + of_logits + per_depth * mean_depth + of_peak
    of_row += precision.step * np.log(rows.total)  # exp(log_softmax) rounds this into its argument
    error: Array = np.multiply(rows.depth, per_depth, out=each)
    error += of_row + 16 * U32 + 2 * precision.step
    return error if precision.tier == "f32" else np.expm1(error)


def _softmax(case: Case) -> Iterator[Block]:
    (values,) = case.inputs
    for span in spans(*values.shape):
        rows = _Rows.of(values[span].astype(np.float64))
        yield Block(rows.weights, (rows,))


def _softmax_bound(case: Case, precision: Precision, weights: Array, rows: _Rows) -> Array:
    bound: Array = weights * _weight_error(rows, precision, precision.operand * rows.height)
    return bound


@dataclass(frozen=True)
class _KeysAndValues:
    """What the bound needs of the keys and values."""

    longest_key: float
    magnitudes: Array
    extent: Array  # of each column of the values


def _attention(case: Case) -> Iterator[Block]:
    q, kt, v = (x.astype(np.float64) for x in case.inputs)
    length, width = q.shape
    q /= math.sqrt(width)
    kv = _KeysAndValues(norms(kt.T).max(), np.abs(v), v.max(0) - v.min(0))
    for span in spans(length, length, 1 << 17):
        scores = q[span] @ kt
        largest = np.abs(scores).max(1, keepdims=True)
        rows = _Rows.of(scores)
        yield Block(rows.weights @ v, (rows, norms(q[span]), largest, kv))


def _attention_bound(
    case: Case,
    precision: Precision,
    expected: Array,
    rows: _Rows,
    query_norms: Array,
    largest_score: Array,
    kv: _KeysAndValues,
) -> Array:
    length, width = case.inputs[0].shape
    of_norms, of_result = dot_error(width, case.independent, precision)
    # A term far below the total's last place loses at most itself, so peaked rows stay tight.
    truncated = np.minimum(16 * rows.weights, TRUNCATION).sum(1, keepdims=True)
    of_values = sum_error(length, precision.accumulate) + truncated
    of_values += max(precision.operand, SPLIT_PRODUCT)
    of_weights = length * (precision.accumulate + precision.floor) + 16 * U32 + 3 * precision.step
    # Scaling may round q and k before the product, and the scores after it.
    of_keys = (of_norms + 2 * precision.step / math.sqrt(width)) * kv.longest_key
    score_error = of_keys * query_norms + (of_result + precision.step) * largest_score
    if isinstance(case, _FewKeys):
        of_product = max(SPLIT_PRODUCT, precision.operand + precision.step)
        score_error = np.full_like(score_error, 2 * of_product * _FEW_KEYS_SCORE)
    moved = rows.weights * _weight_error(rows, precision, score_error) + precision.floor
    mass = rows.weights @ kv.magnitudes
    # Errors in the scores only move weight between values, so they cancel where those agree.
    of_scores = np.minimum(
        moved @ kv.magnitudes, moved.sum(1, keepdims=True) * kv.extent + of_weights * mass
    )
    bound: Array = of_scores + of_values * mass
    return bound


def _lowest_logits(reach: Reach) -> tuple[float, float]:
    """A peak and the logits under it, which the tier holds exactly."""
    if reach.tier == "f16":
        return -65280.0, -DTYPES["f16"].largest
    return (-(2.0**14), -(2.0**15)) if reach.is_f16 else _LOWEST


def _masked(dims: Shape, rng: np.random.Generator) -> Iterator[Case]:
    """Masked rows. Each keeps one logit, since a softmax of a fully masked row is undefined."""
    m, n = dims
    for role in row_roles(m, 4, m * n):
        x = uniform(rng, m, n)
        x[role == 0, :-1] = -np.inf  # so the first block is all masks, whatever its size
        x[role == 1, 1:] = -np.inf
        for row in np.flatnonzero(role == 2):  # a window
            start = rng.integers(n)
            x[row, :start] = x[row, rng.integers(start, n) + 1 :] = -np.inf
        for row in np.flatnonzero(role == 3):  # scattered
            x[row, x[row] < x[row, rng.integers(n)]] = -np.inf
        yield Case("rows masked with -inf", (x,), flag="no-masks")


def _softmax_probes(dims: Shape, reach: Reach, rng: np.random.Generator) -> Iterator[Case]:
    m, n = dims
    for role in row_roles(m, 10, m * n):
        x = uniform(rng, m, n)
        x *= scales(rng, -1, 3, m, 1)
        x += uniform(rng, m, 1)
        x[role == 1] += np.float32(_OVERFLOW)
        x[role == 2] -= np.float32(_OVERFLOW)
        # A peak at either end, or anywhere else, shows a maximum or a sum that skips that position.
        x[role == 3, -1] = _OVERFLOW
        x[role == 4, 0] = 12 + math.log(n)
        x[role == 5, rng.integers(0, n, np.count_nonzero(role == 5))] = _OVERFLOW
        x[role == 6, 0] = _OVERFLOW
        x[role == 7] = 0  # the largest total there is, which in a long row overflows f16
        if reach.has_extremes:
            peak, under = _lowest_logits(reach)
            x[role == 8] = under
            x[role == 8, rng.integers(0, n, np.count_nonzero(role == 8))] = peak
            x[role == 9, : n * 3 // 4] = under  # a finite mask
        yield Case("rows of differing scale, from very low logits to ones that overflow exp", (x,))
    if reach.has_extremes and n > 1:
        del x  # free it before the next probe is made
        yield from _masked(dims, rng)


def _very_low_scores(dims: Shape, reach: Reach, rng: np.random.Generator) -> Case:
    """Every query points away from every key, and least so from one of them."""
    s, d = dims
    width = 1 << d.bit_length() - 1  # a power of two, so that equal terms sum exactly
    if reach.tier == "f16":  # each product fits, and so does the score, but only once it is scaled
        dot, further = -reach.large * math.sqrt(d), 1 + 1 / 16
    else:
        dot, further = _lowest_logits(reach)[0], 2
    direction = signs(rng, d)
    q, kt = np.zeros((s, d), np.float32), np.outer(direction, np.full(s, further, np.float32))
    q[:, :width] = direction[:width] * np.float32(dot / width)
    kt[:, rng.integers(s)] = direction
    return Case("very low scores", (q, kt, uniform(rng, s, d)))


def _few_keys(dims: Shape, rng: np.random.Generator) -> Case:
    s, d = dims
    q, kt = np.zeros((s, d), np.float32), np.full((d, s), -4 * _DEEPEST, np.float32)
    q[np.arange(s), rng.integers(0, d, s)] = scales(rng, -1, 0, s)
    kt[:, [0, int(rng.integers(s)), -1]] = _FEW_KEYS_SCORE * uniform(rng, d, 3)
    kt *= np.float32(math.sqrt(d))
    return _FewKeys("three keys that share all the weight", (q, kt, uniform(rng, s, d)))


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
    if reach.has_extremes:  # in f16 these overflow a sum that is not yet divided by the total
        v[:, ::2] = np.copysign(3 + np.abs(v[0, ::2]), v[0, ::2]) * np.float32(reach.large / 4)
    yield Case("equal values, under scores that underflow a naive exp", (q, kt, v))
    if reach.has_extremes:
        yield _very_low_scores(dims, reach, rng)
    if reach.tier == "f32":
        yield _few_keys(dims, rng)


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
