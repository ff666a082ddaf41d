"""Who is fastest over all the workloads. The page's overall.js does the same for a filter."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from collate.analysis.columns import Column
from collate.analysis.compare import Comparison, compare, shared_pairs, widest_bounds
from collate.analysis.join import Cell
from collate.analysis.report import Line, Report
from collate.analysis.winner import NoWinner
from lanekit.model import intervals


@dataclass(frozen=True)
class LogRatio:
    """Its uncertainty is split by source, so that sums and differences get theirs.

    A source is a round, whose noise moves all its workloads together. Without rounds it is the
    column, which assumes the worst: that they all err the same way.
    """

    value: float = 0.0
    noise: Mapping[object, float] = field(default_factory=dict)
    has_interval: bool = True  # or else `noise` is only a bound
    least: float = 0.0  # half the interval's width, however well the sources happened to cancel
    reach: float = 0.0  # at most half the width of its interval, however wide; inf if it has none

    @property
    def half(self) -> float:
        return max(math.hypot(*self.noise.values()), self.least)

    @property
    def bounds(self) -> tuple[float, float]:
        return math.exp(self.value - self.half), math.exp(self.value + self.half)


@dataclass(frozen=True)
class Mean:
    """One column's geometric mean."""

    column: Column
    log: LogRatio
    marks: tuple[str, ...]

    @property
    def ratio(self) -> float:
        return math.exp(self.log.value)

    @property
    def interval(self) -> tuple[float, float] | None:
        log = self.log
        if log.has_interval:
            return log.bounds
        if log.reach == math.inf:
            return None
        return math.exp(log.value - log.reach), math.exp(log.value + log.reach)


@dataclass(frozen=True)
class Overall:
    anchor: Column  # what the ratios are to: the baseline, unless that has no time that counts
    entrants: list[Column]  # those that have a ratio to it, and itself
    lines: list[Line]  # on which all of them have a ratio
    means: list[Mean] = field(default_factory=list)  # the fastest first
    verdict: str | None = None  # on the first: fastest, same, unclear, tiers or depends
    rival: Mean | None = None  # the nearest that the first does not surely beat, or the second
    pair_ratio: float | None = None  # if it depends: first over rival, on all that the two share


def overall(report: Report) -> Overall:
    anchor, table = log_ratios(report)
    entrants = [i for i, _ in enumerate(report.columns) if any(row[i] for row in table)]
    rows = [(line, row) for line, row in zip(report.lines, table) if all(row[i] for i in entrants)]
    columns, lines = [report.columns[i] for i in entrants], [line for line, _ in rows]
    if len(entrants) < 2 or not rows:
        return Overall(anchor, columns, [])
    means = []
    for index, column in zip(entrants, columns):
        points = [point for _, row in rows if (point := row[index])]
        marks = dict.fromkeys(mark for _, own in points for mark in own)
        log = _mean([own for own, _ in points])
        means.append(Mean(column, log, tuple(marks)))
    means.sort(key=lambda mean: mean.log.value)
    verdict, rival = _verdict(means, lines, report.margin)
    # One contender's holes narrow the mean for all, and must not decide between two others.
    for other in {"fastest": means[1:], "same": [rival]}.get(verdict, []):
        ours, theirs = (report.columns.index(mean.column) for mean in (means[0], other))
        pairs = [(one[0], two[0]) for row in table if (one := row[ours]) and (two := row[theirs])]
        if len(pairs) == len(lines):
            continue
        gap = _gap(*(_mean(list(side)) for side in zip(*pairs)))
        holds = intervals.verdict(gap.bounds, report.margin) == "same"
        if not (gap.value < 0 if verdict == "fastest" else holds):
            return Overall(anchor, columns, lines, means, "depends", other, math.exp(gap.value))
    return Overall(anchor, columns, lines, means, verdict, rival)


def _verdict(means: list[Mean], lines: list[Line], margin: float) -> tuple[str, Mean]:
    first, *others = means
    if any(line.no_winner is NoWinner.TIERS_DIFFER for line in lines):
        return "tiers", others[0]
    if all(line.winner is first.column for line in lines):
        return "fastest", others[0]
    close = [own for own in means if len(lines) == 1 and own.column in lines[0]._close]
    if len(close) > 1 and close[0] is first:  # its own contest has compared them directly
        return "same" if lines[0].no_winner is NoWinner.TIE else "unclear", close[1]
    gaps = (_gap(first.log, other.log) for other in others)
    verdicts = [intervals.verdict(gap.bounds, margin) for gap in gaps]
    for verdict in ("unclear", "same"):
        if verdict in verdicts:
            return verdict, others[verdicts.index(verdict)]
    return "fastest", others[0]


Point = tuple[LogRatio, tuple[str, ...]]  # and what differs from the anchor


def log_ratios(report: Report) -> tuple[Column, list[list[Point | None]]]:
    """The anchor, and for each workload and column the ratio to it, where both may win."""
    base = report._base
    order = (base, *range(len(report.columns)))
    anchor = next((index for index in order if _ever_counts(report, index)), base)

    def point(line: Line, index: int) -> Point | None:
        cell, other = line.cells[index], line.cells[anchor]
        if not (cell._may_win and other._may_win):
            return None
        if index == anchor:
            return LogRatio(), ()
        comparison = line.comparisons[index]
        if anchor != base:
            comparison = compare((report.columns[index], cell), (report.columns[anchor], other))
        if not comparison.ratio:
            return None
        return _log_ratio(comparison, cell, other, index), comparison.marks

    table = [[point(line, index) for index in range(len(line.cells))] for line in report.lines]
    return report.columns[anchor], table


def _ever_counts(report: Report, index: int) -> bool:
    return any(line.cells[index]._may_win for line in report.lines)


def _log_ratio(comparison: Comparison, cell: Cell, base: Cell, column: int) -> LogRatio:
    assert comparison._estimate
    value, by_round = comparison._estimate.mean, comparison._estimate.by_round
    widest = max(abs(math.log(bound) - value) for bound in widest_bounds(cell, base))
    half = math.log(comparison.high) - value if comparison.high else math.inf
    if half > widest:
        return LogRatio(value, {column: widest}, has_interval=False, reach=half)
    errors: dict[object, float] = defaultdict(float)
    for pair, own in zip(shared_pairs(cell, base), by_round):
        errors[cell._spread.rounds[pair]] += own - value
    length = math.hypot(*errors.values())
    if not length:
        return LogRatio(value, {column: half}, reach=half)
    noise = {round_: half * error / length for round_, error in errors.items()}
    return LogRatio(value, noise, reach=half)


def _mean(logs: list[LogRatio]) -> LogRatio:
    """It is taken to be no surer than if the workloads were independent."""
    least = math.hypot(*(log.half for log in logs)) / len(logs)
    return replace(_sum([(log, 1 / len(logs)) for log in logs]), least=least)


def _gap(ours: LogRatio, theirs: LogRatio) -> LogRatio:
    return replace(_sum([(ours, 1), (theirs, -1)]), least=abs(ours.half - theirs.half))


def _sum(terms: Sequence[tuple[LogRatio, float]]) -> LogRatio:
    noise: dict[object, float] = defaultdict(float)
    for term, weight in terms:
        for source, part in term.noise.items():
            noise[source] += weight * part
    value = math.fsum(weight * term.value for term, weight in terms)
    reach = math.fsum(abs(weight) * term.reach for term, weight in terms)
    return LogRatio(value, noise, all(term.has_interval for term, _ in terms), reach=reach)
