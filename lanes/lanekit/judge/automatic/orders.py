"""Whether the order of the items that indices place matters, as it does where writes collide."""

import itertools
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from lanekit.judge.automatic.agreement import agree
from lanekit.judge.automatic.axes import shaken
from lanekit.judge.automatic.operation import Operation
from lanekit.judge.automatic.roles import Role
from lanekit.model.lazy import Array, np

_MOST_ORDERS = 12  # each costs a run of the reference


@dataclass(frozen=True)
class Reversal:
    """Reversing an axis of these inputs leaves these outputs as they are, and reverses the rest."""

    length: int
    inputs: Collection[int]
    kept: Collection[int]

    def holds(
        self, operation: Operation, inputs: Sequence[Array], outputs: Sequence[Array]
    ) -> bool:
        now = operation.if_defined(_flipped_among(inputs, self.inputs, self.length))
        return bool(now) and all(agree([outputs[i]], [now[i]]) for i in self.kept)


def may_repeat(operation: Operation, index: int) -> bool:
    """Whether, with a repeat, the reference gives the same result for its items in reverse."""
    inputs = shaken(operation)
    x = inputs[index] = inputs[index].copy()
    axis = next(axis for axis, length in enumerate(x.shape) if length > 1)
    items = np.moveaxis(x, axis, 0)
    items[1] = items[0]
    reversals = _reversals(operation, inputs, index, len(items))
    return any(len(found.inputs) > 1 or len(items) > 2 for found in reversals)


def free_orders(operation: Operation) -> list[Reversal]:
    """The axes along which the example's values are placed without regard to their order."""
    inputs = shaken(operation)
    found: dict[int, Reversal | None] = {}
    for index in (i for i, role in enumerate(operation.roles) if role is Role.INTEGERS):
        for length in set(inputs[index].shape) - set(found):
            has_values = any(x.dtype.kind == "f" and length in x.shape for x in inputs)
            if has_values and not np.array_equal(inputs[index], _flipped(inputs[index], length)):
                found[length] = next(_reversals(operation, inputs, index, length), None)
    return [
        reversal
        for reversal in found.values()
        if reversal and reversal.kept and any(inputs[i].dtype.kind == "f" for i in reversal.inputs)
    ]


def _reversals(
    operation: Operation, inputs: Sequence[Array], index: int, length: int
) -> Iterator[Reversal]:
    """Those of input `index` that hold on these inputs, with the most other inputs first."""
    expected = operation.if_defined(inputs)
    partners = [i for i, y in enumerate(inputs) if i != index and length in y.shape]
    for some in itertools.islice(_subsets(partners), _MOST_ORDERS if expected else 0):
        outputs = operation.if_defined(_flipped_among(inputs, (index, *some), length))
        pairs = list(enumerate(zip(expected, outputs)))
        kept = [i for i, (y, now) in pairs if agree([y], [now])]
        if pairs and all(i in kept or agree([y], [_flipped(now, length)]) for i, (y, now) in pairs):
            yield Reversal(length, (index, *some), kept)


def _flipped_among(inputs: Sequence[Array], which: Collection[int], length: int) -> list[Array]:
    return [_flipped(x, length) if index in which else x for index, x in enumerate(inputs)]


def _subsets(items: Sequence[int]) -> Iterator[Sequence[int]]:
    for count in range(len(items), -1, -1):
        yield from itertools.combinations(items, count)


def _flipped(x: Array, length: int) -> Array:
    return x.take(np.arange(length)[::-1], x.shape.index(length)) if length in x.shape else x
