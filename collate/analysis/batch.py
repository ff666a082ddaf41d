"""A summary of KernelBench problems: how many solutions are right, and how many faster."""

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from math import inf, ulp

from collate.analysis.columns import Column
from collate.analysis.compare import compare
from collate.analysis.fast_p import FastP, is_meant_as_kernelbench, on_its_terms, speed_up
from collate.analysis.join import MISSING, RIGHT, Cell
from collate.analysis.report import Line, Report
from collate.analysis.samples import Folder, folders_of, has_no_file
from lanekit.model.problems import KERNELBENCH_OPTIONS, NO_SOLUTION, RIGHT_BUT_INTERPRETED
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
_LACKING, _TOO_LARGE, _NOT_MEASURED = "lacking a package", "too large to verify", "not measured"
_NOT_ITS_FAULT = {"environment": _LACKING, "memory": _TOO_LARGE}
_UNKNOWN, _NOT_RIGHT, _ONLY_RIGHT = (0.0, inf), (0.0, 0.0), (ulp(0), inf)  # bounds on a speed-up


@dataclass
class Score:
    column: Column  # the contender's first
    baseline: Column | None  # None for the baseline itself, and where nothing was timed
    outcomes: Counter[str] = field(default_factory=Counter)
    verdicts: Counter[str] = field(default_factory=Counter)  # of the right ones
    across_tiers: bool = False
    losses: list[float | None] = field(default_factory=list)  # of the compared results
    fast_p: FastP | None = None
    departure: str = ""  # why it has none, if the run was meant to be on KernelBench's terms
    # By problem, its samples and how many are right. The other fields count only its first.
    samples: dict[str, tuple[int, int]] = field(default_factory=dict)

    def add(self, outcome: str, cell: Cell, base: Cell, margin: float) -> None:
        self.outcomes[outcome] += 1
        if outcome == RIGHT and self.baseline:
            comparison = compare(cell, base, margin)
            self.verdicts[comparison.verdict or "unclear"] += 1
            self.across_tiers |= "math" in comparison.marks
            self.losses.append(cell.loss)


@dataclass(frozen=True)
class Batch:
    scores: list[Score]
    left_out: list[str]  # problems whose reference failed
    baseline: Column | None = None


def batch_in(report: Report, latencies: Callable[[], Report]) -> Batch | None:
    """None unless it has several problems, or several samples of one."""
    lines = list(filter(_is_problem, report.lines))
    if len(lines) < (1 if any(column._sample for column in report.columns) else 2):
        return None
    left_out = [line.workload for line in lines if _has_broken_reference(line)]
    contenders, scores = _contenders(report.columns), []
    is_timed = not any(cell.status == RIGHT for line in lines for cell in line.cells)
    for folder in folders_of(contenders):
        columns = [column for sample in folder for column in sample]
        base = _baseline_for(columns, contenders, report.baseline)
        score = Score(columns[0], base[0] if is_timed and base not in folder else None)
        planned = {n for c in columns for s in c._streams for n in s.detail("planned", list, [])}
        outcomes = {}
        for line in (line for line in lines if line.workload in planned):
            cell, *others = _samples_on(line, folder)
            outcome = _NOT_MEASURED if line.workload in left_out else _outcome_of(cell)
            outcomes[line.workload] = outcome
            if line.workload not in left_out:
                score.add(outcome, cell, _cell_of(line, base), report.margin)
                if score.column._sample:
                    score.samples[line.workload] = _counts([cell, *others])
        if score.baseline and is_meant_as_kernelbench([*columns, *base]):
            found = on_its_terms(columns, base, set(outcomes), report.metric)
            if isinstance(found, str):
                score.departure = found
            else:
                score.fast_p = _filled(found, outcomes, [report, latencies()], folder, base)
        if score.outcomes:
            scores.append(score)
    return Batch(scores, left_out, report.baseline if is_timed else None)


def _samples_on(line: Line, folder: Folder) -> list[Cell]:
    """The cells of a problem's samples, or else one that says that it has none."""
    cells = [_cell_of(line, columns) for columns in folder]
    return [cell for cell in cells if not has_no_file(cell)] or cells[:1]


def _counts(cells: list[Cell]) -> tuple[int, int]:
    """Where a run was cut short, a sample without a row may not even exist."""
    judged = [cell for cell in cells if cell.status != MISSING and not has_no_file(cell)]
    return len(judged), sum(_outcome_of(cell) == RIGHT for cell in judged)


