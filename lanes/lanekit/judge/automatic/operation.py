"""What the automatic oracle is given: a reference, its inputs, and what may be done to them."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

from lanekit.judge.automatic.reference import Change, Reference
from lanekit.kinds.checks import Case
from lanekit.model.dtypes import DTYPES
from lanekit.model.errors import BadReference
from lanekit.model.lazy import Array, np
from lanekit.model.specs import WorkloadSpec
from lanekit.model.tiers import TIERS

_PREFIX = 4096  # checking this many leading elements rules out most roles cheaply
_LEAST_SENTINEL = 9000.0  # -1e4 is the mildest stand-in for -inf that is in use


class Role(Enum):
    """What probes may do to an input."""

    FREE = auto()  # any sign and size at which the reference is defined
    WEIGHT = auto()  # keeps its sign, and about its size
    SHARES = auto()  # each row adds up to 1, and must still do so in a probe
    ORDERED = auto()  # sorted or symmetric, so it is only scaled as a whole
    LABELS = auto()  # integers, redrawn from their own values if no input is FREE
    FIXED = auto()
    MASK = auto()  # two-valued; it is redrawn only in a dedicated probe, and never rounded


# A group is inputs that change together. It maps each one's position to the role that it keeps.
Group = Mapping[int, Role]


@dataclass(frozen=True, kw_only=True, eq=False)
class Operation:
    spec: WorkloadSpec
    reference: Reference
    timed: tuple[Array, ...]
    roles: Sequence[Role]
    to_change: Sequence[Group] = ()  # each must vary in some probe if the result depends on it
    # Maps an input's position and values to the nearest values that it can hold, as if broadcast.
    as_held: Callable[[int, Array], Array] = lambda _, values: values
    # The user's generators, by input position. Each probe draws those inputs again.
    draws: Mapping[int, Callable[[np.random.Generator], Array]] = field(default_factory=dict)
    user_probes: Callable[[np.random.Generator], Iterable[Case]] = lambda _: ()
    gradients: Collection[str] = ()  # the outputs that come from a backward pass
    upstream: Mapping[str, int] = field(default_factory=dict)  # output name to gradient position
    # Names of tensors that keep their own precision, though others are narrower.
    carried: Collection[str] = ()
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
        return self.reference.native(inputs, self.spec.outputs)

    def if_defined(self, inputs: Sequence[Array], change: Change | None = None) -> list[Array]:
        """The outputs in float64, or none at all if the reference raises on these inputs."""
        try:
            return self.reference.exact(inputs, self.spec.outputs, change)
        except BadReference:
            return []

    def if_scaled(self, which: Collection[int], factor: float) -> list[Array]:
        """The same, on the timed inputs with some of them scaled."""

        def scale(index: int, x: Array) -> None:
            if index in which:
                x *= factor

        return self.if_defined(self.timed, scale)

    def name_of(self, group: Group) -> str:
        first, *others = (self.spec.inputs[index].name for index in group)
        return f"{first} and {len(others)} more" if others[1:] else " and ".join([first, *others])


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


def roles_of(inputs: Sequence[Array], stated: Mapping[int, Role]) -> list[Role]:
    """Roles not in `stated` are inferred from the values, whose structure a kernel may rely on."""
    roles = [stated.get(index) or role_of(x) for index, x in enumerate(inputs)]
    if Role.FREE in roles:
        return [Role.FIXED if role is Role.LABELS else role for role in roles]
    # With no other free input, a sorted vector is more likely a linspace than a lookup table.
    sorted_vectors = [role is Role.ORDERED and x.ndim == 1 for role, x in zip(roles, inputs)]
    return [Role.FREE if free else role for free, role in zip(sorted_vectors, roles)]


def role_of(x: Array) -> Role:
    if x.dtype.kind != "f":
        return Role.FIXED if x.ndim == 1 and is_sorted(x) else Role.LABELS
    if x.size == 1:
        return Role.WEIGHT
    if is_mask(x):
        return Role.MASK
    if _are_shares(x):
        return Role.SHARES
    if (x.ndim == 1 and is_sorted(x)) or _is_symmetric(x):
        return Role.ORDERED
    return Role.FREE


def is_mask(x: Array) -> bool:
    """Whether `x` holds just two values, such as 0 and 1, 0 and -inf, or -1 and 1."""
    if len(np.unique(x.reshape(-1)[:_PREFIX])) > 2:
        return False
    low, high = x.min(), x.max()
    return bool(
        low < high and (0 in (low, high) or low == -high) and np.all((x == low) | (x == high))
    )


def _are_shares(x: Array) -> bool:
    if x.shape[-1] < 2 or not x.reshape(-1)[:_PREFIX].min() >= 0:
        return False
    return bool(np.all(np.abs(x.sum(-1, dtype=np.float64) - 1) < 2.0**-7) and x.min() >= 0)


def is_sorted(x: Array) -> bool:
    if len(x) < 4 or x[0] == x[-1]:
        return False
    rising = x if x[0] < x[-1] else x[::-1]
    return all(np.all(part[:-1] <= part[1:]) for part in (rising[:_PREFIX], rising))


def _is_symmetric(x: Array) -> bool:
    if x.ndim < 2 or x.shape[-1] != x.shape[-2] or x.shape[-1] < 2:
        return False
    if not np.allclose(x[..., 0, :], x[..., :, 0], rtol=1e-4, atol=1e-6) or x.min() == x.max():
        return False
    return bool(np.allclose(x, x.swapaxes(-1, -2), rtol=1e-4, atol=1e-6))


def sentinel_in(x: Array) -> float:
    """The magnitude from which values stand for infinity, as -1e9 does in a mask.

    Such values are large, and far above all the others. If there are none, this is infinity.
    """
    if max(x.max(initial=0), -x.min(initial=0)) < _LEAST_SENTINEL:
        return np.inf
    sizes = np.abs(x)
    largest = float(sizes.max(initial=0, where=np.isfinite(sizes)))
    others = float(sizes.max(initial=-1, where=sizes < largest / 2))
    return largest / 2 if largest >= _LEAST_SENTINEL and 0 <= others < largest / 128 else np.inf
