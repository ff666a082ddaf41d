"""A report's overall ranking: each cell's ratio to the anchor, with its noise by source."""

import math
from collections import defaultdict
from collections.abc import Mapping
from itertools import count

from collate.analysis.compare import Comparison, compare, shared_pairs, widest_bounds
from collate.analysis.join import RIGHT, Cell
from collate.analysis.ranking import Contender, LogRatio, Overall, rank
from collate.analysis.report import Line, Report


def overall(report: Report) -> Overall:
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
        contenders.append(Contender(column, logs, marks, has_a_time, may_win[index], is_right))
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
        errors[rounds[cell._spread.rounds[pair]]] += log - value
    length = math.hypot(*errors.values())
    noise = {n: half * error / length for n, error in errors.items()} if length else {column: half}
    return LogRatio(value, noise, has_interval=True, reach=half, least=0.0)
