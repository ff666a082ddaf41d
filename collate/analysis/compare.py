"""The ratio of one cell to another, how sure it is, and what makes it unfair."""

import math
from dataclasses import dataclass, field

from collate.analysis.join import BEYOND_NOISE, Cell, Control, Relative
from collate.analysis.totals import FORWARD_PASS, SLOW_CALLS, Total, total_time
from lanekit.model import intervals

DEFAULT_MARGIN = 0.01
WIDEST_SHOWN = 100  # an interval's upper end over its lower; beyond that, the ends say nothing
# The rounds of one `versus run` span minutes, and cannot show how a machine drifts over hours.
_DRIFT_BETWEEN_SESSIONS = 0.05

MARKS = {  # those that need a legend
    "memory": "freed memory was kept on one side only, so page faults differ",
    "timer": "only one of the two times includes the host's launching, so they have no ratio",
    "definition": "its lane defines this workload in another way than the baseline's, so there "
    "is no ratio. Have both import one definition",
    "cost": "its producer counts other flops or bytes",
    "unpaired": "not measured in turns with the baseline, so the machine's noise does not cancel",
    "relative": "the machine's change of speed is taken out, by the paired turns with the control",
    "control": "its code is the same on both sides, so its change is put down to the machine",
    SLOW_CALLS: "on one side, some calls take far longer than the median shown, so the ratio and "
    "the verdict are of the mean times",
    FORWARD_PASS: "the forward passes differ, so the ratio and the verdict are of forward and "
    "backward together. The times shown are the backward's",
}


@dataclass(frozen=True)
class Comparison:
    """This time over the baseline's. `low` and `high` bound a 95% interval, where there is one."""

    ratio: float | None = None
    low: float | None = None
    high: float | None = None
    verdict: str | None = None  # faster, slower, same or unclear
    paired_rounds: int = 0
    marks: tuple[str, ...] = ()  # what differs from the baseline, beside the thing compared
    _estimate: intervals.Estimate | None = field(default=None, repr=False)
    # Our p10 over their p90, and our p90 over their p10.
    _extremes: tuple[float, float] = field(default=(0.0, math.inf), repr=False)
    _total: Total | None = field(default=None, repr=False)  # even where `ratio` is the medians'


def compare(
    cell: Cell, base: Cell, margin: float = DEFAULT_MARGIN, in_total: bool = False
) -> Comparison:
    """`in_total` asks for the ratio of total times, even where the medians' is much the same."""
    if not (cell.median_ns and base.median_ns):
        return Comparison()
    marks = _differences(cell, base)
    if "timer" in marks or "definition" in marks:
        return Comparison(marks=marks)
    if pairs := shared_pairs(cell, base):
        turns = [(cell._spread.turns[pair], base._spread.turns[pair]) for pair in pairs]
        estimate = intervals.paired(turns, [cell._spread.parents[pair] for pair in pairs])
        if goals := cell._spread.goals | base._spread.goals:
            precision = math.log1p(max(goal.precision or 0 for goal in goals) / 100)
            estimate = estimate.stopped_by(max(goal.stopping for goal in goals), precision)
    else:
        marks += ("unpaired",)
        few = min(cell._spread.sessions, base._spread.sessions) < 3
        unseen = _DRIFT_BETWEEN_SESSIONS if few else 0.0
        ratio = cell.median_ns / base.median_ns
        estimate = intervals.unpaired(ratio, cell._spread.runs, base._spread.runs, unseen)
    least = (cell.p10_ns or 0) / (base.p90_ns or math.inf)
    most = (cell.p90_ns or math.inf) / base.p10_ns if base.p10_ns else math.inf
    total, shift = None, 1.0
    if isinstance(cell._role, Relative) and isinstance(base._role, Relative):
        by_the_clock, estimate = estimate.ratio, _through_a_control(cell._role, base._role)
        shift = estimate.ratio / by_the_clock
        totals = dict.fromkeys([*cell._role.marks, *base._role.marks])
        marks = (*(mark for mark in marks if mark != "unpaired"), "relative", *totals)
    elif (total := total_time(cell, base, pairs, estimate)) and (total.departs or in_total):
        shift = total.estimate.ratio / estimate.ratio
        estimate, marks = total.estimate, (*marks, total.mark)
    if isinstance(cell._role, Control):  # its change is the machine's, so it gets no interval
        estimate, marks = intervals.Estimate(estimate.mean), (*marks, "control")
    interval = estimate.interval()
    verdict = intervals.verdict(interval, margin)
    if verdict == "unclear":  # a gap far beyond noise needs no interval
        verdict = intervals.verdict(_stretched(widest_bounds(cell, base), shift), margin)
    low, high = interval or (None, None)
    return Comparison(
        ratio=estimate.ratio,
        low=low,
        high=high,
        verdict=verdict,
        paired_rounds=len(pairs),
        marks=marks,
        _estimate=estimate,
        _extremes=_stretched((least, most), shift),
        _total=total if pairs else None,
    )


def _through_a_control(ours: Relative, theirs: Relative) -> intervals.Estimate:
    unseen = math.hypot(ours.unseen, theirs.unseen)
    return intervals.unpaired(ours.ratio / theirs.ratio, ours.runs, theirs.runs, unseen)


def _stretched(bounds: tuple[float, float], shift: float) -> tuple[float, float]:
    """Widen bounds on the medians' ratio, so that they also hold `shift` times that ratio."""
    return bounds[0] * min(shift, 1), bounds[1] * max(shift, 1)


def widest_bounds(cell: Cell, base: Cell) -> tuple[float, float]:
    """Bounds on the ratio from the quantiles of every run, widened by the worst known noise."""
    (low, high), (base_low, base_high) = cell._range_ns, base._range_ns
    return low / base_high / BEYOND_NOISE, high / base_low * BEYOND_NOISE


def _differences(cell: Cell, base: Cell) -> tuple[str, ...]:
    a, b = _conditions(cell), _conditions(base)
    marks = tuple(n for n in a if a[n] is not None and b[n] is not None and a[n] != b[n])
    return ("device", *marks) if cell._column._is_on_another_device(base._column) else marks


def _conditions(cell: Cell) -> dict[str, object]:
    threads, config = cell._column.threads, cell._column._first.config
    return {
        "threads": threads,
        "math": cell.math,
        "cache": config.get("cache", "warm"),
        "memory": config.get("memory") if threads else None,
        "timer": cell.timer,
        "definition": cell._digest,
        "cost": (cell.flops, cell.moved_bytes),
    }


def shared_pairs(cell: Cell, base: Cell) -> list[str]:
    return [pair for pair in base._spread.turns if pair in cell._spread.turns]
