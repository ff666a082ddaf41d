"""Linear layers whose operands are quantised."""

from functools import partial

import torch
import torch.nn.functional as F

from support import tensor_cores
from support.quantised import results
from support.quantised.parts import (
    E8M0,
    FP8,
    Scheme,
    from_e2m1,
    from_fp8,
    grouped,
    peaks,
    spread,
    unpacked,
    with_faults,
)

OF_ROWS = ["neighbour's scale", "swizzled scales"]
OF_GROUPS = [*OF_ROWS, "last group dropped", "last group takes the scale before"]
OF_FP8 = ["read as fnuz", "subnormal codes flushed", "largest code misread"]
HOPPER = {"Hopper, promoted": "fp22", "Hopper, fast": "fp22-fast"}


def layer(tokens, inputs, outputs):
    return torch.randn(tokens, inputs), torch.randn(outputs, inputs) / inputs**0.5


def by_rows(form, *size):
    return tuple(part for x in layer(*size) for part in results.quantised(x, form))


def in_triton(name, out):
    def kernel(*args):
        from support.quantised import triton_kernels

        return getattr(triton_kernels, name)(*args).to(out)

    return kernel


def int8(out):
    def reference(x, x_scales, w, w_scales):
        return (x.float() @ w.float().T * x_scales * w_scales.T).to(out)

    def kernel(x, x_scales, w, w_scales, fault=None):
        if fault == "lowest code misread":
            w = w.clamp(min=-127) * (w > -128)
        total = torch._int_mm(x, w.T)
        if fault == "wraps":  # pairs of products, in 16 bits
            pairs = grouped(x.int()[:, None] * w.int(), 2).sum(-1)
            total = pairs.to(torch.int16).sum(-1)
        return (total * x_scales * spread(w_scales, 1, 1, fault).T).to(out)

    right = {"torch._int_mm": kernel, "Triton": in_triton("by_rows", out)}
    wrong = with_faults(kernel, *OF_ROWS, "wraps", "lowest code misread")
    return Scheme(partial(by_rows, "int8"), reference, right, wrong)


def on_hopper(x, w, promoted):
    factors = x.float().numpy(), w.float().T.numpy()
    return torch.from_numpy(tensor_cores.fp8_product(*factors, promoted))


def fp8(out, per_tensor=False):
    def make(*size):
        x, x_scales, w, w_scales = by_rows("fp8", *size)
        return (x, x_scales.max(), w, w_scales.max()) if per_tensor else (x, x_scales, w, w_scales)

    def reference(x, x_scales, w, w_scales, fault=None):
        scales = w_scales if per_tensor else spread(w_scales, 1, 1, fault).T
        return (x.float() @ from_fp8(w, fault).T * x_scales * scales).to(out)

    def scaled_mm(x, x_scales, w, w_scales):
        return torch._scaled_mm(x, w.T, x_scales, w_scales.t(), out_dtype=out)

    def hopper(x, x_scales, w, w_scales, promoted):
        return (on_hopper(x, w, promoted) * x_scales * w_scales.t()).to(out)

    right = {"torch._scaled_mm": scaled_mm}
    right |= {name: partial(hopper, promoted=tier == "fp22") for name, tier in HOPPER.items()}
    right |= {} if per_tensor else {"Triton": in_triton("by_rows", out)}
    wrong = with_faults(reference, *OF_FP8, *([] if per_tensor else OF_ROWS))
    if out == torch.float32:
        wrong |= {f"{name}, undeclared": right[name] for name in HOPPER}
    return Scheme(make, reference, right, wrong, HOPPER)


