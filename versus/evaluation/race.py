"""A right solution against its problem's Model, in rounds of paired turns."""

import statistics
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import cast

from collate.analysis.results import Results
from collate.analysis.stopping import rounds_needed
from collate.read.sources import read_rows
from lanekit.model.errors import NotMeasured, Status
from lanekit.model.goal import Goal, OpenEnded
from lanekit.model.isolation_messages import Reallocate
from lanekit.model.outcome import Outcome
from lanekit.model.row_builder import RowBuilder
from lanekit.model.rows import Pairing, Row, to_line
from lanekit.model.specs import WorkloadSpec
from lanekit.model.text import duration
from lanekit.model.turn import LATENCY, Turn, TurnRequest
from lanekit.model.wire import Answer, Request
from lanekit.model.worker_messages import ClockRead, Fields, Prepare, Prepared, ReadClock
from lanekit.runner.clocks import Reading, read_clock, require_agreement
from lanekit.runner.match import Match
from versus.evaluation.evaluation import Speed
from versus.evaluation.judges import Kernel

_NAMES = ("Model", "solution")
_TURN_NS, _ROUND_BUDGET_S = 2_000_000, 0.012
_WARM_UP_BUDGET_S, _WARM_UP_BUDGET_ON_A_GPU_S = 0.08, 0.64  # whose clock must rise
_FEWEST_ROUNDS = 3
# A turn takes this much more than the calls that it reports, beside what the baseline's does.
_OVERHEAD_NS, _OVERHEAD_SHARE, _OVERHEAD_OF_BASELINE = 500_000, 0.25, 3


class _Racer:
    """A kernel that has been verified, as a match needs it."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel, worker = kernel, kernel.confined.worker
        self.pause, self.resume, hello = worker.pause, worker.resume, worker.hello
        budget_s = _WARM_UP_BUDGET_ON_A_GPU_S if hello.device.asynchronous else _WARM_UP_BUDGET_S
        settings = replace(hello.settings, budget_s=budget_s, turn_ns=_TURN_NS)
        self.hello = replace(hello, settings=settings)

    def perform(self, request: Request[Answer]) -> Answer:
        if isinstance(request, Prepare):
            return cast(Answer, Prepared(self.kernel.verdict.call_ns))
        assert isinstance(request, TurnRequest)
        return cast(Answer, self.kernel.ask(request, Turn, is_timed=True))

    def between_rounds(self) -> Reading:
        self.resume()
        self.kernel.ask(Reallocate(), Fields, is_timed=True)
        self.perform(TurnRequest(LATENCY, 1, warming=True))  # which meets the page faults
        reading = read_clock(lambda: self.kernel.ask(ReadClock(), ClockRead, True).now_ns)
        self.kernel.confined.stop_strays()
        self.pause()
        return reading


def race(baseline: Kernel, solution: Kernel, spec: WorkloadSpec, goal: Goal) -> Speed:
    """Add rounds until the ratio meets `goal`, or its time is up."""
    racers, began = [_Racer(baseline), _Racer(solution)], time.monotonic()
    first_reading = racers[1].between_rounds()
    match, rows = Match(racers, paired=True), list[Row]()
    match.prepare([spec, spec], seed=0)
    turns: tuple[list[Turn], list[Turn]] = [], []
    rounds, next_look = 0, goal.fewest_rounds
    while True:
        outcomes = _unless_lost(match.take_samples(_ROUND_BUDGET_S, [LATENCY]))
        for slot, outcome in enumerate(outcomes):
            turns[slot].extend(outcome.measured[LATENCY].turns)
            rows += _rows(racers[slot], slot, rounds, outcome, spec, goal)
        rounds += 1
        is_late = rounds >= _FEWEST_ROUNDS and time.monotonic() - began > (goal.time_limit_s or 0)
        if is_late or rounds >= next_look:
            report = Results(read_rows(b"".join(map(to_line, rows)))).report(LATENCY)
            if is_late or not any(need.more_rounds for need in rounds_needed(report, goal)):
                break
            next_look = goal.next_look(rounds)
        try:
            racers[0].between_rounds()
        except NotMeasured as lost:
            raise BaselineLost(lost) from None
        reading = racers[1].between_rounds()
    require_agreement(first_reading, reading, racers[1].hello.meta["clock_floor_ns"])
    _require_whole_turns(*turns)
    (line,) = report.lines
    found, (base, cell) = line.comparisons[1], line.cells
    if not (found.ratio and cell.median_ns and base.median_ns):
        raise NotMeasured(Status.ERROR, "the solution's process reported no usable times")
    low, high = (bound and 1 / bound for bound in (found.high, found.low))
    flags = [flag for row in rows if row["system"] == _NAMES[1] for flag in row.get("flags", ())]
    return Speed(1 / found.ratio, low, high, cell.median_ns, base.median_ns, flags)


class BaselineLost(Exception):
    """The problem's Model had passed, so the solution is the likely cause."""


def _unless_lost(outcomes: list[Outcome]) -> list[Outcome]:
    if outcomes[1].lost:
        raise outcomes[1].lost
    if outcomes[0].lost:
        raise BaselineLost(outcomes[0].lost)
    return outcomes


def _rows(
    racer: _Racer, slot: int, round_: int, outcome: Outcome, spec: WorkloadSpec, goal: Goal
) -> list[Row]:
    name, open_ended = _NAMES[slot], OpenEnded(goal, 0)
    pairing = Pairing(
        run="race", round=round_, slot=slot, contender=name, mode="turns", open_ended=open_ended
    )
    builder = RowBuilder({**racer.hello.meta, "system": name, "one_process": True}, pairing)
    measured = builder.measured_rows(spec, Outcome(outcome.measured), str(round_))
    return [builder.meta_row([spec.name]), *(x for x in measured if x["metric"] == LATENCY)]


def _require_whole_turns(baselines: Sequence[Turn], turns: Sequence[Turn]) -> None:
    """The solution's process reports its own times, and this one's clock must bear them out."""

    def unreported_ns(turn: Turn) -> int:
        return turn.driver_ns - sum(turn.samples_ns) - sum(turn.lead_in_ns)

    # Refilling an input takes as long on both sides, but a quicker kernel fits more calls in.
    refill_ns = statistics.median(turn.aside_ns / len(turn.samples_ns) for turn in baselines)
    usual_ns = statistics.median(unreported_ns(turn) - turn.aside_ns for turn in baselines)

    def is_whole(turn: Turn) -> bool:
        expected_ns = usual_ns + refill_ns * len(turn.samples_ns)
        allowed_ns = _OVERHEAD_NS + _OVERHEAD_SHARE * turn.driver_ns
        return unreported_ns(turn) <= allowed_ns + _OVERHEAD_OF_BASELINE * expected_ns

    if not any(map(is_whole, turns)):
        turn = min(turns, key=unreported_ns)
        raise NotMeasured(
            Status.ERROR,
            f"its process reported {duration(sum(turn.samples_ns))} for a turn that took "
            f"{duration(turn.driver_ns)}, so its times would be false. Leave the timing alone",
        )
