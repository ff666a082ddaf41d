"""How many more rounds each paired comparison needs to reach a goal. A run stops by this."""

import math
from dataclasses import dataclass, replace

from collate.analysis.columns import Column
from collate.analysis.compare import Comparison, compare
from collate.analysis.gate import (
    ALPHA,
    GateVerdict,
    Reason,
    alpha_of,
    check,
    limit_verdict,
    ratio_to_report,
)
from collate.analysis.join import MISSING, Cell
from collate.analysis.report import Report
from lanekit.model.goal import FEWEST_FOR_A_GATE, FEWEST_FOR_PRECISION, Goal


@dataclass(frozen=True)
class RoundsNeeded:
    workload: str
    column: Column
    rival: Column  # the baseline, or where that has no time, the first column that has
    more_rounds: float  # roughly; 0 if it is done


def rounds_needed(report: Report, goal: Goal) -> list[RoundsNeeded]:
    """For the comparisons that were measured in pairs. More rounds do little for the others."""
    alpha = alpha_of(sum(bool(c.verdict) for line in report.lines for c in line.comparisons))
    is_failed, found = _has_failed(report, goal), []
    for line in report.lines:
        timed = [cell for cell in line.cells if cell.median_ns]
        timed.sort(key=lambda cell: cell._column is not report.baseline)
        for cell in timed[1:]:
            comparison, rival = compare(cell, timed[0]), timed[0]._column
            if not (comparison.ratio and comparison.paired_rounds):
                continue
            if _keeps_crashing(cell) or _keeps_crashing(timed[0]):
                continue
            needed = _rounds_for_precision(comparison, goal)
            if goal.fail_if_slower is not None:
                needed = max(needed, FEWEST_FOR_A_GATE)
                # After a failure the verdict cannot change, so only other slow ones go on.
                if rival is report.baseline and (comparison.ratio > goal.limit or not is_failed):
                    needed = max(needed, _rounds_to_decide(comparison, goal, alpha))
            more = max(0, needed - comparison.paired_rounds)
            found.append(RoundsNeeded(line.workload, cell._column, rival, more))
    return found


def gate_is_open(report: Report, goal: Goal) -> bool:
    """Whether more rounds could change the gate's verdict."""
    if goal.fail_if_slower is None or _has_failed(report, goal):
        return False
    return any(need.more_rounds for need in rounds_needed(report, replace(goal, precision=None)))


def _has_failed(report: Report, goal: Goal) -> bool:
    """Whether a run's gate has failed already. A result that is missing may be yet to come."""
    if goal.fail_if_slower is None:
        return False
    awaited = {line.workload for line in report.lines if MISSING in (c.status for c in line.cells)}
    return any(
        finding.subject not in awaited if finding.reason is Reason.DROPPED else finding.fails
        for finding in check([report], goal.fail_if_slower).findings
        if finding.reason is not Reason.UNUSABLE
    )


def _keeps_crashing(cell: Cell) -> bool:
    crashes = sum(record.traits.status != "ok" for record in cell._others)
    return crashes >= max(cell.runs, 3)


def _rounds_for_precision(comparison: Comparison, goal: Goal) -> float:
    assert comparison._estimate
    if goal.precision is None:
        return 0
    needed = comparison._estimate.rounds_for(math.log1p(goal.precision / 100))
    return max(FEWEST_FOR_PRECISION, needed)


def _rounds_to_decide(comparison: Comparison, goal: Goal, alpha: float) -> float:
    if limit_verdict(comparison, goal.limit, alpha) is not GateVerdict.UNDECIDED:
        return 0
    estimate = replace(ratio_to_report(comparison, goal.limit)[0], stopping=goal.stopping)
    gap = estimate.mean - math.log(goal.limit)
    needed = estimate.rounds_for(abs(gap), alpha if gap > 0 else ALPHA)
    return max(needed, comparison.paired_rounds + 1)
