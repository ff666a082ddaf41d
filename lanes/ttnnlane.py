"""The Tenstorrent lane. What is timed is exactly the functions that these set-ups return."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

try:
    from lanekit import Job, Kernel, Lane, Unsupported, deferred, warp_constants
except ModuleNotFoundError:
    raise SystemExit("lanekit is not here; send this lane with `versus bundle ttnn`") from None

if TYPE_CHECKING:
    import numpy as np
else:
    np = deferred("numpy")
ttnn = deferred("ttnn")

lane = Lane("ttnn", device="ttnn")
BOTH = ("f32", "bf16")
EPSILON = 1e-5
TILE = 32


def on(job: Job) -> Any:
    """The device, which has the card and what the options make of it."""
    return job.device


def config(job: Job) -> dict[str, Any]:
    return {"compute_kernel_config": on(job).compute, "memory_config": on(job).memory}


def kernel(
    job: Job,
    function: Callable[..., Any],
    name: str,
    *notes: str,
    matrix: bool = True,
    approximates: bool = True,
    at_best: str = "f32",
    **layout: Callable[[np.ndarray], np.ndarray],
) -> Kernel:
    if len(job.dims) > 1 and not on(job).row_major and any(size % TILE for size in job.dims):
        notes += ("padded to 32x32 tiles",)
    tier = on(job).tier(matrix=matrix, approximates=approximates, at_best=at_best)
    return Kernel(function, name=name, note="; ".join(notes) or None, math=tier, layout=layout)


def as_row(x: np.ndarray) -> np.ndarray:
    return x[None]


def folded(x: np.ndarray) -> np.ndarray:
    """A vector as a zero-padded matrix of whole tiles; in one row it would fill 1/32 of each."""
    width = TILE * min(TILE, math.ceil(math.sqrt(len(x)) / TILE))
    return np.pad(x, (0, -len(x) % (TILE * width))).reshape(-1, width)


def pointwise(
    job: Job, function: Callable[..., Any], name: str, *notes: str, approximates: bool = True
) -> Kernel:
    notes += ("folded into padded rows",)
    return kernel(
        job, function, name, *notes, matrix=False, approximates=approximates, x=folded, out=folded
    )


@lane.setup("matmul", dtypes=BOTH)
def matmul(job: Job) -> Kernel:
    settings = config(job)
    return kernel(job, lambda a, b: ttnn.matmul(a, b, **settings), "matmul", approximates=False)


@lane.setup("dense", dtypes=BOTH)
def dense(job: Job) -> Kernel:
    settings = {**config(job), "activation": "tanh", "core_grid": on(job).card.core_grid}
    return kernel(
        job,
        lambda a, b, bias: ttnn.linear(a, b, bias=bias, **settings),
        "linear, tanh fused",
        bias=as_row,
    )


@lane.setup("ewchain", dtypes=BOTH)
def ewchain(job: Job) -> Kernel:
    fast = job.options.approx

    def chain(x: Any) -> Any:
        r = x
        for _ in range(4):
            r = ttnn.tanh(ttnn.add(ttnn.multiply(r, r), x), fast_and_approximate_mode=fast)
        return r

    return pointwise(job, chain, "12 ops")


@lane.setup("reduce", dtypes=BOTH)
def reduce(job: Job) -> Kernel:
    settings = config(job)
    exact = job.options.fidelity == "HiFi4" and job.options.fp32_acc
    note = "folded into padded rows"
    return kernel(
        job,
        lambda x: ttnn.sum(x, **settings),
        "sum",
        note,
        matrix=not exact,
        approximates=False,
        x=folded,
    )


@lane.setup("scan", dtypes=BOTH)
def scan(job: Job) -> Kernel:
    stored = on(job).storage(job.dtype)

    def two_level(x: Any) -> Any:
        within = ttnn.cumsum(x if stored == ttnn.float32 else ttnn.typecast(x, ttnn.float32), dim=1)
        rows, width = within.shape
        totals = ttnn.slice(within, [0, width - 1], [rows, width])
        y = ttnn.add(within, ttnn.subtract(ttnn.cumsum(totals, dim=0), totals))
        return y if stored == ttnn.float32 else ttnn.typecast(y, stored)

    return pointwise(
        job,
        two_level,
        "cumsum",
        "composed: rows, then their totals, in float32",
        approximates=False,
    )


@lane.setup("softmax", dtypes=BOTH)
def softmax(job: Job) -> Kernel:
    settings = {**config(job), "dim": -1, "numeric_stable": True}
    return kernel(job, lambda x: ttnn.softmax(x, **settings), "softmax")


@lane.setup("layernorm", dtypes=BOTH)
def layernorm(job: Job) -> Kernel:
    settings = {**config(job), "epsilon": EPSILON}

    def norm(x: Any, gamma: Any, beta: Any) -> Any:
        return ttnn.layer_norm(x, weight=gamma, bias=beta, **settings)

    return kernel(job, norm, "layer_norm", gamma=as_row, beta=as_row)


@lane.setup("rmsnorm", dtypes=BOTH)
def rmsnorm(job: Job) -> Kernel:
    settings = {**config(job), "epsilon": EPSILON}
    return kernel(
        job, lambda x, gamma: ttnn.rms_norm(x, weight=gamma, **settings), "rms_norm", gamma=as_row
    )


@lane.setup("attention", dtypes=BOTH)
def attention(job: Job) -> Kernel:
    settings, scale = config(job), job.dims[1] ** -0.5

    def composed(q: Any, kt: Any, v: Any) -> Any:
        scores = ttnn.multiply(ttnn.matmul(q, kt, **settings), scale)
        return ttnn.matmul(
            ttnn.softmax(scores, dim=-1, numeric_stable=True, **settings), v, **settings
        )

    def fused(q: Any, k: Any, v: Any) -> Any:
        return ttnn.transformer.scaled_dot_product_attention(
            q, k, v, is_causal=False, scale=scale, **settings
        )

    def head(x: np.ndarray) -> np.ndarray:
        return np.pad(x, ((0, 0), (0, -x.shape[1] % TILE)))[None, None]

    if on(job).storage(job.dtype) == ttnn.float32:
        return kernel(
            job, composed, "matmul, softmax, matmul", "composed, because sdpa rejects float32"
        )
    return kernel(job, fused, "sdpa", q=head, kt=lambda kt: head(kt.T), v=head, out=head)


def row_major(job: Job) -> None:
    if on(job).lossy:
        raise Unsupported(f"ttnn: {job.options.storage} exists only in tiles, and this needs rows")
    on(job).row_major = True


@lane.setup("stencil5", dtypes=BOTH)
def stencil5(job: Job) -> Kernel:
    row_major(job)
    m, n = job.dims

    def cross(x: Any) -> Any:
        padded = ttnn.pad(x, [(1, 1), (1, 1)], 0.0)
        up, down, left, right = (
            ttnn.slice(padded, [r, c], [r + m, c + n]) for r, c in ((0, 1), (2, 1), (1, 0), (1, 2))
        )
        return ttnn.multiply(ttnn.add(ttnn.add(up, down), ttnn.add(left, right)), 0.25)

    return kernel(
        job, cross, "pad, slices, adds", "composed, row-major", matrix=False, approximates=False
    )


@lane.setup("warp2d", dtypes=BOTH)
def warp2d(job: Job) -> Kernel:
    row_major(job)
    m, n = job.dims
    c, s, tx, ty = warp_constants(m, n)
    row, col = np.ogrid[:m, :n]
    x, y = col * c + row * s + tx, row * c - col * s + ty
    # grid_sample has no border mode, so the grid is clamped here.
    unit = np.stack([2 * x / max(n - 1, 1) - 1, 2 * y / max(m - 1, 1) - 1], axis=-1).clip(-1, 1)
    grid = on(job).tensor(unit[None], ttnn.float32).to(on(job).card, ttnn.DRAM_MEMORY_CONFIG)

    def channels(image: np.ndarray) -> np.ndarray:
        return np.pad(image[None, :, :, None], ((0, 0), (0, 0), (0, 0), (0, TILE - 1)))

    def sample(image: Any) -> Any:
        return ttnn.grid_sample(image, grid, align_corners=True)

    note = "padded to 32 channels, so it does 32 times the nominal work; precomputed float32 grid"
    return kernel(
        job,
        sample,
        "grid_sample",
        note,
        matrix=False,
        approximates=False,
        at_best="bf16",
        x=channels,
        out=channels,
    )


@lane.setup("gelu", dtypes=BOTH)
@lane.setup("gelutanh", dtypes=BOTH)
def gelu(job: Job) -> Kernel:
    variant = ttnn.GeluVariant.Accurate if job.kind == "gelu" else ttnn.GeluVariant.Tanh
    return pointwise(job, lambda x: ttnn.gelu(x, variant=variant), "gelu", approximates=False)


def main() -> None:
    lane.main()


if __name__ == "__main__":
    main()
