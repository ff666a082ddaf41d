"""The tinygrad lane. What is timed is exactly these functions, realized under TinyJit."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

try:
    from lanekit import Job, Kernel, Lane, Training, Unsupported, deferred, warp_constants
except ModuleNotFoundError:
    raise SystemExit("lanekit is not here; send this lane with `versus bundle tiny`") from None

if TYPE_CHECKING:
    import numpy as np
    import tinygrad
    from tinygrad import Tensor
    from tinygrad.nn import optim
else:
    np, tinygrad, optim = map(deferred, ("numpy", "tinygrad", "tinygrad.nn.optim"))
helpers = deferred("tinygrad.helpers")

lane = Lane("tinygrad", device="tinygrad")
ALL = ("f32", "bf16", "f16")
EPSILON, LEAST_PEAK = 1e-5, 1e-10
DTYPES = {"f32": "float32", "bf16": "bfloat16", "f16": "float16"}


def wide(x: Tensor) -> Tensor:
    """tinygrad keeps squares and sums in the operands' dtype, and in f16 they can overflow."""
    return x.float() if x.dtype == tinygrad.dtypes.half else x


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
    return wide(x).cumsum(0).cast(x.dtype)


@lane.kernel("softmax", dtypes=ALL)
def softmax(x: Tensor) -> Tensor:
    return wide(x).softmax(1).cast(x.dtype)


@lane.kernel("layernorm", dtypes=ALL)
def layernorm(x: Tensor, gamma: Tensor, beta: Tensor) -> Tensor:
    return wide(x).layernorm(eps=EPSILON).cast(x.dtype) * gamma + beta


@lane.kernel("rmsnorm", dtypes=ALL)
def rmsnorm(x: Tensor, gamma: Tensor) -> Tensor:
    # In float32 whatever the dtype, as tinygrad's own RMSNorm is.
    factor = (x.float().square().mean(1, keepdim=True) + EPSILON).rsqrt()
    return (x * factor).cast(x.dtype) * gamma


@lane.kernel("attention", dtypes=ALL)
def attention(q: Tensor, kt: Tensor, v: Tensor) -> Tensor:
    return q.scaled_dot_product_attention(kt.T, v)


@lane.kernel("stencil5", dtypes=ALL)
def stencil5(x: Tensor) -> Tensor:
    p = wide(x).pad(((1, 1), (1, 1)))
    return ((p[:-2, 1:-1] + p[2:, 1:-1] + p[1:-1, :-2] + p[1:-1, 2:]) * 0.25).cast(x.dtype)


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
    erf: Tensor = (x * 0.5**0.5).erf()
    return (0.5 * wide(x) * (1 + erf)).cast(x.dtype)


@lane.kernel("gelutanh", dtypes=ALL)
def gelutanh(x: Tensor) -> Tensor:
    return x.gelu()


@lane.kernel("linear", dtypes=ALL)
def linear(x: Tensor, w: Tensor) -> Tensor:
    return x.linear(w.T)


@lane.kernel("swiglu", dtypes=ALL)
def swiglu(gate: Tensor, up: Tensor) -> Tensor:
    return gate.silu() * up


@lane.kernel("rope", dtypes=ALL)
def rope(q: Tensor, k: Tensor, cos: Tensor, sin: Tensor) -> tuple[Tensor, Tensor]:
    def rotated(x: Tensor) -> Tensor:
        first, second = x.chunk(2, -1)
        return x * cos + (-second).cat(first, dim=-1) * sin

    return rotated(q), rotated(k)


@lane.kernel("add_rmsnorm", dtypes=ALL)
def add_rmsnorm(x: Tensor, residual: Tensor, gamma: Tensor) -> tuple[Tensor, Tensor]:
    total = x + residual
    return rmsnorm(total, gamma), total


@lane.kernel("rmsnorm_backward", dtypes=ALL)
def rmsnorm_backward(x: Tensor, gamma: Tensor, dy: Tensor) -> list[Tensor]:
    return rmsnorm(x, gamma).gradient(x, gamma, gradient=dy)


