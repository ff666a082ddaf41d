"""Measuring a workload again after a crash, so that only the kernel that caused it is charged."""

from collections.abc import Callable, Container, Sequence
from typing import TypeVar

from lanekit.host.console import say
from lanekit.model.flags import Flag, flag
from lanekit.model.outcome import Outcome
from lanekit.runner.crash_blame import find_crashing_workloads
from lanekit.runner.crashes import Crashed
from lanekit.runner.supervisor import Supervisor

AnySupervisor = TypeVar("AnySupervisor", bound=Supervisor)


def run_with_retries(
    workload: str,
    supervisors: Sequence[AnySupervisor],
    measure: Callable[[Sequence[AnySupervisor]], dict[AnySupervisor, Outcome]],
    closing: Container[AnySupervisor],
) -> dict[AnySupervisor, Outcome]:
    """Call `measure`, and again if a worker was lost through no fault of this workload.

    The workers of `closing` have no further workload. They are closed now, before there are rows.
    """
    outcomes = measure(supervisors)
    cleared: dict[AnySupervisor, list[Flag]] = {}
    for supervisor, outcome in outcomes.items():
        crash = supervisor.end_workload(workload, outcome, close=supervisor in closing)
        if crash is None:
            continue
        blamed = _find_cause(supervisor, workload, crash)
        for name in blamed:
            if name != workload and supervisor.passed[name]:
                outcome.withdrawn[name] = crash.traced_back(workload)
        if outcome.lost is crash and workload not in blamed:
            cleared[supervisor] = [] if blamed else [flag("crashed", f"once, {crash.event}")]
    if cleared:  # the others run again too, for their times must be paired
        again = [s for s in supervisors if s in cleared or not outcomes[s].lost]
        for supervisor, retried in run_with_retries(workload, again, measure, closing).items():
            retried.withdrawn = outcomes[supervisor].withdrawn | retried.withdrawn
            retried.flags += cleared.get(supervisor, [])
            outcomes[supervisor] = retried
    return outcomes


def _find_cause(supervisor: Supervisor, workload: str, crash: Crashed) -> list[str]:
    earlier = [name for name in supervisor.passed if name != workload]
    where = f"{supervisor.meta['system']} {workload}"
    if earlier:
        say(f"{where}: {crash.event}; trying fresh workers to find whose fault that is")
    blamed = find_crashing_workloads(workload, earlier, crash.on_closing, supervisor.trials.crashes)
    if not blamed:
        say(
            f"warning: {where}: the crash did not repeat. That worker had also run "
            f"{', '.join(earlier)}; give kernels out=True, so that their outputs are guarded"
        )
    return blamed
