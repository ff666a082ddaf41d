"""A right solution against its problem's Model, in rounds of paired turns."""

import contextlib
import itertools
import statistics
import time
from collections.abc import Callable, Iterator, Sequence

from collate.analysis.compare import widest_bounds
from collate.analysis.report import Report
from collate.analysis.results import Results
from collate.analysis.stopping import rounds_needed
from collate.analysis.totals import SLOW_CALLS
from collate.read.sources import read_rows
from lanekit.model.errors import NotMeasured, Status
from lanekit.model.flags import Flag
from lanekit.model.goal import Goal, OpenEnded
from lanekit.model.outcome import Outcome
from lanekit.model.row_builder import RowBuilder
from lanekit.model.rows import Pairing, Row, to_line
from lanekit.model.specs import WorkloadSpec
from lanekit.model.text import duration
from lanekit.model.turn import LATENCY, Turn, TurnRequest
from lanekit.runner.clocks import require_agreement
from lanekit.runner.match import Match, WorkloadHistory
from versus.evaluation.evaluation import Speed
from versus.evaluation.judges import Judge, Kernel
from versus.evaluation.racers import Racer

_NAMES = ("Model", "solution")
_ROUND_BUDGET_S = 0.05
_FEWEST_ROUNDS = 3
_FEWEST_WITH_SLOW_CALLS = 10  # in a few rounds, the host's stalls may all fall on one side
# A turn takes this much more than the calls that it reports, beside what the baseline's does.
_OVERHEAD_NS, _OVERHEAD_SHARE, _OVERHEAD_OF_BASELINE = 500_000, 0.25, 3
_FURTHER_S = 1.5
_TYPICAL = 1.5  # a turn that is slower than so many times the median says nothing of the median


class Race:
    """On a CPU, each round has fresh processes, since one process may be several percent off.

    A GPU takes seconds to open, and there the rounds share two processes, as in `versus.compare`.
    """

    def __init__(
        self, judge: Judge, verified: Kernel, further: Callable[[], Kernel], goal: Goal
    ) -> None:
        """`further` starts another process of the verified solution."""
        self._judge, self._verified, self._further, self._goal = judge, verified, further, goal
        self._is_cpu, self._fields = judge.is_on_cpu, verified.verdict.fields
        self._histories = [WorkloadHistory(), WorkloadHistory()]
        self._turns: tuple[list[Turn], list[Turn]] = [], []
        self._rows: list[Row] = []
        self._rounds, self._next_look, self._began = 0, goal.fewest_rounds, time.monotonic()
        self._report: Report | None = None  # once it is over

    def run(self, baselines: Iterator[Racer]) -> Speed:
        self._verified.confined.pause()
        while not self._report:
            try:
                baseline = next(baselines)
            except NotMeasured as lost:
                raise _of_baseline(lost) from None
            if not self._rounds:
                self._play([baseline, Racer(self._verified, self._fields, baseline.offset)])
                continue
            with contextlib.closing(self._further()) as solution:
                solution.load(self._judge)
                self._play([baseline, Racer(solution, self._fields, baseline.offset)])
                self._judge.confirm(solution)
        own = (row for row in self._rows if row["system"] == _NAMES[1])
        return speed_in(self._report, [flag for row in own for flag in row.get("flags", ())])

    def _play(self, racers: Sequence[Racer]) -> None:
        first_reading, spec = racers[1].read_clock(), self._judge.studied.spec
        match = Match(racers, True, self._rounds, self._histories)
        match.prepare([spec, spec], seed=0)
        while True:
            self._record(racers, match.take_samples(_ROUND_BUDGET_S, [LATENCY]))
            if self._report or self._is_cpu:
                break
        match.learn()
        if self._report:
            _require_whole_turn(*self._turns, racers[1])
        step_ns = racers[1].hello.meta["clock_floor_ns"]
        require_agreement(first_reading, racers[1].read_clock(), step_ns)

    def _record(self, racers: Sequence[Racer], outcomes: Sequence[Outcome]) -> None:
        goal, spec = self._goal, self._judge.studied.spec
        if outcomes[1].lost:
            raise outcomes[1].lost
        if outcomes[0].lost:
            raise _of_baseline(outcomes[0].lost)
        for slot, outcome in enumerate(outcomes):
            self._turns[slot].extend(outcome.measured[LATENCY].turns)
            self._rows += _rows(racers[slot], slot, self._rounds, outcome, spec, goal)
        self._rounds += 1
        is_late = time.monotonic() - self._began > (goal.time_limit_s or 0)
        is_late &= self._rounds >= _FEWEST_ROUNDS
        if is_late or self._rounds >= self._next_look:
            report = Results(read_rows(b"".join(map(to_line, self._rows)))).report(LATENCY)
            self._next_look = goal.next_look(self._rounds)
            is_marked = SLOW_CALLS in report.lines[0].comparisons[1].marks
            if is_marked and self._rounds < _FEWEST_WITH_SLOW_CALLS:
                return
            if is_late or not any(need.more_rounds for need in rounds_needed(report, goal)):
                self._report = report


