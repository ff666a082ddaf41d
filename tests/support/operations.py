"""Operations outside the catalogue: each written out in steps, and in another way that is right.

Sizes come from a function of (small, full), so that one table serves both.
"""

import math
from dataclasses import dataclass, field

import torch
import torch.nn.functional as F
from torch import rand, randint, randn


@dataclass(frozen=True)
class Operation:
    steps: object  # primitives only, so that each step can be mutated
    other: object  # the library's, or another formula
    args: object
    keywords: dict = field(default_factory=dict)


def softmax(x):
    e = (x - x.amax(-1, keepdim=True)).exp()
    return e / e.sum(-1, keepdim=True)


def logsumexp(x):
    peak = x.amax(-1, keepdim=True)
    return (x - peak).exp().sum(-1).log() + peak[..., 0]


def rms(x, w):
    wide = x.float()
    return (wide * torch.rsqrt((wide * wide).mean(-1, keepdim=True) + 1e-5)).to(x.dtype) * w


def normalised(x):
    centred = x - x.mean(-1, keepdim=True)
    return centred * torch.rsqrt((centred * centred).mean(-1, keepdim=True) + 1e-5)


def rope(x, cos, sin):
    a, b = x.chunk(2, -1)
    return torch.cat([a * cos - b * sin, b * cos + a * sin], -1)


def rope_complex(x, cos, sin):
    z = torch.complex(*x.float().chunk(2, -1)) * torch.complex(cos.float(), sin.float())
    return torch.cat([z.real, z.imag], -1).to(x.dtype)


def angles(length, width):
    theta = torch.arange(length)[:, None] * 1e4 ** (-torch.arange(width) / width)
    return theta.cos(), theta.sin()


def causal(length):
    return torch.full((length, length), -math.inf).triu(1)


def attend(q, k, v, mask=None):
    scores = q @ k.transpose(-1, -2) * q.shape[-1] ** -0.5
    return softmax(scores if mask is None else scores + mask) @ v


def grouped(x):
    return x.repeat_interleave(2, 0)


def sdpa(q, k, v, **options):
    return F.scaled_dot_product_attention(q[None], k[None], v[None], **options)[0]


def quantise(x):
    scale = x.abs().amax(-1, keepdim=True) / 127
    return (x / scale).round().clamp(-127, 127).to(torch.int8), scale


def quantise_by_inverse(x):
    peak = x.float().abs().amax(-1, keepdim=True)
    return (x.float() * (127 / peak)).round().to(torch.int8), (peak / 127).to(x.dtype)


def adam(p, g, m, v):
    m, v = 0.9 * m + 0.1 * g, 0.99 * v + 0.01 * (g * g)
    return {"p": p - 0.1 * m / (v.sqrt() + 1e-8), "m": m, "v": v}


def adam_by_lerp(p, g, m, v):
    m, v = m.lerp(g, 0.1), v.lerp(g * g, 0.01)
    return {"p": p.addcdiv(m, v.sqrt() + 1e-8, value=-0.1), "m": m, "v": v}


def lstm(gates, c):
    i, f, g, o = gates.chunk(4, -1)
    c = f.sigmoid() * c + i.sigmoid() * g.tanh()
    return o.sigmoid() * c.tanh(), c


def lstm_by_tanh(gates, c):
    i, f, g, o = gates.float().chunk(4, -1)
    i, f, o = (0.5 + 0.5 * (0.5 * gate).tanh() for gate in (i, f, o))
    state = f * c + i * (2 * (2 * g).sigmoid() - 1)
    return (o * state.tanh()).to(c.dtype), state.to(c.dtype)


def block(x, g, up, gate, down):
    h = rms(x, g)
    a = h @ gate.t()
    return x + (a * a.sigmoid() * (h @ up.t())) @ down.t()


def block_by_library(x, g, up, gate, down):
    h = F.rms_norm(x, g.shape, g, 1e-5)
    return x + F.linear(F.silu(F.linear(h, gate)) * F.linear(h, up), down)


def weight(rows, columns):
    return randn(rows, columns) / columns**0.5


def variance(x):
    centred = x - x.mean(-1, keepdim=True)
    return (centred * centred).mean(-1)


def inverse_norm(x):
    return torch.rsqrt((x * x).sum(-1).clamp_min(1e-16))


def log_of(p):
    return p.log().clamp_min(-100)


def rows(n):
    return randn(n(13, 128), n(131, 4096))


def heads(n, count=2, length=None):
    return randn(count, length or n(45, 512), n(16, 64))


