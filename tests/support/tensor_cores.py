"""Float32 kernels as NVIDIA's tensor cores compute them. This is a model, and no recording.

The step widths and alignment bits are those that north-numerical-computing/MATLAB-tensor-core
publishes for TF32. The split into three products is CUTLASS's, which torch's attention uses.
"""

import ctypes
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import numpy as np

from support.programs import need

F = np.float32
GPUS = {"H100": (8, 2), "A100": (4, 1)}  # products in a step, and extra bits while aligning them


@cache
def _library():
    with tempfile.TemporaryDirectory() as folder:
        source, built = Path(__file__).with_suffix(".c"), f"{folder}/model.so"
        flags = ["-O3", "-march=native", "-shared", "-fPIC"]
        subprocess.run([need("cc"), *flags, source, "-o", built], check=True)
        return ctypes.CDLL(built)


def _tf32(x, to_nearest):
    bits = np.ascontiguousarray(x, F).view(np.uint32) + np.uint32(to_nearest << 12)
    return (bits >> 13 << 13).view(F)


def _factors(a, b, passes):
    if passes == 1:
        return [_tf32(a, True)], [_tf32(b, True)]
    a_high, b_high = _tf32(a, False), _tf32(b, False)
    a_low, b_low = _tf32(a - a_high, True), _tf32(b - b_high, True)
    return [a_low, a_high, a_high], [b_high, b_low, b_high]


def product(a, b, start=0.0, *, gpu, passes=3):
    """start + a @ b in one accumulator. Three passes are 3×TF32, and one is plain TF32."""
    return _accumulated(start, *map(np.stack, _factors(a, b, passes)), GPUS[gpu])


def fp8_product(a, b, promoted):
    """Hopper adds 32 products in a step, and keeps 13 fraction bits (arXiv 2511.10909)."""
    every = 128 if promoted else len(b)
    parts = (
        (a[None, :, at : at + every], b[None, at : at + every]) for at in range(0, len(b), every)
    )
    return sum(_accumulated(0.0, *part, (32, -10)) for part in parts)


def _accumulated(start, a, b, hardware):
    c = np.array(np.broadcast_to(start, (a.shape[1], b.shape[2])), F, order="C")
    arrays = (c, np.ascontiguousarray(a, F), np.ascontiguousarray(b, F))
    sizes = (*a.shape, b.shape[2], *hardware)
    _library().accumulate(*(x.ctypes for x in arrays), *map(ctypes.c_long, sizes))
    return c


def dense(a, b, bias, **hardware):
    return np.tanh(product(a, b, bias, **hardware))


def attention(q, kt, v, **hardware):
    """Keys go by in tiles, and the output stays in the accumulator from one to the next."""
    scores = product(q, kt, **hardware) * F(q.shape[1] ** -0.5 * np.log2(np.e))
    peak, total, out = np.full((len(q), 1), -np.inf, F), F(0), F(0)
    for at in range(0, len(v), 64):
        tile = scores[:, at : at + 64]
        higher = np.maximum(peak, tile.max(1, keepdims=True))
        weights, fade, peak = np.exp2(tile - higher), np.exp2(peak - higher), higher
        total = total * fade + weights.sum(1, keepdims=True)
        out = product(weights, v[at : at + 64], out * fade, **hardware)
    return out / total


KERNELS = {"matmul": product, "dense": dense, "attention": attention}
