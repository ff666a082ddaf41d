"""The interface to the counters of a device's allocators."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import accumulate
from typing import Any


@dataclass(frozen=True, order=True)
class Block:
    """A range of addresses."""

    start: int
    size: int

    def overlaps(self, other: "Block") -> bool:
        return self.start < other.start + other.size and other.start < self.start + self.size


@dataclass(frozen=True)
class Usage:
    """In bytes, above what was in use when a call began."""

    peak: int = 0
    left: int = 0  # when it had returned, with its result still alive


class Meter(ABC):
    @abstractmethod
    def measure(self, call: Callable[[], Any], look: Callable[[Any], object]) -> Usage | None:
        """Run `call`, and pass its result to `look`. None if the counters cannot tell."""

    @abstractmethod
    def block_of(self, value: Any) -> Block | None:
        """The allocation that `value` keeps alive. None unless it is an array of this memory."""

    @abstractmethod
    def checksum(self, array: Any) -> int:
        """Of the array's whole block."""

    def in_use(self) -> int | None:
        """The allocator's total, if only arrays move it."""
        return None


def usage_of(changes: Iterable[int]) -> Usage:
    """From allocations and, as negative sizes, frees, in their order."""
    levels = list(accumulate(changes, initial=0))
    return Usage(max(levels), levels[-1])


def bytes_in(blocks: Iterable[Block]) -> int:
    """Memory that several of them cover counts once."""
    total = end = 0
    for block in sorted(blocks):
        total += max(0, block.start + block.size - max(end, block.start))
        end = max(end, block.start + block.size)
    return total
