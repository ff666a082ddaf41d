"""`versus.check`: is this function right?"""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from lanekit.authoring.phases import Phases
from lanekit.devices.dynamo import earlier_sizes_set_aside
from lanekit.host.clock import Clock
from lanekit.judge.automatic.probes import Probe
from lanekit.model.errors import BadReference, UsageError, WrongResult, one_line
from lanekit.model.flags import Flag
from lanekit.model.rows import Row
from lanekit.model.settings import Settings
from lanekit.worker.measurement import Measurement
from lanekit.workloads.function.call import FunctionCall
from lanekit.workloads.function.example import Example
from lanekit.workloads.function.options import CheckOptions
from lanekit.workloads.function.workload import FunctionWorkload
from versus.functions.progress import CheckProgress
from versus.functions.session import in_session

_REPEATS_S = 1.0  # for calls beyond those that every kernel gets
_CLOCK = Clock()


@dataclass(frozen=True)
class Checked:
    """What a kernel passed, beside the given inputs."""

    probes: int
    dropped: int  # probes on which the reference itself is not defined, or overflows
    math: str
    seed: int
    flags: tuple[Flag, ...] = ()  # what it cannot take, and need not: name, cause and remedy
    calls: int = 0  # whose output was checked


def check(
    kernel: Callable[..., Any],
    reference: Callable[..., Any],
    args: Sequence[Any] = (),
    *,
    math: str | None = None,
    backward: bool = False,
    fixed: Sequence[int | str] = (),
    inplace: Sequence[int] = (),
    cases: Sequence[Sequence[Any]] = (),
    seed: int | None = None,
) -> Checked:
    """Raise WrongResult unless `kernel(*args)` is `reference(*args)`, to within rounding.

    Each element is held to a bound of its own, on `args` and on probes that are made from them.

    math: the precision that the kernel may round to, such as "tf32". By default the arguments'.
    backward: also check the gradients of the floating-point arguments and parameters.
    fixed: positions in `args` that probes must leave as they are.
    inplace: positions in `args` that the kernel is meant to write to.
    cases: further `args` tuples to check.
    seed: repeats the probes of an earlier failure.
    """
    __tracebackhide__ = True  # pytest then shows the caller's line
    options = CheckOptions.of(math, backward, fixed, inplace, seed)
    if not callable(kernel):
        raise UsageError(f"the kernel is a function, not {type(kernel).__name__}")

    def check_all(progress: CheckProgress) -> list[Row]:
        progress.show()
        first = _check_on(kernel, Example(reference, args, options), phases := progress.phases())
        return [first, *check_cases(kernel, examples_for(reference, cases, options), phases)]

    try:
        rows = in_session([kernel, reference, args, cases], backward, check_all)
    except WrongResult as wrong:  # the kit's own frames say nothing of the fault
        raise wrong.with_traceback(None) from wrong.__cause__
    flags = {flag["name"]: flag for row in reversed(rows) for flag in row.get("flags", ())}
    for flag in flags.values():
        warnings.warn(f"{flag['name']}: {flag['cause']} {flag['remedy']}", stacklevel=2)
    return Checked(
        probes=sum(row["probes_checked"] for row in rows),
        dropped=sum(row["probes_dropped"] for row in rows),
        math=rows[0]["math"],
        seed=options.seed,
        flags=tuple(flags.values()),
        calls=sum(row["calls_checked"] for row in rows),
    )


def examples_for(reference: Callable[..., Any], cases: Any, options: CheckOptions) -> list[Example]:
    if not isinstance(cases, tuple | list) or not all(isinstance(c, tuple | list) for c in cases):
        raise UsageError("cases is a list of tuples, as in cases=[(x,), (y,)]")
    return [Example(reference, case, options) for case in cases]


def check_cases(
    kernel: Callable[..., Any], examples: Sequence[Example], phases: Phases
) -> list[Row]:
    rows = []
    for number, example in enumerate(examples):
        try:
            with earlier_sizes_set_aside():
                rows.append(_check_on(kernel, example, phases))
        except (WrongResult, BadReference) as fault:
            raise type(fault)(f"for cases[{number}], {fault}") from fault.__cause__
    return rows


def _check_on(kernel: Callable[..., Any], example: Example, phases: Phases) -> Row:
    call = FunctionCall(example, kernel, example.callers_device(), phases)
    workload = FunctionWorkload(call, measures=False)
    measurement = Measurement(workload, Settings(), _CLOCK)
    measurement.repeats_s = _REPEATS_S
    try:
        return measurement.check(example.options.seed)
    except (WrongResult, BadReference):
        raise
    except Exception as error:
        probe, advice = measurement.binding.raised_on, workload.advice
        if not (isinstance(probe, Probe) and probe.is_made_up):
            raise
        raise WrongResult(
            f"in a call on {probe.name}, the kernel raised {one_line(error)}. {advice.to_fix} "
            + advice.to_repeat.format(seed=example.options.seed)
        ) from error
    finally:
        call.pause()
