"""The wording that the formats for people share."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from collate.analysis.columns import Column
from collate.analysis.compare import MARKS, Comparison
from collate.analysis.join import MISSING, Cell
from collate.analysis.report import Line, Report
from collate.analysis.roofline import Roof
from collate.render.view import View
from lanekit.model.flags import POLICIES
from lanekit.model.specs import WorkloadSpec
from lanekit.model.text import duration, three_figures

_MEANINGS = {
    **{name: f"{text}." for name, text in MARKS.items()},
    "self-checked": "checked by its own producer, not by this project's oracle.",
    "impossible": "faster than the device's measured ceilings allow. "
    + POLICIES["impossible"].remedy,
}


@dataclass(frozen=True)
class Shown:
    """One cell in words."""

    time: str
    rate: str = ""
    ratio: str = ""
    interval: str = ""
    verdict: str = ""
    roof: str = ""
    error: str = ""
    notes: tuple[str, ...] = ()


def ratio_text(ratio: float | None) -> str:
    if ratio is None:
        return ""
    return f"{ratio:.3f}×" if 0.1 <= ratio < 2 else f"{three_figures(ratio)}×"


def interval_text(comparison: Comparison) -> str:
    if not (comparison.low and comparison.high):
        return ""
    factor = math.sqrt(comparison.high / comparison.low)
    if factor < 1.1:
        return f"±{factor - 1:.1%}"
    if factor < 1.5:
        return f"±{factor - 1:.0%}"
    return f"×/÷{factor:.2g}"


def roof_text(roof: Roof | None) -> str:
    if roof is None:
        return ""
    return "cached" if roof.cached else f"{roof.share:.0%}"


def rate_text(spec: WorkloadSpec | None, cell: Cell, metric: str) -> str:
    if not cell.median_ns or metric == "dispatch_ns":  # queueing work is no rate of doing it
        return ""
    by_flops = spec.compute_bound if spec else cell.flops > 10 * cell.moved_bytes
    rate, unit = (cell.flops, "FLOP/s") if by_flops else (cell.moved_bytes, "B/s")
    giga = rate / cell.median_ns
    if not giga:
        return ""
    if giga >= 10_000:
        return f"{three_figures(giga / 1000)} T{unit}"
    return f"{three_figures(giga)} G{unit}"


def show(report: Report, line: Line, index: int) -> Shown:
    column, cell, comparison = report.columns[index], line.cells[index], line.comparisons[index]
    if cell.median_ns is None:
        return Shown("FAILED" if cell.status == "failed" else cell.status)
    roof, error = report._roof(line, index), cell.first_row.get("rel_l2_error")
    notes = [*comparison.marks, *cell.flag_names]
    if column.foreign:
        notes.append("self-checked")
    if roof and roof.impossible:
        notes.append("impossible")
    if "unpaired" in notes and not report._paired_rounds:  # then the footnote says it once
        notes.remove("unpaired")
    judged = comparison.verdict if comparison.low or comparison.verdict != "unclear" else None
    return Shown(
        time=duration(cell.median_ns),
        rate=rate_text(line._spec, cell, report.metric),
        ratio=ratio_text(comparison.ratio),
        interval=interval_text(comparison),
        verdict="winner" if column is line.winner else judged or "",
        roof=roof_text(roof),
        error=f"{error:.0e}" if isinstance(error, float | int) else "",
        notes=tuple(notes),
    )


def heading(report: Report) -> str:
    name = report.metric.removesuffix("_ns")
    return f"Median {name}, and its ratio to {report.baseline.label} (lower is faster)"


def cautions(reports: Iterable[Report]) -> list[str]:
    """What lanes said of their devices. It comes before any time."""
    columns = (column for report in reports for column in report.columns)
    return [f"Warning: {column.label}: {text}." for column in columns for text in column._warnings]


def method(report: Report) -> str | None:
    comparisons = [c for line in report.lines for c in line.comparisons if c.verdict]
    if not comparisons:
        return None
    same = f"Same means within {report.margin * 100:g}%."
    if rounds := report._paired_rounds:
        pairings = [column._streams[0].pairing for column in report.columns]
        reason = next((pairing["reason"] for pairing in pairings if pairing.get("reason")), None)
        how = f"whole processes alternated, because {reason}" if reason else "paired turns"
        if any(column.meta.get("one_process") is True for column in report.columns):
            return (
                f"Ratios are from paired turns; ± is a 95% interval over {rounds} rounds in one "
                f"process, and another process may differ by more. {same}"
            )
        if any("open_ended" in pairing for pairing in pairings):
            if not any(comparison.low for comparison in comparisons):
                return f"Ratios are from {how}. There are too few rounds for an interval."
            fewest = min(filter(None, (comparison.paired_rounds for comparison in comparisons)))
            span = f"{fewest} to {rounds}" if fewest < rounds else rounds
            return f"Ratios are from {how}; ± is a 95% interval over {span} rounds. {same}"
        if rounds == 1:
            return f"Ratios are from {how}. One round gives no interval; raise --rounds."
        return f"Ratios are from {how}; ± is a 95% interval over {rounds} rounds. {same}"
    if any(comparison.low for comparison in comparisons):
        return f"The runs are unpaired; ± is a 95% interval over repeated runs. {same}"
    return (
        "These are unpaired single runs, with no interval: on a noisy machine, differences under "
        "2× may be chance. `versus run` pairs them."
    )


def standings(report: Report) -> list[tuple[str, str]]:
    """Each column's geometric mean and wins."""
    wins = Counter(line.winner for line in report.lines)
    mixed = [
        any("math" in line.comparisons[index].marks for line in report.lines)
        for index in range(len(report.columns))
    ]
    return [
        (ratio_text(mean), f"wins {wins[column]}" + (", across math tiers" if across else ""))
        for column, mean, across in zip(report.columns, report.geomeans, mixed)
    ]