def speed_in(report: Report, flags: Sequence[Flag]) -> Speed:
    """Slow calls may be the kernel's or the host's, so they count only against the solution."""
    (line,) = report.lines
    found, (base, cell) = line.comparisons[1], line.cells
    if not (found.ratio and cell.median_ns and base.median_ns):
        raise NotMeasured(Status.ERROR, "the solution's process reported no usable times")
    ratio, least, most = found.ratio, found.low, found.high
    if is_marked := SLOW_CALLS in found.marks:
        ratio = max(ratio, cell.median_ns / base.median_ns)
        bounds = [ratio, *widest_bounds(cell, base), *filter(None, (least, most))]
        least, most = min(bounds), max(bounds)
    low, high = (bound and 1 / bound for bound in (most, least))
    return Speed(1 / ratio, low, high, cell.median_ns, base.median_ns, flags, is_marked)


def _of_baseline(lost: NotMeasured) -> NotMeasured:
    """It has passed before, so the solution is the likely cause."""
    note = f"beside this solution, the problem's Model was lost: {lost}"
    return NotMeasured(Status.ERROR, note, {"lines": lost.fields.get("lines", ())})


def _rows(
    racer: Racer, slot: int, round_: int, outcome: Outcome, spec: WorkloadSpec, goal: Goal
) -> list[Row]:
    name, open_ended = _NAMES[slot], OpenEnded(goal, 0)
    pairing = Pairing(
        run="race", round=round_, slot=slot, contender=name, mode="turns", open_ended=open_ended
    )
    builder = RowBuilder({**racer.hello.meta, "system": name}, pairing)
    measured = builder.measured_rows(spec, Outcome(outcome.measured), str(round_))
    return [builder.meta_row([spec.name]), *(x for x in measured if x["metric"] == LATENCY)]


def _require_whole_turn(baselines: Sequence[Turn], turns: Sequence[Turn], racer: Racer) -> None:
    """The solution's process reports its own times, and this one's clock must bear them out.

    Noise only adds to what a turn leaves unreported, so each side is judged by its best, and the
    solution gets further turns to show one.
    """

    def unreported_ns(turn: Turn) -> int:
        return turn.driver_ns - sum(turn.samples_ns) - sum(turn.lead_in_ns)

    # Refilling an input takes as long on both sides, but a quicker kernel fits more calls in.
    refill_ns = min(turn.aside_ns / len(turn.samples_ns) for turn in baselines)
    usual_ns = min(unreported_ns(turn) - turn.aside_ns for turn in baselines)
    most_ns = _TYPICAL * statistics.median(ns for turn in turns for ns in turn.samples_ns)

    def is_whole(turn: Turn) -> bool:
        expected_ns = usual_ns + refill_ns * len(turn.samples_ns)
        allowed_ns = _OVERHEAD_NS + _OVERHEAD_SHARE * turn.driver_ns
        is_typical = statistics.median_low(turn.samples_ns) <= most_ns
        return (
            is_typical and unreported_ns(turn) <= allowed_ns + _OVERHEAD_OF_BASELINE * expected_ns
        )

    def further() -> Iterator[Turn]:
        request = TurnRequest(LATENCY, len(last.samples_ns), lead_in=len(last.lead_in_ns))
        racer.resume()
        deadline = time.monotonic() + _FURTHER_S
        while time.monotonic() < deadline:
            yield racer.perform(request)

    last = turns[-1]
    if not any(map(is_whole, itertools.chain(turns, further()))):
        raise NotMeasured(
            Status.ERROR,
            f"its process reported {duration(sum(last.samples_ns))} for a turn that took "
            f"{duration(last.driver_ns)}, so its times would be false. Leave the timing alone",
        )
