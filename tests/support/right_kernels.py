"""Correct float32 kernels in several orders of summation. They share no code with the oracle."""

import math
from functools import partial

import numpy as np

F = np.float32


def pairwise(x):
    return x.sum(-1, dtype=F)


def sequential(x):
    return x.cumsum(-1, dtype=F)[..., -1].copy()


def backwards(x):
    return sequential(x[..., ::-1])


def _in_rows(x, width):
    padding = [(0, 0)] * (x.ndim - 1) + [(0, -x.shape[-1] % width)]
    return np.pad(x, padding).reshape(*x.shape[:-1], -1, width)


def blocked(x):
    return sequential(sequential(_in_rows(x, 64)))


def lanes(x):
    """Sixteen strided accumulators, as in a SIMD loop."""
    return sequential(sequential(_in_rows(x, 16).swapaxes(-1, -2)))


ORDERS = (pairwise, sequential, backwards, blocked, lanes)


def matmul_by(step, direction, a, b):
    """Accumulate `step` terms at a time, forwards or backwards."""
    out = np.empty((len(a), b.shape[1]), F)
    rows = max(32, 32768 // b.shape[1])  # whose totals stay in the cache
    for top in range(0, len(a), rows):
        total = np.zeros_like(out[top : top + rows])
        for k in range(0, len(b), step)[::direction]:
            left, right = a[top : top + rows, k : k + step], b[k : k + step]
            total += left * right if step == 1 else left @ right
        out[top : top + rows] = total
    return out


PRODUCTS = {
    "blas": np.matmul,
    "sequential": partial(matmul_by, 1, 1),
    "backwards": partial(matmul_by, 1, -1),
    "blocked": partial(matmul_by, 48, 1),
}


def sigmoid_tanh(x):
    with np.errstate(over="ignore"):
        return F(2) / (F(1) + np.exp2(x * F(-2 / math.log(2)))) - F(1)


def ewchain(x, tanh=np.tanh, steps=4):
    r = x
    for _ in range(steps):
        r = tanh(r * r + x)
    return r


def scan_blocked(x):
    inner = _in_rows(x, 256).cumsum(1, dtype=F)
    inner[1:] += inner[:-1, -1].cumsum(dtype=F)[:, None]
    return inner.reshape(-1)[: len(x)]


def scan_doubling(x):
    x, gap = x.copy(), 1
    while gap < len(x):
        x[gap:] = x[gap:] + x[:-gap]
        gap *= 2
    return x


def softmax(x, total=pairwise):
    e = np.exp(x - x.max(1, keepdims=True))
    return e / total(e)[:, None]


def softmax_base2(x):
    scaled = x * F(math.log2(math.e))
    e = np.exp2(scaled - scaled.max(1, keepdims=True))
    return e * (F(1) / pairwise(e))[:, None]


def softmax_fused(x, scale=1.0):
    """As in FlashAttention, the scaled logit is not rounded before the scaled maximum comes off."""
    factor = F(scale * math.log2(math.e))
    e = np.exp2((x.astype(float) * factor - x.max(1, keepdims=True) * factor).astype(F))
    return e / pairwise(e)[:, None]


def softmax_by_log(x):
    peak = x.max(1, keepdims=True)
    return np.exp(x - (peak + np.log(np.exp(x - peak).sum(1, keepdims=True))))


def softmax_online(x, start=-np.inf):
    peak, total = np.full(len(x), start, F), np.zeros(len(x), F)
    for column in np.ascontiguousarray(x.T):
        higher = np.maximum(peak, column)
        total, peak = total * np.exp(peak - higher) + np.exp(column - higher), higher
    return np.exp(x - peak[:, None]) / total[:, None]


def layernorm(x, gamma, beta, total=pairwise, eps=1e-5, less=0):
    centred = x - (total(x) / F(x.shape[1]))[:, None]
    variance = total(centred * centred) / F(x.shape[1] - less)
    return centred / np.sqrt(variance + F(eps))[:, None] * gamma + beta


def layernorm_one_pass(x, gamma, beta):
    mean = (lanes(x) / F(x.shape[1]))[:, None]
    variance = np.maximum((lanes(x * x) / F(x.shape[1]))[:, None] - mean * mean, F(0))
    scale = F(1) / np.sqrt(variance + F(1e-5))
    return (x * scale - mean * scale) * gamma + beta


def layernorm_welford(x, gamma, beta):
    mean, squares = np.zeros(len(x), F), np.zeros(len(x), F)
    for count, column in enumerate(np.ascontiguousarray(x.T), 1):
        delta = column - mean
        mean = mean + delta / F(count)
        squares = squares + delta * (column - mean)
    return (x - mean[:, None]) / np.sqrt(squares / F(x.shape[1]) + F(1e-5))[:, None] * gamma + beta


def rmsnorm(x, gamma, total=pairwise, eps=1e-5):
    return x / np.sqrt(total(x * x) / F(x.shape[1]) + F(eps))[:, None] * gamma


def attention(q, kt, v, product=np.matmul, weigh=softmax):
    return product(weigh(product(q, kt) * F(q.shape[1] ** -0.5)), v)


def attention_online(q, kt, v, start=-np.inf):
    q = q * F(q.shape[1] ** -0.5)
    peak, total, out = np.full((len(q), 1), start, F), F(0), np.zeros_like(v)
    for at in range(0, len(v), 8):
        scores = q @ kt[:, at : at + 8]
        higher = np.maximum(peak, scores.max(1, keepdims=True))
        weights, fade, peak = np.exp(scores - higher), np.exp(peak - higher), higher
        total = total * fade + weights.sum(1, keepdims=True)
        out = out * fade + weights @ v[at : at + 8]
    return out / total


def stencil5(x, edge="constant"):
    p = np.pad(x, 1, edge)
    return (p[:-2, 1:-1] + p[2:, 1:-1] + p[1:-1, :-2] + p[1:-1, 2:]) * F(0.25)


def stencil5_weighted(x):
    p = np.pad(x * F(0.25), 1)
    return (p[1:-1, 2:] + p[1:-1, :-2]) + (p[2:, 1:-1] + p[:-2, 1:-1])


def warp2d(image, place=lambda coordinate, size: coordinate):
    m, n = image.shape
    c, s, cx, cy = math.cos(0.35) / 1.15, math.sin(0.35) / 1.15, (n - 1) / 2, (m - 1) / 2
    c, s, tx, ty = F(c), F(s), F(cx - c * cx - s * cy), F(cy + s * cx - c * cy)
    row, col = np.arange(m, dtype=F)[:, None], np.arange(n, dtype=F)
    x = np.clip(place(col * c + row * s + tx, n), 0, n - 1)
    y = np.clip(place(row * c - col * s + ty, m), 0, m - 1)
    x0, y0 = x.astype(int), y.astype(int)
    x1, y1 = np.minimum(x0 + 1, n - 1), np.minimum(y0 + 1, m - 1)
    fx, fy = x - np.floor(x), y - np.floor(y)
    upper = image[y0, x0] + fx * (image[y0, x1] - image[y0, x0])
    lower = image[y1, x0] + fx * (image[y1, x1] - image[y1, x0])
    return upper + fy * (lower - upper)


def through_unit_square(coordinate, size):
    half = F(max(size - 1, 1) / 2)
    return ((coordinate / half - F(1)) + F(1)) * half


def gelu(x):
    erf = np.vectorize(math.erf, otypes=[F])(x * F(0.5**0.5))
    return F(0.5) * x * (F(1) + erf)


def gelu_polynomial(x):
    """Abramowitz and Stegun 7.1.26, which vector libraries use."""
    z = np.abs(x) * F(0.5**0.5)
    t, series = F(1) / (F(1) + F(0.3275911) * z), F(0)
    for coefficient in (1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592):
        series = (series + F(coefficient)) * t
    return F(0.5) * x * (F(1) + np.sign(x) * (F(1) - series * np.exp(-z * z)))


def gelutanh(x, tanh=np.tanh):
    return F(0.5) * x * (F(1) + tanh(F(math.sqrt(2 / math.pi)) * (x + F(0.044715) * x * x * x)))


def _each_order(kernel):
    return {order.__name__: partial(kernel, total=order) for order in ORDERS}


# The first of each kind is the plain one, from which wrong kernels are made.
RIGHT = {
    "matmul": PRODUCTS,
    "dense": {
        **{name: lambda a, b, c, f=f: np.tanh(f(a, b) + c) for name, f in PRODUCTS.items()},
        "sigmoid": lambda a, b, c: sigmoid_tanh(a @ b + c),
    },
    "ewchain": {"plain": ewchain, "sigmoid": partial(ewchain, tanh=sigmoid_tanh)},
    "reduce": {
        **{order.__name__: order for order in ORDERS},
        "mean": lambda x: x.mean(dtype=F) * F(len(x)),
        "sorted": lambda x: sequential(np.sort(x)),
    },
    "scan": {
        "sequential": lambda x: x.cumsum(dtype=F),
        "blocked": scan_blocked,
        "doubling": scan_doubling,
    },
    "softmax": {
        **_each_order(softmax),
        "online": softmax_online,
        "base2": softmax_base2,
        "fused": softmax_fused,
        "by_log": softmax_by_log,
    },
    "layernorm": {
        **_each_order(layernorm),
        "one_pass": layernorm_one_pass,
        "welford": layernorm_welford,
    },
    "rmsnorm": _each_order(rmsnorm),
    "attention": {
        **{name: partial(attention, product=f) for name, f in PRODUCTS.items()},
        "online": attention_online,
        "fused": lambda q, kt, v: softmax_fused(q @ kt, q.shape[1] ** -0.5) @ v,
        "sequential_softmax": partial(attention, weigh=partial(softmax, total=sequential)),
    },
    "stencil5": {"plain": stencil5, "weighted": stencil5_weighted},
    "warp2d": {"plain": warp2d, "normalised": partial(warp2d, place=through_unit_square)},
    "gelu": {"plain": gelu, "polynomial": gelu_polynomial},
    "gelutanh": {"plain": gelutanh, "sigmoid": partial(gelutanh, tanh=sigmoid_tanh)},
}
PLAIN = {kind: next(iter(kernels.values())) for kind, kernels in RIGHT.items()}
