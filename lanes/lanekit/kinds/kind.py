"""What defines a kind of workload."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from lanekit.kinds.checks import Oracle

# Float64 temporaries of this many elements stay in the L2 cache.
BLOCK_ELEMENTS = 1 << 15


@dataclass(frozen=True)
class Kind:
    name: str
    summary: str
    dims: str  # one letter for each number in the size
    inputs: Mapping[str, str]  # each input's name and shape, in those letters and in digits
    output: str
    flops: Callable[..., int]  # of the size's numbers
    checks: Oracle
    square: bool = False  # one number may stand for all
    compute_bound: bool = False  # its rate reads best in FLOP/s, not bytes/s
    places: tuple[str, str] = ("device", "device")  # of inputs and output: device, host or peer
    stateful: bool = False  # a training step, which lanekit.training judges
    moved: Callable[..., int] | None = None  # elements, if not those of the operands
    workspace: Callable[..., int] = lambda *_: 0  # host bytes beyond the operands

    @property
    def bitwise(self) -> bool:
        return self.checks.bitwise

    @property
    def crosses_link(self) -> bool:
        return self.places != ("device", "device")


def spans(count: int, width: int = 1, elements: int = BLOCK_ELEMENTS) -> Iterator[slice]:
    """Cut `count` rows of `width` elements into blocks of about `elements`."""
    rows = max(1, elements // width)
    return (slice(at, min(at + rows, count)) for at in range(0, count, rows))
