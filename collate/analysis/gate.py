"""--fail-if-slower: passed, failed or undecided, allowing for how many results were compared."""

import math
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

from collate.analysis.accuracy import may_lose_more
from collate.analysis.compare import WIDEST_SHOWN, Comparison
from collate.analysis.join import BEYOND_NOISE, Cell, Control
from collate.analysis.losses import loss_text
from collate.analysis.report import Line, Report
from collate.analysis.totals import COUNTING
from lanekit.model.flags import is_limit
from lanekit.model.intervals import Estimate
from lanekit.model.text import counted, listed
from lanekit.model.tiers import TIERS

ALPHA = 0.05
_NAMED = 3  # in the headline, for each reason to doubt
_LISTED = 10  # doubts below it


class GateVerdict(str, Enum):
    PASSED = "passed"
    FAILED = "failed"
    UNDECIDED = "undecided"

    __str__ = str.__str__


class Reason(Enum):
    """What keeps the gate from passing, as the headline says it after a count."""

    WRONG = "wrong"
    CRASHED = "crashed or timed out"
    CUT = "did not start or finish"
    DROPPED = "dropped"
    LIMITED = "with a new limit"
    SLOWER = "surely slower"
    UNUSABLE = "with unusable input"
    UNSURE = "could not be decided"
    CRASHED_ONCE = "crashed once"
    COARSER = "at a coarser math tier"
    LOSSIER = "with a larger or unknown loss"
    CHANGED = "changed between rounds"
    UNCOMPARED = "could not be compared"


_FAILING = (
    Reason.WRONG, Reason.CRASHED, Reason.CUT, Reason.DROPPED, Reason.LIMITED, Reason.SLOWER,
    Reason.UNUSABLE,
)  # fmt: skip
_IN_ONE_RUN = "measure both sides in one `versus run`, on one box"


class Finding(NamedTuple):
    reason: Reason
    text: str
    subject: str = ""  # a workload or a contender, for the headline
    typed: str = ""  # `text` with the contender's name in place of its label
    remedy: str = ""  # what would settle a doubt

    @property
    def fails(self) -> bool:
        return self.reason in _FAILING


@dataclass(frozen=True)
class Gate:
    findings: list[Finding]
    compared: int
    percent: float
    has_a_control: bool = False

    @property
    def verdict(self) -> GateVerdict:
        if self.failures:
            return GateVerdict.FAILED
        return GateVerdict.UNDECIDED if self.doubts else GateVerdict.PASSED

    @property
    def failures(self) -> list[str]:
        return [finding.text for finding in self.findings if finding.fails]

    @property
    def doubts(self) -> list[str]:
        return [finding.text for finding in self.findings if not finding.fails]

    @property
    def remedies(self) -> list[str]:
        """What would decide an undecided gate. A failed one has none."""
        doubts = [] if self.failures else self.because_of(Reason.CHANGED) or self.findings
        return list(dict.fromkeys(doubt.remedy for doubt in doubts if doubt.remedy))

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
            but = ", with the control's change put down to the machine" * self.has_a_control
            return f"Gate passed: in {compared}, nothing is more than {limit}{but}."
        parts = [_tally(reason, found) for reason in Reason if (found := self.because_of(reason))]
        return f"Gate {self.verdict}: {'; '.join(parts)}. The limit is {limit}."

    def reasons(self, without: Container[Finding] = ()) -> list[str]:
        findings = [finding for finding in self.findings if finding not in without]
        failures = [finding.typed or finding.text for finding in findings if finding.fails]
        doubts = [finding.typed or finding.text for finding in findings if not finding.fails]
        if len(doubts) > _LISTED + 1:
            doubts[_LISTED:] = [f"and {len(doubts) - _LISTED} more; --format json lists them all"]
        return [*failures, *doubts, *(f"To decide it, {remedy}" for remedy in self.remedies)]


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
    more_rounds: str = "",
) -> Gate:
    """`known` is what the reports do not show, and `more_rounds` the remedy for paired ratios.

    An old baseline that was wrong is no fault of the new results, so `diff` does not judge it.
    """
    findings = list(known)
    comparisons: list[tuple[Cell, Cell, str, Comparison]] = []
    for report in reports:
        for line in report.lines:
            base = line.cells[report._base]
            for cell, comparison in zip(line.cells, line.comparisons):
                if cell is base and not judge_baseline:
                    continue
                has_rival = cell is not base and base.status == "ok"
                # `versus run` exits 1 on any crash, and its folder must read the same later.
                from_a_run = judge_baseline and bool(cell._column._first.pairing)
                if fault := fault_in(cell, line.workload, has_rival or from_a_run):
                    findings.append(fault)
                elif has_rival:
                    findings += (_about(cell, line.workload, *s) for s in _shortfalls(cell, base))
                    findings += _lost_accuracy(line, cell, base)
                    if comparison.ratio:
                        comparisons.append((cell, base, line.workload, comparison))
                if "crashed" in cell.flag_names and not fault:
                    text = "a worker crashed, and fresh ones did not"
                    remedy = "find the cause of the crash, and start a new run"
                    findings.append(_about(cell, line.workload, Reason.CRASHED_ONCE, text, remedy))
    limit, alpha = 1 + percent / 100, alpha_of(len(comparisons))
    for cell, base, workload, comparison in comparisons:
        if found := _slowness(cell, comparison, limit, alpha, more_rounds):
            reason, text, remedy = found
            if (cell.loss, base.loss) != (None, None):
                text += f"; {_both_losses(cell, base)}"
            findings.append(_about(cell, workload, reason, text, remedy))
    if not (comparisons or any(finding.fails for finding in findings)):
        text = "nothing could be compared: it takes two columns with a workload in common"
        findings.append(Finding(Reason.UNUSABLE, text))
    has_a_control = any(isinstance(cell._role, Control) for cell, *_ in comparisons)
    return Gate(findings, len(comparisons), percent, has_a_control)


