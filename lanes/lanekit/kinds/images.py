"""stencil5 and warp2d."""

from __future__ import annotations

import math
from collections.abc import Iterator

from lanekit.kinds.checks import Block, Case, Oracle, Reach
from lanekit.kinds.draws import signs, uniform
from lanekit.kinds.kind import Kind, operands, spans
from lanekit.kinds.rounding import largest_of
from lanekit.model.lazy import Array, np
from lanekit.model.specs import Shape
from lanekit.model.tiers import U32, Precision


def _cross(x: Array) -> Array:
    total: Array = x[:-2, 1:-1] + x[2:, 1:-1] + x[1:-1, :-2] + x[1:-1, 2:]
    return total / 4


def _stencil5(case: Case) -> Iterator[Block]:
    (image,) = case.inputs
    m, n = image.shape
    largest = largest_of(image)
    for span in spans(m, n):
        top, bottom = max(span.start - 1, 0), min(span.stop + 1, m)
        padded = np.zeros((span.stop - span.start + 2, n + 2))
        padded[top - span.start + 1 : bottom - span.start + 1, 1:-1] = image[top:bottom]
        yield Block(_cross(padded), (padded, largest))


def _stencil5_bound(
    case: Case, precision: Precision, expected: Array, padded: Array, largest: float
) -> Array | float:
    # Winograd and FFT convolutions mix a whole tile, so their error follows its largest value.
    of_tile = 64 * U32 * largest
    of_terms = 0.0 if precision.tier == "f32" else precision.operand + 2 * precision.step
    narrowing = of_terms * _cross(np.abs(padded)) if of_terms else 0.0
    return of_tile + narrowing + 2 * precision.floor


def warp_constants(m: int, n: int) -> tuple[float, float, float, float]:
    """(c, s, tx, ty): output (row, col) samples x = col·c + row·s + tx, y = row·c - col·s + ty."""
    c, s = math.cos(0.35) / 1.15, math.sin(0.35) / 1.15
    cx, cy = (n - 1) / 2, (m - 1) / 2
    c, s, tx, ty = np.array([c, s, cx - c * cx - s * cy, cy + s * cx - c * cy], np.float32).tolist()
    return c, s, tx, ty


def _warp2d(case: Case) -> Iterator[Block]:
    (image,) = case.inputs
    m, n = image.shape
    c, s, tx, ty = warp_constants(m, n)
    slope = largest_of(np.diff(image, axis=0)) + largest_of(np.diff(image, axis=1))
    largest = largest_of(image)
    flat, col = image.reshape(-1), np.arange(n)
    for span in spans(m, n):
        row = np.arange(span.start, span.stop)[:, None]
        x = np.clip(col * c + (row * s + tx), 0, n - 1)
        y = np.clip((row * c + ty) - col * s, 0, m - 1)
        left, top = x.astype(np.intp), y.astype(np.intp)
        x -= left
        y -= top
        right = np.minimum(left + 1, n - 1)
        upper, lower = (
            flat[start + left] * (1 - x) + flat[start + right] * x
            for start in (top * n, np.minimum(top + 1, m - 1) * n)
        )
        yield Block(upper * (1 - y) + lower * y, (slope, largest))


def _warp2d_bound(
    case: Case, precision: Precision, expected: Array, slope: float, largest: float
) -> float:
    # A coordinate's rounding moves the sample along the image's steepest slope.
    of_place: float = 4 * U32 * max(case.inputs[0].shape) * slope
    of_blend = 8 * U32 + precision.operand + 3 * precision.step
    return of_place + of_blend * largest


def _noise(dims: Shape, reach: Reach, rng: np.random.Generator) -> Iterator[Case]:
    for _ in range(1 if math.prod(dims) >= 64 else 4):
        yield Case("noise about a mean", (uniform(rng, *dims) + np.float32(0.5),))
    # At tier f32, a kernel that narrows to f16 already fails because of its rounding.
    if reach.has_extremes and reach.tier != "f32":
        large = signs(rng, *dims) * (7 + uniform(rng, *dims)) * np.float32(reach.large / 8)
        yield Case("large values, whose sums and differences overflow f16", (large,))


def _warp_probes(dims: Shape, reach: Reach, rng: np.random.Generator) -> Iterator[Case]:
    # On a smooth image, coordinate errors hardly matter, so the bound on the blend is tight.
    m, n = dims
    down, across = (np.arange(count) / max(m, n) * rng.uniform(1, 2) for count in (m, n))
    smooth = np.sin(down + rng.random())[:, None] * np.cos(across - rng.random())
    yield Case("a smooth image", (smooth.astype(np.float32),))
    yield from _noise(dims, reach, rng)


STENCIL5 = Kind(
    name="stencil5",
    summary="mean of the four neighbours",
    dims="mn",
    inputs=operands(x="mn"),
    outputs=operands(out="mn"),
    flops=lambda m, n: 4 * m * n,
    checks=Oracle(_stencil5, _stencil5_bound, _noise),
)

WARP2D = Kind(
    name="warp2d",
    summary="rotate and zoom, bilinear",
    dims="mn",
    inputs=operands(x="mn"),
    outputs=operands(out="mn"),
    flops=lambda m, n: 24 * m * n,
    checks=Oracle(_warp2d, _warp2d_bound, _warp_probes),
)
