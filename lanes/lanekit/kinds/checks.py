"""How a built-in kind says what is right: its probes, its reference and its bound."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from lanekit.model.holding import Holding
from lanekit.model.lazy import Array, np
from lanekit.model.specs import Shape
from lanekit.model.tiers import BLOCK_TIERS

# A kernel may round this up by a few places and still be within f16.
_LARGE_IN_F16 = 60000.0
# Far beyond f16, and yet its cube, or any sum of its squares, fits float32.
_LARGE = 2.0**40


@dataclass(frozen=True)
class Reach:
    """The values that a kernel of one dtype and tier must take. docs/reference.md states them."""

    dtype: str
    tier: str

    @property
    def is_f16(self) -> bool:
        """Whether operands are stored as f16, or may be narrowed to it."""
        return "f16" in (self.dtype, self.tier)

    @property
    def has_extremes(self) -> bool:
        """In a block float, one extreme value would wipe out its neighbours."""
        return self.tier not in BLOCK_TIERS

    @property
    def large(self) -> float:
        return _LARGE_IN_F16 if self.is_f16 else _LARGE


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
    # By position, the inputs that the kernel gets in another way than in their usual buffers.
    holdings: Mapping[int, Holding] = field(default_factory=dict)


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
