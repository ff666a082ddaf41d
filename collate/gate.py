"""--fail-if-slower: which results are regressions, allowing for how many were compared."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from collate.compare import BEYOND_NOISE, Comparison
from collate.report import Report


@dataclass(frozen=True)
class Gate:
    failures: list[str]
    undecided: int  # comparisons that may be over the limit, but not with confidence
    compared: int
    percent: float

    def summary(self) -> str:
        limit = f"more than {self.percent:g}% slower"
        if self.failures:
            return f"Gate failed: {len(self.failures)} result(s) wrong, lost or {limit}."
        unsure = f" {self.undecided} could not be decided; paired rounds would tell." * bool(
            self.undecided
        )
        return f"Gate passed: none of {self.compared} comparison(s) is surely {limit}.{unsure}"


def check(reports: list[Report], percent: float) -> Gate:
    limit, failures, undecided = 1 + percent / 100, [], 0
    entries = [entry for report in reports for entry in _entries(report)]
    compared = [entry for entry in entries if isinstance(entry[1], Comparison)]
    for name, outcome in entries:
        if isinstance(outcome, str):
            failures.append(f"{name}: {outcome}")
            continue
        # Bonferroni: with many workloads, one 95% interval in twenty misses by chance.
        interval = outcome._estimate and outcome._estimate.interval(0.05 / len(compared))
        low, high = interval or (outcome._least_ratio / BEYOND_NOISE, float("inf"))
        if low > limit:
            failures.append(
                f"{name}: {outcome.ratio:.3f}× the baseline's time, at least {low:.3f}×"
            )
        else:
            undecided += high > limit
    return Gate(failures, undecided, len(compared), percent)


def _entries(report: Report) -> Iterator[tuple[str, Comparison | str]]:
    for line in report.lines:
        base = line.cells[report.columns.index(report.baseline)]
        for column, cell, comparison in zip(report.columns, line.cells, line.comparisons):
            name = f"{column.label}, {line.workload}"
            if column is report.baseline:
                continue
            if cell.status == "failed" or (
                cell.status in ("error", "timeout") and base.status == "ok"
            ):
                yield name, cell.status
            elif cell.status == base.status == "ok":
                yield name, comparison
