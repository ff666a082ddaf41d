"""--fail-if-slower: passed, failed or undecided, allowing for how many results were compared."""

import math
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

from collate.analysis.columns import Column
from collate.analysis.compare import WIDEST_SHOWN, Comparison
from collate.analysis.join import BEYOND_NOISE, Cell
from collate.analysis.report import Report
from lanekit.model.text import counted
from lanekit.model.tiers import TIERS

_NAMED = 3  # in the headline, for each reason to doubt
_LISTED = 10  # doubts below it


class Reason(Enum):
    """What keeps the gate from passing, as the headline says it after a count."""

    WRONG = "wrong"
    CRASHED = "crashed or timed out"
    CUT = "did not start or finish"
    SLOWER = "surely slower"
    UNUSABLE = "with unusable input"
    UNSURE = "could not be decided"
    DROPPED = "dropped"
    CRASHED_ONCE = "crashed once"
    COARSER = "at a coarser math tier"
    CHANGED = "changed between rounds"
    UNCOMPARED = "could not be compared"


_FAILING = (Reason.WRONG, Reason.CRASHED, Reason.CUT, Reason.SLOWER, Reason.UNUSABLE)


class Finding(NamedTuple):
    reason: Reason
    text: str
    subject: str = ""  # a workload or a contender, for the headline
    typed: str = ""  # `text` with the contender's name in place of its label


@dataclass(frozen=True)
class Gate:
    findings: list[Finding]
    compared: int
    percent: float

    @property
    def verdict(self) -> str:
        if self.failures:
            return "failed"
        return "undecided" if self.doubts else "passed"

    @property
    def failures(self) -> list[str]:
        return [finding.text for finding in self.findings if finding.reason in _FAILING]

    @property
    def doubts(self) -> list[str]:
        return [finding.text for finding in self.findings if finding.reason not in _FAILING]

    @property
    def undecided(self) -> int:
        """Comparisons that may be over the limit, but not with confidence."""
        return len(self.because_of(Reason.UNSURE))

    def because_of(self, reason: Reason) -> list[Finding]:
        return [finding for finding in self.findings if finding.reason is reason]

    def summary(self) -> str:
        limit = f"{self.percent:g}% slower"
        if not self.findings:
            compared = counted(self.compared, "comparison")
            return f"Gate passed: in {compared}, nothing is more than {limit}."
        parts = [_tally(reason, found) for reason in Reason if (found := self.because_of(reason))]
        text = f"Gate {self.verdict}: {'; '.join(parts)}. The limit is {limit}."
        if self.undecided and not (self.failures or self.because_of(Reason.CHANGED)):
            text += " More paired rounds would tell."
        return text

    def reasons(self, without: Container[Finding] = ()) -> list[str]:
        told = [(own.reason, own.typed or own.text) for own in self.findings if own not in without]
        failures = [text for reason, text in told if reason in _FAILING]
        doubts = [text for reason, text in told if reason not in _FAILING]
        if len(doubts) > _LISTED + 1:
            doubts[_LISTED:] = [f"and {len(doubts) - _LISTED} more; --format json lists them all"]
        return [*failures, *doubts]


def _tally(reason: Reason, findings: list[Finding]) -> str:
    subjects = list(dict.fromkeys(finding.subject for finding in findings if finding.subject))
    if len(subjects) > _NAMED + 1:
        subjects[_NAMED:] = [f"and {len(subjects) - _NAMED} more"]
    text = f"{len(findings)} {reason.value}"
    return f"{text} ({', '.join(subjects)})" if subjects else text


