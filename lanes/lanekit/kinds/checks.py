"""How a built-in kind says what is right: its probes, its reference and its bound."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from lanekit.kinds.reach import Reach
from lanekit.model.lazy import Array, np
from lanekit.model.specs import Shape


@dataclass(frozen=True)
class Case:
    """One set of inputs, as the values that `decode` gives."""

    name: str
    inputs: tuple[Array, ...]
    independent: bool = True  # False for the timed inputs, whose terms may line up in a sum
    # If not 0, all values are multiples of this, and float32 sums them exactly in any order.
    exact_unit: float = 0.0
    # If set, a kernel that fails on these inputs is still timed, and its rows get this flag.
    flag: str = ""


@dataclass(frozen=True)
class Block:
    """The next part of an output in row-major order, in float64. It is the same for all tiers."""

    expected: Array
    terms: tuple[Any, ...] = ()  # the reference's intermediate values, for the bound
    output: int = 0  # which of the kind's outputs


@dataclass(frozen=True)
class Oracle:
    """Judges each element. One pass of the reference can serve every contender and tier.

    `bound(case, precision, block.expected, *block.terms)` is the error that each element may have
    beyond its own last rounding. It must leave its arguments as they are.
    """

    reference: Callable[[Case], Iterator[Block]]
    bound: Callable[..., Array | float]
    probes: Callable[[Shape, Reach, np.random.Generator], Iterator[Case]]  # sharpest first
    bitwise: bool = False  # the output is the input, bit for bit
