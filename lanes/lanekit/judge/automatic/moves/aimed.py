"""Moves that run the reference to find where to go."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from lanekit.judge.automatic.agreement import agree
from lanekit.judge.automatic.allowance import Style
from lanekit.judge.automatic.axes import replaced, shaken
from lanekit.judge.automatic.moves.move import Argument, Change, Experiment, Move
from lanekit.judge.automatic.moves.sizes import of_size
from lanekit.judge.automatic.roles import Role
from lanekit.kinds.rounding import largest_of
from lanekit.model.dtypes import DTYPES
from lanekit.model.lazy import Array, np

_HALVINGS, _ROUTINGS = 7, 4
# Powers of two. Where the result never overflows, cubes and sums of squares still fit float32.
_HUGE, _FAR = 18, 36
_IF_UNREAD = (
    "An unused slot may hold anything, so select around it rather than multiply it by zero. If it "
    "always holds a number, `assert` in the reference that the whole argument is finite."
)
_FAR_OFF = 1e4  # times the usual size


def _fits(x: Array, argument: Argument, experiment: Experiment, power: float) -> bool:
    """Whether the result has room at this size, even for a sum of which it is the mean."""
    findings, dtype = argument.findings, DTYPES[argument.findings.operation.spec.dtype]
    # A wide range can spare much more, for a factor such as a running mean's momentum.
    most = dtype.largest / ((4 if dtype.has_short_range else 1024) * findings.terms)
    outputs = experiment(x * 2.0 ** (power - math.log2(argument.size)))
    return bool(outputs) and all(largest_of(y[np.isfinite(y)] * 1.0) <= most for y in outputs)


def _below_overflow(
    x: Array, argument: Argument, experiment: Experiment, high: float
) -> Move | None:
    """The result does not fit at the size 2^high."""
    low = usual = math.log2(argument.size)
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        low, high = (middle, high) if _fits(x, argument, experiment, middle) else (low, middle)
    words = "values in {} as large as the result allows"
    return replace(of_size(low), words=words, style=Style.LARGE) if low > usual + 1 else None


def _aim_further(x: Array, argument: Argument, experiment: Experiment) -> Move | None:
    findings, top = argument.findings, 0.75 * math.log2(argument.dtype.largest)
    if not argument.has_short_range:
        # Beyond 2^24, a fused multiply-add in a softmax's exponent overflows in the best kernels.
        if findings.other_matrices or findings.logits or not _fits(x, argument, experiment, _HUGE):
            return None
    elif not argument.dtype.has_short_range:
        return None
    if not _fits(x, argument, experiment, top):
        return _below_overflow(x, argument, experiment, top)
    return None if argument.has_short_range else of_size(_FAR)


def _aim_at_unread(x: Array, argument: Argument, experiment: Experiment) -> Move | None:
    """Grow a region from the last or the first element, while the reference ignores it."""
    is_ignored = _ignoring(experiment)
    for end, rest in ((slice(-1, None), slice(1, None)), (slice(1), slice(-1))):
        region, is_first = [end] * x.ndim, end.stop == 1
        if not is_ignored(region, math.nan):
            continue
        for axis in range(x.ndim):
            wider = ([*region[:axis], part, *region[axis + 1 :]] for part in (slice(None), rest))
            region = next((part for part in wider if is_ignored(part, math.nan)), region)
        partial_axes = [axis for axis, part in enumerate(region) if part != slice(None)]
        if partial_axes and all(_is_chosen_from(argument, axis, is_first) for axis in partial_axes):
            continue
        # A comparison or a nansum reads a NaN, and still ignores it.
        is_unread = all(is_ignored(region, sign * _FAR_OFF * argument.size) for sign in (1, -1))
        if is_unread and not _is_masked(argument, experiment, region):
            words = "NaN in elements of {} that the reference never reads"
            return Move(words, _nan_in(region), remedy=_IF_UNREAD)
    return None


def _ignoring(experiment: Experiment) -> Callable[[list[slice], float], bool]:
    """A test of whether a value in a region of the input leaves the result as it is."""
    x = experiment.inputs[experiment.index]
    expected = experiment(x)

    def is_ignored(region: list[slice], value: float) -> bool:
        changed = x.copy()
        changed[tuple(region)] = value
        return bool(expected) and agree(expected, experiment(changed))

    return is_ignored


def _is_masked(argument: Argument, experiment: Experiment, region: list[slice]) -> bool:
    """Whether the reference reads the region and then discards it, so that it must hold numbers.

    A mask may hide it. Or its twin is multiplied by zero there, as the values of masked keys are.
    """
    roles, inputs = argument.findings.operation.roles, experiment.inputs
    if Role.MASK in roles:
        flipped = [
            np.where(x == x.max(), x.min(), x.max()) if role is Role.MASK else x
            for x, role in zip(inputs, roles)
        ]
        if not _ignoring(replace(experiment, inputs=flipped))(region, math.nan):
            return True
    for index in argument.findings.operation.free:
        shape = argument.given.shape
        if index != argument.index and inputs[index].shape[:-1] == shape[:-1] and len(shape) > 1:
            is_ignored = _ignoring(replace(experiment, index=index))
            if not is_ignored(region, math.nan) and is_ignored(region, argument.size):
                return True
    return False


def _is_chosen_from(argument: Argument, axis: int, is_first: bool) -> bool:
    """Whether indices or a router choose along this axis, rather than a length cutting it short.

    What is not chosen, such as an idle expert, still holds numbers. A cache's unused end need not.
    """
    findings, operation = argument.findings, argument.findings.operation
    integers = [index for index, role in enumerate(operation.roles) if role is Role.INTEGERS]
    for seed in range(1 if integers else _ROUTINGS):
        inputs = shaken(operation, seed, signed=not integers)
        for index in integers:
            inputs[index] = findings.structure(index).moved(inputs[index], np.ones_like)
        x = inputs[argument.index].copy()
        x.swapaxes(0, axis)[-1 if is_first and not integers else 0] = math.nan
        outputs = (operation.if_defined(y) for y in (inputs, replaced(inputs, argument.index, x)))
        if agree(*outputs):
            return True
    return False


def _nan_in(region: list[slice]) -> Change:
    def change(x: Array, *_: object) -> Array:
        x[tuple(region)] = math.nan
        return x

    return change


HUGE = replace(
    of_size(_HUGE),
    suits=lambda argument: argument.grows and not argument.has_short_range,
    weaker=Move("", aim=partial(_below_overflow, high=_HUGE)),
)
FURTHER = Move("", None, [Role.FREE], suits=lambda argument: argument.grows, aim=_aim_further)
UNREAD = Move("", None, [Role.FREE], aim=_aim_at_unread)
