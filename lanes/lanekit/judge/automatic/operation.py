"""What the automatic oracle is given: a reference, its inputs, and what may be done to them."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

from lanekit.judge.automatic.agreement import agree
from lanekit.judge.automatic.reference import Change, Reference
from lanekit.judge.automatic.roles import Role
from lanekit.kinds.checks import Case
from lanekit.model.dtypes import DTYPES, is_coded_float
from lanekit.model.errors import BadReference, OutOfMemory, ValuesTooLarge
from lanekit.model.fatal import asks_beyond_any_machine
from lanekit.model.holding import Holding
from lanekit.model.lazy import Array, np
from lanekit.model.nudge import Nudge
from lanekit.model.resident import on_host
from lanekit.model.specs import WorkloadSpec
from lanekit.model.tiers import TIERS

Inputs = tuple[Array, ...]
# A group is inputs that change together. It maps each one's position to the role that it keeps.
Group = Mapping[int, Role]


@dataclass(frozen=True, kw_only=True, eq=False)
class Operation:
    spec: WorkloadSpec
    reference: Reference
    timed: Inputs
    roles: Sequence[Role]
    to_change: Sequence[Group] = ()  # each must vary in some probe if the result depends on it
    # Maps an input's position and values to the nearest values that it can hold, as if broadcast.
    as_held: Callable[[int, Array], Array] = lambda _, values: values
    can_hold: Callable[[int, Holding], bool] = lambda *_: False
    # The user's generators, by position and in the order to call them. Each gets all the inputs.
    draws: Mapping[int, Callable[[np.random.Generator, Inputs], Array]] = field(
        default_factory=dict
    )
    only_drawn: Collection[int] = ()  # no move may change these
    labels: Mapping[int, str] = field(default_factory=dict)  # the user's own names for inputs
    user_probes: Callable[[np.random.Generator], Iterable[Case]] = lambda _: ()
    gradients: Collection[str] = ()  # the outputs that come from a backward pass
    upstream: Mapping[str, int] = field(default_factory=dict)  # output name to gradient position
    # Names of tensors that keep their own precision, though others are narrower.
    carried: Collection[str] = ()
    may_assert: bool = False  # on a GPU, in an operator that the kernel is likely to use too
    rtol: float = 0.0
    atol: float = 0.0

    @property
    def free(self) -> list[int]:
        return [index for index, role in enumerate(self.roles) if role is Role.FREE]

    @property
    def largest_free(self) -> int | None:
        return max(self.free, key=lambda index: self.timed[index].size, default=None)

    def exact(self, inputs: Sequence[Array], again: bool = False) -> list[Array]:
        return self.reference.exact(inputs, self.spec.outputs, again=again)

    def native(self, inputs: Sequence[Array]) -> list[Array]:
        run = partial(self.reference.native, outputs=self.spec.outputs)
        return self._unless_too_large(partial(run, inputs), run, inputs)

    def _unless_too_large(
        self,
        run: Callable[[], list[Array]],
        control: Callable[[Inputs], object],
        inputs: Sequence[Array],
    ) -> list[Array]:
        """Values whose size makes the reference ask for what no machine has are out of its domain.

        `control` must then run on the same values at the given sizes. Other shortages end a check.
        """
        try:
            return run()
        except OutOfMemory as error:
            has_shapes = [x.shape for x in inputs] == [x.shape for x in self.timed]
            if not (has_shapes and asks_beyond_any_machine(error)):
                raise
            try:
                control(tuple(map(_at_the_given_sizes, inputs, self.timed)))
            except BadReference:
                raise error from error.__cause__
        # Outside the handler, or this would count as a shortage too.
        raise ValuesTooLarge("on these values, the reference asks for memory that no machine has")

    @cached_property
    def runs_natively(self) -> bool:
        """False for a reference that is written for float64 alone."""
        return self._takes_natively(self.timed)

    def would_assert(self, inputs: Sequence[Array]) -> bool:
        """Rounding or overflow may take an operator out of its domain, though float64 does not."""
        return self.may_assert and self.runs_natively and not self._takes_natively(inputs)

    def _takes_natively(self, inputs: Sequence[Array]) -> bool:
        try:
            return bool(self.native(inputs))
        except BadReference:
            return False

    def if_defined(
        self, inputs: Sequence[Array], change: Change | None = None, nudge: Nudge | None = None
    ) -> list[Array]:
        """The outputs in float64, or none at all if the reference raises on these inputs."""
        try:
            return self.unless_refused(inputs, change, nudge)
        except ValuesTooLarge:
            return []

    def unless_refused(
        self, inputs: Sequence[Array], change: Change | None = None, nudge: Nudge | None = None
    ) -> list[Array]:
        """The same, but it raises ValuesTooLarge."""
        reference = self._with_wide_codes if change else self.reference
        run = partial(reference.exact, outputs=self.spec.outputs)
        try:
            return self._unless_too_large(
                partial(run, inputs, change=change, nudge=nudge), run, inputs
            )
        except ValuesTooLarge:
            raise
        except BadReference:
            return []

    @cached_property
    def _with_wide_codes(self) -> Reference:
        """A change of less than a step needs float64, which suits most references as well."""
        coded = [i for i, tensor in enumerate(self.spec.inputs) if is_coded_float(tensor.dtype)]
        expected = self.if_defined(self.timed) if coded else []

        def takes(widened: list[int]) -> bool:
            with contextlib.suppress(BadReference):
                reference = replace(self.reference, widened=widened)
                return agree(expected, reference.exact(self.timed, self.spec.outputs))
            return False

        if coded and not takes(coded):
            coded = [index for index in coded if takes([index])]
        return replace(self.reference, widened=coded)

    def if_scaled(self, which: Collection[int], factor: float) -> list[Array]:
        """The same, on the timed inputs with some of them scaled."""

        def scale(index: int, x: Array) -> None:
            if index in which:
                x *= factor

        return self.if_defined(self.timed, scale)

    def label_of(self, index: int) -> str:
        return self.labels.get(index, self.spec.inputs[index].name)

    def name_of(self, indices: Iterable[int]) -> str:
        first, *others = (self.spec.inputs[index].name for index in dict.fromkeys(indices))
        return f"{first} and {len(others)} more" if others[1:] else " and ".join([first, *others])


def _at_the_given_sizes(values: Array, given: Array) -> Array:
    """Those that are larger or smaller than any given value keep only their sign."""
    x, given = on_host(values[...]), on_host(given[...])
    if x.dtype.kind not in "fiu":
        return x
    sizes = np.abs(given[np.isfinite(given)])
    is_usual = (np.abs(x) >= sizes.min()) & (np.abs(x) <= sizes.max()) if sizes.size else False
    return np.where(is_usual, x, np.where((x < 0) == (given < 0), given, -given))


def carried_in(spec: WorkloadSpec) -> set[str]:
    """Wide inputs and outputs of one shape, such as float32 weights beside a bfloat16 gradient."""
    wider = TIERS[: TIERS.index(spec.dtype)] if DTYPES[spec.dtype].is_narrow else ()
    return {
        tensor.name
        for x in spec.inputs
        for y in spec.outputs
        if x.dtype in wider and (x.dtype, x.shape) == (y.dtype, y.shape) and x.count > 1
        for tensor in (x, y)
    }
