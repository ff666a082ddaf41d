"""What the schemes share: blocks of scales, packing, and the faults in reading them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial

import torch
import torch.nn.functional as F

FP8, FNUZ, E8M0 = torch.float8_e4m3fn, torch.float8_e4m3fnuz, torch.float8_e8m0fnu
E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])


@dataclass(frozen=True)
class Scheme:
    make: Callable  # the arguments, from the tokens, the inputs and the outputs of a layer
    reference: Callable
    right: Mapping[str, Callable]
    wrong: Mapping[str, Callable]
    math: Mapping[str, str] = field(default_factory=dict)  # by right kernel
    read: Callable = lambda y: y  # the result as real values, for the usual rules


def with_faults(kernel, *faults):
    return {fault: partial(kernel, fault=fault) for fault in faults}


def spread(scales, width, length, fault=None):
    """A scale for each of `length` columns."""
    if fault == "neighbour's scale":
        scales = scales.roll(1, -1 if scales.shape[-1] > 1 else 0)
    if fault == "swizzled scales":
        scales = swizzled(scales)
    if fault == "last group takes the scale before":
        scales = torch.cat([scales[:, :-1], scales[:, -2:-1]], 1)
    full = scales.repeat_interleave(width, -1)[..., :length]
    if fault == "last group dropped":
        full = full * (torch.arange(length) < length // width * width)
    return full


def swizzled(scales):
    """As in Blackwell's tiles, rows that lie apart are interleaved."""
    order = torch.arange(len(scales)).remainder(2).argsort(stable=True)
    return scales[order] if len(scales) > 2 else scales.flip(-1)


def grouped(x, width, fill=0.0):
    return F.pad(x, (0, -x.shape[-1] % width), value=fill).unflatten(-1, (-1, width))


def peaks(x, width):
    return grouped(x, width).abs().amax(-1)


def packed(codes, fault=None):
    low, high = codes[:, ::2], codes[:, 1::2]
    return (low << 4 | high if fault == "swapped nibbles" else high << 4 | low).to(torch.uint8)


def unpacked(pairs, fault=None):
    halves = [pairs & 15, pairs >> 4]
    return torch.stack(halves[:: -1 if fault == "swapped nibbles" else 1], -1).flatten(1)


def from_e2m1(codes):
    return torch.cat([E2M1, -E2M1])[codes.long()]


def to_e2m1(x, fault=None):
    edges = E2M1[1:] if fault == "truncates" else (E2M1[1:] + E2M1[:-1]) / 2
    return (x.abs()[..., None] >= edges.to(x.dtype)).sum(-1) + 8 * (x < 0)


def from_fp8(codes, fault=None):
    values = (codes.view(FNUZ) if fault == "read as fnuz" else codes).float()
    if fault == "subnormal codes flushed":
        values = values * (values.abs() >= 2**-6)
    return values.clamp(-416, 416) if fault == "largest code misread" else values


def to_fp8(x, fault=None):
    if fault == "written as fnuz":
        return x.clamp(-240, 240).to(FNUZ).view(FP8)
    if fault == "wraps":  # as a cast that does not saturate
        return x.where(x.abs() <= 464, torch.nan).to(FP8)
    if fault == "subnormal codes flushed":
        x = x * (x.abs() >= 2**-6)
    if fault == "truncates":
        x = (x.float().view(torch.int32) & -1 << 20).view(torch.float32)
    return x.clamp(-448, 448).to(FP8)


def to_int8(x, fault=None):
    x = x.trunc() if fault == "truncates" else x.round()
    if fault == "wraps":
        return x.clamp(-1e9, 1e9).to(torch.int32).to(torch.int8)
    limit = 120 if fault == "saturates at 120" else 127
    return x.clamp(-limit, limit).to(torch.int8)
