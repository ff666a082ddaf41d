"""Kernels in 16-bit arithmetic, on float32 arrays: right ones, and ones that overflow f16."""

from functools import partial

import numpy as np

from lanekit.model.dtypes import round_to
from support import right_kernels as right
from support.right_kernels import F

half = partial(round_to, dtype="f16")


def matmul(r, a, b):
    """Each product is rounded by `r`, and the sum is float32, as in tinygrad."""
    return np.stack([r(row[:, None] * b).sum(0) for row in a])


def softmax(r, x):
    e = r(np.exp(r(x - x.max(1, keepdims=True))))
    return e / e.sum(1, keepdims=True)


def attention(r, q, kt, v):
    scores = r(matmul(r, q, kt) * F(q.shape[1] ** -0.5))
    return matmul(r, r(softmax(r, scores)), v)


def attention_scaled_first(r, q, kt, v):
    return r(softmax(r, r(r(q * F(q.shape[1] ** -0.5)) @ kt))) @ v


def rmsnorm(r, x, gamma):
    return r(x * r(1 / np.sqrt((x * x).mean(1, keepdims=True) + F(1e-5)))) * gamma


def layernorm(r, x, gamma, beta):
    return r(rmsnorm(r, r(x - r(x.mean(1, keepdims=True))), gamma)) + beta


def gelutanh(r, x):
    """The cube may overflow, for tanh is flat there."""
    inner = r(F(0.7978845608) * r(x + r(F(0.044715) * r(r(x * x) * x))))
    return r(F(0.5) * x) * r(1 + r(np.tanh(inner)))


def _rounding_by(r):
    return {
        "matmul": {"rounded products": partial(matmul, r)},
        "dense": {"rounded products": lambda a, b, c: np.tanh(r(r(matmul(r, a, b)) + c))},
        "ewchain": {"rounded steps": partial(right.ewchain, tanh=lambda z: r(np.tanh(r(z))))},
        "softmax": {"rounded steps": partial(softmax, r)},
        "attention": {
            "rounded products": partial(attention, r),
            "scaled first": partial(attention_scaled_first, r),
        },
        "rmsnorm": {"rounded steps": partial(rmsnorm, r)},
        "layernorm": {"rounded steps": partial(layernorm, r)},
        "gelutanh": {"rounded steps": partial(gelutanh, r)},
    }


NARROW = {dtype: _rounding_by(partial(round_to, dtype=dtype)) for dtype in ("bf16", "f16")}


def _in_two_parts(total, x):
    """Each half is summed in float32, and stored as f16."""
    return half(total(x[..., : x.shape[-1] // 2])) + half(total(x[..., x.shape[-1] // 2 :]))


def _split_product(a, b):
    middle = len(b) // 2
    return half(a[:, :middle] @ b[:middle]) + half(a[:, middle:] @ b[middle:])


def _scan_of_blocks(x):
    blocks = [half(x[at : at + 256].cumsum()) for at in range(0, len(x), 256)]
    starts = np.cumsum([0, *(block[-1] for block in blocks)], dtype=F)
    return np.concatenate([block + start for block, start in zip(blocks, starts)])


def _half_total(x):
    return half(right.pairwise(x))


def _rmsnorm_squares(x, gamma):
    return x / np.sqrt(half(x * x).mean(1, keepdims=True) + F(1e-5)) * gamma


def _layernorm_sum(x, gamma, beta):
    return right.rmsnorm(x - (_half_total(x) / F(x.shape[1]))[:, None], gamma) + beta


def _attention_divides_last(q, kt, v):
    scores = q @ kt * F(q.shape[1] ** -0.5)
    e = np.exp(scores - scores.max(1, keepdims=True))
    return half(e @ v) / e.sum(1, keepdims=True)


# Each is right but for one value that it keeps in f16.
OVERFLOWING = {
    "matmul_f16_33x77x19": {"split sums": _split_product},
    "dense_f16_33x77x19": {"split sums": lambda a, b, c: np.tanh(_split_product(a, b) + c)},
    "reduce_f16_4099": {"split sums": partial(_in_two_parts, right.pairwise)},
    "scan_f16_4099": {"sums of blocks": _scan_of_blocks},
    "softmax_f16_1x70001": {"total": partial(right.softmax, total=_half_total)},
    "rmsnorm_f16_1x131": {
        "squares": _rmsnorm_squares,
        "sum of squares": partial(right.rmsnorm, total=_half_total),
    },
    "layernorm_f16_13x131": {
        "squares": lambda x, g, b: _rmsnorm_squares(x - x.mean(1, keepdims=True), g) + b,
        "sum": _layernorm_sum,
    },
    "attention_f16_45x12": {
        "unscaled scores": lambda q, kt, v: right.softmax(half(q @ kt) * F(12**-0.5)) @ v,
        "undivided result": _attention_divides_last,
    },
    "stencil5_f16_23x37": {"sum": lambda x: half(4 * right.stencil5(x)) / 4},
    "gelu_f16_1": {"halves last": lambda x: half(2 * right.gelu(x)) / 2},
    "gelutanh_f16_501": {
        "halves last": lambda x: half(2 * right.gelutanh(x)) / 2,
    },
}
