"""KernelBench as a source of workloads. torch is imported only when a worker is given one."""

from __future__ import annotations

import contextlib
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING

from lanekit.host.files import ROOT
from lanekit.model.errors import (
    BadReference,
    UnknownWorkload,
    Unsupported,
    UsageError,
    not_measured,
)
from lanekit.model.plan import Contender
from lanekit.model.problems import NO_SOLUTION, Problem
from lanekit.model.rows import Row
from lanekit.model.specs import ProblemSpec, WorkloadSpec
from lanekit.workloads.base import Context, JudgeSide, KernelSide, Selection, Source, Workload
from lanekit.workloads.kernelbench.selection import named_by
from lanekit.workloads.kernelbench.solutions import (
    as_solution,
    is_solution,
    prints_rows,
    with_solutions,
)

if TYPE_CHECKING:
    from lanekit.workloads.kernelbench.importing import Solution
    from lanekit.workloads.kernelbench.sizing import Sized


class KernelBenchSource(Source):
    @classmethod
    def select(cls, selection: Selection) -> Selection:
        names, sizes, fit, dtype = selection.names, selection.sizes, selection.fit, selection.dtype
        producers, problems = list(map(prints_rows, selection.contenders)), list[Problem]()
        if sizes or fit or dtype is not None or not any(producers):
            names, problems = named_by(names, sizes, fit, dtype)
        elif not all(producers):
            with contextlib.suppress(UsageError):  # a producer's own workloads may look like paths
                names, problems = named_by(names, sizes, fit)
        return replace(
            selection,
            names=names,
            problems=[*selection.problems, *problems],
            contenders=[with_solutions(contender, problems) for contender in selection.contenders],
        )

    @classmethod
    def as_contender(cls, contender: Contender, path: Path, written: str) -> Contender | None:
        return as_solution(contender, path, written) if is_solution(path) else None

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._problems = {
            problem.name: replace(problem, path=str(ROOT / problem.path))
            for problem in context.assigned.problems
            if problem.source == Problem.source
        }
        self._solutions = context.assigned.solutions
        self._sized: dict[str, Sized] = {}
        self._imported: dict[str, Solution] = {}

    def claims(self, name: str) -> bool:
        return name in self._problems or self._solutions is not None

    def resolve(self, name: str) -> WorkloadSpec:
        if name not in self._problems:
            raise UnknownWorkload("a solution runs only KernelBench problems")
        if not self.context.lane.definition.takes_problems:
            raise UnknownWorkload("a KernelBench problem takes the contender torch, or a solution")
        self.context.phases.enter("verify", f"sizing {name}")
        from lanekit.workloads.kernelbench.sizing import sized

        problem, device = self._problems[name], self.context.device
        try:
            self._sized[name] = sized(problem, device)
        except BadReference as error:
            known = ProblemSpec(Path(problem.path).stem, None, {}, problem.fit_bytes, problem.dtype)
            lost = not_measured(error)
            lost.fields["problem"] = asdict(known)
            raise lost from None
        return self._sized[name].spec(device)

    def set_up(self, spec: WorkloadSpec) -> Workload:
        from lanekit.workloads.kernelbench.importing import Solution
        from lanekit.workloads.kernelbench.workload import set_up

        if self._solutions is not None and spec.name not in self._imported:
            if spec.name not in self._solutions:
                raise Unsupported(NO_SOLUTION)
            self._imported[spec.name] = Solution(ROOT / self._solutions[spec.name])
            # What one solution patches, registers or corrupts must not reach the next.
            self.needs_fresh_worker = len(self._solutions) > 1
        return set_up(self._sized[spec.name], spec, self._imported.get(spec.name), self.context)

    def judge_side(self, spec: WorkloadSpec) -> JudgeSide:
        from lanekit.workloads.kernelbench.judge_side import ProblemJudge

        return ProblemJudge(self._sized[spec.name], spec, self.context)

    def kernel_side(self, name: str, brief: Row, builds: Path) -> KernelSide:
        from lanekit.workloads.kernelbench.importing import Solution
        from lanekit.workloads.kernelbench.kernel_side import LoadedSolution

        solution = Solution(Path(self._solutions[name]), builds) if self._solutions else None
        return LoadedSolution(self._problems[name], solution, brief, self.context)
