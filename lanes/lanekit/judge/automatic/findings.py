"""What experiments on the reference show of an operation. Each is made when it is first needed."""

from collections.abc import Sequence
from functools import cached_property

from lanekit.judge.automatic.allowance import sparse_terms
from lanekit.judge.automatic.indices import Structure, structure_of
from lanekit.judge.automatic.logits import Depth, Logits, find_logits
from lanekit.judge.automatic.noise import size_of
from lanekit.judge.automatic.operation import Inputs, Operation
from lanekit.judge.automatic.orders import Reversal, free_orders
from lanekit.judge.automatic.quantised.formats import (
    Format,
    find_formats,
    quantises_inside,
    table_of,
)
from lanekit.judge.automatic.quantised.scales import find_scalings, possible_scales
from lanekit.judge.automatic.roles import Role, sentinel_in
from lanekit.judge.automatic.shifts import WatchedOutput, saturating
from lanekit.judge.automatic.sums import SHORT, find_sums
from lanekit.model.codes import Codes
from lanekit.model.dtypes import DTYPES
from lanekit.model.lazy import Array, np
from lanekit.model.tiers import BLOCK_TIERS

_FEWEST_IN_A_REDUCTION = 16  # input elements for each output element
_SMALL = 1 << 18  # elements; up to here, further probes cost little


class Findings:
    """`expected` are the outputs on the timed inputs."""

    def __init__(self, operation: Operation, tier: str, expected: Sequence[Array]) -> None:
        self.operation, self.tier = operation, tier
        self.sums = find_sums(operation, expected)
        self.formats = find_formats(operation, expected)  # of the outputs that are quantised
        self.scalings = find_scalings(operation, self.formats, expected)
        for index in (index for x in self.scalings for index in (x.scales, x.zeros)):
            if index in self.formats and self.formats[index].are_bits:
                self.formats[index] = Format()  # one for each block, however they may look
        self.scale_outputs = possible_scales(operation, self.formats, expected)
        self.saturating = saturating(operation, expected, self.formats)
        self.has_steps = bool(self.formats) or quantises_inside(operation, expected)
        self.watched = WatchedOutput.of(operation, expected)
        self.terms = max(sums.terms for sums in self.sums)
        self.is_small = sum(tensor.count for tensor in operation.spec.tensors) <= _SMALL
        self.has_extremes = tier not in BLOCK_TIERS  # there, one would wipe out its neighbours
        # The example gives no finite result, so only other values can verify anything.
        has_values = any(y.size for y in expected) and all(x.size for x in operation.timed)
        self.is_lost = has_values and not any(np.isfinite(y).any() for y in expected)
        self._structures: dict[int, Structure] = {}
        self._tables: dict[int, Codes | None] = {}
        self._extents: dict[int, tuple[float, Array | None]] = {}

    @property
    def has_long_sums(self) -> bool:
        is_reduction = any(sums.per_element >= _FEWEST_IN_A_REDUCTION for sums in self.sums)
        return is_reduction or self.terms > SHORT

    @property
    def may_nudge(self) -> bool:
        """Not if its codes are judged on their real values."""
        return self.has_steps and all(scaling.source is None for scaling in self.scalings)

    @cached_property
    def sparsity(self) -> tuple[float, int] | None:
        """The share of the largest input, and the count of terms, that make its sums short."""
        if not (long := [sums for sums in self.sums if sums.scales and sums.terms > SHORT]):
            return None
        return min(sparse_terms(sums) / sums.terms for sums in long), min(map(sparse_terms, long))

    @cached_property
    def is_linear(self) -> bool:
        """Whether the operation is linear in its largest input, as a sum of products is."""
        which = self.operation.largest_free
        with np.errstate(all="ignore"):
            return bool(self.watched and which is not None and self.watched.is_linear_in(which))

    @cached_property
    def logits(self) -> Logits | None:
        return find_logits(self.watched) if self.watched else None

    @cached_property
    def depth(self) -> Depth | None:
        return self.logits.depth() if self.logits else None

    @cached_property
    def focused(self) -> Inputs | None:
        return self.logits.focused() if self.logits else None

    @cached_property
    def _free_orders(self) -> list[Reversal]:
        return free_orders(self.operation)

    def collides(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> bool:
        """Whether other indices make an order matter that is free in the example."""
        operation = self.operation
        are_moved = (
            role is Role.INTEGERS and x is not given
            for x, given, role in zip(inputs, operation.timed, operation.roles)
        )
        return any(are_moved) and not all(
            order.holds(operation, inputs, outputs) for order in self._free_orders
        )

    @cached_property
    def other_matrices(self) -> list[Array]:
        """The inputs that may multiply the first free input, and so spread one value over many."""
        operation = self.operation
        return [
            x
            for index, (x, role) in enumerate(zip(operation.timed, operation.roles))
            if index not in operation.free[:1] and role not in (Role.MASK, Role.UPSTREAM)
            if (x.dtype.kind == "f" or role is Role.CODES) and x.squeeze().ndim > 1
        ]

    @cached_property
    def unrounded(self) -> frozenset[int]:
        """The inputs that a kernel must not round to the dtype of narrower ones."""
        operation = self.operation
        inputs = operation.spec.inputs
        carried = {index for index, x in enumerate(inputs) if x.name in operation.carried}
        narrow = DTYPES[operation.spec.dtype]
        wide = {i for i, x in enumerate(inputs) if 0 < DTYPES[x.dtype].roundoff < narrow.roundoff}
        wide -= {index for index, role in enumerate(operation.roles) if role is Role.MASK}
        # Rounding an angle's factors costs far more than one rounding of the result.
        is_magnified = narrow.is_narrow and wide and self.watched and self.watched.magnifies(wide)
        return frozenset(carried | wide if is_magnified else carried)

    def table(self, index: int) -> Codes | None:
        """What an input's codes stand for, unless they are plain integers."""
        if index not in self._tables:
            self._tables[index] = table_of(self.operation, index)
        return self._tables[index]

    def structure(self, index: int) -> Structure:
        """Of an input of integers."""
        if index not in self._structures:
            self._structures[index] = structure_of(self.operation, index)
        return self._structures[index]

    def extent(self, index: int) -> tuple[float, Array | None]:
        """A float input's usual size, and where it is infinite or stands for infinity."""
        if index not in self._extents:
            x = self.operation.timed[index]
            sentinel, masked = sentinel_in(x), None
            if not -sentinel < x.min() <= x.max() < sentinel:
                masked = np.abs(x) >= sentinel
            # One that is masked everywhere is no mask, but the start of a running maximum.
            masked = None if masked is None or masked.all() or self.is_lost else masked
            self._extents[index] = size_of(x, sentinel) or 1.0, masked
        return self._extents[index]
