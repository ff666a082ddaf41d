"""Right kernels in the block tiers: shared exponents and short multipliers, rounded or truncated."""

from functools import partial

import numpy as np

from lanekit.model.trees import mapped


def block_float(x, bits, last):
    """Sixteen neighbours in a row share an exponent, and each keeps a sign and `bits` bits."""
    x = np.asarray(x, np.float32)
    width = np.atleast_1d(x).shape[-1]
    blocks = np.pad(x.reshape(-1, width), ((0, 0), (0, -width % 16))).reshape(-1, 16).astype(float)
    finite = np.isfinite(blocks)
    largest = np.abs(blocks).max(1, keepdims=True, where=finite, initial=0)
    step = np.ldexp(1.0, np.frexp(largest)[1] - bits)
    kept = np.where(finite, np.clip(last(blocks / step), 1 - 2**bits, 2**bits - 1) * step, blocks)
    return kept.reshape(x.size // width, -1)[:, :width].reshape(x.shape).astype(np.float32)


def truncated(x, bits):
    """To this many significant bits."""
    fraction, exponent = np.frexp(np.asarray(x, np.float32))
    return np.ldexp(np.trunc(fraction * 2**bits), exponent - bits).astype(np.float32)


def in_columns(x, bits, last):
    return block_float(np.transpose(x), bits, last).T


# By name: the tier, and how it narrows the first input and the output, and then the other inputs.
FORMATS = {
    **{
        f"{tier} {last.__name__}": (tier, *[partial(block_float, bits=bits, last=last)] * 2)
        for tier, bits in (("bf8", 7), ("bf4", 3))
        for last in (np.round, np.trunc)
    },
    "bf4 down the columns": (
        "bf4",
        partial(block_float, bits=3, last=np.round),
        partial(in_columns, bits=3, last=np.round),
    ),
    "lofi": ("lofi", partial(truncated, bits=7), partial(truncated, bits=5)),
}


def at_the_ends(function, name):
    """Narrow inputs and outputs, and float32 between them."""
    _, first, others = FORMATS[name]
    return lambda x, *rest: first(function(first(x), *map(others, rest)))


def at_every_step(function, name):
    """The result of each operation on an array is stored narrow too."""
    _, first, others = FORMATS[name]

    class Narrow(np.ndarray):
        def __array_ufunc__(self, ufunc, method, *inputs, **options):
            inputs = mapped(inputs, lambda x: x.view(np.ndarray) if isinstance(x, Narrow) else x)
            if ufunc in (np.multiply, np.matmul) and name == "lofi":
                inputs = (first(inputs[0]), others(inputs[1]))
            result = getattr(ufunc, method)(*inputs, **options)
            return first(result).view(Narrow) if result.dtype.kind == "f" else result

    return at_the_ends(lambda *own: function(*(np.asarray(x).view(Narrow) for x in own)), name)