def fp8_blocks(out):
    def make(tokens, inputs, outputs):
        x, w = layer(tokens, inputs, outputs + 256)
        scales = peaks(peaks(w, 128).T, 128).T / 448
        each = spread(scales, 128, inputs).repeat_interleave(128, 0)[: len(w)]
        return *results.quantised(x, "fp8", 128), (w / each).to(FP8), scales.contiguous()

    def reference(x, x_scales, w, w_scales, fault=None):
        each = spread(w_scales, 128, w.shape[1], fault).repeat_interleave(128, 0)[: len(w)]
        return (x.float() * spread(x_scales, 128, w.shape[1]) @ (from_fp8(w, fault) * each).T).to(
            out
        )

    def kernel(x, x_scales, w, w_scales, product):
        w_scales = w_scales.repeat_interleave(128, 0)[: len(w)]
        parts = zip(x.split(128, 1), x_scales.split(1, 1), w.split(128, 1), w_scales.T)
        return sum(product(a, b) * a_scale * b_scale for a, a_scale, b, b_scale in parts).to(out)

    def scaled_mm(a, b):
        one = torch.tensor(1.0)
        return torch._scaled_mm(a.contiguous(), b.contiguous().T, one, one, out_dtype=torch.float32)

    right = {
        "torch._scaled_mm": partial(kernel, product=scaled_mm),
        "Hopper, promoted": partial(kernel, product=partial(on_hopper, promoted=True)),
    }
    return Scheme(make, reference, right, with_faults(reference, *OF_GROUPS, *OF_FP8), HOPPER)


def w8a16(dtype):
    def make(*size):
        x, w = layer(*size)
        codes, scales = results.quantised(w, "int8")
        return x.to(dtype), codes, scales[:, 0].to(dtype)

    def reference(x, w, scales, fault=None):
        return (x.float() @ w.float().T * spread(scales[:, None], 1, 1, fault).T).to(dtype)

    def kernel(x, w, scales):  # it reads whole vectors
        x, w = (F.pad(y, (0, -y.shape[1] % 32)).contiguous() for y in (x, w))
        return torch._weight_int8pack_mm(x, w, scales.contiguous())

    right = {"torch._weight_int8pack_mm": kernel}
    return Scheme(make, reference, right, with_faults(reference, *OF_ROWS))


def w4a16(dtype, in_words=False):
    def make(*size):
        x, w = layer(*size)
        pairs, scales, zeros = results.int4(w)
        pairs = F.pad(pairs, (0, -pairs.shape[1] % 4)).view(torch.int32) if in_words else pairs
        return x.to(dtype), pairs, scales.to(dtype), zeros

    def codes_in(x, w, fault=None):
        return unpacked(w.contiguous().view(torch.uint8), fault)[:, : x.shape[1]]

    def reference(x, w, scales, zeros, fault=None):
        length = x.shape[1]
        offsets = 8 if fault == "missing zero point" else spread(zeros, 32, length)
        weights = (codes_in(x, w, fault).float() - offsets) * spread(scales, 32, length, fault)
        return (x.float() @ weights.T).to(dtype)

    def in_its_dtype(x, w, scales, zeros):
        steps = codes_in(x, w).to(dtype) - spread(zeros, 32, x.shape[1])
        return F.linear(x, steps * spread(scales, 32, x.shape[1]))

    def int4pack(x, w, scales, zeros):
        more, rows = -x.shape[1] % 32, -len(w) % 16
        codes = F.pad(codes_in(x, w), (0, more, 0, rows)).int().contiguous()
        both = torch.stack([scales, (8 - zeros.to(dtype)) * scales], -1)
        both = F.pad(both, (0, 0, 0, 0, 0, rows)).transpose(0, 1).contiguous()
        weights = torch._convert_weight_to_int4pack_for_cpu(codes, 1)
        x = F.pad(x, (0, more)).contiguous()
        return torch._weight_int4pack_mm_for_cpu(x, weights, 32, both)[:, : len(w)]

    right = {"torch._weight_int4pack_mm_for_cpu": int4pack, "dequantised first": in_its_dtype}
    right |= (
        {"Triton": in_triton("w4a16", dtype)} if dtype == torch.float16 and not in_words else {}
    )
    wrong = with_faults(reference, *OF_GROUPS, "swapped nibbles", "missing zero point")
    return Scheme(make, reference, right, wrong)