def geomean_heading(report: Report) -> str:
    if not report.common:
        return "No geometric mean: no workload has a ratio for all"
    return f"Geometric mean over the {len(report.common)} workload(s) that all have"


def describe(column: Column) -> str:
    unit = "thread" if column.threads == 1 else "threads"
    threads = f"{column.threads} {unit}" if column.threads else None
    runs = f"{column.runs} runs" if column.runs > 1 else None
    device = column.device or "unknown device"
    parts = (device, column._identity, column.host, threads, column.meta.get("detail"), runs)
    return ", ".join(filter(None, parts))


def failures(report: Report) -> Iterator[str]:
    """Why cells have no time. Declined workloads with one reason are told together."""
    for index, column in enumerate(report.columns):
        causes: dict[tuple[str, str], list[str]] = {}
        for line in report.lines:
            if (cell := line.cells[index]).status not in ("ok", MISSING):
                causes.setdefault((cell.status, cell.note), []).append(line.workload)
        for (status, note), names in causes.items():
            more = f" and {len(names) - 1} more" if len(names) > 1 else ""
            text = f"{column.label}, {names[0]}{more}: {status}"
            yield f"{text}: {note}" if note else text


def legend(report: Report, used: set[str]) -> Iterator[tuple[str, str]]:
    yield from ((name, text) for name, text in _MEANINGS.items() if name in used)
    left = used - _MEANINGS.keys()
    for cell in (cell for line in report.lines for cell in line.cells):
        for found in cell.flags if left & set(cell.flag_names) else ():
            if found["name"] in left:
                left.remove(found["name"])
                cause, remedy = found.get("cause", "flagged"), found.get("remedy", "")
                yield found["name"], f"as when {cause}. {remedy}"


def details(view: View, line: Line, index: int, explain: bool) -> Iterator[str]:
    """What is said under a cell. Without `explain`, only how far trained parameters are apart."""
    if bound := explain and view.bounds.get((line.workload, index)):
        yield f"bound by {bound[0]}: {bound[1]}"
    row = line.cells[index].first_row
    if "stream_id" not in row or row["status"] != "ok":
        return
    if apart := row.get("parameters_apart"):
        steps = ", ".join(f"{gap['rel_l2']:.1e} after {int(gap['steps'])} steps" for gap in apart)
        yield f"parameters apart from the first contender's (relative L2): {steps}"
    if not explain:
        return
    if launches := row.get("launches"):
        top = ", ".join(
            f"{k['name']} {duration(k['time_ns'])}" for k in row.get("top_kernels", [])[:3]
        )
        text = f"{int(launches)} launch(es)"
        yield f"{text}: {top}" if top else text
    if note := row.get("note"):
        yield note
