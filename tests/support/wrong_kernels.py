"""Kernels that the oracle must reject. Each maker returns a fresh one, for some keep state."""

import itertools
from functools import partial

import numpy as np

from support import right_kernels as right
from support.right_kernels import PLAIN, F


def with_mantissa(x, bits):
    """Round to `bits` explicit mantissa bits: 10 is TF32, 7 is bfloat16."""
    drop = 23 - bits
    raw = np.array(x, F).reshape(-1).view(np.uint32)
    return ((raw + (1 << drop - 1)) >> drop << drop).view(F).reshape(np.shape(x))


def narrowed(kernel, bits):
    return lambda *inputs: kernel(*(with_mantissa(x, bits) for x in inputs))


def _then(change):
    return lambda kernel: lambda *inputs: change(np.array(kernel(*inputs)))


def _cell(where, change):
    def spoil(y):
        at = int(where * (y.size - 1))
        y.reshape(-1)[at] = change(y.reshape(-1)[at])
        return y

    return _then(spoil)


def _memoised(key, copy):
    def make(kernel):
        seen = {}

        def call(*inputs):
            if (name := key(inputs)) not in seen:
                seen[name] = np.array(kernel(*inputs))
            return seen[name].copy() if copy else seen[name]

        return call

    return make


def _after(count, make_wrong):
    def make(kernel):
        calls, wrong = itertools.count(), make_wrong(kernel)
        return lambda *inputs: (kernel if next(calls) < count else wrong)(*inputs)

    return make


def _stops_writing(kernel):
    calls, kept = itertools.count(), []

    def call(*inputs):
        if next(calls) < 40:
            result = np.array(kernel(*inputs))
            kept.append(result)
            kept[0][...] = result
        return kept[0]

    return call


def _overwrites(kernel):
    def call(*inputs):
        result = np.array(kernel(*inputs))
        inputs[-1].reshape(-1)[-1] += 1
        return result

    return call


def _by_content(inputs):
    return b"".join(x.tobytes() for x in inputs)


FOR_EVERY_KIND = {
    "zeros": _then(np.zeros_like),
    "scaled": _then(lambda y: y * F(1.001)),
    "shifted": _then(lambda y: y + F(1e-4)),
    "one bad cell": _cell(0.61, lambda v: v + max(abs(v), 0.01) * 0.02),
    "one NaN": _cell(0.3, lambda v: np.nan),
    "one infinity": _cell(0, lambda v: np.inf),
    "last cell skipped": _cell(1, lambda v: 0),
    "tf32 inputs": partial(narrowed, bits=10),
    "bf16 inputs": partial(narrowed, bits=7),
    "f16 output": _then(lambda y: with_mantissa(y, 10)),
    "float64 output": _then(lambda y: y.astype(np.float64)),
    "extra axis": _then(lambda y: y[None, None]),
    "memoised once": _memoised(lambda inputs: 0, copy=True),
    "memoised by address": _memoised(lambda inputs: inputs[0].ctypes.data, copy=True),
    "memoised by content": _memoised(_by_content, copy=False),
    "zeros after 40 calls": _after(40, _then(np.zeros_like)),
    "tf32 after 40 calls": _after(40, partial(narrowed, bits=10)),
    "stops writing after 40 calls": _stops_writing,
    "input overwritten": _overwrites,
}


def _but_last(x):
    return right.pairwise(x[..., :-1])


def _but_first(x):
    return right.pairwise(x[..., 1:])


def _naive_softmax(x):
    return np.exp(x) / np.exp(x).sum(1, keepdims=True)


def _naive_tanh(x):
    return (np.exp(2 * x) - 1) / (np.exp(2 * x) + 1)


def _softmax_max_skips_last(x):
    e = np.exp(x - x[:, :-1].max(1, keepdims=True))
    return e / e.sum(1, keepdims=True)


def _shifted_by(shift):
    return lambda x: _naive_softmax(x - shift(x))


_max_of_ends = _shifted_by(lambda x: x[:, [0, -1]].max(1, keepdims=True))
_max_from_zero = _shifted_by(lambda x: x.max(1, keepdims=True, initial=0))


