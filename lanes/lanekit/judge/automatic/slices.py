"""A large operation whose rows are independent, and the one slice of it that the oracle probes."""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import cast

from lanekit.judge.automatic.operation import Inputs, Operation
from lanekit.model.dtypes import decode, encode, is_float, is_index
from lanekit.model.lazy import Array, np
from lanekit.model.resident import on_host
from lanekit.model.sliced import Sliced
from lanekit.model.specs import TensorSpec, WorkloadSpec

SLICE_ELEMENTS = 1 << 21  # at least, of all inputs and outputs together
_MOST_WHOLE = 8  # operands that would fill no more slices than this are judged whole
_FEWEST_SLICES, _MOST_SLICES = 4, 256
_VARIED_ROWS = 16  # probes give rows different sizes and indices, so a slice should have so many
_MOST_CANDIDATES = 8  # each costs a few runs of the reference on a slice


@dataclass(frozen=True)
class Cut:
    """Some inputs and all outputs, cut along their leading axis. The other inputs are shared."""

    inputs: Collection[int]
    count: int  # of rows
    rows: int  # in one slice

    @property
    def slices(self) -> int:
        return math.ceil(self.count / self.rows)

    def is_cut(self, spec: WorkloadSpec, tensor: TensorSpec) -> bool:
        return tensor.role == "output" or any(spec.inputs[i] is tensor for i in self.inputs)

    def spec_of(self, spec: WorkloadSpec, rows: int) -> WorkloadSpec:
        tensors = (
            replace(x, shape=(rows, *x.shape[1:])) if self.is_cut(spec, x) else x
            for x in spec.tensors
        )
        return replace(spec, tensors=tuple(tensors))


def is_large(tensor: TensorSpec) -> bool:
    return tensor.count > _FEWEST_SLICES * SLICE_ELEMENTS


def rows_in_a_slice(tensor: TensorSpec) -> int:
    return math.ceil(SLICE_ELEMENTS * tensor.shape[0] / tensor.count)


