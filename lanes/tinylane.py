"""The tinygrad lane. What is timed is exactly these functions, realized under TinyJit."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

try:
    from lanekit import Job, Lane, deferred, warp_constants
except ModuleNotFoundError:
    raise SystemExit("lanekit is not here; send this lane with `versus bundle tiny`") from None

if TYPE_CHECKING:
    import numpy as np
    from tinygrad import Tensor
else:
    np = deferred("numpy")

lane = Lane("tinygrad", device="tinygrad")
ALL = ("f32", "bf16", "f16")
EPSILON = 1e-5


@lane.kernel("matmul", dtypes=ALL)
def matmul(a: Tensor, b: Tensor) -> Tensor:
    return a @ b


@lane.kernel("dense", dtypes=ALL)
def dense(a: Tensor, b: Tensor, bias: Tensor) -> Tensor:
    return (a @ b + bias).tanh()


@lane.kernel("ewchain", dtypes=ALL)
def ewchain(x: Tensor) -> Tensor:
    r = x
    for _ in range(4):
        r = (r * r + x).tanh()
    return r


@lane.kernel("reduce", dtypes=ALL)
def reduce(x: Tensor) -> Tensor:
    return x.sum()


@lane.kernel("scan", dtypes=ALL)
def scan(x: Tensor) -> Tensor:
    return x.cumsum(0)


@lane.kernel("softmax", dtypes=ALL)
def softmax(x: Tensor) -> Tensor:
    return x.softmax(1)


@lane.kernel("layernorm", dtypes=ALL)
def layernorm(x: Tensor, gamma: Tensor, beta: Tensor) -> Tensor:
    return x.layernorm(eps=EPSILON) * gamma + beta


@lane.kernel("rmsnorm", dtypes=ALL)
def rmsnorm(x: Tensor, gamma: Tensor) -> Tensor:
    return x * (x.square().mean(1, keepdim=True) + EPSILON).rsqrt() * gamma


@lane.kernel("attention", dtypes=ALL)
def attention(q: Tensor, kt: Tensor, v: Tensor) -> Tensor:
    return q.scaled_dot_product_attention(kt.T, v)


@lane.kernel("stencil5", dtypes=ALL)
def stencil5(x: Tensor) -> Tensor:
    p = x.pad(((1, 1), (1, 1)))
    return (p[:-2, 1:-1] + p[2:, 1:-1] + p[1:-1, :-2] + p[1:-1, 2:]) * 0.25


@lane.setup("warp2d", dtypes=ALL)
def warp2d(job: Job) -> Callable[[Tensor], Tensor]:
    m, n = job.dims
    c, s, tx, ty = warp_constants(m, n)
    row, col = job.constant(np.arange(m)[:, None], "f32"), job.constant(np.arange(n), "f32")

    def sample(image: Tensor) -> Tensor:
        x = (col * c + row * s + tx).clip(0, n - 1)
        y = (row * c - col * s + ty).clip(0, m - 1)
        left, top = x.cast("int32"), y.cast("int32")
        right, bottom = (left + 1).minimum(n - 1), (top + 1).minimum(m - 1)
        flat = image.flatten()
        upper = flat[top * n + left].float().lerp(flat[top * n + right].float(), x - left)
        lower = flat[bottom * n + left].float().lerp(flat[bottom * n + right].float(), x - left)
        return upper.lerp(lower, y - top).cast(image.dtype)

    return sample


@lane.kernel("gelu", dtypes=ALL)
def gelu(x: Tensor) -> Tensor:
    return 0.5 * x * (1 + (x * 0.5**0.5).erf())


@lane.kernel("gelutanh", dtypes=ALL)
def gelutanh(x: Tensor) -> Tensor:
    return x.gelu()


def main() -> None:
    lane.main()


if __name__ == "__main__":
    main()
