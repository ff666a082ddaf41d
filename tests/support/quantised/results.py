"""Operations whose result is quantised."""

from functools import partial

import torch
import torch.nn.functional as F

from support.quantised.parts import (
    E8M0,
    FP8,
    Scheme,
    from_e2m1,
    grouped,
    packed,
    peaks,
    spread,
    swizzled,
    to_e2m1,
    to_fp8,
    to_int8,
    unpacked,
    with_faults,
)

ROUNDERS = {"int8": (to_int8, 127), "fp8": (to_fp8, 448)}
OF_FORMAT = {"int8": ["saturates at 120"], "fp8": ["written as fnuz", "subnormal codes flushed"]}
OF_SCALES = ["truncates", "neighbour's scale", "swizzled scales", "zero scale"]
RAGGED = "last group takes the scale before"


def activations(dtype, tokens, width, _=None):
    x = torch.randn(tokens + 2, width) * torch.rand(tokens + 2, 1).add(0.25)
    return (x.to(dtype),)


def stored(scales, fault):
    return swizzled(scales) if fault == "swizzled scales" else scales


def divisors(scales, width, length, fault):
    return spread(scales, width, length, None if fault == "swizzled scales" else fault)


def quantised(x, form, width=None, fault=None):
    """By tokens, or in groups."""
    (rounded, largest), width = ROUNDERS[form], width or x.shape[-1]
    scales = peaks(x.float(), width).clamp(min=1e-10) / largest
    codes = rounded(x.float() / divisors(scales, width, x.shape[-1], fault), fault)
    if fault == "zero scale":
        scales = scales * (peaks(x, width) > 0)
    return codes, stored(scales, fault)


def by_inverse(x, form, width=None, dtype=torch.float32):
    """A zero block gets the scale 1."""
    (rounded, largest), width = ROUNDERS[form], width or x.shape[-1]
    peak = peaks(x, width).to(dtype)
    peak = peak.clamp(min=1e-10).where(peak > 0, largest)
    return rounded(x.to(dtype) * spread(largest / peak, width, x.shape[-1])), peak.float() / largest


def dynamic(form, dtype, width=None, before=lambda x: x, make=None, as_kernel=None):
    def after(function, first=before, **keywords):
        return lambda *args, **fault: function(first(*args), form, width, **keywords, **fault)

    right = {"by the inverse": after(by_inverse)}
    if dtype == torch.bfloat16:
        right["in bf16"] = after(by_inverse, as_kernel or before, dtype=dtype)
    faults = [*OF_SCALES, *OF_FORMAT[form], *([RAGGED] if width else [])]
    return Scheme(
        make or partial(activations, dtype),
        after(quantised),
        right,
        with_faults(after(quantised), *faults),
        read=lambda y: y[0].float() * spread(y[1], width or y[0].shape[-1], y[0].shape[-1]),
    )


def static(form, dtype):
    rounded, largest = ROUNDERS[form]

    def reference(x, scale, fault=None):
        return rounded(x.float() / scale, fault)

    return Scheme(
        lambda *size: (x := activations(dtype, *size)[0], x.float().abs().max() / largest),
        reference,
        {"by the inverse": lambda x, scale: rounded(x.float() * (1 / scale))},
        with_faults(reference, "truncates", "wraps", *OF_FORMAT[form]),
        read=lambda y: y.float() / largest,
    )


def int4(x, fault=None, by_inverse=False):
    """Groups of 32, with zero points."""
    groups, length = grouped(x.float(), 32), x.shape[-1]
    low, high = groups.amin(-1).clamp(max=0), groups.amax(-1).clamp(min=0)
    scales = (high - low).clamp(min=1e-10) / 15
    zeros = (-low / scales).round()
    each = divisors(scales, 32, length, fault)
    steps = x.float() * (1 / each) if by_inverse else x.float() / each
    steps = steps.trunc() if fault == "truncates" else steps.round()
    steps = steps + (8 if fault == "missing zero point" else spread(zeros, 32, length))
    codes = (steps + (steps == 15) if fault == "wraps" else steps.clamp(0, 15)).long() & 15
    if fault == "zero scale":
        scales = scales * (high > low)
    return packed(codes, fault), stored(scales, fault), zeros.to(torch.uint8)


def read_int4(y):
    codes = unpacked(y[0]).float()
    return (codes - spread(y[2], 32, codes.shape[1])) * spread(y[1], 32, codes.shape[1])


def mx(x, form, rounding="down", as_bytes=False, fault=None):
    peak, (largest, top) = peaks(x.float(), 32), {"fp8": (448, 8), "fp4": (6, 2)}[form]
    exponents = {
        "down": lambda: peak.frexp()[1] - 1 - top,
        "up": lambda: (peak / largest).log2().ceil(),
        "even": lambda: (peak * (32 / 31 if form == "fp8" else 8 / 7)).frexp()[1] - 1 - top,
        "nearest": lambda: (peak / largest).log2().round(),
    }[rounding]().float()
    exponents = exponents + {"scale too small": -1, "scale too large": 2}.get(fault, 0)
    exponents = exponents.where(peak > 0, -127).clamp(-127, 127)
    steps = x.float() / divisors(exponents.exp2(), 32, x.shape[-1], fault)
    codes = to_fp8(steps, fault) if form == "fp8" else packed(to_e2m1(steps, fault), fault)
    if fault == "returns another scale":
        exponents = (peak / largest).log2().ceil().clamp(-127, 127)
    scales = (stored(exponents, fault) + 127).to(torch.uint8)
    return codes, scales if as_bytes else scales.view(E8M0)


