"""Choosing one box's next round in an open-ended run: who needs it, and how it spends its time."""

import statistics
from collections.abc import Callable
from dataclasses import dataclass

from collate.analysis.report import Report
from collate.analysis.results import Results
from collate.analysis.stopping import gate_is_open, rounds_needed
from collate.read.sources import Reading
from lanekit.model.agent_messages import Waiting
from lanekit.model.goal import GATE_TIME_LIMIT_S, USUAL_ROUNDS, OpenEnded, Stop
from lanekit.model.plan import Plan, Round
from lanekit.model.turn import LATENCY
from lanekit.runner.order import rotated
from versus.runs.options import MOST_ROUNDS

# About eight turns, whose median shrugs off a burst. Noise lasts for longer.
_PASS_BUDGET_S, _LEAST_BUDGET_S = 0.07, 0.04
_SHORTEST, _LONGEST = 1.5, 3.0  # a round, over the time that its processes take to start
_LONGEST_FOR_A_GATE = 2.0  # what keeps a gate open is mostly what differs between processes
# Much of the noise belongs to a process, so many rounds are wanted. With fewer than the second
# count, the interval also pays for how little it knows of their spread.
_ROUNDS = 36, 12
_USUAL_ROUND_S = 0.7  # a shorter one would mostly set up and check

Work = dict[str, list[int]]  # the slots that are to play each workload


@dataclass(frozen=True)
class Evidence:
    """How the rows so far are read, and judged as the run's report will judge them."""

    read: Callable[[], Reading]
    report: Callable[[Results], Report]


