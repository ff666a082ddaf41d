"""The experiments which show that an operation may be judged a slice at a time."""

from collections.abc import Sequence
from dataclasses import replace

from lanekit.judge.automatic.agreement import agree
from lanekit.judge.automatic.noise import with_noise
from lanekit.judge.automatic.operation import Inputs, Operation
from lanekit.judge.automatic.roles import Role, is_sorted, sentinel_in
from lanekit.judge.automatic.slices import Cut, Slices
from lanekit.kinds.rounding import largest_of
from lanekit.model.dtypes import round_to
from lanekit.model.errors import BadReference
from lanekit.model.lazy import Array, np
from lanekit.model.resident import as_array, on_host

_NOISY = (Role.FREE, Role.WEIGHT, Role.SCALAR, Role.UPSTREAM)
_OUTLIER = 2.0**20  # enough to set off any limit on a whole tensor's norm or range
# Libraries choose their algorithms by size, so two runs may round differently.
_ROUNDINGS, _OF_LARGEST = 8, 1e-4
_CHANCE_ZEROS = 16


def find_slices(whole: Operation, cuts: Sequence[Cut]) -> Slices | None:
    """Large inputs of `whole` may be `Sliced`. The reference runs on all of them only natively."""
    with np.errstate(all="ignore"):
        for cut in cuts:
            if _may_be_repeated(whole, cut):
                given = (x if i in cut.inputs else x[...] for i, x in enumerate(whole.timed))
                slices = Slices(cut, whole.spec, tuple(given), _sampled_rows(whole, cut))
                if not _has_a_pattern(whole, slices) and _is_independent(whole, slices):
                    return slices
    return None


def _may_be_repeated(whole: Operation, cut: Cut) -> bool:
    """False if a kernel may rely on the order of the rows, or if a probe could single some out."""
    for index, (x, role) in enumerate(zip(whole.timed, whole.roles)):
        if index not in cut.inputs:
            # A count of valid rows does nothing as long as it covers them all.
            is_switch = role is Role.MASK and x.size == 1
            if role is Role.INTEGERS or is_switch:
                return False
        elif role in (Role.FIXED, Role.ORDERED, Role.WEIGHT):
            return False
        elif role is Role.INTEGERS:
            values = on_host(x[...])
            firsts = values.reshape(cut.count, -1)[:, 0]
            if is_sorted(firsts) or len(np.unique(firsts)) == cut.count:
                return False
    return True


def _sampled_rows(whole: Operation, cut: Cut) -> Array:
    """Evenly spaced ones, and those with the extremes of integers, which set the probes' range."""
    rows = np.linspace(0, cut.count - 1, cut.rows).astype(np.int64)
    extremes = []
    for index in (i for i in cut.inputs if whole.roles[i] in (Role.INTEGERS, Role.MASK)):
        x = whole.timed[index][...].reshape(cut.count, -1)
        extremes += [int(on_host(x.min(1)).argmin()), int(on_host(x.max(1)).argmax())]
    extremes = list(dict.fromkeys(extremes))[: cut.rows]
    rows[np.linspace(0, cut.rows - 1, len(extremes)).astype(np.int64)] = extremes
    return rows


def _has_a_pattern(whole: Operation, slices: Slices) -> bool:
    """Whether zeros or masks lie as in a triangle or a band, which probes must leave in place."""
    rows, count = slices.sampled, slices.cut.count
    places: list[Array] = [rows, abs(rows - 1), (rows + count // 2) % count]
    for index in (i for i in slices.cut.inputs if whole.roles[i] in (*_NOISY, Role.SHARES)):
        x = whole.timed[index]
        here, near, far = (_blanks(x[at]) for at in places)
        near_changes, far_changes = (int(np.count_nonzero(here != y)) for y in (near, far))
        if far_changes > 2 * near_changes + _CHANCE_ZEROS:
            return True
    return False


def _blanks(x: Array) -> Array:
    return as_array((x == 0) | (np.abs(x) >= sentinel_in(x)))


def _is_independent(whole: Operation, slices: Slices) -> bool:
    operation = slices.narrowed(whole)
    for is_signed in (True, False):
        inputs = _with_noise(operation, is_signed)
        expected = operation.if_defined(inputs)
        if expected and (not is_signed or not any(np.isnan(y).any() for y in expected)):
            return _ignores_another_row(
                operation, slices, inputs, expected
            ) and _holds_at_full_size(whole, operation, slices, inputs, expected)
    return False


def _with_noise(operation: Operation, is_signed: bool) -> Inputs:
    """Zeros or ones could hide how a row depends on its place."""
    rng = np.random.default_rng(0)
    return tuple(
        round_to(with_noise(rng, x, is_signed and role is Role.FREE, 1 / 1.5), tensor.dtype)
        if role in _NOISY
        else x
        for x, role, tensor in zip(operation.timed, operation.roles, operation.spec.inputs)
    )


def _ignores_another_row(
    operation: Operation, slices: Slices, inputs: Inputs, expected: Sequence[Array]
) -> bool:
    """One more row in front moves all the others, and its values would show in any total."""
    cut = slices.cut
    longer = replace(operation, spec=cut.spec_of(slices.spec, cut.rows + 1))
    more = [np.concatenate([x[-1:], x]) if i in cut.inputs else x for i, x in enumerate(inputs)]

    def enlarge(index: int, x: Array) -> None:
        if index in cut.inputs and operation.roles[index] in _NOISY:
            x[:1] *= _OUTLIER

    runs = [longer.if_defined(more), longer.if_defined(more, enlarge)]
    return bool(runs[0]) and all(agree(expected, [y[1:] for y in run]) for run in runs if run)


def _holds_at_full_size(
    whole: Operation,
    operation: Operation,
    slices: Slices,
    inputs: Inputs,
    expected: Sequence[Array],
) -> bool:
    """A reference may treat only the rows past some number differently."""
    shifts = slices.shifts([0])
    try:
        native, outputs = operation.native(inputs), whole.native(slices.repeated(inputs, shifts))
    except BadReference:
        return False
    limits = [
        max(_ROUNDINGS * _gap(y, exact), _OF_LARGEST * _gap(y, np.zeros_like(y)))
        for y, exact in zip(native, expected)
    ]
    return all(
        _gap(y, other) <= limit
        for _, parts in slices.unrolled(outputs, shifts)
        for y, other, limit in zip(native, parts, limits)
    )


def _gap(a: Array, b: Array) -> float:
    """The largest difference, where anything that is not finite counts as zero."""
    a, b = (np.nan_to_num(as_array(x, np.float64), posinf=0, neginf=0) for x in (a, b))
    return largest_of(a - b)