def check(
    reports: list[Report],
    percent: float,
    judge_baseline: bool = True,
    known: Iterable[Finding] = (),
) -> Gate:
    """`known` is what the reports do not show.

    An old baseline that was wrong is no fault of the new results, so `diff` does not judge it.
    """
    findings = list(known)
    comparisons: list[tuple[Column, str, Comparison]] = []
    for report in reports:
        for line in report.lines:
            base = line.cells[report.columns.index(report.baseline)]
            for column, cell, comparison in zip(report.columns, line.cells, line.comparisons):
                is_baseline = column is report.baseline
                if is_baseline and not judge_baseline:
                    continue
                has_rival = not is_baseline and base.status == "ok"
                # `versus run` exits 1 on any crash, and its folder must read the same later.
                from_a_run = judge_baseline and bool(column._streams[0].pairing)
                if fault := fault_in(column, line.workload, cell, has_rival or from_a_run):
                    findings.append(fault)
                elif has_rival:
                    findings += _unfairness(column, line.workload, cell, base)
                    if comparison.ratio:
                        comparisons.append((column, line.workload, comparison))
                if "crashed" in cell.flag_names and not fault:
                    text = "a worker crashed, and fresh ones did not"
                    findings.append(_about(column, line.workload, Reason.CRASHED_ONCE, text))
    for column, workload, comparison in comparisons:
        bounds = bounds_of(comparison, alpha_of(len(comparisons)))
        findings += _slowness(column, workload, comparison, bounds, 1 + percent / 100)
    if not (comparisons or any(finding.reason in _FAILING for finding in findings)):
        text = "nothing could be compared: it takes two columns with a workload in common"
        findings.append(Finding(Reason.UNUSABLE, text))
    return Gate(findings, len(comparisons), percent)


def fault_in(column: Column, workload: str, cell: Cell, must_run: bool = True) -> Finding | None:
    """A wrong result or a crash, in any of a cell's runs."""
    if cell._is_wrong:
        return _about(column, workload, Reason.WRONG, "failed its oracle")
    # `versus run` also exits 1 on a status that only its producer knows.
    crashes = cell._faults if column._streams[0].pairing else cell._faults & {"error", "timeout"}
    reason = Reason.CRASHED if must_run else Reason.UNCOMPARED
    return _about(column, workload, reason, min(crashes)) if crashes else None


def _unfairness(column: Column, workload: str, cell: Cell, base: Cell) -> Iterator[Finding]:
    """Where the baseline has a time, what keeps this cell's from standing against it."""
    if cell.status != "ok":
        yield _about(
            column, workload, Reason.DROPPED, f"{cell.status}, and the baseline has a time"
        )
    elif others := cell._statuses - {"ok"}:
        yield _about(column, workload, Reason.DROPPED, f"{min(others)} in some of its runs")
    elif cell._digest and base._digest and cell._digest != base._digest:
        yield _about(column, workload, Reason.DROPPED, "its definition is not the baseline's")
    elif cell.timer != base.timer or not (cell.median_ns and base.median_ns):
        yield _about(column, workload, Reason.DROPPED, "its time has no ratio to the baseline's")
    elif tier := _coarser_tier(cell, base):
        yield _about(column, workload, Reason.COARSER, f"{tier} math, and the baseline {base.math}")


def _coarser_tier(cell: Cell, base: Cell) -> str | None:
    allowed = TIERS[: TIERS.index(base.math)] if base.math in TIERS else ()
    tiers = [cell.math, *(r.traits.math for r in cell._others if r.traits.status == "ok")]
    return next((t for t in tiers if t and base.math and t not in (*allowed, base.math)), None)


def alpha_of(comparisons: int) -> float:
    """Bonferroni: with many workloads, one 95% interval in twenty misses by chance."""
    return 0.05 / max(comparisons, 1)


def bounds_of(comparison: Comparison, alpha: float) -> tuple[float, float]:
    """The interval, narrowed where the two sides' samples are apart by more than any noise."""
    interval = comparison._estimate and comparison._estimate.interval(alpha)
    low, high = interval or (0, math.inf)
    least, most = comparison._extremes
    return max(low, least / BEYOND_NOISE), min(high, most * BEYOND_NOISE)


def _slowness(
    column: Column, workload: str, comparison: Comparison, bounds: tuple[float, float], limit: float
) -> Iterator[Finding]:
    (low, high), ratio = bounds, f"{comparison.ratio:.3f}× the baseline's time"
    if low > limit:
        yield _about(column, workload, Reason.SLOWER, f"{ratio}, at least {low:.3f}×")
    elif high > limit:
        is_bounded = comparison.low and high < WIDEST_SHOWN * low
        doubt = f"and perhaps {high:.3f}×" if is_bounded else "with too few runs to be sure"
        yield _about(column, workload, Reason.UNSURE, f"{ratio}, {doubt}")


def _about(column: Column, workload: str, reason: Reason, text: str) -> Finding:
    what = f"{workload}: {text}"
    return Finding(reason, f"{column.label}, {what}", workload, f"{column.name}, {what}")
