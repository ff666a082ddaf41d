"""A summary of KernelBench problems: how many solutions are right, and how many faster."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from collate.analysis.columns import Column
from collate.analysis.compare import compare
from collate.analysis.join import MISSING, RIGHT, Cell
from collate.analysis.report import Line, Report
from lanekit.model.problems import NO_SOLUTION, RIGHT_BUT_INTERPRETED
from lanekit.model.rows import Row

_OUTCOMES = {
    "ok": RIGHT,
    RIGHT: RIGHT,
    "failed": "wrong",
    "error": "with an error",
    "timeout": "timed out",
}
# Stored rows tell these two cases from other unsupported workloads only by their note.
_BY_NOTE = {NO_SOLUTION: "without a solution", RIGHT_BUT_INTERPRETED: RIGHT}
_NOT_ITS_FAULT = {"environment": "lacking a package", "memory": "too large to verify"}


@dataclass
class Score:
    column: Column  # the contender's first
    verdicts: Counter[str] | None  # of the right ones; None without a baseline
    outcomes: Counter[str] = field(default_factory=Counter)
    across_tiers: bool = False
    losses: list[float | None] = field(default_factory=list)  # of the compared results

    def add(self, cell: Cell, base: Cell, margin: float) -> None:
        # A crash in some of its rounds means that it is not right.
        status = min(cell._faults) if cell.status == "ok" and cell._faults else cell.status
        outcome = _OUTCOMES.get(status) or _BY_NOTE.get(cell.note, "not measured")
        self.outcomes[_NOT_ITS_FAULT.get(str(cell.first_row.get("at_fault")), outcome)] += 1
        if (status == "ok" or cell.note == RIGHT_BUT_INTERPRETED) and self.verdicts is not None:
            comparison = compare(cell, base, margin)
            self.verdicts[comparison.verdict or "unclear"] += 1
            self.across_tiers |= "math" in comparison.marks
            self.losses.append(cell.loss)


@dataclass(frozen=True)
class Batch:
    scores: list[Score]
    left_out: list[str]  # problems whose reference failed
    baseline: Column | None = None


def batch_in(report: Report) -> Batch | None:
    """None unless it has several problems."""
    lines = list(filter(_is_problem, report.lines))
    if len(lines) < 2:
        return None
    left_out = [line.workload for line in lines if _has_broken_reference(line)]
    contenders = _contenders(report.columns)
    base = next(group for group in contenders if report.baseline in group)
    is_timed = not any(cell.status == RIGHT for line in lines for cell in line.cells)
    scores = []
    for columns in contenders:
        score = Score(columns[0], Counter() if is_timed and columns is not base else None)
        planned = {n for c in columns for s in c._streams for n in s.detail("planned", list, [])}
        for line in lines:
            if line.workload in planned and line.workload not in left_out:
                score.add(_cell_of(line, columns), _cell_of(line, base), report.margin)
        if score.outcomes:
            scores.append(score)
    return Batch(scores, left_out, report.baseline if is_timed else None)


def _is_problem(line: Line) -> bool:
    if line._spec:
        return line._spec.problem is not None
    rows = (cell.first_row for cell in line.cells)
    return any(row.get("problem") for row in rows if "stream_id" in row)


def _blames_problem(row: Row) -> bool:
    """Whether the problem is at fault. One that lacks a package has no size and no digest."""
    is_unsized = isinstance(problem := row.get("problem"), dict) and not problem.get("digest")
    return row.get("at_fault") == "reference" or ("at_fault" in row and is_unsized)


def _has_broken_reference(line: Line) -> bool:
    """A solution can make its own worker's reference fail, so one good cell keeps the problem."""
    at_fault = any(_blames_problem(cell.first_row) for cell in line.cells)
    return at_fault and not any(cell.status in ("ok", RIGHT, "failed") for cell in line.cells)


def _contenders(columns: list[Column]) -> list[list[Column]]:
    """Shards that ran on unlike machines have a column each, and are still one contender."""
    groups: dict[object, list[Column]] = defaultdict(list)
    seen: dict[object, set[int]] = defaultdict(set)
    for column in columns:
        pairings = [stream.pairing for stream in column._streams if "shard" in stream.pairing]
        if not pairings:
            groups[column].append(column)
            continue
        key = pairings[0]["shard"]["batch"], pairings[0]["slot"], column.system
        indices = {pairing["shard"]["index"] for pairing in pairings}
        groups[column if indices & seen[key] else key].append(column)
        seen[key] |= indices
    return list(groups.values())


def _cell_of(line: Line, columns: list[Column]) -> Cell:
    cells = [cell for cell in line.cells if cell._column in columns]
    return next((cell for cell in cells if cell.status != MISSING), cells[0])
