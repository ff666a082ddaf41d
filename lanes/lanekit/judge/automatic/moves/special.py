"""Moves to values that are not ordinary numbers, to logits and to other ways of holding them."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import TYPE_CHECKING, cast

from lanekit.judge.automatic.logits import maskable
from lanekit.judge.automatic.moves.move import Argument, Change, Experiment, Move, in_place
from lanekit.judge.automatic.noise import size_of
from lanekit.judge.automatic.roles import Role
from lanekit.model.holding import Holding
from lanekit.model.lazy import Array, np

if TYPE_CHECKING:
    from numpy.random import Generator

_FREE = (Role.FREE,)
_ARGUMENTS = (Role.FREE, Role.SHARES, Role.ORDERED)


def _holding(*values: float) -> Change:
    @in_place
    def change(x: Array, argument: Argument, rng: Generator) -> None:
        """In the first column, which a causal mask never hides, and in a row of its own."""
        column = x.reshape(-1, x.shape[-1])[:, 0] if x.ndim > 1 else x
        first = len(values) * argument.index + (x.ndim == 1)
        for offset, value in enumerate(values):
            column[(first + offset) % len(column)] = value

    return change


def _subnormal(x: Array, argument: Argument, rng: Generator) -> Array:
    sizes = np.clip(np.abs(x) / (2 * argument.size), 0.25, 0.9)
    return cast(Array, np.sign(x) * sizes * argument.dtype.smallest_normal)


NAN = Move("a NaN in {}", _holding(math.nan), _FREE)
INFINITIES = Move("infinities in {}", _holding(math.inf, -math.inf), _FREE)
NAN_AND_INFINITIES = Move(
    "NaN and infinities in {}", _holding(math.nan, math.inf, -math.inf), _FREE
)
SUBNORMAL = Move(
    "subnormal values in {}", _subnormal, suits=lambda x: x.is_first and not x.dtype.codes
)
ALL_SUBNORMAL = replace(SUBNORMAL, suits=lambda x: x.is_like_first and not x.dtype.codes)


def _is_in_softmax(argument: Argument) -> bool:
    logits = argument.findings.logits
    return bool(
        logits and argument.index in (logits.index, logits.queries) and argument.findings.depth
    )


def _logits(words: str, sign: int) -> Move:
    def change(x: Array, argument: Argument, rng: Generator) -> Array:
        logits, depth = argument.findings.logits, argument.findings.depth
        assert logits and depth
        return (logits.high if sign > 0 else logits.low)(depth)[argument.index]

    return Move(words, change, _FREE, suits=_is_in_softmax)


def _aim_masks(x: Array, argument: Argument, experiment: Experiment) -> Move | None:
    logits = argument.findings.logits and maskable(argument.findings.logits)
    if not (logits and logits.index == argument.index and (inputs := logits.masked())):
        return None
    return Move("-inf masks in {}", lambda *_: inputs[argument.index])


def _aim_at_a_few(x: Array, argument: Argument, experiment: Experiment) -> Move | None:
    if not (inputs := argument.findings.focused):
        return None
    return Move("a few logits from {} that count", lambda *_: inputs[argument.index])


FEW_LOGITS = Move("", None, _FREE, suits=_is_in_softmax, aim=_aim_at_a_few)
HIGH_LOGITS = _logits("very high logits from {}", 1)
LOW_LOGITS = _logits("very low logits from {}", -1)
MASKED_LOGITS = Move("", None, _FREE, aim=_aim_masks)


def _aim_at_output(x: Array, argument: Argument, experiment: Experiment) -> Move | None:
    """Random gradients average to zero, which hides terms that use their mean, as in a norm."""
    operation = argument.findings.operation
    for tensor, y in zip(operation.spec.outputs, experiment(x)):
        if operation.upstream.get(tensor.name) == argument.index:
            leaning = np.clip(np.nan_to_num(y / (size_of(y) or 1.0)), -4, 4) + 0.5
            return Move("values in {} that follow the output", lambda x, *_: x / 2 + leaning)  # noqa: B023
    return None


def _first_twin(argument: Argument) -> int | None:
    """The first of several inputs that could be one array, if this is among them."""
    operation, inputs = argument.findings.operation, argument.findings.operation.spec.inputs
    free = [i for i in operation.free if inputs[i].name not in operation.reference.inplace]
    forms = [(inputs[i].shape, inputs[i].dtype) for i in free]
    shared = next((form for form in forms if forms.count(form) > 1), None)
    twins = [index for index, form in zip(free, forms) if form == shared]
    return twins[0] if argument.index in twins else None


_UPSTREAM = (Role.UPSTREAM,)
FOLLOWING = Move("", None, _UPSTREAM, suits=lambda x: x.given.size > 1, aim=_aim_at_output)
TRANSPOSED_UPSTREAM = Move("{} transposed in memory", None, _UPSTREAM, holding=Holding.TRANSPOSED)
NEW_UPSTREAM = Move("{} with no other owner", None, _UPSTREAM, holding=Holding.NEW)
BROADCAST_UPSTREAM = Move(
    "{} broadcast from one element, as a sum's is",
    lambda x, *_: np.full_like(x, 0.75),
    _UPSTREAM,
    holding=Holding.BROADCAST,
)
NEW_OBJECT = Move(
    "{} in a new object",
    None,
    [*_ARGUMENTS, Role.SCALAR, Role.MASK, Role.INTEGERS, Role.CODES],
    holding=Holding.NEW,
)
# Integers that are read with the wrong strides could lead a kernel outside its buffers.
TRANSPOSED = Move("other strides in {}", None, _ARGUMENTS, holding=Holding.TRANSPOSED)
ALIASED = Move(
    "one array as {}",
    lambda x, argument, _: argument.findings.operation.timed[_first_twin(argument) or 0],
    _FREE,
    suits=lambda argument: _first_twin(argument) is not None,
    holding=Holding.ALIASED,
)
