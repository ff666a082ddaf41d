"""Verifying contenders on one box. Nothing is timed, so the machine is not locked."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from lanekit.host.janitor import Janitor
from lanekit.model.agent_messages import CannotRun, CheckResult, Note, Unknown
from lanekit.model.errors import NotMeasured, Status
from lanekit.model.outcome import Outcome
from lanekit.model.plan import CheckPlan
from lanekit.model.worker_messages import Check
from lanekit.runner.connection import Connection
from lanekit.runner.contender import RunningContender
from lanekit.runner.process import CannotStart
from lanekit.runner.retries import Outcomes, run_with_retries
from lanekit.runner.supervisor import Supervisor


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
            for text in running.supervisor.warnings:
                self._send(Note(f"warning: {running.contender.written}: {text}"))
            self._send(Unknown(running.slot, list(running.supervisor.unknown.values())))
            edges = self._plan.edges
            names = [name for own in self._plan.workloads for name in (own, *edges.get(own, ()))]
            for number, name in enumerate(names, 1):
                self._check(running, name, is_last=number == len(names))
            running.supervisor.close()

    def close(self, grace_s: float = 5.0) -> None:
        for running in self._all:
            running.supervisor.close(grace_s)

    def _check(self, running: RunningContender, workload: str, is_last: bool) -> None:
        own = [running.supervisor]
        closing = own if is_last else []
        played = run_with_retries(workload, own, partial(self._play, workload), closing)
        for _, earlier, lost in played.withdrawn:
            self._send(_result(running, earlier, Outcome(lost=lost)))
        self._send(_result(running, workload, played.outcomes[running.supervisor]))

    def _play(self, workload: str, supervisors: Sequence[Supervisor]) -> Outcomes:
        (supervisor,) = supervisors
        try:
            worker, spec = supervisor.open_for(workload)
            worker.resume()
            fields = worker.perform(Check(spec, self._plan.seed, self._plan.repeat)).fields
        except NotMeasured as lost:
            return {supervisor: Outcome(lost=lost)}
        return {supervisor: Outcome(fields=fields)}


def _result(running: RunningContender, workload: str, outcome: Outcome) -> CheckResult:
    spec = running.supervisor.specs.get(workload)
    sizes = spec.chosen_sizes if spec else ""
    if lost := outcome.lost:
        return CheckResult(running.slot, workload, lost.status, lost.note, lost.fields, sizes)
    return CheckResult(running.slot, workload, Status.OK, "", outcome.fields, sizes)