def possible_cuts(spec: WorkloadSpec) -> Iterator[Cut]:
    """Those that the shapes allow, with the most elements first."""
    count, *others = {tensor.shape[0] if tensor.shape else 0 for tensor in spec.outputs} or {0}
    total = sum(tensor.count for tensor in spec.tensors)
    if (
        others
        or total <= _MOST_WHOLE * SLICE_ELEMENTS
        or not all(tensor.count for tensor in spec.tensors)
    ):
        return
    fitting = [index for index, x in enumerate(spec.inputs) if x.shape[:1] == (count,)]
    subsets = (itertools.combinations(fitting, n) for n in range(len(fitting), 0, -1))
    lengths = {length for tensor in spec.tensors for length in tensor.shape}
    for inputs in itertools.islice(itertools.chain(*subsets), _MOST_CANDIDATES):
        shared = sum(x.count for index, x in enumerate(spec.inputs) if index not in inputs)
        # Each slice widens the shared inputs again, which must not be most of its cost.
        elements = max(SLICE_ELEMENTS, total // _MOST_SLICES, shared // 4)
        has_indices = any(is_index(spec.inputs[index].dtype) for index in inputs)
        least = _VARIED_ROWS if has_indices else max(2, min(_VARIED_ROWS, count // 32))
        rows = max(least, math.ceil(count * elements / (total - shared)))
        # The oracle tells axes apart by their lengths. Two rows are too few to be mistaken.
        rows = next(n for n in itertools.count(rows) if n == 2 or n not in lengths)
        if _FEWEST_SLICES * rows <= count:
            yield Cut(inputs, count, rows)


@dataclass(frozen=True)
class Rows:
    """Where one slice lies in the whole."""

    start: int
    stop: int
    shift: int  # by which its `length` rows are rolled there
    length: int

    def locate(self, index: list[int]) -> list[int]:
        return [self.start + (index[0] + self.shift) % self.length, *index[1:]]


@dataclass(frozen=True)
class Slices:
    """A probe is made for one slice, and repeated down the leading axis.

    Each repeat has its rows in another order, so a kernel that reads the wrong slice is wrong.
    """

    cut: Cut
    spec: WorkloadSpec  # of the whole
    given: Inputs
    sampled: Array  # the rows of `given` that probes start from

    def narrowed(self, operation: Operation) -> Operation:
        """The same operation on one slice, which is too quick to be worth a file."""
        return replace(
            operation,
            spec=self.cut.spec_of(self.spec, self.cut.rows),
            reference=replace(operation.reference, memo=None),
            timed=self._sample,
        )

    @cached_property
    def _sample(self) -> Inputs:
        """The moves of masks work on the host."""
        pairs = zip(self.spec.inputs, self.given_rows(self.sampled))
        return tuple(x if is_float(tensor.dtype) else on_host(x) for tensor, x in pairs)

    def given_rows(self, rows: Array | slice) -> Inputs:
        return tuple(x[rows] if i in self.cut.inputs else x for i, x in enumerate(self.given))

    def of_given(self) -> Iterator[Rows]:
        """All are of one length, so the last may overlap the one before it."""
        count, rows = self.cut.count, self.cut.rows
        starts = (min(start, count - rows) for start in range(0, count, rows))
        return (Rows(start, start + rows, 0, rows) for start in starts)

    def exact(self, narrowed: Operation) -> list[Array]:
        """The outputs on the given inputs. Each slice is computed when it is read."""

        def part(output: int, span: slice) -> Array:
            start, stop, _ = span.indices(self.cut.count)
            first = min(start, self.cut.count - self.cut.rows)
            y = narrowed.exact(self.given_rows(slice(first, first + self.cut.rows)))[output]
            return y[start - first : stop - first]

        return [
            cast(Array, Sliced(tensor.shape, self.cut.rows, partial(part, output)))
            for output, tensor in enumerate(self.spec.outputs)
        ]

    def shifts(self, seed: Sequence[int]) -> Array:
        """By how many rows each repeat is rolled. The first and the last row stay at the ends."""
        count, rows = self.cut.count, self.cut.rows
        shifts = np.random.default_rng(seed).integers(0, rows, self.cut.slices)
        shifts[[0, -1]] = 0, count % rows
        return shifts

    def joined(self, parts: Sequence[Inputs], shifts: Array) -> Inputs:
        """The full-size inputs whose slices hold these. The shared ones are the first's."""
        cut, whole = self.cut, list(parts[0])
        for index in cut.inputs:
            tensor, distinct = self.spec.inputs[index], {id(x[index]): x[index] for x in parts}
            stored = {key: encode(x, tensor.dtype) for key, x in distinct.items()}
            rows = partial(_rolled, [stored[id(x[index])] for x in parts], shifts, cut.count)
            whole[index] = decode(cast(Array, Sliced(tensor.shape, cut.rows, rows)), tensor.dtype)
        return tuple(whole)

    def unrolled(
        self, outputs: Sequence[Array], shifts: Array
    ) -> Iterator[tuple[Rows, list[Array]]]:
        """Each repeat's outputs in the slice's order. A short one is filled up from the last."""
        count, length = self.cut.count, self.cut.rows
        parts: list[Array] = []
        for start, shift in zip(range(0, count, length), shifts.tolist()):
            stop = min(start + length, count)
            if lacking := start + length - stop:
                parts = [np.concatenate([x[:lacking], y[start:]]) for x, y in zip(parts, outputs)]
            else:
                parts = [np.roll(y[start:stop], -shift, 0) for y in outputs]
            yield Rows(start, stop, shift, length), parts


def _rolled(parts: Sequence[Array], shifts: Array, count: int, span: slice) -> Array:
    """`span` begins where a slice does, and ends within it."""
    start, stop, _ = span.indices(count)
    number, offset = divmod(start, len(parts[0]))
    assert not offset and stop - start <= len(parts[0])
    return np.roll(parts[number], int(shifts[number]), 0)[: stop - start]
