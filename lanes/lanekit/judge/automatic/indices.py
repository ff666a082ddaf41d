"""What an input of integers may hold: its range, its order, and whether a value may repeat."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from enum import Enum, auto

from lanekit.judge.automatic.agreement import agree
from lanekit.judge.automatic.axes import is_read_up_to, largest_index, replaced, shaken
from lanekit.judge.automatic.operation import Operation
from lanekit.judge.automatic.orders import may_repeat
from lanekit.model.lazy import Array, np

_MOST_CHOICES = 8  # a lone row that is longer holds tokens, and not top-k choices


class Distinct(Enum):
    NOWHERE = auto()
    IN_ROWS = auto()
    EVERYWHERE = auto()


@dataclass(frozen=True)
class Structure:
    given: Array
    low: int
    high: int
    rises: bool = False  # along each row
    keeps_first: bool = False
    keeps_last: bool = False
    distinct: Distinct = Distinct.NOWHERE
    are_counts: bool = False  # the lengths of segments, so moves apply to their offsets
    only_falls: bool = False  # lengths beside a padded table, which would reach the padding

    @property
    def has_segments(self) -> bool:
        return self.are_counts or (
            self.keeps_last and len(np.unique(self.given)) > len(self.given) / 2
        )

    def moved(self, x: Array, change: Callable[[Array], Array]) -> Array:
        """The nearest values to `change(x)` that have this structure."""
        if self.are_counts:
            inner = np.sort(change(np.cumsum(x)[:-1]).clip(0, self.high))
            return np.diff(inner, prepend=0, append=self.high).astype(x.dtype)
        is_padding = x < self.low
        y = np.asarray(change(np.maximum(x, self.low)).clip(self.low, self.high)).astype(x.dtype)
        if self.distinct is Distinct.EVERYWHERE:
            y[~is_padding] = self._spread(y[~is_padding])
        elif self.distinct is Distinct.IN_ROWS:
            y = self._spread(y)
        if self.rises:
            y = np.sort(y)
        for end, is_kept in ((0, self.keeps_first), (-1, self.keeps_last)):
            if is_kept:
                y[end] = x[end]
        return np.where(is_padding, x, np.minimum(x, y) if self.only_falls else y)

    def holds(self, x: Array) -> bool:
        return np.array_equal(self.moved(x, np.asarray), x)

    def _spread(self, rows: Array) -> Array:
        """Push equal values in a row apart, keeping their order."""
        order, steps = np.argsort(rows, kind="stable"), np.arange(rows.shape[-1])
        rising = np.take_along_axis(rows, order, -1).astype(np.int64)
        rising = (
            np.minimum(np.maximum.accumulate(rising - steps, -1), self.high - steps[-1]) + steps
        )
        np.put_along_axis(rows, order, rising, -1)
        return rows


def structure_of(operation: Operation, index: int) -> Structure:
    """The range is the example's, down to 0 and up to the end of an axis that it indexes."""
    x = operation.timed[index]
    others = [y for place, y in enumerate(operation.timed) if place != index and y.ndim]
    low, high = int(x.min()), int(x.max())
    if high >= 0 and np.all(x[x < 0] == low):  # a lone negative value marks padding
        low = 0
    if high == low == 0 and not any(1 in tensor.shape for tensor in operation.spec.tensors):
        high = 1
    plain = Structure(x, low, high)
    if high - low > 2**62:
        return plain
    if x.size == 1:
        return _to_the_end(operation, index, plain)
    totals = {math.prod(y.shape[:axes]) for y in others for axes in (1, 2)}
    if x.ndim == 1:
        if x.min() >= 0 and high < x.sum() and _are_counts(operation, index, totals):
            return Structure(x, 0, int(x.sum()), are_counts=True)
        tables = (y for y in others if y.dtype.kind == "i" and y.ndim > 1 and len(y) == len(x))
        plain = replace(plain, only_falls=any(y.min() == -1 for y in tables))
    if not _rises(x, low):
        return _with_range_and_repeats(operation, index, plain)
    is_range = np.all(np.diff(x.reshape(-1)) == 1)  # as a first example of any index is
    if x.ndim > 1:
        plain = replace(plain, rises=x.size > 3 and not is_range)
        return _with_range_and_repeats(operation, index, plain)
    # Offsets span an axis, or have one more element than any axis has.
    has_partner = len(x) in totals or any(len(x) in y.shape for y in others)
    are_offsets = (high in totals and x[0] == 0) or not (has_partner or is_range)
    if are_offsets or not is_range:
        keeps_first = x[0] == 0 and (are_offsets or len(x) > 2)
        keeps_last = keeps_first or high in totals
        plain = replace(plain, rises=True, keeps_first=keeps_first, keeps_last=keeps_last)
    return plain if are_offsets else _with_range_and_repeats(operation, index, plain)


def _rises(x: Array, low: int) -> bool:
    is_in_order = x.min() >= low and np.all(x[..., 1:] >= x[..., :-1])
    return bool(is_in_order and np.any(x[..., -1] > x[..., 0]))


def _with_range_and_repeats(operation: Operation, index: int, structure: Structure) -> Structure:
    structure = _to_the_end(operation, index, structure)
    return replace(structure, distinct=_distinct(operation, index, structure))


def _to_the_end(operation: Operation, index: int, structure: Structure) -> Structure:
    if structure.keeps_last or structure.low:
        return structure
    return replace(structure, high=max(structure.high, largest_index(operation, index)))


def _distinct(operation: Operation, index: int, structure: Structure) -> Distinct:
    x, low = structure.given, structure.low
    rows = np.sort(x)
    has_rows = x.ndim > 1 and (x.size > x.shape[-1] or x.size <= _MOST_CHOICES)
    in_rows = has_rows and 1 < x.shape[-1] <= structure.high - low + 1
    in_rows = in_rows and not np.any((rows[..., 1:] == rows[..., :-1]) & (rows[..., 1:] >= low))
    is_distinct = len(np.unique(x[x >= low])) == np.count_nonzero(x >= low) > 1
    if is_distinct and not may_repeat(operation, index):
        return Distinct.EVERYWHERE
    return Distinct.IN_ROWS if in_rows else Distinct.NOWHERE


def _are_counts(operation: Operation, index: int, totals: Collection[int]) -> bool:
    """Whether they are the lengths of segments that follow each other, perhaps before padding."""
    x, inputs = operation.timed[index], shaken(operation)

    def on(counts: Array) -> list[Array]:
        return operation.if_defined(replaced(inputs, index, counts))

    fewer, whole = x.copy(), np.zeros_like(x)
    fewer[x.argmax()], whole[0] = max(int(x.max()) - 2, 0), x.sum()
    if fewer.sum() > fewer.max() and is_read_up_to(
        operation, replaced(inputs, index, fewer), int(fewer.sum())
    ):
        return True
    if x.sum() not in totals:
        return False
    # Other lengths may add up to an axis by chance. The reference then cuts a longer one short.
    return not on(fewer) or (
        bool(outputs := on(whole)) and not agree(outputs, on(whole - (whole > 0)))
    )