def _outcome_of(cell: Cell) -> str:
    """A crash in some of its rounds means that it is not right, unlike a lack of memory."""
    if cell.status != "ok":
        if blamed := _NOT_ITS_FAULT.get(str(cell.first_row.get("at_fault"))):
            return blamed
        return _OUTCOMES.get(cell.status) or _BY_NOTE.get(cell.note, _NOT_MEASURED)
    lost = (record.row() for record in cell._lost_runs)
    faults = [row["status"] for row in lost if row.get("at_fault") != "memory"]
    return _OUTCOMES.get(min(faults, default="ok"), _NOT_MEASURED)


def _filled(
    score: FastP,
    outcomes: dict[str, str],
    reports: list[Report],
    folder: Folder,
    base: list[Column],
) -> FastP:
    """As in KernelBench, every problem counts. One that could not be judged is undecided."""
    on_device, on_host = ({line.workload: line for line in report.lines} for report in reports)
    for workload, outcome in outcomes.items():
        if outcome != RIGHT:
            is_open = outcome in (_LACKING, _TOO_LARGE, _NOT_MEASURED)
            score.bounds.append(_UNKNOWN if is_open else _NOT_RIGHT)
            continue
        times, latencies = (
            [_samples_on(lines[workload], folder)[0], _cell_of(lines[workload], base)]
            for lines in (on_device, on_host)
        )
        # Device time leaves out the host's work, which KernelBench's events include.
        low, high = speed_up(*latencies) or _ONLY_RIGHT
        if any(cell.timer == "wall" for cell in times):
            score.by_latency += 1
        else:
            low, high = map(min, (low, high), speed_up(*times) or _ONLY_RIGHT)
        score.bounds.append((max(low, _ONLY_RIGHT[0]), high))
    return score


def _is_problem(line: Line) -> bool:
    if line._spec:
        return line._spec.problem is not None
    rows = (cell.first_row for cell in line.cells)
    return any(row.get("problem") for row in rows if "stream_id" in row)


def _blames_problem(row: Row) -> bool:
    """Whether the problem is at fault. One that lacks a package has no size and no digest."""
    is_unsized = isinstance(problem := row.get("problem"), dict) and not problem.get("digest")
    return row.get("at_fault") in ("reference", "memory") or ("at_fault" in row and is_unsized)


def _has_broken_reference(line: Line) -> bool:
    """A solution can make its own worker's reference fail, so one good cell keeps the problem."""
    at_fault = any(_blames_problem(cell.first_row) for cell in line.cells)
    return at_fault and not any(cell.status in ("ok", RIGHT, "failed") for cell in line.cells)


def _contenders(columns: list[Column]) -> list[list[Column]]:
    """Shards that ran on unlike machines have a column each, and are still one contender.

    Those that ran with another math or cache are not.
    """
    groups: dict[object, list[Column]] = defaultdict(list)
    seen: dict[object, set[int]] = defaultdict(set)
    usual: dict[object, object] = {}
    for column in columns:
        pairings = [stream.pairing for stream in column._streams if "shard" in stream.pairing]
        if not pairings:
            groups[column].append(column)
            continue
        place = column._sample or pairings[0]["slot"]
        contender = pairings[0]["shard"]["batch"], place, column.system
        terms = [str(column._first.config.get(name)) for name in KERNELBENCH_OPTIONS]
        is_usual = not column._first.config or usual.setdefault(contender, terms) == terms
        key = contender, *(() if is_usual else terms)  # one that did not start has no terms
        indices = {pairing["shard"]["index"] for pairing in pairings}
        groups[column if indices & seen[key] else key].append(column)
        seen[key] |= indices
    return list(groups.values())


def _baseline_for(
    columns: list[Column], contenders: list[list[Column]], baseline: Column
) -> list[Column]:
    """Shards that the baseline took no part in are compared with their own run of it."""

    def runs(group: list[Column]) -> set[str]:
        pairings = (stream.pairing for column in group for stream in column._streams)
        return {pairing["run"] for pairing in pairings if "shard" in pairing}

    def place(column: Column) -> object:
        return column.system, column._first.pairing.get("slot")

    usual = next(group for group in contenders if baseline in group)
    alike = (group for group in contenders if place(group[0]) == place(baseline))
    return next((group for group in (usual, *alike) if runs(group) & runs(columns)), usual)


def _cell_of(line: Line, columns: list[Column]) -> Cell:
    cells = [cell for cell in line.cells if cell._column in columns]
    return next((cell for cell in cells if cell.status != MISSING), cells[0])
