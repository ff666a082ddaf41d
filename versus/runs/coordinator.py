"""Running a plan on all its boxes at once, and keeping what comes back."""

import contextlib
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from pathlib import PurePath

from collate.analysis.report import Report
from collate.analysis.results import Results
from lanekit.host.console import say
from lanekit.host.suspension import Suspended, Suspension
from lanekit.model import agent_messages as agent
from lanekit.model.errors import EXIT_FAILED, EXIT_UNAVAILABLE, Status, UsageError
from lanekit.model.goal import OpenEnded
from lanekit.model.plan import Box, Contender, Round
from lanekit.model.problems import Problem
from lanekit.model.row_builder import absence_row, stop_row
from lanekit.model.rows import Row
from lanekit.model.wire import Message
from versus.runs.folder import RunFolder
from versus.runs.foreign import adopt
from versus.runs.lanes import SYSTEMS
from versus.runs.link import Ended, Link, messages
from versus.runs.progress import CountedProgress, Progress, TimedProgress
from versus.runs.schedule import Evidence, Schedule
from versus.runs.workloads import UnknownWorkloads


class Coordinator:
    """`report` is for a run that has a goal. Without `progress`, it shows a bar or plain lines."""

    def __init__(
        self,
        folder: RunFolder,
        stall_s: float,
        report: Callable[[Results], Report] = Results.report,
        progress: Progress | None = None,
    ) -> None:
        self._evidence, self._given_progress = Evidence(folder.read, report), progress
        self._schedules: dict[Box, Schedule] = {}
        self._folder, self._stall_s = folder, stall_s
        self._left: Counter[Box] = Counter()
        self._foreign_metas: dict[int, Row] = {}
        self._unknown = UnknownWorkloads(folder.plan)
        self.status = 0

    def run(self, suspension: Suspension) -> None:
        """Ctrl-Z is an interruption and a resumption, so that no sample spans the pause."""
        while True:
            try:
                return self._measure_what_is_left(suspension)
            except Suspended:
                say("Suspended. The machine is free, and `fg` goes on from here.")
                suspension.stop()
                self.status = 0

    def _measure_what_is_left(self, suspension: Suspension) -> None:
        boxes: dict[Box, list[Contender]] = {}
        for contender in self._folder.plan.contenders:
            boxes.setdefault(contender.box, []).append(contender)
        links, problems = [], self._problems_as_before()
        for box, contenders in boxes.items():
            plan = replace(self._folder.remaining(contenders), problems=problems)
            self._left[box] = plan.rounds * len(plan.workloads) - len(plan.done)
            if plan.goal:
                slots = [c.slot for c in contenders if self._folder.takes_part(c)]
                self._schedules[box] = Schedule(plan, slots, self._evidence)
            if self._left[box] or (plan.goal and not self._schedules[box].is_over):
                links.append(Link(plan, self._stall_s))
        self._progress = self._given_progress or (
            TimedProgress() if self._schedules else CountedProgress(self._left.total())
        )
        with contextlib.ExitStack() as stack:
            stack.callback(self._folder.discard_partial_files)
            stack.callback(self._progress.close)
            for arrival in stack.enter_context(contextlib.closing(messages(links))):
                if arrival:
                    self._handle(*arrival)
                else:
                    self._progress.idle()
                suspension.check()

    def _problems_as_before(self) -> list[Problem]:
        """Later rounds keep the sizes of the stored ones, whatever --fit would choose today."""
        problems = self._folder.plan.problems
        if not any(problem.fit_bytes for problem in problems):
            return problems
        specs = map(self._folder.read().specs.of, (problem.name for problem in problems))
        return [
            replace(problem, fitted=spec.problem.settings) if spec and spec.problem else problem
            for problem, spec in zip(problems, specs)
        ]

    def _handle(self, link: Link, message: Message) -> None:
        where = "" if link.box.is_here else f"{link.box}: "
        match message:
            case agent.BadUsage(text):
                raise UsageError(where + text)
            case agent.Note(text):
                self._progress.say(where + text)
            case agent.Waiting():
                self._answer(link, message)
            case agent.Began(round_, workload):
                when = "" if self._folder.plan.untimed else f"round {round_ + 1}, "
                self._progress.begin(where + when + workload)
            case agent.Checking(slot, phase, probes):
                self._progress.checking(self._folder.plan.contenders[slot], phase, probes)
            case agent.Rows(by_slot, ends_workload):
                self._record(by_slot)
                if ends_workload:
                    self._left[link.box] -= 1
                    self._progress.advance()
            case agent.ForeignOutput():
                self._adopt(message)
            case agent.FileChunk():
                self._folder.keep(message)
            case agent.Unknown(slot, workloads):
                self._unknown.add(slot, workloads)
            case agent.CannotRun(slot, cause):
                self._unavailable(self._folder.plan.contenders[slot], where, cause)
            case Ended(fault, greeted):
                self._progress.drop(self._left[link.box])
                if fault:
                    self._lose(link, fault, greeted)

    def _answer(self, link: Link, waiting: agent.Waiting) -> None:
        schedule, plan = self._schedules[link.box], self._folder.plan
        step = schedule.next(waiting)
        assert plan.goal and isinstance(self._progress, TimedProgress)
        self._progress.set_clock(schedule.spent_s, schedule.limit_s)
        if isinstance(step, Round):
            link.send(step)
            return
        end = OpenEnded(plan.goal, schedule.spent_s, stop=step)
        last = max(schedule.number - 1, 0)
        able = (plan.contenders[slot] for slot in waiting.slots)
        self._folder.append([(c.slot, [stop_row(plan, c, _system_of(c), last, end)]) for c in able])
        link.send(Round(schedule.number, work=[]))

    def _adopt(self, output: agent.ForeignOutput) -> None:
        slot, plan = output.pairing.slot, self._folder.plan
        rows = adopt(output, plan.contenders[slot], self._foreign_metas.get(slot), plan.workloads)
        self._foreign_metas[slot] = rows[0]
        self._record([(slot, rows)])

    def _lose(self, link: Link, fault: str, greeted: bool) -> None:
        self._progress.box_lost(link.box, fault)
        self.status = max(self.status, EXIT_FAILED if greeted else EXIT_UNAVAILABLE)
        what = "was lost" if greeted else "did not start"
        for contender in filter(self._folder.takes_part, link.contenders):
            self._hold_place(contender, f"{what}: {fault}")

    def _record(self, results: list[tuple[int, list[Row]]]) -> None:
        results = [(slot, list(map(self._as_stored, rows))) for slot, rows in results]
        self._folder.append(results)
        for slot, rows in results:
            self._progress.rows_stored(self._folder.plan.contenders[slot], rows)

    def _as_stored(self, row: Row) -> Row:
        """The operation itself may be undefined at a size that the user never named."""
        untimed = self._folder.plan.untimed
        if untimed and row.get("at_fault") == "reference" and row["workload"] in untimed.edges:
            note = "the reference is undefined at this size"
            return row | {"status": Status.UNSUPPORTED.value, "note": note}
        return row

    def _unavailable(self, contender: Contender, where: str, cause: str) -> None:
        if not self._folder.takes_part(contender):
            self._progress.say(f"{where}leaving out {contender.written}: {cause}")
            return
        self._progress.cannot_run(contender, where, cause)
        self.status = EXIT_UNAVAILABLE
        self._hold_place(contender, f"did not start: {cause}")

    def _hold_place(self, contender: Contender, cause: str) -> None:
        row = absence_row(self._folder.plan, contender, _system_of(contender), cause)
        self._folder.append([(contender.slot, [row])])


def _system_of(contender: Contender) -> str:
    """For a row that no worker made."""
    stem = PurePath(contender.script or "").stem
    return contender.system or SYSTEMS.get(stem, stem) or contender.written