def read_mx(y):
    codes = y[0].float() if y[0].dtype == FP8 else from_e2m1(unpacked(y[0]))
    return codes * spread(y[1].view(E8M0).float(), 32, codes.shape[1])


def microscaled(form, dtype, as_bytes=False, before=lambda x: x, make=None):
    def kernel(*args, **keywords):
        return mx(before(*args), form, as_bytes=as_bytes, **keywords)

    faults = ["truncates", "neighbour's scale", "swizzled scales", RAGGED, "scale too small"]
    faults += ["scale too large", "returns another scale"]
    faults += ["wraps", "written as fnuz"] if form == "fp8" else ["swapped nibbles"]
    wrong = with_faults(kernel, *faults)
    wrong["rounds its scale up, and truncates"] = partial(kernel, rounding="up", fault="truncates")
    wrong["rounds its scale up, less one"] = partial(kernel, rounding="up", fault="scale too small")
    return Scheme(
        make or partial(activations, dtype),
        kernel,
        {
            f"scale rounded {way}": partial(kernel, rounding=way)
            for way in ("up", "even", "nearest")
        },
        wrong,
        read=read_mx,
    )


def nvfp4(x, overall, fault=None, by_inverse=False):
    wanted = (
        peaks(x.float(), 16) * (1 / (6 * overall))
        if by_inverse
        else peaks(x.float(), 16) / 6 / overall
    )
    scales = wanted.clamp(2**-9, 448).to(FP8).float()
    each = (
        divisors(
            wanted.clamp(2**-9, 448) if fault == "divides by the unrounded scale" else scales,
            16,
            x.shape[-1],
            fault,
        )
        * overall
    )
    steps = x.float() * (1 / each) if by_inverse else x.float() / each
    if fault == "zero scale":
        scales = scales * (wanted > 0)
    return packed(to_e2m1(steps, fault), fault), stored(scales, fault).to(FP8)


def read_nvfp4(y):
    codes = from_e2m1(unpacked(y[0]))
    return codes * spread(y[1].float(), 16, codes.shape[1]) / 448


def normed(x, gamma):
    return x.float() * (x.float().square().mean(-1, keepdim=True) + 1e-5).rsqrt() * gamma.float()


def gated(gate, up):
    return F.silu(gate.float()) * up.float()


def with_gamma(dtype, tokens, width, _):
    return torch.rand(tokens + 2, width).sub(0.5).to(dtype), torch.ones(width, dtype=dtype)


def twice(dtype, *size):
    return activations(dtype, *size) + activations(dtype, *size)


def _schemes(dtype):
    for form in ROUNDERS:
        yield f"{form} by tokens", dynamic(form, dtype)
        yield f"{form} with a given scale", static(form, dtype)
    yield "fp8 in groups", dynamic("fp8", dtype, 128)
    yield (
        "rmsnorm to int8",
        dynamic(
            "int8",
            dtype,
            None,
            normed,
            partial(with_gamma, dtype),
            lambda *args: normed(*args).to(dtype),
        ),
    )
    yield (
        "swiglu to fp8",
        dynamic(
            "fp8", dtype, 128, gated, partial(twice, dtype), lambda gate, up: F.silu(gate) * up
        ),
    )
    yield "gelu to fp8", dynamic("fp8", dtype, 128, lambda x: F.gelu(x.float()), None, F.gelu)
    faults = [*OF_SCALES, RAGGED, "swapped nibbles"]
    yield (
        "int4 in groups",
        Scheme(
            partial(activations, dtype),
            int4,
            {"by the inverse": partial(int4, by_inverse=True)},
            with_faults(int4, *faults, "missing zero point", "wraps"),
            read=read_int4,
        ),
    )
    yield "to MXFP8", microscaled("fp8", dtype)
    yield "to MXFP4", microscaled("fp4", dtype, as_bytes=True)
    yield "swiglu to MXFP8", microscaled("fp8", dtype, True, gated, partial(twice, dtype))
    yield "swiglu to MXFP4", microscaled("fp4", dtype, False, gated, partial(twice, dtype))
    yield (
        "to NVFP4",
        Scheme(
            lambda *size: (x := activations(dtype, *size)[0], x.float().abs().max() / (6 * 448)),
            nvfp4,
            {"by the inverse": partial(nvfp4, by_inverse=True)},
            with_faults(nvfp4, *faults, "divides by the unrounded scale"),
            read=read_nvfp4,
        ),
    )


SCHEMES = {
    f"{name}, {label}": scheme
    for label, dtype in (("f32", torch.float32), ("bf16", torch.bfloat16))
    for name, scheme in _schemes(dtype)
}
