"""One self-contained page that works offline, for a reader who was not there."""

import importlib.util
from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader

from collate.analysis.diff import flat_meta
from collate.analysis.report import Line, Report
from collate.render import wording
from collate.render.view import View
from lanekit.model.rows import finite
from lanekit.model.text import plain, three_figures

_PAGE = Path(__file__).with_name("page")


def render(view: View) -> str:
    first = view.reports()
    metrics = dict.fromkeys([first[0].metric, *view.results.metrics])
    reports = [report for metric in metrics for report in view.reports(metric)]
    # Read, not imported: only its bundled script is needed.
    plotly = importlib.util.find_spec("plotly")
    assert plotly and plotly.origin
    assets = {
        "style": _PAGE / "report.css",
        "plotly": Path(plotly.origin).parent / "package_data" / "plotly.min.js",
        "charts": _PAGE / "charts.js",
        "page": _PAGE / "report.js",
    }
    environment = Environment(loader=FileSystemLoader(_PAGE), autoescape=True)
    environment.filters["plain"] = lambda value: plain(str(value))
    return environment.get_template("report.html").render(
        data=finite([_data(view, report) for report in reports]),
        answers=[*view.summary, *(sentence for report in first for sentence in _answer(report))],
        cautions=wording.cautions(first),
        gate=view.gate,
        outlook=view.outlook and view.outlook.sentences(),
        changes=view.changes,
        failures=[text for report in first for text in wording.failures(report)],
        problems=[*map(str, view.results.problems), *view.results.warnings],
        columns=[
            (c.label, wording.describe(c), flat_meta(c.meta)) for r in first for c in r.columns
        ],
        assets={name: path.read_text(encoding="utf-8") for name, path in assets.items()},
    )


def _answer(report: Report) -> list[str]:
    """Who wins where, and by how much, in sentences."""
    total, name = len(report.lines), report.metric.removesuffix("_ns")
    if len(report.columns) == 1:
        return [
            f"{report.baseline.label} alone, on {total} workload(s): there is nothing to compare."
        ]
    sentences = []
    wins = Counter(line.winner for line in report.lines if line.winner)
    for column, count in wins.most_common(4):
        won = [line for line in report.lines if line.winner is column]
        leads = sorted(((_lead(report, line), line.workload) for line in won), reverse=True)
        where = ", ".join(f"{workload} ({three_figures(lead)}×)" for lead, workload in leads[:3])
        sentences.append(
            f"{column.label} has the lowest {name} on {count} of {total} workloads, "
            f"with its largest lead over the runner-up on {where}."
        )
    if reasons := Counter(line.no_winner for line in report.lines if line.no_winner):
        why = ", ".join(f"{count} {reason}" for reason, count in reasons.items())
        sentences.append(f"No winner on {reasons.total()}: {why}.")
    return sentences


def _lead(report: Report, line: Line) -> float:
    times = (c.ratio or cell.median_ns for c, cell in zip(line.comparisons, line.cells))
    best, second, *_ = sorted(time for time in times if time)
    return second / best


def _data(view: View, report: Report) -> dict[str, Any]:
    lines = [_line(view, report, line) for line in report.lines]
    used = {note for line in lines for cell in line["cells"] for note in cell["shown"]["notes"]}
    return {
        "metric": plain(report.metric),
        "heading": wording.heading(report),
        "method": (wording.method(report) or "").replace("`", ""),
        "legend": [(plain(name), plain(text)) for name, text in wording.legend(report, used)],
        "geomean": wording.geomean_heading(report),
        "columns": [
            {
                "label": column.label,
                "baseline": column is report.baseline,
                "device": plain(
                    ", ".join(
                        filter(
                            None, [column.device or "unknown device", column._identity, column.host]
                        )
                    )
                ),
                "threads": column.threads,
                "ceilings": ceilings and asdict(ceilings),
                "standing": standing,
            }
            for column, ceilings, standing in zip(
                report.columns, report._ceilings, wording.standings(report)
            )
        ],
        "lines": lines,
    }


def _cell(view: View, report: Report, line: Line, index: int) -> dict[str, Any]:
    cell, comparison = line.cells[index], line.comparisons[index]
    error = cell.first_row.get("rel_l2_error")
    details = list(wording.details(view, line, index, explain=True))
    details += [f"{flag['name']}: {flag.get('cause', '')}" for flag in cell.flags]
    copied = ("status", "median_ns", "p10_ns", "p90_ns", "flops", "moved_bytes", "timer")
    return {
        "shown": asdict(wording.show(report, line, index)),
        "details": [plain(text) for text in (details if cell.median_ns else [cell.note])],
        "error": error if isinstance(error, float | int) else None,
        **{name: getattr(cell, name) for name in copied},
        **{name: getattr(comparison, name) for name in ("ratio", "low", "high")},
    }


def _line(view: View, report: Report, line: Line) -> dict[str, Any]:
    cells = [_cell(view, report, line, index) for index in range(len(line.cells))]
    return {
        "workload": plain(line.workload),
        "family": plain(line.workload.rpartition("_")[0] or line.workload),
        "on_device": not (line._spec and line._spec.crosses_link),
        "winner": line.winner.label if line.winner else f"none: {line.no_winner}",
        "cells": cells,
    }
