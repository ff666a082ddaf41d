"""What an input of integers may hold: its range, its order, and whether a value may repeat."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto

from lanekit.judge.automatic.axes import agree, is_read_up_to, largest_index, replaced, shaken
from lanekit.judge.automatic.operation import Operation
from lanekit.model.lazy import Array, np

_MOST_ORDERS = 12  # each costs a run of the reference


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
    rises = x.min() >= low and np.all(x[..., 1:] >= x[..., :-1]) and np.any(x[..., -1] > x[..., 0])
    is_range = np.all(np.diff(x.reshape(-1)) == 1)  # as a first example of any index is
    if rises and x.ndim == 1:
        has_partner = len(x) in totals or any(len(x) in y.shape for y in others)
        are_offsets = (high in totals and x[0] == 0) or not (has_partner or is_range)
        if are_offsets or not is_range:
            keeps_first = x[0] == 0 and (are_offsets or len(x) > 2)
            keeps_last = keeps_first or high in totals
            plain = replace(plain, rises=True, keeps_first=keeps_first, keeps_last=keeps_last)
        if are_offsets:
            return plain
    elif rises and x.size > 3 and not is_range:
        plain = replace(plain, rises=True)
    plain = _to_the_end(operation, index, plain)
    return replace(plain, distinct=_distinct(operation, index, plain))


def _to_the_end(operation: Operation, index: int, structure: Structure) -> Structure:
    if structure.keeps_last or structure.low:
        return structure
    return replace(structure, high=max(structure.high, largest_index(operation, index)))


def _distinct(operation: Operation, index: int, structure: Structure) -> Distinct:
    x, low = structure.given, structure.low
    rows = np.sort(x)
    in_rows = x.ndim > 1 and 1 < x.shape[-1] <= structure.high - low + 1
    in_rows = in_rows and not np.any((rows[..., 1:] == rows[..., :-1]) & (rows[..., 1:] >= low))
    is_distinct = len(np.unique(x[x >= low])) == np.count_nonzero(x >= low) > 1
    if is_distinct and not _may_repeat(operation, index):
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


def _may_repeat(operation: Operation, index: int) -> bool:
    """Whether, with a repeat, the reference gives the same result for its items in reverse."""
    inputs = shaken(operation)
    x = inputs[index] = inputs[index].copy()
    axis = next(axis for axis, length in enumerate(x.shape) if length > 1)
    items = np.moveaxis(x, axis, 0)
    items[1] = items[0]
    if not (expected := operation.if_defined(inputs)):
        return False
    partners = [i for i, y in enumerate(inputs) if i != index and len(items) in y.shape]
    for some in itertools.islice(_subsets(partners), _MOST_ORDERS):
        flipped = [
            _flipped(y, len(items)) if i in (index, *some) else y for i, y in enumerate(inputs)
        ]
        outputs = operation.if_defined(flipped)
        if (
            (some or len(items) > 2)
            and outputs
            and all(
                agree([y], [now]) or agree([y], [_flipped(now, len(items))])
                for y, now in zip(expected, outputs)
            )
        ):
            return True
    return False


def _subsets(items: Sequence[int]) -> Iterator[Sequence[int]]:
    for count in range(len(items), -1, -1):
        yield from itertools.combinations(items, count)


def _flipped(x: Array, length: int) -> Array:
    return x.take(np.arange(length)[::-1], x.shape.index(length)) if length in x.shape else x