class Schedule:
    """`plan` is the box's own, and `slots` are those of its contenders that take part."""

    def __init__(self, plan: Plan, slots: list[int], evidence: Evidence) -> None:
        assert plan.goal
        self._plan, self._goal, self._evidence = plan, plan.goal, evidence
        reading = evidence.read()
        ends = [reading.open_ended.get((plan.run, slot)) for slot in slots]
        self._gate_is_open = False
        if self._goal.fail_if_slower is not None:
            self._judge(reading)
        self.is_over = bool(ends) and all(map(self._is_final, ends))
        self._spent_before_s = max((end.spent_s for end in ends if end), default=0.0)
        self._absent = {slot for slot, end in zip(slots, ends) if not end}
        pairings = (stream.pairing for stream in reading.streams if stream.open_ended)
        numbers = [pairing["round"] for pairing in pairings if pairing["slot"] in slots]
        self.number = self._first = self._next_look = int(max(numbers, default=-1)) + 1
        self.spent_s = self.limit_s = self._spent_before_s
        self._work: Work = {}
        self._unmeasured: set[str] = set()
        self._waits: list[Waiting] = []
        self._metric = LATENCY

    def next(self, waiting: Waiting) -> Round | Stop:
        self.spent_s = self._spent_before_s + waiting.spent_s
        self._waits.append(waiting)
        start_s = statistics.median_high(waiting.start_s for waiting in self._waits)
        latest_s = self.spent_s + self._plan.cooldown_s + 1.2 * start_s
        if self.number >= self._next_look or latest_s > self._limit_s(waiting.slots, start_s):
            self._look(waiting.slots)
        self.limit_s = self._limit_s(waiting.slots, start_s)
        left_s, is_late = self.limit_s - self.spent_s, latest_s > self.limit_s
        if not self._work:
            return self._stop("goal", start_s)
        is_owed = self._goal.time_limit_s is None and self.number < USUAL_ROUNDS
        # Whatever the limit, each workload is verified and timed once.
        is_owed |= bool(self._unmeasured) and self.number == self._first
        if (is_late and not is_owed) or self.number >= MOST_ROUNDS:
            return self._stop("time", start_s)
        budget_s, duration_s = self._sampling(start_s, left_s)
        order = rotated(list(self._work), self.number, USUAL_ROUNDS + 1)
        self.number += 1
        return Round(
            number=self.number - 1,
            work=[(workload, self._work[workload]) for workload in order],
            duration_s=duration_s,
            budget_s=budget_s,
            metric=self._metric,
            spent_s=self.spent_s,
            left_s=None if is_owed else left_s,
        )

    @property
    def _least_limit_s(self) -> float:
        """An open gate waits longer for its answer than other runs do."""
        return GATE_TIME_LIMIT_S if self._gate_is_open and self._goal.time_limit_s is None else 0.0

    def _limit_s(self, slots: list[int], start_s: float) -> float:
        """By default, about what six rounds of the whole budget and every check would take."""
        results_s = len(slots) * len(self._plan.workloads) * (0.25 + 1.4 * self._plan.budget_s)
        usual_s = USUAL_ROUNDS * (self._plan.cooldown_s + start_s + results_s)
        limit_s = self._goal.time_limit_s or max(usual_s, self._least_limit_s)
        # One that has been mended gets the whole time.
        return limit_s + (self._spent_before_s if self._absent & set(slots) else 0.0)

    def _is_final(self, end: OpenEnded | None) -> bool:
        """Whether a stored stop still stands."""
        if not (end and end.stop and end.goal == self._goal):
            return False
        return end.stop.reason == "goal" or end.spent_s + 2 * end.stop.start_s > self._least_limit_s

    def _judge(self, reading: Reading) -> Report | None:
        results = Results(reading)
        report = self._evidence.report(results) if results.columns else None
        has_a_gate = self._goal.fail_if_slower is not None
        self._gate_is_open = gate_is_open(report, self._goal) if report else has_a_gate
        return report

    def _look(self, slots: list[int]) -> None:
        self._next_look = self._goal.next_look(self.number)
        reading = self._evidence.read()
        report = self._judge(reading)
        self._metric = report.metric if report else LATENCY
        measured = reading.measured(self._plan.run, slots)
        paired, wanted = _paired_and_wanted(report, self._plan) if report else (set(), set())
        self._work, self._unmeasured = {}, set()
        for name in self._plan.workloads:
            live = [slot for slot, rounds in measured.items() if not rounds.is_settled(name)]
            counts = {slot: measured[slot].count(name) for slot in live}
            if 0 in counts.values():
                self._unmeasured.add(name)
            # One that has no pair yet may get one, and if it cannot, it gets the usual rounds.
            if not any((name, s) not in paired and counts[s] < USUAL_ROUNDS for s in live):
                live = [slot for slot in live if (name, slot) in wanted]
                live = live if len(live) > 1 else []
            if live:
                self._work[name] = live

    def _sampling(self, start_s: float, left_s: float) -> tuple[float | None, float]:
        """A pass's budget, and the round's duration."""
        if self._plan.keeps_budget:
            return None, 0.0
        if self.number == self._first:  # in which each kernel shows its steady time
            return max(_LEAST_BUDGET_S, self._plan.budget_s / 2), 0.0
        wanted_s, needed_s = (left_s / max(1, n - self.number) for n in _ROUNDS)
        affordable_s = max(wanted_s, min(needed_s, _USUAL_ROUND_S))
        pass_s = 2 * _PASS_BUDGET_S * sum(map(len, self._work.values()))  # with set-ups and checks
        budget_s = (
            _PASS_BUDGET_S if pass_s <= max(start_s, affordable_s - start_s) else _LEAST_BUDGET_S
        )
        longest = _LONGEST_FOR_A_GATE if self._goal.precision is None else _LONGEST
        return budget_s, max(
            _SHORTEST * start_s, min(affordable_s, max(longest * start_s, _USUAL_ROUND_S))
        )

    def _stop(self, reason: str, start_s: float) -> Stop:
        # The first round is longer than the others, and the last may have been cut short.
        workload_s = statistics.median(
            waiting.workload_s for waiting in self._waits[-5:][1:] or self._waits
        )
        return Stop(reason=reason, start_s=start_s + self._plan.cooldown_s, workload_s=workload_s)


def _paired_and_wanted(report: Report, plan: Plan) -> tuple[set[tuple[str, int]], ...]:
    """As (workload, slot): those in a paired comparison, and those in one that is not done."""
    assert plan.goal
    paired, wanted = set(), set()
    # A contender that changed has several columns, and only its last can gain rounds.
    present = {column._streams[0].pairing["slot"]: column for column in report.columns}
    for need in rounds_needed(report, plan.goal):
        sides = {(need.workload, c._streams[0].pairing["slot"]) for c in (need.column, need.rival)}
        if need.column in present.values() and need.rival in present.values():
            paired |= sides
            wanted |= sides if need.more_rounds else set()
    return paired, wanted