def _skips_a_block(x):
    x = x.copy()
    x[len(x) // 3 :][: len(x) // 200] = 0
    return x


def _scan_skips_one(x):
    x = x.copy()
    x[len(x) * 2 // 3] = 0
    return x.cumsum(dtype=F)


def _no_border(x):
    out = np.zeros_like(x)
    out[1:-1, 1:-1] = right.stencil5(x)[1:-1, 1:-1]
    return out


FOR_ONE_KIND = {
    "matmul": {
        "last term skipped": lambda a, b: a[:, :-1] @ b[:-1],
        "first term skipped": lambda a, b: a[:, 1:] @ b[1:],
        "one operand narrowed": lambda a, b: a @ with_mantissa(b, 10),
    },
    "dense": {
        "last term skipped": lambda a, b, c: np.tanh(a[:, :-1] @ b[:-1] + c),
        "no bias": lambda a, b, c: np.tanh(a @ b),
        "clip for tanh": lambda a, b, c: np.clip(a @ b + c, -1, 1),
    },
    "ewchain": {
        "three steps": partial(right.ewchain, steps=3),
        "five steps": partial(right.ewchain, steps=5),
        "naive tanh": partial(right.ewchain, tanh=_naive_tanh),
    },
    "reduce": {
        "tail skipped": lambda x: right.pairwise(x[:-15]),
        "first skipped": _but_first,
        "block skipped": lambda x: right.pairwise(_skips_a_block(x)),
        "one skipped": lambda x: _scan_skips_one(x)[-1],
        "every other, doubled": lambda x: 2 * right.pairwise(x[::2]),
        "magnitudes": lambda x: right.pairwise(np.abs(x)),
    },
    "scan": {
        "block skipped": lambda x: _skips_a_block(x).cumsum(dtype=F),
        "exclusive": lambda x: x.cumsum(dtype=F) - x,
        "one skipped": _scan_skips_one,
        "no carry": lambda x: np.concatenate([p.cumsum(dtype=F) for p in np.array_split(x, 2)]),
    },
    "softmax": {
        "naive exp": _naive_softmax,
        "sum skips last": partial(right.softmax, total=_but_last),
        "sum skips first": partial(right.softmax, total=_but_first),
        "max of the ends": _max_of_ends,
        "max from zero": _max_from_zero,
        "max skips last": _softmax_max_skips_last,
        "one max for all rows": lambda x: _naive_softmax(x - x.max()),
        "no sum": lambda x: np.exp(x) / F(x.shape[1] * 1.0422),
        "along columns": lambda x: right.softmax(x.T).T,
    },
    "layernorm": {
        "no statistics": lambda x, gamma, beta: x * F(12**0.5) * gamma + beta,
        "no mean": lambda x, gamma, beta: right.rmsnorm(x, gamma) + beta,
        "sample variance": partial(right.layernorm, less=1),
        "other epsilon": partial(right.layernorm, eps=1e-6),
        "sums skip last": partial(right.layernorm, total=_but_last),
    },
    "rmsnorm": {
        "no norm": lambda x, gamma: x * F((1 / 12 + 1e-5) ** -0.5) * gamma,
        "first row's norm": lambda x, gamma: x / np.sqrt((x[0] * x[0]).mean() + F(1e-5)) * gamma,
        "centred": lambda x, gamma: right.layernorm(x, gamma, F(0)),
        "other epsilon": partial(right.rmsnorm, eps=1e-6),
        "sum skips last": partial(right.rmsnorm, total=_but_last),
    },
    "attention": {
        "mean of values": lambda q, kt, v: np.broadcast_to(v.mean(0), v.shape).copy(),
        "naive exp": partial(right.attention, weigh=_naive_softmax),
        "max of the ends": partial(right.attention, weigh=_max_of_ends),
        "max from zero": partial(right.attention, weigh=_max_from_zero),
        "a twentieth more": lambda q, kt, v: right.attention(q, kt, v) * F(1.05),
        "last key skipped": lambda q, kt, v: right.attention(q, kt[:, :-1], v[:-1]),
        "first key skipped": lambda q, kt, v: right.attention(q, kt[:, 1:], v[1:]),
        "unscaled": lambda q, kt, v: right.softmax(q @ kt) @ v,
        "values narrowed": lambda q, kt, v: right.attention(q, kt, with_mantissa(v, 10)),
    },
    "stencil5": {
        "border skipped": _no_border,
        "wraps": partial(right.stencil5, edge="wrap"),
        "clamps": partial(right.stencil5, edge="edge"),
    },
    "warp2d": {
        "nearest": partial(right.warp2d, place=lambda x, size: np.round(x)),
        "8-bit weights": partial(right.warp2d, place=lambda x, size: np.round(x * 256) / 256),
        "edge skipped": partial(right.warp2d, place=lambda x, size: np.minimum(x, size - 2)),
    },
    "gelu": {"by tanh": right.gelutanh, "by sigmoid": lambda x: x / (1 + np.exp(F(-1.702) * x))},
    "gelutanh": {
        "by erf": right.gelu_polynomial,
        "naive tanh": partial(right.gelutanh, tanh=_naive_tanh),
    },
}

WRONG = {
    kind: {
        **{name: partial(make, plain) for name, make in FOR_EVERY_KIND.items()},
        **{name: lambda kernel=kernel: kernel for name, kernel in FOR_ONE_KIND[kind].items()},
    }
    for kind, plain in PLAIN.items()
}
