"""A set of inputs, with the steps that made it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from lanekit.judge.automatic.allowance import Style
from lanekit.judge.automatic.moves.move import FLOATS, Argument, Move, Step
from lanekit.judge.automatic.operation import Inputs
from lanekit.judge.automatic.roles import Role
from lanekit.judge.automatic.trial import Trial
from lanekit.judge.blocks import in_blocks
from lanekit.kinds.checks import Case
from lanekit.model.dtypes import round_to
from lanekit.model.holding import Holding
from lanekit.model.lazy import Array, np
from lanekit.model.resident import as_array


@dataclass(frozen=True)
class Probe(Case):
    style: Style = Style.RANDOM
    steps: Sequence[Step] = ()  # from `origin` to `inputs`
    origin: Inputs = ()  # the example, or what the user's own generators drew
    is_made_up: bool = True  # such a probe may be dropped; the user's own inputs never are
    is_control: bool = False  # a kernel that fails a control is excused from it and the next probe
    is_part: bool = False  # of the given inputs, which are judged in slices
    named_after: Move | None = None
    # This caches the probe's one Trial. A copy made by `replace` starts empty.
    trial: list[Trial] = field(default_factory=list, init=False, repr=False)


def after(steps: Iterable[Step], inputs: Inputs) -> Inputs:
    """The inputs after these steps. The same steps always give the same values."""
    moved: dict[int, Array] = {}
    arguments = {}
    with np.errstate(all="ignore"):
        for step in (step for step in steps if step.move.change):
            assert step.move.change
            index = step.argument.index
            x = moved[index] if index in moved else np.atleast_1d(inputs[index]).copy()
            y = step.move.change(x, step.argument, np.random.default_rng(step.seed))
            moved[index], arguments[index] = as_array(y), step.argument
        return tuple(
            _storable(moved[i], arguments[i]) if i in moved else x for i, x in enumerate(inputs)
        )


def holdings_of(steps: Iterable[Step]) -> dict[int, Holding]:
    return {step.argument.index: step.move.holding for step in steps if step.move.holding}


def _storable(x: Array, argument: Argument) -> Array:
    """Masked places are put back, and the values are those that the input can hold."""
    findings, dtype, x = argument.findings, argument.dtype, x.reshape(argument.given.shape)
    if dtype.roundoff and argument.role is not Role.MASK:
        if (masked := findings.extent(argument.index)[1]) is not None:
            x = np.where(masked, argument.given, x)
        elif not findings.has_extremes and argument.grows and argument.role in FLOATS:
            x = in_blocks(x, findings.tier, least=1)
        if dtype.has_short_range:
            x = np.where(np.isfinite(x), np.clip(x, -dtype.largest, dtype.largest), x)
    if dtype.name == "e8m0":
        x = np.abs(x)
    x = round_to(x, dtype.name)
    return findings.operation.as_held(argument.index, as_array(x, order="C"))