def fault_in(cell: Cell, workload: str, must_run: bool = True) -> Finding | None:
    """A wrong result or a crash, in any of a cell's runs."""
    if cell._is_wrong:
        return _about(cell, workload, Reason.WRONG, "failed its oracle")
    # `versus run` also exits 1 on a status that only its producer knows.
    crashes = cell._faults if cell._column._first.pairing else cell._faults & {"error", "timeout"}
    if not crashes:
        return None
    if must_run:
        return _about(cell, workload, Reason.CRASHED, min(crashes))
    remedy = "mend the workload that crashed, or leave it out"
    return _about(cell, workload, Reason.UNCOMPARED, min(crashes), remedy)


_Objection = tuple[Reason, str, str]  # a reason, its text and its remedy


def _shortfalls(cell: Cell, base: Cell) -> Iterator[_Objection]:
    """Where the baseline has a time, why this cell cannot be compared with it."""
    if cell.status != "ok":
        yield Reason.DROPPED, f"{cell.status}, and the baseline has a time", ""
        return
    if gained := [n for n in cell.flag_names if is_limit(n) and n not in base.flag_names]:
        yield Reason.LIMITED, f"it has {listed(gained)}, and the baseline does not", ""
    if others := {record.traits.status for record in cell._others} - {"ok"}:
        yield Reason.DROPPED, f"{min(others)} in some of its runs", ""
    elif cell._digest and base._digest and cell._digest != base._digest:
        remedy = "measure both sides with one definition of the workload"
        yield Reason.UNCOMPARED, "its definition is not the baseline's", remedy
    elif cell.timer != base.timer or not (cell.median_ns and base.median_ns):
        remedy = "choose a --metric that both sides time alike, such as latency_ns"
        yield Reason.UNCOMPARED, "its time has no ratio to the baseline's", remedy
    elif tier := _coarser_tier(cell, base):
        remedy = "measure both sides at one math tier"
        yield Reason.COARSER, f"{tier} math, and the baseline {base.math}", remedy


def _lost_accuracy(line: Line, cell: Cell, base: Cell) -> Iterator[Finding]:
    """Like a coarser tier, it may have bought the speed."""
    if may_lose_more(line, cell, base):
        remedy = "compare with a baseline of the same loss, on the same seeded arguments"
        if math.inf in (cell.loss, base.loss):
            remedy = "use arguments on which the shared reference is finite and not all zeros"
        yield _about(cell, line.workload, Reason.LOSSIER, _both_losses(cell, base), remedy)