@lane.kernel("causal_gqa", dtypes=ALL)
def causal_gqa(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return q.scaled_dot_product_attention(k, v, is_causal=True, enable_gqa=True)


@lane.kernel("decode_attention", dtypes=ALL)
def decode_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return q.scaled_dot_product_attention(k, v, enable_gqa=True)


@lane.kernel("cross_entropy", dtypes=ALL)
def cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    return logits.float().sparse_categorical_crossentropy(labels, reduction="none")


def with_row_scales(job: Job, accumulator: str) -> Callable[..., Tensor]:
    def product(x: Tensor, w: Tensor, x_scale: Tensor, w_scale: Tensor) -> Tensor:
        sums = x.cast(accumulator) @ w.cast(accumulator).T  # a product has its operands' dtype
        return (sums * x_scale[:, None] * w_scale).cast(DTYPES[job.dtype])

    return product


@lane.setup("w8a8_int8", dtypes=ALL)
def w8a8_int8(job: Job) -> Callable[..., Tensor]:
    return with_row_scales(job, "int32")


def require_fp8(job: Job) -> None:
    device: Any = job.device
    if device.emulates("e4m3"):
        raise Unsupported("tinygrad emulates fp8 on this device, and loses its subnormal codes")


@lane.setup("w8a8_fp8", dtypes=ALL)
def w8a8_fp8(job: Job) -> Kernel:
    require_fp8(job)
    return Kernel(with_row_scales(job, "float32"), note="widens the codes to float32")


def spread(by_group: Tensor, width: int, length: int) -> Tensor:
    return by_group.repeat_interleave(width, 1)[:, :length]


@lane.setup("w8a8_block", dtypes=ALL)
def w8a8_block(job: Job) -> Kernel:
    require_fp8(job)
    _, inputs, outputs = job.dims

    def product(x: Tensor, w: Tensor, x_scale: Tensor, w_scale: Tensor) -> Tensor:
        weights = w.float() * spread(spread(w_scale.T, 128, outputs).T, 128, inputs)
        return ((x.float() * spread(x_scale, 128, inputs)) @ weights.T).cast(DTYPES[job.dtype])

    return Kernel(product, name="dequantise, dot", note="dequantises to float32")


@lane.setup("w4a16", dtypes=ALL)
def w4a16(job: Job) -> Kernel:
    _, inputs, _, group = job.dims

    def product(x: Tensor, w: Tensor, scale_zero: Tensor) -> Tensor:
        codes = (w & 15).stack(w >> 4, dim=-1).flatten(1)[:, :inputs]
        scale, zero = (spread(scale_zero[..., part].float(), group, inputs) for part in (0, 1))
        return (x.float() @ ((codes.float() - 8) * scale + zero).T).cast(x.dtype)

    return Kernel(product, name="dequantise, dot", note="dequantises to float32")


def scaled_to(x: Tensor, largest: int) -> tuple[Tensor, Tensor]:
    scale = x.float().abs().max(1).maximum(LEAST_PEAK) / largest
    return x / scale[:, None], scale


@lane.kernel("quantise_int8", dtypes=ALL)
def quantise_int8(x: Tensor) -> tuple[Tensor, Tensor]:
    steps, scale = scaled_to(x, 127)
    return steps.round().cast("int8"), scale


@lane.setup("quantise_fp8", dtypes=ALL)
def quantise_fp8(job: Job) -> Callable[[Tensor], tuple[Tensor, Tensor]]:
    require_fp8(job)

    def quantise(x: Tensor) -> tuple[Tensor, Tensor]:
        steps, scale = scaled_to(x, 448)
        return steps.cast("fp8e4m3"), scale

    return quantise


@lane.kernel("copy", dtypes=ALL)
def copy(x: Tensor) -> Tensor:
    return x.clone()


@lane.setup("transfer", dtypes=ALL)
def transfer(job: Job) -> Callable[[Tensor], Tensor]:
    peer = job.device.peer()
    return lambda x: x.to(peer)


@lane.setup("upload", dtypes=("f32", "f16"))
def upload(job: Job) -> Callable[[np.ndarray], Tensor]:
    device = job.constant(np.zeros(1)).device
    return lambda x: tinygrad.Tensor(x, device=device).realize()


@lane.kernel("download", dtypes=("f32", "f16"))
def download(x: Tensor) -> np.ndarray:
    return x.numpy()


def training_mode() -> Any:
    """The context that tinygrad's optimizers need. Older versions spell it the second way."""
    if hasattr(helpers, "TRAINING"):
        return helpers.Context(TRAINING=1)
    return tinygrad.Tensor.train()  # type: ignore[attr-defined, unused-ignore]


@lane.setup("ppo")
def ppo(job: Job) -> Training:
    def network(outputs: int) -> list[Tensor]:
        widths = (8, 128, 128, 128, 128, outputs)
        shapes = [shape for n, m in itertools.pairwise(widths) for shape in ((m, n), (m,))]
        return [job.constant(np.zeros(shape)) for shape in shapes]

    def forward(layers: list[Tensor], x: Tensor) -> Tensor:
        for weight, bias in zip(layers[:8:2], layers[1:8:2]):
            x = x.linear(weight.T, bias).relu()
        return x.linear(layers[8].T, layers[9])

    actor, critic = [*network(2), job.constant(np.zeros(2))], network(1)
    optimizers = [optim.Adam(group, lr=1e-3) for group in (actor, critic)]
    state = [t for o in optimizers for t in (*o.m, *o.v, o.b1_t, o.b2_t)]
    fresh = [tensor.numpy().copy() for tensor in state]
    for tensor, values in zip(state, fresh):  # a constant has no buffer to reset
        tensor.replace(job.constant(values))

    def step(
        states: Tensor, actions: Tensor, old: Tensor, advantages: Tensor, returns: Tensor
    ) -> Tensor:
        with job.phase("forward"):
            sigma = actor[-1].clip(-5, 2)
            z = (actions - forward(actor, states)) / sigma.exp()
            ratio = ((-0.5 * (z * z + 2 * sigma + math.log(2 * math.pi))).sum(1) - old).exp()
            gain = (ratio * advantages).minimum(ratio.clip(0.8, 1.2) * advantages).mean()
            miss = (forward(critic, states).squeeze(1) - returns).square().mean()
            loss = miss - gain - 0.001 * (sigma + 0.5 * math.log(2 * math.pi * math.e)).sum()
        with job.phase("backward"):
            gradients = loss.gradient(*actor, *critic)
        with job.phase("clip"):
            for group, own in ((actor, gradients[: len(actor)]), (critic, gradients[len(actor) :])):
                norm = tinygrad.Tensor.stack(*(g.square().sum() for g in own)).sum().sqrt()
                scale = (0.5 / (norm + 1e-6)).minimum(1)
                for parameter, gradient in zip(group, own):
                    parameter.grad = gradient * scale
        with job.phase("step"), training_mode():
            return loss.realize(*(t for o in optimizers for t in o.schedule_step()))

    def reset() -> None:
        for tensor, values in zip(state, fresh):
            job.device.refill(tensor, values)

    return Training(step, parameters=[*actor, *critic], reset=reset)


def main() -> None:
    lane.main()


if __name__ == "__main__":
    main()
