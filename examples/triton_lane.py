"""Triton kernels as a lane.

On a GPU:    versus run torch examples/triton_lane.py -w matmul_f16_4096 -w softmax_f32_4096x4096
Without one: versus check 'TRITON_INTERPRET=1 examples/triton_lane.py' -w softmax_f32_8x100
"""

# mypy: disable-error-code="untyped-decorator, no-untyped-def"
import os

import triton
import triton.language as tl
from torch import Tensor

from lanekit import Job, Kernel, Lane, Unsupported

lane = Lane("triton", device="torch")
ALL = ("f32", "bf16", "f16")
INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
WIDEST_ROW = 1 << 16  # one program holds a whole row


def require_gpu(job: Job) -> None:
    if job.device.info.type != "cuda" and not INTERPRETED:
        raise Unsupported("Triton needs a GPU; TRITON_INTERPRET=1 checks its kernels without one")
    if job.dtype == "bf16" and INTERPRETED:
        raise Unsupported("Triton's interpreter has no bf16 arithmetic; check f16 or f32")


@triton.jit
def softmax_of_a_row(x, out, n, BLOCK: tl.constexpr):
    column = tl.arange(0, BLOCK)
    at = tl.program_id(0).to(tl.int64) * n + column
    row = tl.load(x + at, mask=column < n, other=-float("inf")).to(tl.float32)
    weights = tl.exp(row - tl.max(row, 0))
    tl.store(out + at, weights / tl.sum(weights, 0), mask=column < n)


@lane.setup("softmax", dtypes=ALL)
def softmax(job: Job) -> Kernel:
    require_gpu(job)
    m, n = job.dims
    if n > WIDEST_ROW:
        raise Unsupported(f"a row may have up to {WIDEST_ROW} elements")
    block = triton.next_power_of_2(n)

    def launch(x: Tensor, out: Tensor) -> None:
        softmax_of_a_row[(m,)](x, out, n, BLOCK=block, num_warps=8 if block > 1024 else 4)

    return Kernel(launch, out=True)  # so that `out` lies between guards


TILES = [
    triton.Config({"BM": rows, "BN": columns, "BK": 32}, num_warps=warps)
    for rows, columns, warps in ((64, 64, 4), (128, 64, 4), (128, 128, 8))
]


# The first call tunes, and it is never a sample.
@triton.autotune(TILES, key=["m", "k", "n"])
@triton.jit
def tile_of_product(
    a,
    b,
    out,
    m,
    k,
    n,
    PRECISION: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
):
    row = (tl.program_id(0) * BM + tl.arange(0, BM))[:, None]
    column = (tl.program_id(1) * BN + tl.arange(0, BN))[None, :]
    total = tl.zeros((BM, BN), tl.float32)
    for start in range(0, k, BK):
        term = start + tl.arange(0, BK)
        left = tl.load(a + row * k + term[None, :], (row < m) & (term[None, :] < k), other=0)
        right = tl.load(b + term[:, None] * n + column, (term[:, None] < k) & (column < n), other=0)
        total = tl.dot(left, right, total, input_precision=PRECISION)
    tl.store(out + row * n + column, total, mask=(row < m) & (column < n))


@lane.setup("matmul", dtypes=ALL)
def matmul(job: Job) -> Kernel:
    require_gpu(job)
    m, k, n = job.dims
    precision = "ieee" if job.options.math == "f32" else "tf32"  # Triton's default is TF32

    def grid(tile: dict[str, int]) -> tuple[int, int]:
        return triton.cdiv(m, tile["BM"]), triton.cdiv(n, tile["BN"])

    def launch(a: Tensor, b: Tensor, out: Tensor) -> None:
        tile_of_product[grid](a, b, out, m, k, n, precision)

    return Kernel(launch, out=True)


if __name__ == "__main__":
    lane.main()