def _both_losses(cell: Cell, base: Cell) -> str:
    ours, theirs = (loss_text(side.loss) or "none" for side in (cell, base))
    return f"its loss is {ours}, and the baseline's {theirs}"


def _coarser_tier(cell: Cell, base: Cell) -> str | None:
    allowed = TIERS[: TIERS.index(base.math)] if base.math in TIERS else ()
    tiers = [cell.math, *(r.traits.math for r in cell._others if r.traits.status == "ok")]
    return next((t for t in tiers if t and base.math and t not in (*allowed, base.math)), None)


def alpha_of(compared: int) -> float:
    """Bonferroni: any one comparison can fail the gate, and one in twenty misses by chance."""
    return ALPHA / max(compared, 1)


def bounds_of(comparison: Comparison, limit: float, alpha: float = ALPHA) -> tuple[float, float]:
    """The least and the most that the gate takes the ratio to be.

    `alpha` is for the least. The most needs no correction: a pass takes every comparison, so a
    wrong pass is no likelier than a miss of the slow one's own interval.
    """
    low, high = 0.0, math.inf
    if estimate := comparison._estimate:
        low = (estimate.interval(alpha) or (low, high))[0]
        high = (estimate.interval(ALPHA) or (low, high))[1]
    least, most = comparison._extremes  # samples that are apart by more than any noise
    low, high = max(low, least / BEYOND_NOISE), min(high, most * BEYOND_NOISE)
    # Equal forward passes draw the total towards 1, which is no fault where a gain is demanded.
    if comparison._total and limit >= 1:
        # The means are too noisy to need a narrow interval, but they may still prevent a pass.
        total = comparison._total.estimate
        low = max(low, (total.interval(alpha) or (low, high))[0])
        high = max(high, math.exp(total.mean - 2 * total.error))
    return low, high


def limit_verdict(comparison: Comparison, limit: float, alpha: float = ALPHA) -> GateVerdict:
    """Whether one ratio is surely over the limit, surely within it, or neither."""
    low, high = bounds_of(comparison, limit, alpha)
    if low > limit:
        return GateVerdict.FAILED
    return GateVerdict.PASSED if high <= limit else GateVerdict.UNDECIDED


def ratio_to_report(comparison: Comparison, limit: float) -> tuple[Estimate, str]:
    """The ratio to name in a finding, of medians or of total times, and words that say which."""
    assert comparison._estimate
    if (total := comparison._total) and max(comparison.high or math.inf, 1) <= limit:
        return total.estimate, COUNTING[total.mark]
    return comparison._estimate, "".join(COUNTING.get(mark, "") for mark in comparison.marks)


def _slowness(
    cell: Cell, comparison: Comparison, limit: float, alpha: float, more_rounds: str
) -> _Objection | None:
    verdict = limit_verdict(comparison, limit, alpha)
    low, high = bounds_of(comparison, limit, alpha)
    estimate, counting = ratio_to_report(comparison, limit)
    ratio = f"{estimate.ratio:.3f}× the baseline's time{counting}"
    if verdict is GateVerdict.FAILED:
        return Reason.SLOWER, f"{ratio}, at least {low:.3f}×", ""
    if isinstance(cell._role, Control):
        if min(estimate.ratio, cell._role.against_others) <= limit:
            return None
        doubt = "and the others did not slow down with it, although its code seems the same"
        return Reason.UNSURE, f"{ratio}, {doubt}", _IN_ONE_RUN
    if verdict is GateVerdict.PASSED:
        return None
    least, most = estimate.interval(ALPHA) or (0.0, math.inf)
    most = most if estimate is not comparison._estimate else high
    if not least:
        doubt = "with too few runs to be sure"
    elif most < WIDEST_SHOWN * least:
        doubt = f"and perhaps {most:.3f}×"
    else:
        doubt = "with a very wide interval"
    unpaired = f"{_IN_ONE_RUN}, or give each side more separate runs: three at least"
    return Reason.UNSURE, f"{ratio}, {doubt}", more_rounds if comparison.paired_rounds else unpaired


def _about(cell: Cell, workload: str, reason: Reason, text: str, remedy: str = "") -> Finding:
    column, what = cell._column, f"{workload}: {text}"
    return Finding(reason, f"{column.label}, {what}", workload, f"{column.name}, {what}", remedy)
