"""A problem's judge, and the kernels that it judges, each in a worker of its own."""

import contextlib
from dataclasses import replace

from lanekit.model import isolation_messages as messages
from lanekit.model.errors import NotMeasured, Status, not_measured
from lanekit.model.faults import compiler_errors, from_fault
from lanekit.model.problems import Problem
from lanekit.model.wire import Answer, Message, Request
from lanekit.runner.process import WorkerProcess
from versus.evaluation.files import Code
from versus.evaluation.workers import Confined, Limits, Workshop

_MOST_PRINTED = 5  # lines of a crashed solution's output


class ProblemAtFault(Exception):
    def __init__(self, lost: NotMeasured) -> None:
        self.lost = lost


class Kernel:
    """A solution, or the problem's own Model, in its worker. Nothing that it says is trusted."""

    def __init__(self, workshop: Workshop, limits: Limits) -> None:
        with contextlib.ExitStack() as stack:
            self.folder = stack.enter_context(workshop.own_folder())
            self.array_file = self.folder / ".arrays"
            self.array_file.touch()
            self.confined = Confined(workshop.kernels, limits, workshop.tick)
            stack.callback(self.confined.close)
            self.close, self._limits = stack.pop_all().close, limits
        self.verdict = messages.Verdict(Status.ERROR)  # the last that it has had

    def load(self, judge: "Judge", solution: Code | None) -> None:
        """It gets copies of any source text, so that it cannot change another's."""
        problem = replace(judge.problem, path=str(judge.code.placed(self.folder, "problem.py")))
        path = str(solution.placed(self.folder, "solution.py")) if solution else None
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
    """It keeps a problem's probes, results and bounds, and the Model that is its baseline."""

    def __init__(self, workshop: Workshop, code: Code, problem: Problem, seed: int) -> None:
        self._workshop, self.code, self.problem = workshop, code, problem
        self._baseline: Kernel | None = None
        self.worker = WorkerProcess(workshop.judges, workshop.tick)
        try:
            self.worker.wait_until_open()
            self.studied = self._ask(messages.Study(problem, seed))
        except BaseException:
            self.close()
            raise

    def baseline(self, limits: Limits) -> Kernel:
        """It is verified once, like a solution, which also shows a problem that is at fault."""
        if self._baseline is None or not self._baseline.confined.worker.is_running:
            self.drop_baseline()
            self._baseline = baseline = Kernel(self._workshop, limits)
            try:
                baseline.load(self, None)
                self.verify(baseline)
            except NotMeasured as lost:
                self.drop_baseline()
                lines = lost.fields.get("lines") or [""]
                assert isinstance(lines, list)
                note = f"{lost.note} {lines[-1]}".strip()
                raise ProblemAtFault(NotMeasured(lost.status, note)) from None
            baseline.confined.worker.pause()
        return self._baseline

    def drop_baseline(self) -> None:
        if self._baseline:
            self._baseline.close()
        self._baseline = None

    def verify(self, kernel: Kernel) -> None:
        self._decide(messages.Verify(str(kernel.array_file)), kernel)

    def verify_again(self, kernel: Kernel, median_ns: int) -> None:
        self._decide(messages.VerifyAgain(median_ns), kernel)

    def close(self) -> None:
        self.drop_baseline()
        self.worker.close(grace_s=0)

    def _decide(self, request: Request[Message], kernel: Kernel) -> None:
        """Pass on the judge's calls until it has a verdict. Raise any that is not a pass."""
        kernel.confined.worker.resume()
        answer = self._ask(request)
        while isinstance(answer, messages.Invoke):
            try:
                returned = kernel.ask(answer, messages.Returned)
            except Exception:
                self._ask(messages.Abandon())
                raise
            answer = self._ask(returned)
        assert isinstance(answer, messages.Verdict)
        kernel.verdict = answer
        if answer.status is not Status.RIGHT:
            lost = NotMeasured(answer.status, answer.note, answer.fields)
            raise ProblemAtFault(lost) if answer.fields.get("at_fault") == "reference" else lost

    def _ask(self, request: Request[Answer]) -> Answer:
        try:
            return self.worker.perform(request)
        except NotMeasured as lost:
            self.worker.close(grace_s=0)
            raise ProblemAtFault(lost) from None