def cross_entropy(x, y):
    return (logsumexp(x) - x.gather(1, y[:, None])[:, 0]).mean()


def logits_and_labels(n):
    return randn(n(13, 32), n(131, 32000)), randint(n(131, 32000), (n(13, 32),))


BACKWARD = {"backward": True}

OPERATIONS = {
    "swiglu": Operation(
        lambda a, b: a * a.sigmoid() * b, lambda a, b: F.silu(a) * b, lambda n: (rows(n), rows(n))
    ),
    "rope": Operation(
        rope,
        rope_complex,
        lambda n: (heads(n), *angles(n(45, 512), n(8, 32))),
        {"fixed": [1, 2]},
    ),
    "causal attention": Operation(
        lambda q, k, v, mask: attend(q, grouped(k), grouped(v), mask),
        lambda q, k, v, mask: sdpa(q, grouped(k), grouped(v), is_causal=True),
        lambda n: (heads(n, 4), heads(n), heads(n), causal(n(45, 512))),
        {"fixed": [3]},
    ),
    "decode attention": Operation(
        attend,
        sdpa,
        lambda n: (heads(n, 4, 1), heads(n, 4, n(77, 4096)), heads(n, 4, n(77, 4096))),
    ),
    "cross-entropy": Operation(cross_entropy, F.cross_entropy, logits_and_labels),
    "log-softmax": Operation(
        lambda x: x - logsumexp(x)[:, None], lambda x: x.log_softmax(-1), lambda n: (rows(n),)
    ),
    "wide softmax": Operation(
        softmax, lambda x: x.softmax(-1), lambda n: (rand(4, n(1031, 128256)),)
    ),
    "add and rmsnorm": Operation(
        lambda x, r, w: (rms(x + r, w), x + r),
        lambda x, r, w: (F.rms_norm(r + x, w.shape, w, 1e-5), r + x),
        lambda n: (rows(n), rows(n), torch.ones(n(131, 4096))),
    ),
    "linear and relu": Operation(
        lambda x, w, b: (x @ w.t() + b).relu(),
        lambda x, w, b: F.linear(x, w, b).clamp_min(0),
        lambda n: (
            rand(n(13, 64), n(131, 4096)),
            weight(n(19, 256), n(131, 4096)),
            randn(n(19, 256)),
        ),
    ),
    "mlp block": Operation(
        block,
        block_by_library,
        lambda n: (
            randn(n(9, 64), n(48, 448)),
            torch.ones(n(48, 448)),
            *(weight(n(100, 1216), n(48, 448)) for _ in range(2)),
            weight(n(48, 448), n(100, 1216)),
        ),
    ),
    "group norm": Operation(
        lambda x, w: normalised(x.reshape(len(x), 4, -1)).reshape(x.shape) * w[:, None, None],
        lambda x, w: F.group_norm(x, 4, w),
        lambda n: (rand(2, n(8, 64), n(7, 48), n(9, 48)), randn(n(8, 64))),
    ),
    "batch norm": Operation(
        lambda x, mean, var: ((x - mean) * torch.rsqrt(var + 1e-5)).relu(),
        lambda x, mean, var: F.batch_norm(x, mean, var).relu(),
        lambda n: (rows(n), randn(n(131, 4096)), rand(n(131, 4096)) + 0.1),
    ),
    "convolution": Operation(
        lambda x, w: (w.flatten(1) @ F.unfold(x, 3, padding=1)).tanh(),
        lambda x, w: F.conv2d(x, w, padding=1).tanh().flatten(2),
        lambda n: (randn(2, n(5, 64), n(9, 28), n(7, 28)), randn(n(6, 32), n(5, 64), 3, 3) / 16),
    ),
    "softplus": Operation(
        lambda x: x.relu() + (-x.abs()).exp().log1p(), F.softplus, lambda n: (rows(n),)
    ),
    "elu": Operation(
        lambda x: x.relu() + (x.clamp_max(0).exp() - 1), F.elu, lambda n: (rand(n(1001, 1 << 20)),)
    ),
    "cosine similarity": Operation(
        lambda a, b: (a * b).sum(-1) * inverse_norm(a) * inverse_norm(b),
        F.cosine_similarity,
        lambda n: (rows(n), rows(n)),
    ),
    "kl divergence": Operation(
        lambda p, q: (p * (p.log() - q.log())).sum(-1),
        lambda p, q: F.kl_div(q.log(), p, reduction="none").sum(-1),
        lambda n: (rows(n).softmax(-1), rows(n).softmax(-1)),
    ),
    "binary cross-entropy": Operation(
        lambda p, y: -(y * log_of(p) + (1 - y) * log_of(1 - p)).mean(-1),
        lambda p, y: F.binary_cross_entropy(p, y, reduction="none").mean(-1),
        lambda n: (0.05 + 0.9 * rand(13, n(131, 4096)), rand(13, n(131, 4096)).round()),
    ),
    "squared error": Operation(
        lambda a, b: ((a - b) * (a - b)).mean(),
        F.mse_loss,
        lambda n: (randn(n(4099, 1 << 20)), randn(n(4099, 1 << 20))),
    ),
    "dot": Operation(
        lambda a, b: (a * b).sum(),
        lambda a, b: (a.float() @ b.float()).to(a.dtype),
        lambda n: (rand(n(4099, 1 << 22)), rand(n(4099, 1 << 22))),
    ),
    "norm": Operation(
        lambda x: (x * x).sum().sqrt(), torch.linalg.norm, lambda n: (randn(n(4099, 1 << 20)),)
    ),
    "variance": Operation(
        variance, lambda x: x.var(-1, correction=0), lambda n: (rand(n(13, 32), n(131, 16384)),)
    ),
    "embedding bag": Operation(
        lambda table, ids: table[ids].sum(1),
        lambda table, ids: F.embedding_bag(ids, table.float(), mode="sum").to(table.dtype),
        lambda n: (randn(n(50, 8000), 64), randint(n(50, 8000), (n(7, 64), n(11, 200)))),
    ),
    "masked mean": Operation(
        lambda x, keep: (x * keep).sum(-1) / keep.sum(-1),
        lambda x, keep: x.masked_fill(~keep, math.nan).nanmean(-1),
        lambda n: (rows(n), rows(n) > -0.5),
    ),
    "router": Operation(
        lambda x, w: softmax(x @ w.t()).topk(2)[0],
        lambda x, w: F.linear(x, w).softmax(-1).sort(descending=True)[0][:, :2],
        lambda n: (rows(n), weight(8, n(131, 4096))),
    ),
    "router's choices": Operation(
        lambda x, w: softmax(x @ w.t()).topk(2)[1],
        lambda x, w: F.linear(x, w).softmax(-1).argsort(descending=True)[:, :2],
        lambda n: (randn(n(200, 2048), 48), weight(8, 48)),
    ),
    "nearest code": Operation(
        lambda x, codes: ((codes * codes).sum(-1) - 2 * (x @ codes.t())).argmin(-1),
        lambda x, codes: torch.cdist(x.float(), codes.float()).argmin(-1),
        lambda n: (randn(n(200, 2048), n(8, 64)), randn(n(19, 256), n(8, 64))),
    ),
    "int8 quantisation": Operation(quantise, quantise_by_inverse, lambda n: (rows(n),)),
    "adam": Operation(adam, adam_by_lerp, lambda n: (rows(n), rows(n), rows(n), rows(n) ** 2)),
    "lstm cell": Operation(
        lstm, lstm_by_tanh, lambda n: (randn(13, n(132, 4096)), randn(13, n(33, 1024)))
    ),
    "rmsnorm backward": Operation(
        rms,
        lambda x, w: F.rms_norm(x, w.shape, w, 1e-5),
        lambda n: (rows(n), rand(n(131, 4096)) + 0.5),
        BACKWARD,
    ),
    "attention backward": Operation(
        attend, sdpa, lambda n: tuple(heads(n, 2, n(45, 256)) for _ in range(3)), BACKWARD
    ),
    "causal attention backward": Operation(
        attend,
        lambda q, k, v, mask: sdpa(q, k, v, is_causal=True),
        lambda n: (*(heads(n, 2, n(45, 256)) for _ in range(3)), causal(n(45, 256))),
        {"backward": True, "fixed": [3]},
    ),
    "cross-entropy backward": Operation(
        cross_entropy, F.cross_entropy, logits_and_labels, BACKWARD
    ),
    "relu layer backward": Operation(
        lambda x, w: (x @ w.t()).relu(),
        lambda x, w: F.linear(x.flip(1), w.flip(1)).relu(),
        lambda n: (randn(n(13, 512), n(48, 256)), weight(n(19, 256), n(48, 256))),
        BACKWARD,
    ),
}


def arguments(operation, dtype, seed, full=False):
    torch.manual_seed(seed)
    args = operation.args(lambda small, large: large if full else small)
    return tuple(x.to(dtype) if x.is_floating_point() else x for x in args)