def microscaled(form, out, as_bytes=False):
    def make(*size):
        return tuple(part for x in layer(*size) for part in results.mx(x, form, "up", as_bytes))

    def codes_in(x, fault=None):
        return from_fp8(x, fault) if form == "fp8" else from_e2m1(unpacked(x, fault))

    def real(x, scales, fault=None):
        codes = codes_in(x, fault)
        return codes * spread(scales.view(E8M0).float(), 32, codes.shape[1], fault)

    def reference(x, x_scales, w, w_scales, fault=None):
        return (real(x, x_scales) @ real(w, w_scales, fault).T).to(out)

    def scaled_dot(x, x_scales, w, w_scales):
        import jax
        import jax.numpy as jnp

        dtype = jnp.float8_e4m3fn if form == "fp8" else jnp.float4_e2m1fn
        a, b = (grouped(codes_in(y), 32).flatten(1).numpy().astype(dtype) for y in (x, w))
        a_scale, b_scale = (
            y.view(torch.uint8).numpy().view(jnp.float8_e8m0fnu) for y in (x_scales, w_scales)
        )
        wide = jnp.bfloat16 if out == torch.bfloat16 else jnp.float32
        y = jax.lax.scaled_dot(
            a, b.T, lhs_scale=a_scale, rhs_scale=b_scale.T, preferred_element_type=wide
        )
        return torch.from_dlpack(y).clone()

    faults = [*OF_GROUPS, *(OF_FP8 if form == "fp8" else ["swapped nibbles"])]
    return Scheme(
        make, reference, {"jax.lax.scaled_dot": scaled_dot}, with_faults(reference, *faults)
    )


def nvfp4():
    def make(*size):
        x, w = layer(*size)
        overall = w.abs().max() / (6 * 448)
        return x.bfloat16(), *results.nvfp4(w, overall), overall

    def reference(x, w, scales, overall, fault=None):
        each = spread(from_fp8(scales, fault), 16, x.shape[1], fault)
        return (x.float() @ (from_e2m1(unpacked(w, fault)) * each).T * overall).to(x.dtype)

    def kernel(x, w, scales, overall):
        weights = from_e2m1(unpacked(w)) * spread(scales.float(), 16, x.shape[1]) * overall
        return F.linear(x, weights.to(x.dtype))

    wrong = with_faults(reference, *OF_GROUPS, "swapped nibbles", "read as fnuz")
    return Scheme(make, reference, {"dequantised first": kernel}, wrong)


def quantising_inside(form, dtype):
    def make(*size):
        x, w = layer(*size)
        return x.to(dtype), *results.quantised(w, form)

    def reference(x, w, w_scales, fault=None):
        codes, scales = results.quantised(x, form, fault=fault)
        if fault == "does not quantise":
            codes = x.float() / scales
        if fault == "zero scale":
            codes = codes.float() * scales / scales
        return (codes.float() @ w.float().T * scales * w_scales.T).to(dtype)

    def kernel(x, w, w_scales, dtype=torch.float32):
        codes, scales = results.by_inverse(x, form, dtype=dtype)
        if form == "int8":
            return (torch._int_mm(codes, w.T) * scales * w_scales.T).to(x.dtype)
        return torch._scaled_mm(codes, w.T, scales, w_scales.T, out_dtype=x.dtype)

    right = {"by the inverse": kernel}
    right |= {"in bf16": partial(kernel, dtype=dtype)} if dtype == torch.bfloat16 else {}
    faults = ["truncates", "zero scale", *results.OF_FORMAT[form]]
    faults += ["does not quantise"] if dtype == torch.float32 else []
    return Scheme(make, reference, right, with_faults(reference, *faults))


def _schemes(dtype):
    yield "W8A8 int8", int8(dtype)
    yield "W8A8 fp8 by rows", fp8(dtype)
    yield "W8A8 fp8 by tensors", fp8(dtype, per_tensor=True)
    yield "fp8 in blocks", fp8_blocks(dtype)
    yield "W8A16", w8a16(dtype)
    yield "W4A16", w4a16(dtype)
    yield "MXFP8", microscaled("fp8", dtype)
    yield "MXFP4", microscaled("fp4", dtype, as_bytes=dtype == torch.bfloat16)
    for form in results.ROUNDERS:
        yield f"{form} inside", quantising_inside(form, dtype)


SCHEMES = {
    f"{name}, {label}": scheme
    for label, dtype in (("f32", torch.float32), ("bf16", torch.bfloat16))
    for name, scheme in _schemes(dtype)
} | {
    "W4A16, f16": w4a16(torch.float16),
    "W4A16 in words, bf16": w4a16(torch.bfloat16, in_words=True),
    "NVFP4, bf16": nvfp4(),
}
