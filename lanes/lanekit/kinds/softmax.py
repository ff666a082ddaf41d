"""softmax and attention."""

from __future__ import annotations

import math
from collections.abc import Iterator

from lanekit.kinds.draws import row_roles, scales, signs, uniform
from lanekit.kinds.kind import Block, Case, Kind, Shape, spans
from lanekit.kinds.matmul import dot_error
from lanekit.kinds.rounding import norms, sum_error
from lanekit.model.lazy import Array, np
from lanekit.model.tiers import U32, Precision

_OVERFLOW = 110.0  # exp leaves float32's range at +89 and at -104


def _weights(
    logits: Array, precision: Precision, logit_error: Array | float
) -> tuple[Array, Array]:
    """Softmax along rows and its relative error, given the error in each row's logits."""
    terms = logits.shape[1]
    peak = logits.max(1, keepdims=True)
    depth = peak - logits
    weights = np.exp(-depth)
    total = weights.sum(1, keepdims=True)
    weights /= total

    # Terms under the total's last place are lost outright, which a √n bound does not cover.
    u = precision.accumulate
    lost = np.minimum(weights, (2 * u) ** 2 / (weights + 1e-300)).sum(1, keepdims=True)
    total_error = np.minimum(terms * u, sum_error(terms, u) + lost)

    # An error in exp's argument is a relative error in its result, above and below the bar.
    per_depth = 3 * U32 + precision.step + precision.operand
    mean_depth = np.einsum("ij,ij->i", weights, depth)[:, None]
    of_row = total_error + 2 * logit_error + per_depth * mean_depth + 4 * U32 * np.abs(peak)
    of_row += precision.step * np.log(total)  # exp(log_softmax) rounds this into its argument
    depth *= per_depth
    depth += of_row + 16 * U32 + 2 * precision.step
    return weights, depth if precision.tier == "f32" else np.expm1(depth)


def _softmax(case: Case, precision: Precision) -> Iterator[Block]:
    (values,) = case.inputs
    for span in spans(*values.shape):
        x = values[span].astype(np.float64)
        narrowing = (
            precision.operand * np.abs(x.max(1, keepdims=True)) if precision.operand else 0.0
        )
        weights, relative = _weights(x, precision, narrowing)
        yield Block(weights, weights * relative)


def _attention(case: Case, precision: Precision) -> Iterator[Block]:
    q, kt, v = (x.astype(np.float64) for x in case.inputs)
    length, width = q.shape
    q /= math.sqrt(width)
    magnitudes, longest_key = np.abs(v), norms(kt.T).max()
    of_norms, of_result = dot_error(width, case.independent, precision)
    of_values = sum_error(length, precision.accumulate) + precision.operand
    extent = v.max(0) - v.min(0)
    of_weights = length * (precision.accumulate + precision.floor) + 16 * U32 + 3 * precision.step
    for span in spans(length, length, 1 << 17):
        scores = q[span] @ kt
        largest = np.abs(scores).max(1, keepdims=True)
        # Scaling may round q and k before the product, and the scores after it.
        score_error = (of_norms + 2 * precision.step / math.sqrt(width)) * longest_key
        score_error = score_error * norms(q[span]) + (of_result + precision.step) * largest
        weights, relative = _weights(scores, precision, score_error)
        moved = weights * relative + precision.floor
        mass = weights @ magnitudes
        # Errors in the scores only move weight between values, so they cancel where those agree.
        of_scores = np.minimum(
            moved @ magnitudes, moved.sum(1, keepdims=True) * extent + of_weights * mass
        )
        yield Block(weights @ v, of_scores + of_values * mass)


def _softmax_probes(dims: Shape, dtype: str, rng: np.random.Generator) -> Iterator[Case]:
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


def _attention_probes(dims: Shape, dtype: str, rng: np.random.Generator) -> Iterator[Case]:
    s, d = dims
    for role in row_roles(s, 5, s * max(s, d)):
        q, kt, v = uniform(rng, s, d), uniform(rng, d, s), uniform(rng, s, d)
        q *= scales(rng, 1, 4, s, 1)
        v *= scales(rng, -2, 2, 1, d)
        # These keys are the longest, so a query along one of them attends to it.
        inner = rng.integers(s)
        kt[:, inner], kt[:, 0], kt[:, -1] = signs(rng, 3, d)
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
    inputs={"x": "mn"},
    output="mn",
    flops=lambda m, n: 5 * m * n,
    reference=_softmax,
    probes=_softmax_probes,
)

ATTENTION = Kind(
    name="attention",
    summary="softmax(q @ kt / sqrt(d)) @ v",
    dims="sd",
    inputs={"q": "sd", "kt": "ds", "v": "sd"},
    output="sd",
    flops=lambda s, d: 4 * s * s * d + 5 * s * s,
    reference=_attention,
    probes=_attention_probes,
    compute_bound=True,
)
