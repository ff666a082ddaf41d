"""A problem's judge, and the kernels that it judges, each in a worker of its own."""

import contextlib
import os
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

from lanekit.model import isolation_messages as messages
from lanekit.model.errors import NotMeasured, Status, not_measured
from lanekit.model.faults import compiler_errors, from_fault
from lanekit.model.problems import Problem
from lanekit.model.wire import Answer, Message, Request
from lanekit.runner.process import WorkerProcess
from versus.evaluation.files import PROBLEM_NAME, SOLUTION_NAME, Code
from versus.evaluation.pool import Dropped
from versus.evaluation.workers import Confined, Limits, Workshop

_MOST_PRINTED = 5  # lines of a crashed solution's output


class ProblemAtFault(Exception):
    def __init__(self, lost: NotMeasured) -> None:
        self.lost = lost


class _Stuck(Exception):
    pass


class Kernel:
    """A solution, or the problem's own Model, in its worker. Nothing that it says is trusted."""

    def __init__(
        self, workshop: Workshop, limits: Limits, folder: Path, solution: Code | None
    ) -> None:
        """A solution's processes share their `folder`, and so what they compile."""
        self.folder, self.solution, self._limits = folder, solution, limits
        self.array_file = folder / f".arrays-{os.urandom(6).hex()}"
        self.array_file.touch()
        self.confined = Confined(workshop.kernels, limits, workshop.tick)
        self.verdict = messages.Verdict(Status.ERROR)  # the last that it has had

    @property
    def is_running(self) -> bool:
        return self.confined.worker.is_running

    def close(self) -> None:
        self.confined.close()
        with contextlib.suppress(OSError):
            self.array_file.unlink()

    def load(self, judge: "Judge") -> None:
        """It gets copies of any source text, so that it cannot change another's."""
        problem = replace(judge.problem, path=str(judge.code.placed(self.folder, PROBLEM_NAME)))
        path = str(self.solution.placed(self.folder, SOLUTION_NAME)) if self.solution else None
        files = path, str(self.folder), str(self.array_file)
        request = messages.Load(problem, judge.studied.brief, *files, self._limits.memory_bytes)
        if fault := self.ask(request, messages.Returned).fault:
            raise self._raised(fault)

    def ask(self, request: Request[Answer], kind: type[Answer], is_timed: bool = False) -> Answer:
        try:
            answer: Message = self.confined.perform(request, is_timed)
        except NotMeasured as lost:
            printed = self.confined.worker.last_output[-_MOST_PRINTED:]
            lines = ["It last printed:", *printed] if printed else []
            status = lost.status if lost.status in (Status.TIMEOUT, Status.FAILED) else Status.ERROR
            raise NotMeasured(status, lost.note, {"lines": lines}) from None
        if isinstance(answer, kind):
            return answer
        if isinstance(answer, messages.Returned) and answer.fault:
            raise self._raised(answer.fault)
        raise NotMeasured(Status.ERROR, "the solution wrote to the evaluator's own pipe")

    def _raised(self, fault: dict[str, object]) -> NotMeasured:
        lost = not_measured(error := from_fault(fault))
        if lines := getattr(error, "lines", None):
            lost = NotMeasured(
                lost.status, f"during {self.confined.worker.progress[0]}, it raised:"
            )
            # With `verbose=True`, torch prints a build's log and leaves it out of the exception.
            printed = [] if compiler_errors(lines) else self.confined.worker.last_output
            lost.fields["lines"] = [*lines, *compiler_errors(printed)]
        return lost


class Judge:
    """It keeps a problem's probes, results and bounds for all of its solutions."""

    def __init__(self, workshop: Workshop, code: Code, problem: Problem, seed: int) -> None:
        self._workshop, self.code, self.problem = workshop, code, problem
        self._fault: NotMeasured | None = None
        self._has_verified_model = self._excuses_model = False
        self._step: tuple[object, float] | None = None  # its progress, and since when
        self.worker = WorkerProcess(workshop.judges, self._tick)
        try:
            self.worker.wait_until_open()
            self.is_on_cpu = self.worker.hello.meta["device_type"] == "cpu"
            self.studied = self._ask(messages.Study(problem, seed))
        except BaseException:
            self.close()
            raise

    def verify_model(self, limits: Limits) -> None:
        """Once, as if it were a solution. That also shows a problem that is at fault."""
        if not self._has_verified_model:
            losses = self._workshop.losses
            # Any solution can claim to be the Model, which counts only if the Model needs it to.
            for excuses in (False, True):
                self._excuses_model = excuses
                self._fault = self._fault_of_model(limits)
                if not (self._fault and self._fault.status is Status.FAILED):
                    break
            self._has_verified_model = not self._fault or losses == self._workshop.losses
        if self._fault:
            raise ProblemAtFault(self._fault)

    def confirm(self, kernel: Kernel) -> None:
        self._decide(messages.Confirm(str(kernel.array_file)), kernel)

    def verify(self, kernel: Kernel) -> None:
        self._decide(messages.Verify(str(kernel.array_file), self._excuses_model), kernel)

    def verify_again(self, kernel: Kernel, median_ns: int) -> None:
        self._decide(messages.VerifyAgain(median_ns), kernel)

    def close(self) -> None:
        self.worker.close(grace_s=0)

    def _fault_of_model(self, limits: Limits) -> NotMeasured | None:
        with (
            self._workshop.own_folder() as folder,
            contextlib.closing(Kernel(self._workshop, limits, folder, None)) as model,
        ):
            try:
                model.load(self)
                self.verify(model)
            except NotMeasured as lost:
                lines: Any = lost.fields.get("lines") or [""]
                return NotMeasured(lost.status, f"{lost.note} {lines[-1]}".strip())
        self.model_fields = model.verdict.fields
        return None

    def _decide(self, request: Request[Message], kernel: Kernel) -> None:
        """Pass on the judge's calls until it has a verdict. Raise any that is not a pass."""
        kernel.confined.resume()
        answer = self._ask(request)
        while isinstance(answer, messages.Invoke):
            try:
                returned = kernel.ask(answer, messages.Returned)
            except (Exception, Dropped):
                self._ask(messages.Abandon())
                raise
            answer = self._ask(returned)
        assert isinstance(answer, messages.Verdict)
        kernel.verdict = answer
        if answer.status is not Status.RIGHT:
            lost = NotMeasured(answer.status, answer.note, answer.fields)
            # The Model takes the first checks too, and they have then shown a problem's faults.
            is_first = isinstance(request, messages.Verify)
            is_problems = answer.fields.get("at_fault") == "reference" and not is_first
            raise ProblemAtFault(lost) if is_problems else lost

    def _ask(self, request: Request[Answer]) -> Answer:
        self._step = None, time.monotonic()
        try:
            return self.worker.perform(request)
        except _Stuck:
            self._step = None
            lost = self.worker.time_out(f"no result within {self._workshop.reference_s:g} s")
            self.close()
            raise ProblemAtFault(lost) from None
        except NotMeasured as lost:
            self.worker.close(grace_s=0)
            raise ProblemAtFault(lost) from None
        except Dropped:  # its answer would be taken for the next request's
            self.close()
            raise
        finally:
            self._step = None

    def _tick(self) -> None:
        """A problem that hangs would hold up every other, as only one is judged at a time."""
        self._workshop.tick()
        if self._step and self._step[0] != self.worker.progress:
            self._step = self.worker.progress, time.monotonic()
        if self._step and time.monotonic() - self._step[1] > self._workshop.reference_s:
            raise _Stuck
