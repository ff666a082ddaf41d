"""Finding whose crash it was. A corrupt heap may end a worker long after the write."""

import contextlib
from collections.abc import Callable, Sequence
from functools import cached_property

from lanekit.model.errors import NotMeasured
from lanekit.model.seeds import fresh_seed
from lanekit.model.worker_messages import Check, Release, Resolve
from lanekit.runner.crashes import Crashed
from lanekit.runner.process import WorkerProcess
from lanekit.runner.spawning import CannotStart

_MOST_SUSPECTS = 16  # each costs the start of a worker


def find_crashing_workloads(
    workload: str,
    earlier: Sequence[str],
    on_closing: bool,
    crashes: Callable[[Sequence[str]], bool],
) -> list[str]:
    """Those to blame for a crash in `workload`, in a worker that had run `earlier` before it.

    `crashes` tries some workloads in a fresh worker. None is named if the crash does not repeat.
    """
    if not earlier:
        return [workload]
    suspects = earlier[-_MOST_SUSPECTS:]
    if crashes([workload]):  # and a fault that only closing shows may be the others' too
        return [workload, *(suspect for suspect in suspects if on_closing and crashes([suspect]))]
    found = []
    for suspect in suspects:
        if not crashes([suspect, workload]):
            continue
        # A kernel that crashes only now and then must not pass its blame on.
        if crashes([workload]):
            return [workload]
        if crashes([suspect, workload]):
            found.append(suspect)
    return found


class CrashTrials:
    """Workloads tried in workers of their own, which make no rows."""

    def __init__(self, launch: Callable[[], WorkerProcess]) -> None:
        self._launch = launch

    @cached_property
    def closing_always_crashes(self) -> bool:
        """Then it is the framework's fault, and says nothing of a kernel."""
        return self._crash_in([]) is not None

    def crashes(self, workloads: Sequence[str]) -> bool:
        crash = self._crash_in(workloads)
        return crash is not None and not (crash.on_closing and self.closing_always_crashes)

    def _crash_in(self, workloads: Sequence[str]) -> Crashed | None:
        with contextlib.suppress(CannotStart, NotMeasured), contextlib.ExitStack() as stack:
            worker = self._launch()
            stack.callback(worker.close, grace_s=0.5)
            worker.wait_until_open()
            try:
                for workload in workloads:
                    _run(worker, workload)
            except Crashed as crash:
                return crash
            worker.close()
            return worker.crash_on_closing()
        return None


def _run(worker: WorkerProcess, workload: str) -> None:
    for spec in worker.perform(Resolve([workload])).specs:
        try:
            worker.perform(Check(spec, fresh_seed(), repeat=1))
        except NotMeasured:
            if not worker.alive:
                raise
        worker.perform(Release())
