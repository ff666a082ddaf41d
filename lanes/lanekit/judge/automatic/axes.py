"""Which axes an operation indexes, found without ever leaving the example's own indices."""

from collections.abc import Iterator, Sequence

from lanekit.judge.automatic.agreement import agree, differs
from lanekit.judge.automatic.noise import with_noise
from lanekit.judge.automatic.operation import Operation
from lanekit.judge.automatic.roles import Role
from lanekit.model.lazy import Array, np

_MOST_AXES = 8  # each costs a run of the reference or more


def shaken(operation: Operation, seed: int = 0, signed: bool = False) -> list[Array]:
    """The timed inputs with noise, since zeros or ones would hide which item is taken."""
    rng = np.random.default_rng(seed)
    return [
        with_noise(rng, x, signed and role is Role.FREE, 1 / 1.5)
        if role in (Role.FREE, Role.WEIGHT)
        else x
        for x, role in zip(operation.timed, operation.roles)
    ]


def replaced(inputs: Sequence[Array], index: int, x: Array) -> list[Array]:
    return [*inputs[:index], x, *inputs[index + 1 :]]


def largest_index(operation: Operation, index: int) -> int:
    """The largest value that the axes which this input indexes allow.

    It indexes an axis if the reference's use of that axis stops just where the input's values do.
    """
    x, inputs = operation.timed[index], shaken(operation)
    high = int(x.max())
    if high < 2 or not (expected := operation.if_defined(inputs)):
        return high
    ends = [*_read_up_to(operation, inputs, expected, high)]
    # A scatter writes up to there, which other values of it show.
    other = np.roll(x, 1) if np.count_nonzero(x == high) == 1 < x.size else np.minimum(x, high - 1)
    for y, now in zip(expected, operation.if_defined(replaced(inputs, index, other))):
        for slices in _by_each_axis(differs(y, now), high):
            if slices[high].any() and not slices[high + 1 :].any():
                ends.append(len(slices) - 1)
    ends = ends or [*_capacities(operation, inputs, expected, index)]
    if not ends and (end := _row_end(operation, index)) > high:
        outputs = operation.if_defined(replaced(inputs, index, np.full_like(x, end)))
        ends = [end] if outputs and not agree(expected, outputs) else []
    return min([*ends, int(np.iinfo(x.dtype).max)]) if ends else high


def _capacities(
    operation: Operation, inputs: Sequence[Array], expected: Sequence[Array], index: int
) -> Iterator[int]:
    """For lengths beside a page table, what its rows hold, if a page size explains what is read."""
    x = inputs[index]
    for place, table in enumerate(inputs):
        if table.dtype.kind not in "iu" or table.ndim != 2 or table.shape[:1] != x.shape:
            continue
        pools = (y for y in inputs if y.dtype.kind == "f" and y.ndim > 2 and len(y) > table.max())

        def reads(first: int, place: int = place) -> bool:
            changed = inputs[place].copy()
            high = changed.max()
            changed[:, first:] = np.where(changed[:, first:] == high, 0, high)
            return not agree(expected, operation.if_defined(replaced(inputs, place, changed)))

        for size in sorted({size for y in pools for size in y.shape[1:]}):
            used = -(-int(x.max()) // size)
            if used <= table.shape[1] and not reads(used) and reads(used - 1):
                yield size * table.shape[1]
                break


def _row_end(operation: Operation, index: int) -> int:
    """For a label or a count beside each row of a matrix, the last place in a row. Else 0.

    The reference reads whole rows, so no other axis may be there for it to index.
    """
    x = operation.timed[index]
    lengths = {n for tensor in operation.spec.tensors for n in tensor.shape if n > x.max()}
    is_alone = operation.roles.count(Role.INTEGERS) == 1 and len(lengths - set(x.shape)) == 1
    is_closed = len(np.unique(x)) > x.max() / 2  # it shows most of its range, so that is all
    widths = [y.shape[-1] for y in operation.timed if y.ndim > 1 and y.shape[:-1] == x.shape]
    return int(max(widths, default=1) - 1) if is_alone and x.itemsize > 2 and not is_closed else 0


def is_read_up_to(operation: Operation, inputs: Sequence[Array], end: int) -> bool:
    """Whether the reference reads the start of some axis, and stops at `end`."""
    if end < 1 or not any(_by_each_axis(x, end) for x in inputs):
        return False
    return any(_read_up_to(operation, inputs, operation.if_defined(inputs), end))


def _read_up_to(
    operation: Operation, inputs: Sequence[Array], expected: Sequence[Array], high: int
) -> Iterator[int]:
    floats = (i for i, x in enumerate(inputs) if x.dtype.kind == "f")
    axes = [(i, way) for i in floats for way, _ in enumerate(_by_each_axis(inputs[i], high))]
    for index, way in axes[:_MOST_AXES]:

        def reads(part: slice, index: int = index, way: int = way) -> bool:
            x = inputs[index].copy()
            values = _by_each_axis(x, high)[way][part]
            values[...] = 64 * (values + 0.25)  # enough to become a maximum or a minimum
            return not agree(expected, operation.if_defined(replaced(inputs, index, x)))

        length = len(_by_each_axis(inputs[index], high)[way])
        if reads(slice(high + 1, None)):
            continue
        if reads(slice(high, None)):
            yield length - 1
        elif reads(slice(high - 1, None)):  # they are lengths
            yield length


def _by_each_axis(x: Array, high: int) -> list[Array]:
    """Views with each axis first that goes on after `high`. Pages of slots count as one too."""
    views = [x.swapaxes(0, axis) for axis in range(x.ndim)]
    if x.ndim > 2 and min(x.shape[:2]) > 1:
        views.append(x.reshape(x.shape[0] * x.shape[1], -1))
    return [view for view in views if len(view) > high + 1]
