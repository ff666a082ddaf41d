"""The JAX lane. What is timed is exactly these functions, under jax.jit, until they are ready."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

try:
    from lanekit import Job, Kernel, Lane, Unsupported, deferred, warp_constants
except ModuleNotFoundError:
    raise SystemExit("lanekit is not here; send this lane with `versus bundle jax`") from None

if TYPE_CHECKING:
    import numpy as np
    from jax import Array

    Layout = Callable[[np.ndarray], np.ndarray]

jax, jnp, nn = map(deferred, ("jax", "jax.numpy", "jax.nn"))
ndimage = deferred("jax.scipy.ndimage")

lane = Lane("jax", device="jax")
ALL = ("f32", "bf16", "f16")
EPSILON = 1e-5


def wide(x: Array) -> Array:
    """Squares and sums are taken in float32, as Flax's layers take them."""
    return x.astype("float32")


@lane.kernel("matmul", dtypes=ALL)
def matmul(a: Array, b: Array) -> Array:
    return a @ b


@lane.kernel("dense", dtypes=ALL)
def dense(a: Array, b: Array, bias: Array) -> Array:
    return jnp.tanh(a @ b + bias)


@lane.kernel("ewchain", dtypes=ALL)
def ewchain(x: Array) -> Array:
    r = x
    for _ in range(4):
        r = jnp.tanh(r * r + x)
    return r


@lane.kernel("reduce", dtypes=ALL)
def reduce(x: Array) -> Array:
    return x.sum()


@lane.kernel("scan", dtypes=ALL)
def scan(x: Array) -> Array:
    return wide(x).cumsum().astype(x.dtype)


@lane.kernel("softmax", dtypes=ALL)
def softmax(x: Array) -> Array:
    return nn.softmax(wide(x)).astype(x.dtype)


@lane.kernel("layernorm", dtypes=ALL)
def layernorm(x: Array, gamma: Array, beta: Array) -> Array:
    centred = wide(x) - wide(x).mean(-1, keepdims=True)
    return (rmsnorm(centred, gamma) + beta).astype(x.dtype)


@lane.kernel("rmsnorm", dtypes=ALL)
def rmsnorm(x: Array, gamma: Array) -> Array:
    factor = jax.lax.rsqrt(jnp.square(wide(x)).mean(-1, keepdims=True) + EPSILON)
    return (x * factor * gamma).astype(x.dtype)


def attending(job: Job, layout: dict[str, Layout], is_causal: bool = False) -> Kernel:
    if job.dtype == "f16" and job.device.info.type == "cpu":
        raise Unsupported("on a CPU, JAX has no attention in f16; use bf16 or f32")
    attend = partial(nn.dot_product_attention, is_causal=is_causal)
    return Kernel(attend, layout=layout, note="JAX's default, which is XLA's code and not cuDNN's")


@lane.setup("attention", dtypes=ALL)
def attention(job: Job) -> Kernel:
    one_head: dict[str, Layout] = dict.fromkeys(("q", "v", "out"), lambda x: x[:, None])
    return attending(job, {**one_head, "kt": lambda kt: kt.T[:, None]})


@lane.kernel("stencil5", dtypes=ALL)
def stencil5(x: Array) -> Array:
    p = jnp.pad(wide(x), 1)
    return ((p[:-2, 1:-1] + p[2:, 1:-1] + p[1:-1, :-2] + p[1:-1, 2:]) * 0.25).astype(x.dtype)


@lane.setup("warp2d", dtypes=ALL)
def warp2d(job: Job) -> Callable[[Array], Array]:
    m, n = job.dims
    c, s, tx, ty = warp_constants(m, n)

    def sample(image: Array) -> Array:
        row, col = jnp.indices((m, n), "float32")
        places = [row * c - col * s + ty, col * c + row * s + tx]
        return ndimage.map_coordinates(wide(image), places, 1, "nearest").astype(image.dtype)

    return sample


@lane.kernel("gelu", dtypes=ALL)
def gelu(x: Array) -> Array:
    return nn.gelu(x, approximate=False)


@lane.kernel("gelutanh", dtypes=ALL)
def gelutanh(x: Array) -> Array:
    return nn.gelu(x)


@lane.kernel("linear", dtypes=ALL)
def linear(x: Array, w: Array) -> Array:
    return jnp.einsum("ti,oi->to", x, w)


@lane.kernel("swiglu", dtypes=ALL)
def swiglu(gate: Array, up: Array) -> Array:
    return nn.silu(gate) * up


@lane.kernel("rope", dtypes=ALL)
def rope(q: Array, k: Array, cos: Array, sin: Array) -> tuple[Array, Array]:
    def rotated(x: Array) -> Array:
        first, second = jnp.split(x, 2, -1)
        return x * cos + jnp.concatenate([-second, first], -1) * sin

    return rotated(q), rotated(k)


@lane.kernel("add_rmsnorm", dtypes=ALL)
def add_rmsnorm(x: Array, residual: Array, gamma: Array) -> tuple[Array, Array]:
    total = x + residual
    return rmsnorm(total, gamma), total


@lane.kernel("rmsnorm_backward", dtypes=ALL)
def rmsnorm_backward(x: Array, gamma: Array, dy: Array) -> tuple[Array, Array]:
    dx, dgamma = jax.vjp(rmsnorm, x, gamma)[1](dy)
    return dx, dgamma


# JAX's models keep the tokens before the heads.
BY_TOKEN: dict[str, Layout] = dict.fromkeys(("q", "k", "v", "out"), lambda x: x.swapaxes(1, 2))


@lane.setup("causal_gqa", dtypes=ALL)
def causal_gqa(job: Job) -> Kernel:
    return attending(job, BY_TOKEN, is_causal=True)


@lane.setup("decode_attention", dtypes=ALL)
def decode_attention(job: Job) -> Kernel:
    return attending(job, BY_TOKEN)


@lane.kernel("cross_entropy", dtypes=ALL)
def cross_entropy(logits: Array, labels: Array) -> Array:
    return -jnp.take_along_axis(nn.log_softmax(wide(logits)), labels[:, None], -1)[:, 0]


@lane.kernel("copy", dtypes=ALL)
def copy(x: Array) -> Array:
    return x.copy()


def main() -> None:
    lane.main()


if __name__ == "__main__":
    main()
