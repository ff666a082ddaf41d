"""One workload played to its end, so that a crash costs the kernel that caused it and no other."""

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, field

from lanekit.host.console import say
from lanekit.model.errors import NotMeasured
from lanekit.model.flags import Flag, flag
from lanekit.model.outcome import Outcome
from lanekit.runner.crash_blame import find_crashing_workloads
from lanekit.runner.crashes import Crashed
from lanekit.runner.supervisor import Supervisor

Outcomes = dict[Supervisor, Outcome]


@dataclass
class Played:
    outcomes: Outcomes
    # Earlier workloads that had passed, and are now known to have caused a crash.
    withdrawn: list[tuple[Supervisor, str, NotMeasured]] = field(default_factory=list)


def run_with_retries(
    workload: str,
    supervisors: Sequence[Supervisor],
    play: Callable[[Sequence[Supervisor]], Outcomes],
    closing: Container[Supervisor],
) -> Played:
    """Call `play`, and again if a worker was lost through no fault of this workload.

    The workers of `closing` have no further workload. They are closed now, before there are rows.
    """
    played = Played(play(supervisors))
    cleared: dict[Supervisor, list[Flag]] = {}
    for supervisor, outcome in played.outcomes.items():
        crash = supervisor.end_workload(workload, outcome, close=supervisor in closing)
        if crash is None:
            continue
        guilty = _inquire(supervisor, workload, crash)
        played.withdrawn += [
            (supervisor, name, crash.traced_back(workload))
            for name in guilty
            if name != workload and supervisor.passed[name]
        ]
        if outcome.lost is crash and workload not in guilty:
            cleared[supervisor] = [] if guilty else [flag("crashed", f"once, {crash.event}")]
    if cleared:  # the others play again too, for their times must be paired
        again = [own for own in supervisors if own in cleared or not played.outcomes[own].lost]
        replayed = run_with_retries(workload, again, play, closing)
        played.outcomes |= replayed.outcomes
        played.withdrawn += replayed.withdrawn
        for supervisor, flags in cleared.items():
            played.outcomes[supervisor].flags += flags
    return played


def _inquire(supervisor: Supervisor, workload: str, crash: Crashed) -> list[str]:
    earlier = [name for name in supervisor.passed if name != workload]
    where = f"{supervisor.meta['system']} {workload}"
    if earlier:
        say(f"{where}: {crash.event}; trying fresh workers to find whose fault that is")
    guilty = find_crashing_workloads(workload, earlier, crash.on_closing, supervisor.trials.crashes)
    if not guilty:
        say(
            f"warning: {where}: the crash did not repeat. That worker had also run "
            f"{', '.join(earlier)}; give kernels out=True, so that their outputs are guarded"
        )
    return guilty
