"""The problems that one worker may be given. torch is imported only when it is given one."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING

from lanekit.authoring.definition import ConfiguredLane
from lanekit.authoring.phases import Phases
from lanekit.devices.base import Device
from lanekit.host.clock import Clock
from lanekit.host.pipes import PROBLEMS_VARIABLE
from lanekit.kinds.checks import Verifier
from lanekit.model.errors import BadReference, NotMeasured, Status, Unsupported
from lanekit.model.packages import missing_package
from lanekit.model.problems import NO_SOLUTION, Assignment
from lanekit.model.rows import Row
from lanekit.model.specs import ProblemSpec, WorkloadSpec
from lanekit.model.wire import from_wire
from lanekit.verify.binding import Binding
from lanekit.workloads.kernelbench.selection import named_by

if TYPE_CHECKING:
    from lanekit.workloads.kernelbench.importing import Solution
    from lanekit.workloads.kernelbench.sizing import Sized

_HOME = Path(__file__).resolve().parents[2]


def assignment_for(lane: ConfiguredLane) -> Assignment:
    """From the agent under `versus run`, or else from the lane's own command line."""
    if file := os.environ.pop(PROBLEMS_VARIABLE, None):
        assignment = from_wire(Path(file).read_bytes())
        assert isinstance(assignment, Assignment)
        return assignment
    if not lane.definition.takes_problems:
        return Assignment()
    settings = lane.settings
    # Its driver has named the files that are left out.
    _, problems = named_by(settings.workloads, settings.sizes, settings.fit, tell=lambda _: None)
    return Assignment(list(problems.values()))


class AssignedProblems:
    def __init__(self, assignment: Assignment, lane: ConfiguredLane, device: Device) -> None:
        self._problems = {
            own.name: replace(own, path=str(_HOME / own.path)) for own in assignment.problems
        }
        self._solutions, self._lane, self._device = assignment.solutions, lane, device
        self._sized: dict[str, Sized] = {}
        self._loaded: dict[str, Solution] = {}

    def __contains__(self, name: str) -> bool:
        return name in self._problems

    @property
    def needs_fresh_worker(self) -> bool:
        """What one solution patches, registers or corrupts must not reach the next."""
        return bool(self._loaded) and len(self._solutions or ()) > 1

    def why_unknown(self, name: str) -> str | None:
        if name in self and not self._lane.definition.takes_problems:
            return "a KernelBench problem takes the contender torch, or a solution"
        if name not in self and self._solutions is not None:
            return "a solution runs only KernelBench problems"
        return None

    def resolve(self, name: str) -> WorkloadSpec:
        from lanekit.workloads.kernelbench.sizing import sized

        problem = self._problems[name]
        try:
            self._sized[name] = sized(problem, self._device)
        except BadReference as error:
            known = ProblemSpec(Path(problem.path).stem, fit_bytes=problem.fit_bytes)
            missing = missing_package(error)
            at_fault = "environment" if missing else "reference"
            fields: Row = {"at_fault": at_fault, "problem": asdict(known)}
            raise NotMeasured(Status.ERROR, missing or str(error), fields) from None
        return self._sized[name].spec(self._device)

    def set_up(
        self, spec: WorkloadSpec, phases: Phases, clock: Clock
    ) -> tuple[Binding, Callable[[int], Verifier]]:
        """The kernel, and what makes its verifier from a seed."""
        from lanekit.workloads.kernelbench.importing import Solution
        from lanekit.workloads.kernelbench.set_up import bind_problem

        if self._solutions is not None and spec.name not in self._loaded:
            if spec.name not in self._solutions:
                raise Unsupported(NO_SOLUTION)
            self._loaded[spec.name] = Solution(_HOME / self._solutions[spec.name])
        solution = self._loaded.get(spec.name)
        return bind_problem(self._sized[spec.name], spec, solution, self._device, phases, clock)
