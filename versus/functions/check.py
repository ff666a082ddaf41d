"""`versus.check`: is this function right?"""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, cast

from lanekit.authoring.phases import Phases
from lanekit.devices.dynamo import earlier_sizes_set_aside
from lanekit.host.clock import Clock
from lanekit.model.errors import BadReference, UsageError, WrongResult, one_line
from lanekit.model.flags import Flag
from lanekit.verify.repeats import Repeats
from lanekit.workloads.function.call import CallBinding, borrowing
from lanekit.workloads.function.example import Example
from lanekit.workloads.function.options import CheckOptions
from lanekit.workloads.function.workload import CallVerifier
from versus.functions.session import device_for, in_session

_REPEATING_NS = 1_000_000_000  # for calls beyond those that every kernel gets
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
    terms = CheckOptions.of(math, backward, fixed, inplace, seed)
    if not callable(kernel):
        raise UsageError(f"the kernel is a function, not {type(kernel).__name__}")

    def check_all() -> list[Checked]:
        results = [check_task(kernel, Example(reference, args, terms), _CLOCK)]
        results += check_cases(kernel, tasks_for(reference, cases, terms))
        return results

    try:
        results = in_session([kernel, reference, args, cases], terms, check_all)
    except WrongResult as wrong:  # the kit's own frames say nothing of the fault
        raise wrong.with_traceback(None) from wrong.__cause__
    probes, dropped = sum(own.probes for own in results), sum(own.dropped for own in results)
    flags = {flag["name"]: flag for own in reversed(results) for flag in own.flags}
    for flag in flags.values():
        warnings.warn(f"{flag['name']}: {flag['cause']} {flag['remedy']}", stacklevel=2)
    calls = sum(own.calls for own in results)
    return Checked(probes, dropped, results[0].math, terms.seed, tuple(flags.values()), calls)


def tasks_for(reference: Callable[..., Any], cases: Any, terms: CheckOptions) -> list[Example]:
    if not isinstance(cases, tuple | list) or not all(isinstance(c, tuple | list) for c in cases):
        raise UsageError("cases is a list of tuples, as in cases=[(x,), (y,)]")
    return [Example(reference, case, terms) for case in cases]


def check_cases(kernel: Callable[..., Any], tasks: Sequence[Example]) -> list[Checked]:
    results = []
    for number, task in enumerate(tasks):
        try:
            with earlier_sizes_set_aside():
                results.append(check_task(kernel, task, _CLOCK))
        except (WrongResult, BadReference) as fault:
            raise type(fault)(f"for cases[{number}], {fault}") from fault.__cause__
    return results


def check_task(kernel: Callable[..., Any], task: Example, clock: Clock) -> Checked:
    phases: list[str] = []
    binding = CallBinding(
        task, kernel, device_for(task), Phases(lambda p: phases.append(p.name)), clock
    )
    verifier = CallVerifier(binding, task)
    verifier.measures = False
    with borrowing(binding):
        try:
            verifier.before_timing()
            call_ns, moved_bytes = binding.last_call_ns, task.spec.moved_bytes
            Repeats(verifier, clock, _REPEATING_NS, call_ns, moved_bytes).complete()
            verifier.after_repeats()
        except (WrongResult, BadReference):
            raise
        except Exception as error:
            if not phases[-1].startswith("a call on the probe"):
                raise
            raise WrongResult(
                f"in {phases[-1]}, the kernel raised {one_line(error)}. {verifier.how_to_fix} "
                + verifier.how_to_repeat.format(seed=verifier.seed)
            ) from error
    flags = tuple(cast(list[Flag], verifier.fields.get("flags", ())))
    return Checked(
        verifier.checked, verifier.dropped, task.tier, verifier.seed, flags, verifier.calls_checked
    )
