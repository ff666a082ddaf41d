"""What a user declares of a kind."""

import graphlib
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from lanekit.kinds.kind import Kind


@dataclass(frozen=True)
class Output:
    """`shape` is written in the size's names, as in "T,2*D".

    `dtype` is the workload's, or f64, f32, f16, bf16, i64, i32, i16, i8, u64, u32, u8 or bool,
    or a quantised format: e4m3, e5m2, e4m3fnuz, e5m2fnuz, e8m0, e2m1, i4 or u4. The reference's
    result is rounded to such a format.
    """

    shape: str
    dtype: str | None = None


@dataclass(frozen=True)
class Input:
    """As Output. Its values are the input stream times `scale`, unless `values` makes them.

    Codes, which are integers of 16 bits or fewer and the quantised formats, fill their range at a
    `scale` of 1. `positive` is for scales, and gives from 0.5 to 1.5 times `scale`. Probes
    may make it zero, but never negative. An e8m0 is from a quarter of `scale` to four times it.

    `values` may take `rng`, `shape`, any of the size's names, and other inputs by their names.
    Probes call it again. They also move integers and codes, unless those depend on an input or
    one on them.
    """

    shape: str
    dtype: str | None = None
    _: KW_ONLY
    values: Callable[..., Any] | None = None
    scale: float = 1.0
    positive: bool = False


@dataclass(frozen=True, kw_only=True)
class UserKind(Kind):
    """It also has the arguments of `kind` that its judge needs, once they have been checked."""

    reference: Callable[..., Any]
    declared: Mapping[str, Input]
    probes: Callable[..., Iterable[Mapping[str, Any]]] | None
    rtol: float
    atol: float
    library: str | None


def inputs_used(inputs: Mapping[str, Input], sizes: Sequence[str]) -> dict[str, list[str]]:
    """For each input, the others that its `values` take."""
    others = inputs.keys() - {*sizes, "rng", "shape"}
    return {
        name: [p for p in inspect.signature(x.values).parameters if p in others] if x.values else []
        for name, x in inputs.items()
    }


def drawing_order(inputs: Mapping[str, Input], sizes: Sequence[str]) -> list[str]:
    try:
        return list(graphlib.TopologicalSorter(inputs_used(inputs, sizes)).static_order())
    except graphlib.CycleError as error:
        cycle = " and ".join(dict.fromkeys(error.args[1]))
        raise ValueError(f"the `values` of {cycle} need themselves; make one without") from None


def called(function: Callable[..., Any], offered: Mapping[str, Any], *first: Any) -> Any:
    """Call it with those of `offered` that it has parameters for."""
    wanted = list(inspect.signature(function).parameters)[len(first) :]
    return function(*first, **{name: offered[name] for name in wanted if name in offered})
