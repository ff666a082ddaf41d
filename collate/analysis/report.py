"""One metric's answer: who is faster on each workload, and overall."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from statistics import geometric_mean

from collate.analysis.columns import Column
from collate.analysis.compare import Comparison, compare
from collate.analysis.join import Cell
from collate.analysis.roofline import Ceilings, Roof, ceilings_for, roof
from collate.analysis.winner import contest
from lanekit.model.specs import WorkloadSpec


@dataclass(frozen=True)
class Line:
    """One workload. `cells` and `comparisons` are in the order of the report's columns."""

    workload: str
    cells: list[Cell]
    comparisons: list[Comparison]
    winner: Column | None
    # Why not: tie, unclear, no contest, crashed, or that definitions, math tiers or timers differ.
    no_winner: str | None
    _spec: WorkloadSpec | None = field(default=None, repr=False, compare=False)
    _close: tuple[Column, ...] = field(default=(), repr=False, compare=False)


@dataclass(frozen=True)
class Report:
    metric: str
    columns: list[Column]
    baseline: Column
    margin: float  # within this share of each other, two times are the same
    lines: list[Line]
    geomeans: list[float | None]  # of each column's ratios, over `common`
    common: list[str]  # the workloads on which every column has a ratio
    _ceilings: list[Ceilings | None]
    _is_diff: bool = False  # of one contender's old and new results

    @property
    def _base(self) -> int:
        """The baseline's index."""
        return self.columns.index(self.baseline)

    @cached_property
    def _paired_rounds(self) -> int:
        return max((c.paired_rounds for line in self.lines for c in line.comparisons), default=0)

    def _roof(self, line: Line, index: int) -> Roof | None:
        cell, column = line.cells[index], self.columns[index]
        return roof(line._spec, column, cell, self.metric, self._ceilings[index])


def build_report(
    metric: str,
    columns: list[Column],
    table: dict[str, list[Cell]],
    baseline: Column,
    margin: float,
    spec_of: Callable[[str], WorkloadSpec | None],
) -> Report:
    base = columns.index(baseline)
    lines = []
    for workload, cells in table.items():
        comparisons = _against_baseline(columns, cells, base, margin)
        won = contest(list(zip(columns, cells, comparisons)), margin)
        lines.append(
            Line(workload, cells, comparisons, won.winner, won.reason, spec_of(workload), won.close)
        )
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
        _ceilings=[ceilings_for(column, columns) for column in columns],
    )


def _against_baseline(
    columns: list[Column], cells: list[Cell], base: int, margin: float
) -> list[Comparison]:
    itself = Comparison(1.0 if cells[base].median_ns else None)
    return [
        itself if index == base else compare(ours, (columns[base], cells[base]), margin)
        for index, ours in enumerate(zip(columns, cells))
    ]
