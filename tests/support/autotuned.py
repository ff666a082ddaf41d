"""Autotuned Triton kernels, each right unless told which configuration is wrong.

Import it only under TRITON_INTERPRET=1.
"""

import torch
import triton
import triton.language as tl

BLOCKS = (4, 8, 16)


def scaled(x, out, n, WRONG: tl.constexpr, FAULT: tl.constexpr, BLOCK: tl.constexpr):
    """Add 2x to `out`."""
    tl.static_assert(BLOCK != WRONG or FAULT != "static")
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(x + at, at < n, other=0)
    if BLOCK == WRONG:
        if FAULT == "value":
            values += 1
        if FAULT == "probe":  # only on values that the example lacks
            values = tl.minimum(values, 1)
        if FAULT == "read":
            values += 0 * tl.sum(tl.load(x + at))
        if FAULT == "raise":
            values += tl.arange(0, 3)
    tl.atomic_add(out + at, 2 * values, at < n)


def doubler(
    wrong=0, fault="value", configs=None, wrap=lambda f: f, make=torch.zeros_like, **tuning
):
    configs = configs or [triton.Config({"BLOCK": block}) for block in BLOCKS]
    tuner = triton.autotune(configs, key=["n"], **tuning)(wrap(triton.jit(scaled)))

    def double(x):
        x = x.contiguous()
        out, n = make(x), x.numel()
        tuner[lambda meta: (triton.cdiv(n, meta["BLOCK"]),)](x, out, n, wrong, fault)
        return out

    double.tuner = tuner
    return double


@triton.autotune([triton.Config({"STEP": step}) for step in (1, 2)], key=[])
@triton.jit
def copied(x, out, n, WRONG: tl.constexpr, STEP: tl.constexpr):
    at = tl.arange(0, 32)
    tl.store(out + at, tl.load(x + at, at < n) + (STEP == WRONG), at < n)


def copy(x, wrong=0):
    copied[(1,)](x.contiguous(), out := torch.empty(x.shape, dtype=x.dtype), x.numel(), wrong)
    return out
