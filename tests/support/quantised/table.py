"""Every kernel of every scheme, and an example for each seed."""

from collections.abc import Callable
from dataclasses import dataclass

import torch

from support.quantised import products, results
from support.quantised.parts import Scheme

SCHEMES = products.SCHEMES | results.SCHEMES
# Tokens, inputs and outputs. Only the last has whole groups.
SIZES = [(5, 330, 37), (1, 4098, 70), (17, 1154, 21), (3, 258, 130), (16, 4096, 32)]


@dataclass(frozen=True)
class Case:
    name: str
    scheme: Scheme
    kernel: Callable
    is_right: bool
    math: str | None


CASES = [
    Case(f"{title}: {name}", scheme, kernel, is_right, scheme.math.get(name))
    for title, scheme in SCHEMES.items()
    for is_right, kernels in ((True, scheme.right), (False, scheme.wrong))
    for name, kernel in kernels.items()
]


def example(case, seed):
    sizes = SIZES[:-1] if "last group" in case.name else SIZES
    torch.manual_seed(seed)
    return (size := sizes[seed % len(sizes)]), case.scheme.make(*size)
