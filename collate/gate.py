"""--fail-if-slower: which results are regressions, allowing for how many were compared."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

from collate.compare import Comparison
from collate.join import BEYOND_NOISE, Cell
from collate.report import Report


@dataclass(frozen=True)
class Gate:
    failures: list[str]
    undecided: int  # comparisons that may be over the limit, but not with confidence
    compared: int
    dropped: int  # workloads that the baseline has a time for, and a contender lacks
    percent: float

    def summary(self) -> str:
        limit = f"more than {self.percent:g}% slower"
        if self.failures:
            return f"Gate failed: {len(self.failures)} result(s) wrong, lost or {limit}."
        text = f"Gate passed: none of {self.compared} comparison(s) is surely {limit}."
        if self.undecided:
            text += (
                f" {self.undecided} could not be decided; more rounds of `versus run` would tell."
            )
        return text + f" {self.dropped} had no time to compare." * bool(self.dropped)


def check(reports: list[Report], percent: float, judge_baseline: bool = True) -> Gate:
    """An old baseline that was wrong is no fault of the new results, so `diff` leaves it out."""
    limit, failures, undecided = 1 + percent / 100, [], 0
    entries = [entry for report in reports for entry in _entries(report, judge_baseline)]
    compared = sum(isinstance(outcome, Comparison) for _, outcome in entries)
    for name, outcome in entries:
        if isinstance(outcome, str):
            failures.append(f"{name}: {outcome}")
        elif outcome:
            # Bonferroni: with many workloads, one 95% interval in twenty misses by chance.
            interval = outcome._estimate and outcome._estimate.interval(0.05 / compared)
            low, high = interval or (0, math.inf)
            if (low := max(low, outcome._least_ratio / BEYOND_NOISE)) > limit:
                failures.append(
                    f"{name}: {outcome.ratio:.3f}× the baseline's time, at least {low:.3f}×"
                )
            else:
                undecided += high > limit
    if not (compared or failures):
        failures.append("nothing could be compared: it takes two columns with a workload in common")
    return Gate(
        failures, undecided, compared, sum(outcome is None for _, outcome in entries), percent
    )


def _entries(report: Report, judge_baseline: bool) -> Iterator[tuple[str, Comparison | str | None]]:
    """A comparison, a fault, or None for a time that only the baseline has."""
    for line in report.lines:
        base = line.cells[report.columns.index(report.baseline)]
        for column, cell, comparison in zip(report.columns, line.cells, line.comparisons):
            name = f"{column.label}, {line.workload}"
            if cell.status == "failed" and (judge_baseline or column is not report.baseline):
                yield name, "failed its oracle"
            elif column is report.baseline or base.status != "ok":
                continue
            elif crash := _crash(cell):
                yield name, crash
            else:
                yield name, comparison if comparison.ratio else None


def _crash(cell: Cell) -> str | None:
    return next((status for status in ("error", "timeout") if status in cell._statuses), None)
