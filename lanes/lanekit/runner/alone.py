"""A lane script's own driver: matches of one, with the rows on stdout."""

import contextlib
import os
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TypeVar

from lanekit.host.console import Output, describe_os_error, say
from lanekit.host.janitor import Janitor
from lanekit.host.lock import HardwareLock
from lanekit.host.signals import Stopped, raise_on_stop_signals
from lanekit.host.suspension import Suspended, Suspension
from lanekit.model.errors import EXIT_FAILED, NotMeasured, Status
from lanekit.model.flags import flag
from lanekit.model.outcome import Outcome
from lanekit.model.rows import Row, to_line
from lanekit.model.seeds import fresh_seed
from lanekit.model.settings import Settings
from lanekit.model.text import duration
from lanekit.model.turn import LATENCY
from lanekit.model.worker_messages import Assign
from lanekit.runner.launcher import Launcher
from lanekit.runner.match import Match
from lanekit.runner.process import WorkerProcess
from lanekit.runner.retries import run_with_retries
from lanekit.runner.spawning import worker_environment
from lanekit.runner.supervisor import Supervisor

Result = TypeVar("Result")


class _Driver:
    def __init__(
        self, workloads: list[str], assigned: Assign, settings: Settings, suspension: Suspension
    ) -> None:
        self._assigned = assigned
        self._workloads, self._settings, self._suspension = workloads, settings, suspension
        self._output, self._lock, self._janitor = Output(), HardwareLock(), Janitor()
        self._supervisor = Supervisor(self._launch, workloads)

    def run(self) -> int:
        supervisor, status = self._supervisor, 0
        self._redone_after_ctrl_z(supervisor.open)
        for text in supervisor.meta.get("warnings", ()):
            say(f"warning: {supervisor.meta['system']}: {text}")
        self._print([supervisor.begin_stream(self._workloads)])
        for index, workload in enumerate(self._workloads):
            closing = [supervisor] if index == len(self._workloads) - 1 else []
            measure = partial(self._measure, workload)
            attempt = partial(run_with_retries, workload, [supervisor], measure, closing)
            outcome = self._redone_after_ctrl_z(attempt)[supervisor]
            for earlier, lost in outcome.withdrawn.items():
                status = max(status, self._report(earlier, Outcome(lost=lost)))
            if meta_rows := supervisor.renew_stream(self._workloads[index:]):
                say("warning: the lane changed while it ran, so the rest is a column of its own")
                self._print(meta_rows)
            status = max(status, self._report(workload, outcome))
        return status

    def _report(self, workload: str, outcome: Outcome) -> int:
        """Return the exit status that it calls for."""
        supervisor, lost = self._supervisor, outcome.lost
        rows = [] if lost and self._settings.ok_only else supervisor.rows(workload, outcome)
        if rows:
            self._print(rows)
        summary = f"{lost.status}: {lost.note}" if lost else _summary(rows)
        say(f"{supervisor.meta['system']} {workload}: {summary}")
        return EXIT_FAILED if lost and lost.status is not Status.UNSUPPORTED else 0

    def close(self, grace_s: float) -> None:
        with contextlib.suppress(Stopped, Suspended):  # the rows are out
            self._supervisor.close(grace_s)
        self._lock.release()
        self._janitor.close()

    def _measure(self, workload: str, _: object) -> dict[Supervisor, Outcome]:
        try:
            worker, spec = self._supervisor.open_for(workload)
        except NotMeasured as lost:
            return {self._supervisor: Outcome(lost=lost)}
        flags, owner = [], f"lane {self._supervisor.meta['system']}, process {os.getpid()}"
        if not self._lock.acquire(owner, self._supervisor.hardware([spec])):
            rival = self._lock.rivals[0]
            flags.append(flag("busy", f"this machine was also measuring for {rival}"))
        (outcome,) = Match([worker], paired=False).play([spec], fresh_seed(), profile=True)
        return {self._supervisor: replace(outcome, flags=flags)}

    def _launch(self) -> WorkerProcess:
        command = [sys.executable, *sys.orig_argv[1:]]
        environment = worker_environment(self._settings.threads)
        return WorkerProcess(
            Launcher(command, environment, self._janitor), self._tick, self._assigned
        )

    def _print(self, rows: list[Row]) -> None:
        self._output.write(b"".join(map(to_line, rows)))

    def _tick(self) -> None:
        self._output.check_reader()
        self._suspension.check()

    def _redone_after_ctrl_z(self, step: Callable[[], Result]) -> Result:
        """In a fresh worker, so that no sample or time limit spans the pause."""
        while True:
            try:
                return step()
            except Suspended:
                self._supervisor.close(grace_s=0.5)
                self._lock.release()
                self._suspension.stop()


def _summary(rows: list[Row]) -> str:
    latency = next(row for row in rows if row["metric"] == LATENCY)
    flags = ", ".join(found["name"] for found in latency["flags"])
    return duration(latency["median_ns"]) + (f" ({flags})" if flags else "")


def run_alone(workloads: list[str], assigned: Assign, settings: Settings) -> int:
    """Print the rows, and return the exit status."""
    raise_on_stop_signals()
    with Suspension() as suspension:
        driver, grace_s = _Driver(workloads, assigned, settings, suspension), 0.5
        try:
            status = driver.run()
            grace_s = 5
            return status
        except Stopped as stopped:
            return stopped.status
        except OSError as error:
            say(f"cannot write the rows to {describe_os_error(error)}")
            return EXIT_FAILED
        finally:
            driver.close(grace_s)
