"""Verifying contenders on one box. Nothing is timed, so the machine is not locked."""

from pathlib import Path

from lanekit.host.janitor import Janitor
from lanekit.model.agent_messages import CannotRun, CheckResult, Unknown
from lanekit.model.errors import NotMeasured, Status
from lanekit.model.plan import CheckPlan
from lanekit.model.worker_messages import Check
from lanekit.runner.connection import Connection
from lanekit.runner.contender import RunningContender
from lanekit.runner.process import CannotStart


class Checks:
    def __init__(
        self, plan: CheckPlan, connection: Connection, folder: Path, janitor: Janitor
    ) -> None:
        self._plan, self._send = plan, connection.send
        self._all = [
            RunningContender(own, plan, folder, janitor, connection.tick) for own in plan.contenders
        ]

    def run(self) -> None:
        for running in self._all:
            try:
                running.open()
            except CannotStart as error:
                self._send(CannotRun(running.slot, str(error)))
                continue
            self._send(Unknown(running.slot, running.supervisor.unknown))
            for workload in self._plan.workloads:
                for name in (workload, *self._plan.edges.get(workload, ())):
                    self._send(self._check(running, name))
            running.supervisor.close()

    def close(self, grace_s: float = 5.0) -> None:
        for running in self._all:
            running.supervisor.close(grace_s)

    def _check(self, running: RunningContender, workload: str) -> CheckResult:
        try:
            worker, spec = running.supervisor.open_for(workload)
            worker.resume()
            fields = worker.perform(Check(spec, self._plan.seed, self._plan.repeat)).fields
        except NotMeasured as lost:
            return CheckResult(running.slot, workload, lost.status, lost.note, lost.fields)
        return CheckResult(running.slot, workload, Status.OK, "", fields)
