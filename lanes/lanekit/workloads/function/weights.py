"""Which weights a kernel follows, found by changing them and watching its outputs."""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from lanekit.judge.automatic.roles import Role, role_of
from lanekit.model.lazy import Array, np

# From the names of the weights to change, the outputs. None if the call raises.
Run = Callable[[Collection[str]], Sequence[Array] | None]

_NOISE = 8  # times the distance between two calls on the same values


@dataclass(frozen=True)
class ProbedWeights:
    """By name. The kernel is checked on the given values of the others."""

    always: frozenset[str] = frozenset()  # every probe changes these
    apart: frozenset[str] = frozenset()  # only probes of their own do


def is_data(weight: Array) -> bool:
    """Floats and codes are. Other integers, such as a module's own indices, are not probed."""
    return weight.dtype.kind == "f" or role_of(weight) is Role.CODES


def weight_role(weight: Array) -> Role:
    return Role.WEIGHT if weight.dtype.kind == "f" else Role.CODES


def followed(names: Collection[str], run: Run) -> frozenset[str]:
    """Those that move the outputs."""
    usual = run(()) if names else None
    if usual is None:
        return frozenset(names)
    noise = _NOISE * distance(run(()), usual)
    return frozenset(name for name in names if not distance(run([name]), usual) <= noise)


def distance(outputs: Sequence[Array] | None, others: Sequence[Array] | None) -> float:
    """The largest relative L2 distance of any output."""
    if outputs is None or others is None:
        return math.inf
    return max(map(_distance, outputs, others), default=0.0)


def _distance(a: Array, b: Array) -> float:
    finite = np.isfinite(b)
    if not np.array_equal(finite, np.isfinite(a)):
        return math.inf
    a, b = a[finite].astype(np.float64), b[finite].astype(np.float64)
    return float(np.linalg.norm(a - b)) / (float(np.linalg.norm(b)) or 1.0)


def is_trivial(values: Array) -> bool:
    """As a weight may start, so that a kernel which skips it is right on these values.

    On any other values, a kernel that is right must hold the weight in some form.
    """
    if values.size == 1:
        return values.item() in (0, 1)
    is_square = values.ndim == 2 and len(values) == values.shape[1] == np.count_nonzero(values)
    return bool(values.min() == values.max() or (is_square and np.all(values.diagonal() == 1)))
