"""The interface to the counters of a device's allocators."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

from lanekit.model.undo import Undo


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
    def words(self, array: Any) -> Any:
        """The array's whole block as 64-bit integers, with no copy."""

    def in_use(self, with_backward: bool) -> int | None:
        """The allocator's total, if only arrays move it."""
        return None


def note_calls(owner: Any, name: str, undo: Undo) -> list[int]:
    """Until `undo` runs, the list gains the thread of each call of this function of `owner`."""
    calls: list[int] = []
    function = getattr(owner, name)

    def noting(*args: Any, **kwargs: Any) -> Any:
        calls.append(threading.get_ident())
        return function(*args, **kwargs)

    undo.keep_attributes(owner, name)
    setattr(owner, name, noting)
    return calls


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
