"""How far each paired comparison is from a goal. A run stops by this, and its report says why."""

import math
from dataclasses import dataclass, replace

from collate.analysis.columns import Column
from collate.analysis.compare import Comparison, compare
from collate.analysis.gate import alpha_of, bounds_of
from collate.analysis.report import Line, Report
from lanekit.model.goal import FEWEST_FOR_A_GATE, FEWEST_FOR_PRECISION, Goal


@dataclass(frozen=True)
class Standing:
    workload: str
    column: Column
    rival: Column  # the baseline, or where that has no time, the first column that has
    more_rounds: float  # roughly; 0 if it is done


def standings(report: Report, goal: Goal) -> list[Standing]:
    """For the comparisons that were measured in pairs. More rounds do little for the others."""
    alpha = alpha_of(sum(map(_gated, report.lines)))
    found = []
    for line in report.lines:
        timed = [own for own in zip(report.columns, line.cells) if own[1].median_ns]
        timed.sort(key=lambda own: own[0] is not report.baseline)
        for own in timed[1:]:
            comparison = compare(own, timed[0])
            if comparison.paired_rounds:
                more = _more_rounds(comparison, goal, alpha)
                found.append(Standing(line.workload, own[0], timed[0][0], more))
    return found


def _gated(line: Line) -> int:
    return sum(comparison.verdict is not None for comparison in line.comparisons)


def _more_rounds(comparison: Comparison, goal: Goal, alpha: float) -> float:
    estimate, needs = comparison._estimate, []
    assert estimate
    if goal.precision is not None:
        needs.append(
            max(FEWEST_FOR_PRECISION, estimate.rounds_for(math.log1p(goal.precision / 100)))
        )
    if goal.fail_if_slower is not None:
        (low, high), limit = bounds_of(comparison, alpha), 1 + goal.fail_if_slower / 100
        gap = abs(estimate.mean - math.log(limit))
        in_future = replace(estimate, stopping=goal.stopping).rounds_for(gap, alpha)
        is_decided = low > limit or high <= limit
        rounds = 0 if is_decided else max(in_future, comparison.paired_rounds + 1)
        needs.append(max(FEWEST_FOR_A_GATE, rounds))
    return max(0, min(needs, default=0) - comparison.paired_rounds)
