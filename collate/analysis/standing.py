"""How far each paired comparison is from a goal. A run stops by this, and its report says why."""

import math
from dataclasses import dataclass, replace

from collate.analysis.columns import Column
from collate.analysis.compare import Comparison, compare
from collate.analysis.gate import alpha_of, bounds_of
from collate.analysis.join import Cell
from collate.analysis.report import Report
from lanekit.model.goal import FEWEST_FOR_A_GATE, FEWEST_FOR_PRECISION, Goal


@dataclass(frozen=True)
class Standing:
    workload: str
    column: Column
    rival: Column  # the baseline, or where that has no time, the first column that has
    more_rounds: float  # roughly; 0 if it is done


def standings(report: Report, goal: Goal) -> list[Standing]:
    """For the comparisons that were measured in pairs. More rounds do little for the others."""
    gated = [own for line in report.lines for own in line.comparisons if own.verdict]
    alpha, found = alpha_of(len(gated)), []
    limit = math.inf if goal.fail_if_slower is None else 1 + goal.fail_if_slower / 100
    has_failed = any(bounds_of(own, alpha)[0] > limit for own in gated)
    for line in report.lines:
        timed = [own for own in zip(report.columns, line.cells) if own[1].median_ns]
        timed.sort(key=lambda own: own[0] is not report.baseline)
        for own in timed[1:]:
            comparison = compare(own, timed[0])
            if not (comparison.ratio and comparison.paired_rounds):
                continue
            if _keeps_crashing(own[1]) or _keeps_crashing(timed[0][1]):
                continue
            needed = _rounds_needed(comparison, goal, alpha)
            # The verdict can no longer change, so only the other suspects are worth more time.
            if has_failed and comparison.ratio <= limit:
                needed = min(needed, FEWEST_FOR_A_GATE)
            more = max(0, needed - comparison.paired_rounds)
            found.append(Standing(line.workload, own[0], timed[0][0], more))
    return found


def _keeps_crashing(cell: Cell) -> bool:
    crashes = sum(record.traits.status != "ok" for record in cell._others)
    return crashes >= max(cell.runs, 3)


def _rounds_needed(comparison: Comparison, goal: Goal, alpha: float) -> float:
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
    return min(needs, default=0)
