"""One metric's answer: who is faster on each workload, and overall."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from statistics import geometric_mean
from typing import NamedTuple

from collate.analysis.columns import Column
from collate.analysis.compare import Comparison, compare
from collate.analysis.join import Cell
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

    def _roof(self, line: Line, cell: Cell) -> Roof | None:
        return roof(line._spec, cell, self.metric, self._ceilings[cell._column])


class BestSetting(NamedTuple):
    lane: str
    workload: str
    outcome: Outcome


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
            yield BestSetting(lane, line.workload, outcome)
