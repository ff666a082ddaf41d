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
EPSILON, LEAST_PEAK = 1e-5, 1e-10
DTYPES = {"f32": "float32", "bf16": "bfloat16", "f16": "float16"}
BY_ROWS = (((1,), (1,)), ((), ()))  # x times a transposed weight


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


def with_row_scales(job: Job, accumulator: str) -> Callable[..., Array]:
    def product(x: Array, w: Array, x_scale: Array, w_scale: Array) -> Array:
        # At any lower precision, XLA leaves an fp8 sum in the tensor core's accumulator.
        sums = jax.lax.dot_general(x, w, BY_ROWS, "highest", accumulator)
        return (sums * x_scale[:, None] * w_scale).astype(DTYPES[job.dtype])

    return product


@lane.setup("w8a8_int8", dtypes=ALL)
def w8a8_int8(job: Job) -> Kernel:
    return Kernel(with_row_scales(job, "int32"), name="dot_general")


def on_fp8(job: Job, product: Callable[..., Array]) -> Kernel:
    capability = getattr(jax.config.jax_default_device, "compute_capability", "")
    return Kernel(
        product,
        name="dot_general",
        note="XLA widens the codes first, on a device that does not multiply fp8",
        math="fp22" if capability in ("8.9", "9.0") else None,
    )


@lane.setup("w8a8_fp8", dtypes=ALL)
def w8a8_fp8(job: Job) -> Kernel:
    return on_fp8(job, with_row_scales(job, "float32"))


def in_groups(x: Array, width: int) -> Array:
    """Zeros fill the last group."""
    return jnp.pad(x, [(0, 0), (0, -x.shape[1] % width)]).reshape(len(x), -1, width)


@lane.setup("w8a8_block", dtypes=ALL)
def w8a8_block(job: Job) -> Kernel:
    def product(x: Array, w: Array, x_scale: Array, w_scale: Array) -> Array:
        by_block = (((2,), (2,)), ((1,), (1,)))
        x, w = in_groups(x, 128), in_groups(w, 128)
        sums = jax.lax.dot_general(x, w, by_block, "highest", "float32")
        scales = x_scale.T[:, :, None] * w_scale.T.repeat(128, 1)[:, None, : len(w)]
        return (sums * scales).sum(0).astype(DTYPES[job.dtype])

    return on_fp8(job, product)


@lane.setup("w4a16", dtypes=ALL)
def w4a16(job: Job) -> Kernel:
    def product(x: Array, w: Array, scale_zero: Array) -> Array:
        codes = in_groups(w.astype(x.dtype), job.dims[3])
        weights = (codes - 8) * scale_zero[..., :1] + scale_zero[..., 1:]
        return linear(x, weights.reshape(len(w), -1)[:, : x.shape[1]])

    return Kernel(product, name="dequantise, dot", note="dequantises uint4 for a dense product")


@lane.setup("mxfp4", dtypes=ALL)
def mxfp4(job: Job) -> Kernel:
    if not hasattr(jax.lax, "scaled_dot"):
        raise Unsupported("this JAX has no scaled_dot; pip install -U jax")
    if job.dims[1] % 32:
        raise Unsupported("scaled_dot needs full groups, so I in multiples of 32")
    dot = partial(jax.lax.scaled_dot, dimension_numbers=BY_ROWS, preferred_element_type="float32")

    def product(x: Array, w: Array, x_scale: Array, w_scale: Array) -> Array:
        return dot(x, w, lhs_scale=x_scale, rhs_scale=w_scale).astype(DTYPES[job.dtype])

    note = "XLA dequantises to bf16 first, on a device that does not multiply fp4"
    return Kernel(product, name="scaled_dot", note=note)


def scaled_to(x: Array, largest: int) -> tuple[Array, Array]:
    scale = jnp.maximum(jnp.abs(wide(x)).max(1), LEAST_PEAK) / largest
    return x / scale[:, None], scale


@lane.kernel("quantise_int8", dtypes=ALL)
def quantise_int8(x: Array) -> tuple[Array, Array]:
    steps, scale = scaled_to(x, 127)
    return steps.round().astype("int8"), scale


@lane.kernel("quantise_fp8", dtypes=ALL)
def quantise_fp8(x: Array) -> tuple[Array, Array]:
    steps, scale = scaled_to(x, 448)
    return steps.astype(jnp.float8_e4m3fn), scale


@lane.kernel("copy", dtypes=ALL)
def copy(x: Array) -> Array:
    return x.copy()


def main() -> None:
    lane.main()


if __name__ == "__main__":
    main()
