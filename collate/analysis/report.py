"""One metric's answer: who is faster on each workload, and overall."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from itertools import count
from statistics import geometric_mean
from typing import NamedTuple

from collate.analysis.columns import Column
from collate.analysis.compare import Comparison, compare, shared_pairs, widest_bounds
from collate.analysis.join import RIGHT, Cell
from collate.analysis.ranking import Contender, LogRatio, Overall, rank
from collate.analysis.roofline import Ceilings, Roof, ceilings_for, roof
from collate.analysis.winner import Entrant, NoWinner, Outcome, contest
from lanekit.model.specs import WorkloadSpec


@dataclass(frozen=True)
class Line:
    """One workload. `cells` and `comparisons` are in the order of the report's columns."""

    workload: str
    cells: list[Cell]
    comparisons: list[Comparison]
    winner: Column | None
    no_winner: NoWinner | None  # why not; also a string
    _outcome: Outcome = field(repr=False, compare=False)
    _spec: WorkloadSpec | None = field(default=None, repr=False, compare=False)


@dataclass(frozen=True)
class Report:
    metric: str
    columns: list[Column]
    baseline: Column
    margin: float  # within this share of each other, two times are the same
    lines: list[Line]
    geomeans: list[float | None]  # of each column's ratios, over `common`
    common: list[str]  # the workloads on which every column has a ratio
    _ceilings: dict[Column, Ceilings | None]
    _is_diff: bool = False  # of one contender's old and new results

    @property
    def _base(self) -> int:
        """The baseline's index."""
        return self.columns.index(self.baseline)

    @cached_property
    def _paired_rounds(self) -> int:
        return max((c.paired_rounds for line in self.lines for c in line.comparisons), default=0)

    @cached_property
    def _overall(self) -> Overall:
        return _rank(self)

    @cached_property
    def _losses(self) -> dict[Column, list[float | None]]:
        """Of each column's results that have a time."""
        return {
            column: [line.cells[i].loss for line in self.lines if line.cells[i].status == "ok"]
            for i, column in enumerate(self.columns)
        }

    @cached_property
    def _has_loss(self) -> bool:
        return any(cell.loss is not None for line in self.lines for cell in line.cells)

    def _roof(self, line: Line, cell: Cell) -> Roof | None:
        return roof(line._spec, cell, self.metric, self._ceilings[cell._column])


class BestSetting(NamedTuple):
    lane: str
    workload: str
    outcome: Outcome
    losses: dict[Column, float | None]


def build_report(
    metric: str,
    columns: list[Column],
    table: dict[str, list[Cell]],
    baseline: Column,
    margin: float,
    spec_of: Callable[[str], WorkloadSpec | None],
) -> Report:
    lines = []
    for workload, cells in table.items():
        base = cells[columns.index(baseline)]
        itself = Comparison(1.0 if base.median_ns else None)
        comparisons = [itself if cell is base else compare(cell, base, margin) for cell in cells]
        won = outcome_among(list(zip(cells, comparisons)), margin)
        spec = spec_of(workload)
        lines.append(Line(workload, cells, comparisons, won.winner, won.no_winner, won, spec))
    common = [line for line in lines if all(c.ratio for c in line.comparisons)]
    ratios = ([line.comparisons[i].ratio or 1 for line in common] for i in range(len(columns)))
    return Report(
        metric=metric,
        columns=columns,
        baseline=baseline,
        margin=margin,
        lines=lines,
        geomeans=[geometric_mean(column) if column else None for column in ratios],
        common=[line.workload for line in common],
        _ceilings={column: ceilings_for(column, columns) for column in columns},
    )


def outcome_among(results: list[tuple[Cell, Comparison]], margin: float) -> Outcome:
    """Who wins one workload. Each cell comes with its comparison to the baseline."""
    cells = {cell._column: cell for cell, _ in results}

    @cache
    def verdict_of(ours: Column, theirs: Column) -> str | None:
        return compare(cells[ours], cells[theirs], margin).verdict

    return contest([entrant(*result) for result in results if result[0].median_ns], verdict_of)


def entrant(cell: Cell, comparison: Comparison) -> Entrant:
    time = comparison.ratio or cell.median_ns or 0
    return Entrant(cell._column, time, cell._may_win, cell._digest, cell.math, cell.timer)


def best_settings(report: Report) -> Iterator[BestSetting]:
    """For each lane that was swept over several settings, and each workload."""
    lanes = Counter(column._swept_lane for column in report.columns)
    for lane in (lane for lane, settings in lanes.items() if lane and settings > 1):
        for line in report.lines:
            sound = [result for result in zip(line.cells, line.comparisons) if result[0]._may_win]
            sound = [result for result in sound if result[0]._column._swept_lane == lane]
            outcome = outcome_among(sound, report.margin)
            if len(sound) == 1:
                outcome = replace(outcome, winner=sound[0][0]._column)
            losses = {cell._column: cell.loss for cell, _ in sound}
            yield BestSetting(lane, line.workload, outcome, losses)


def _rank(report: Report) -> Overall:
    """From each cell's ratio to the anchor, with its noise by source."""
    by_column = [[line.cells[i] for line in report.lines] for i in range(len(report.columns))]
    may_win = [any(cell._may_win for cell in cells) for cells in by_column]
    anchor = report._base if may_win[report._base] or not any(may_win) else may_win.index(True)
    sources: dict[object, int] = defaultdict(count().__next__)

    def to_anchor(line: Line, index: int) -> tuple[LogRatio | None, tuple[str, ...]]:
        cell, other = line.cells[index], line.cells[anchor]
        if not (cell._may_win and other._may_win):
            return None, ()
        if index == anchor:
            return LogRatio(0.0, {}, has_interval=True, reach=0.0, least=0.0), ()
        comparison = line.comparisons[index] if anchor == report._base else compare(cell, other)
        return _log_ratio(comparison, cell, other, sources[index], sources), comparison.marks

    contenders = []
    for index, (column, cells) in enumerate(zip(report.columns, by_column)):
        found = [to_anchor(line, index) for line in report.lines]
        logs, marks = [log for log, _ in found], [marks for _, marks in found]
        has_a_time = any(cell.median_ns for cell in cells)
        is_right = any(cell.status == RIGHT for cell in cells)
        states = has_a_time, may_win[index], is_right
        contenders.append(Contender(column, logs, marks, *states, report._losses[column]))
    outcomes = [line._outcome for line in report.lines]
    return rank(contenders, outcomes, report.columns[anchor], report.margin)


def _log_ratio(
    comparison: Comparison, cell: Cell, base: Cell, column: int, rounds: Mapping[object, int]
) -> LogRatio | None:
    """`column` and `rounds` give the numbers of the sources of noise."""
    if not (comparison.ratio and comparison._estimate):
        return None
    value, by_round = comparison._estimate.mean, comparison._estimate.by_round
    widest = max(abs(math.log(bound) - value) for bound in widest_bounds(cell, base))
    half = math.log(comparison.high) - value if comparison.high else math.inf
    if half > widest:
        return LogRatio(value, {column: widest}, has_interval=False, reach=half, least=0.0)
    errors: dict[int, float] = defaultdict(float)
    for pair, log in zip(shared_pairs(cell, base), by_round):
        errors[rounds[cell._spread.parents[pair]]] += log - value
    length = math.hypot(*errors.values())
    noise = {n: half * error / length for n, error in errors.items()} if length else {column: half}
    return LogRatio(value, noise, has_interval=True, reach=half, least=0.0)
