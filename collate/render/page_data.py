"""One report as the page's scripts take it."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import asdict
from itertools import count
from typing import Any

from collate.analysis.columns import Column
from collate.analysis.faults import FaultKind, fault_of
from collate.analysis.join import Cell
from collate.analysis.overall import Point, log_ratios
from collate.analysis.report import Line, Report, outcome_among
from collate.analysis.series import series_in
from collate.analysis.settings import best_settings
from collate.analysis.winner import NoWinner
from collate.render import notes
from collate.render.cells import CellText, cell_texts, details, no_winner_text
from collate.render.headline import time_text
from collate.render.numbers import metric_text, series_unit
from collate.render.opening import setting_text
from collate.render.view import View
from lanekit.model.text import plain


def report_data(view: View, report: Report) -> dict[str, Any]:
    shown = [cell_texts(report, line, view.explain) for line in report.lines]
    anchor, points = log_ratios(report)
    sources: dict[object, int] = defaultdict(count().__next__)
    # In the order of `causes`, which tells those of one contender and one cause together.
    told = dict.fromkeys((name, fault.kind, fault.note) for name, _, fault in view.failures)
    anchors = {cause: f"cause-{place}" for place, cause in enumerate(told)}
    best = defaultdict(list)
    for own in best_settings(report):
        best[own.line.workload].append((plain(own.lane), plain(setting_text(own))))
    duels = [_duels(report, line) for line in report.lines]
    return {
        "whys": {reason: no_winner_text(reason) or reason for reason in NoWinner},
        "metric": plain(report.metric),
        "what": plain(metric_text(report.metric)),
        "time": plain(time_text(report)),
        "margin": report.margin,
        "is_diff": report._is_diff,
        "baseline": report._base,
        "anchor": report.columns.index(anchor),
        "method": _quoted(notes.method(report)),
        "legend": [_quoted(text) for text in notes.legend(report, shown, with_star=False)],
        "starred": notes.STAR_NOTE * any(cell.is_starred for cells in shown for cell in cells),
        "columns": [
            {
                "name": column.name,
                "device": plain(" ".join(filter(None, [notes.machine(column), column._identity]))),
                "ceilings": ceilings and asdict(ceilings),
            }
            for column, ceilings in zip(report.columns, report._ceilings)
        ],
        "series": [
            {
                "title": plain(own.title),
                "sizes": [(plain(line.workload), size) for size, line in own.points],
                "unit": series_unit(own, report.metric),
            }
            for own in series_in(report.lines)
        ],
        "lines": [
            {
                **_line(report, line),
                "duels": table,
                "best": best[line.workload],
                "cells": [
                    {
                        **_cell(view, line, index, words),
                        **_link(report.columns[index], line.cells[index], anchors),
                        "log": _log(point, sources),
                    }
                    for index, (words, point) in enumerate(zip(cells, row))
                ],
            }
            for line, cells, row, table in zip(report.lines, shown, points, duels)
        ],
    }


def _line(report: Report, line: Line) -> dict[str, Any]:
    return {
        "workload": plain(line.workload),
        "kind": plain(line._spec.kind if line._spec else line.workload),
        "on_device": not (line._spec and line._spec.crosses_link),
        "winner": report.columns.index(line.winner) if line.winner else None,
        "no_winner": line.no_winner,
        "close": list(map(report.columns.index, line._close)),
    }


def _duels(report: Report, line: Line) -> list[list[int | str | None]]:
    """For each column against each earlier one, alone: the winner's place, or why there is none.

    The page finds the winner among any choice of contenders from these, and judges no times itself.
    """
    entrants = list(zip(report.columns, line.cells, line.comparisons))

    def duel(first: int, second: int) -> int | str | None:
        outcome = outcome_among([entrants[first], entrants[second]], report.margin)
        return report.columns.index(outcome.winner) if outcome.winner else outcome.no_winner

    return [[duel(first, second) for first in range(second)] for second in range(len(entrants))]


def _cell(view: View, line: Line, index: int, words: CellText) -> dict[str, Any]:
    cell, comparison = line.cells[index], line.comparisons[index]
    error = cell.first_row.get("rel_l2_error")
    said = [words.cause, *details(view, line, index, explain=True)]
    said += [f"{flag['name']}: {flag.get('cause', '')}" for flag in cell.flags]
    fields = {
        "shown": {
            name: plain(own) for name, own in vars(words).items() if own and type(own) is str
        },
        "notes": list(map(plain, words.notes)),
        "fault": words.is_fault,
        "may_win": cell._may_win,
        "details": [plain(text) for text in said if text],
        "error": error if isinstance(error, float | int) else None,
        **{name: getattr(cell, name) for name in ("median_ns", "p10_ns", "p90_ns", "timer")},
        **{name: getattr(cell, name) for name in ("flops", "moved_bytes")},
        **{name: _rounded(getattr(comparison, name)) for name in ("ratio", "low", "high")},
    }
    return {name: value for name, value in fields.items() if value or name == "shown"}


def _link(
    column: Column, cell: Cell, anchors: Mapping[tuple[str, FaultKind, str], str]
) -> dict[str, str]:
    if not (fault := fault_of(cell)):
        return {}
    return {"link": "#" + anchors.get((column.name, fault.kind, fault.note), "failures")}


def _log(point: Point | None, sources: Mapping[object, int]) -> dict[str, Any] | None:
    if point is None:
        return None
    log, marks = point
    return {
        "value": log.value,
        "noise": [(sources[source], _rounded(part)) for source, part in log.noise.items()],
        "has_interval": log.has_interval,
        "reach": _rounded(log.reach),
        "marks": marks,
    }


def _quoted(text: str) -> str:
    return plain(re.sub("`(.*?)`", r"“\1”", text))


def _rounded(value: float | None) -> float | None:
    return value and float(f"{value:.5g}")
