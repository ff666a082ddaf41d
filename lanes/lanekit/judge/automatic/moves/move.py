"""A move, and what it knows of the argument that takes it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import KW_ONLY, dataclass, replace

from lanekit.judge.automatic.allowance import Style
from lanekit.judge.automatic.axes import replaced
from lanekit.judge.automatic.findings import Findings
from lanekit.judge.automatic.roles import Role
from lanekit.model.dtypes import DTYPES, Dtype
from lanekit.model.holding import Holding
from lanekit.model.lazy import Array, np

FLOATS = (Role.FREE, Role.WEIGHT)


@dataclass(frozen=True)
class Argument:
    findings: Findings
    index: int
    role: Role
    is_signed: bool = False  # the reference takes it with either sign
    grows: bool = True  # False if its values may only shrink, as probabilities do

    @property
    def given(self) -> Array:
        return self.findings.operation.timed[self.index]

    @property
    def dtype(self) -> Dtype:
        return DTYPES[self.findings.operation.spec.inputs[self.index].dtype]

    @property
    def size(self) -> float:
        """About the root mean square of its given values."""
        return self.findings.extent(self.index)[0]

    @property
    def is_first(self) -> bool:
        return self.index in self.findings.operation.free[:1]

    @property
    def is_like_first(self) -> bool:
        operation = self.findings.operation
        return any(self.given.shape == operation.timed[i].shape for i in operation.free[:1])

    @property
    def is_matrix(self) -> bool:
        return self.given.squeeze().ndim > 1

    @property
    def has_short_range(self) -> bool:
        """Whether a product of ordinary values may overflow its dtype, or the declared tier."""
        return (
            self.dtype.has_short_range or DTYPES.get(self.findings.tier, self.dtype).has_short_range
        )


# It gets a copy of the values with at least one axis, which it may change and return.
Change = Callable[[Array, Argument, "np.random.Generator"], Array]


@dataclass(frozen=True)
class Experiment:
    """Runs the reference with other values for one input. Refused ones give no outputs."""

    run: Callable[[Sequence[Array]], list[Array]]
    inputs: Sequence[Array]
    index: int

    def __call__(self, x: Array) -> list[Array]:
        return self.run(replaced(self.inputs, self.index, x))


@dataclass(frozen=True, eq=False)
class Move:
    words: str  # what the input then has, in which {} stands for its name
    change: Change | None = None
    roles: Collection[Role] = FLOATS
    _: KW_ONLY
    suits: Callable[[Argument], object] = lambda _: True
    weaker: Move | None = None  # tried in its place if the reference refuses it
    style: Style | None = None  # in place of its row's
    holding: Holding | None = None
    remedy: str = ""  # for a kernel that fails after it, in place of the usual advice
    # In place of `change`: finds the move to make, if there is one, by running the reference.
    aim: Callable[[Array, Argument, Experiment], Move | None] | None = None

    def fits(self, argument: Argument) -> bool:
        can_hold = argument.findings.operation.can_hold
        if argument.role not in self.roles or (
            self.holding and not can_hold(argument.index, self.holding)
        ):
            return False
        return bool(self.suits(argument))


@dataclass(frozen=True)
class Step:
    """One move of one argument."""

    move: Move
    argument: Argument
    seed: tuple[int, ...]


def in_place(change: Callable[..., object]) -> Callable[..., Array]:
    """For a change that writes to its values."""

    def changed(x: Array, *others: object, **options: object) -> Array:
        change(x, *others, **options)
        return x

    return changed


def in_turn(*moves: Move) -> Move:
    """The first move, with each of the others as the weaker form of the one before it."""
    first, *others = moves
    return replace(first, weaker=in_turn(*others)) if others else first
