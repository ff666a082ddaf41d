"""Triton kernels on quantised operands, for its interpreter."""

import torch
import triton
import triton.language as tl

BLOCK = 128


@triton.jit
def _by_rows(x, x_scales, w, w_scales, out, T, K, N, BLOCK: tl.constexpr):
    lanes = tl.arange(0, BLOCK)
    rows, columns = tl.arange(0, 32)[:, None], (tl.program_id(0) * BLOCK + lanes)[None, :]
    total = tl.zeros((32, BLOCK), tl.int32 if x.dtype.element_ty == tl.int8 else tl.float32)
    for start in range(0, K, BLOCK):
        k = start + lanes
        a = tl.load(x + rows * K + k[None, :], (rows < T) & (k[None, :] < K), 0.0)
        b = tl.load(w + columns * K + k[:, None], (columns < N) & (k[:, None] < K), 0.0)
        total += tl.dot(a, b)
    scales = tl.load(x_scales + rows, rows < T) * tl.load(w_scales + columns, columns < N)
    tl.store(out + rows * N + columns, total * scales, (rows < T) & (columns < N))


@triton.jit
def _w4a16(x, w, scales, zeros, out, T, K, N, BLOCK: tl.constexpr):
    lanes = tl.arange(0, BLOCK)
    rows, columns = tl.arange(0, 32)[:, None], (tl.program_id(0) * BLOCK + lanes)[None, :]
    total = tl.zeros((32, BLOCK), tl.float32)
    for start in range(0, K, BLOCK):
        k = (start + lanes)[:, None]
        a = tl.load(
            x + rows * K + (start + lanes)[None, :],
            (rows < T) & ((start + lanes)[None, :] < K),
            0.0,
        )
        inside, group = (columns < N) & (k < K), columns * ((K + 31) // 32) + k // 32
        codes = (
            tl.load(w + columns * (K // 2) + k // 2, inside, 0).to(tl.int32) >> (k % 2 * 4)
        ) & 15
        steps = codes - tl.load(zeros + group, inside, 0).to(tl.int32)
        total += tl.dot(a, steps.to(tl.float16) * tl.load(scales + group, inside, 0.0))
    tl.store(out + rows * N + columns, total, (rows < T) & (columns < N))


def _launch(kernel, args, outputs):
    x = args[0]
    out = torch.empty(len(x), outputs)
    grid = (triton.cdiv(outputs, BLOCK),)
    kernel[grid](*(y.contiguous() for y in args), out, *x.shape, outputs, BLOCK)
    return out


def by_rows(*args):
    return _launch(_by_rows, args, len(args[2]))


def w4a16(*args):
    return _launch(_w4a16, args, len(args[1]))
