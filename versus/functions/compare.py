"""`versus.compare`: which of these functions is faster?"""

from collections.abc import Callable, Mapping, Sequence
from numbers import Real
from typing import Any

from collate.analysis.standing import standings
from lanekit.host.clock import Clock
from lanekit.model.errors import UsageError
from lanekit.model.goal import Goal
from lanekit.workloads.function.options import CheckOptions
from versus.functions.benchmark import Arguments, Benchmark
from versus.functions.result import MOST_PERCENT, Compared, check_number

_SAMPLING_S, _DECIDING_S = 1.5, 30.0  # unless time_limit is given
_MOST_FLOPS = 1e30  # that a row can hold
_CLOCK = Clock()


def compare(
    contenders: Mapping[str, Callable[..., Any]],
    args: Sequence[Any] = (),
    *,
    reference: Callable[..., Any] | None = None,
    math: str | None = None,
    backward: bool = False,
    fixed: Sequence[int | str] = (),
    inplace: Sequence[int] = (),
    cases: Sequence[Sequence[Any]] = (),
    seed: int | None = None,
    precision: float = 0.5,
    time_limit: float | None = None,
    flops: float | None = None,
    name: str | None = None,
) -> Compared:
    """Check each function as `check` does, and time those that pass in paired turns.

    The first is the baseline, and by default the reference. A wrong one gets an entry without a
    time. With `backward`, the times are the backward pass's, and a forward pass that differs
    counts in the ratio. It waits for any other measurement on this machine to end.

    precision: sampling stops when each ratio is known to within this many percent,
    time_limit: or after this many seconds, by default 1.5.
    flops: of one call, for the rate.
    name: the operation's, to which the table and the rows add the dtype and the shapes.
    """
    if not (isinstance(contenders, Mapping) and contenders):
        raise UsageError('contenders is a dict of functions, as in {"old": f, "new": g}')
    for label, function in contenders.items():
        if not (isinstance(label, str) and label.strip() and callable(function)):
            raise UsageError(
                f"contenders maps names to functions, unlike {label!r}: {function!r:.60}"
            )
    check_number("precision", precision)
    check_number("time_limit", _SAMPLING_S if time_limit is None else time_limit)
    if flops is not None and not (isinstance(flops, Real) and 0 <= float(flops) < _MOST_FLOPS):
        raise UsageError(f"flops is a number from 0, not {flops!r}")
    if name is not None and not (isinstance(name, str) and name):
        raise UsageError(f"name is a string, not {name!r}")
    given = Arguments(
        contenders=dict(contenders),
        reference=next(iter(contenders.values())) if reference is None else reference,
        args=args,
        cases=cases,
        options=CheckOptions.of(math, backward, fixed, inplace, seed),
        name=name,
        flops=int(flops or 0),
    )
    benchmark = Benchmark(given, _CLOCK)
    goal = Goal(precision=min(precision, MOST_PERCENT), time_limit_s=time_limit or _SAMPLING_S)
    benchmark.measure(
        goal, lambda report: not any(one.more_rounds for one in standings(report, goal))
    )
    return Compared(benchmark, time_limit or _DECIDING_S)
