"""Formats that Bencher and github-action-benchmark keep a history of. Times and losses go there."""

import json
import math
from collections.abc import Iterable, Iterator
from typing import Any

from collate.analysis.join import Cell
from collate.analysis.losses import loss_phrase
from collate.analysis.report import Report
from collate.render.view import View
from lanekit.model.text import plain


def _times(reports: Iterable[Report]) -> Iterator[tuple[str, str, str, Cell]]:
    """Workload, contender, measure and result. Bencher's built-in `latency` is in ns too."""
    for report in reports:
        measure = plain(report.metric.removesuffix("_ns"))
        for line in report.lines:
            for column, cell in zip(report.columns, line.cells):
                if cell.median_ns is not None:
                    yield plain(line.workload), column.label, measure, cell


def _measures(measure: str, cell: Cell) -> dict[str, dict[str, Any]]:
    time = {"value": cell.median_ns, "lower_value": cell.p10_ns, "upper_value": cell.p90_ns}
    return {measure: time, **{name: {"value": value} for name, value in _loss(cell).items()}}


def _loss(cell: Cell) -> dict[str, float]:
    """A measure of its own, so that a dashboard can alert on it. Both take only numbers."""
    if cell.loss is None:
        return {}
    return {"loss-unknown": 1} if cell.loss == math.inf else {"loss": cell.loss}


def bencher(view: View) -> str:
    """Bencher Metric Format v0, which has no parameters: the contender is part of the name."""
    document: dict[str, dict[str, Any]] = {}
    for workload, contender, measure, cell in _times(view.all_reports()):
        document.setdefault(f"{workload} [{contender}]", {}).update(_measures(measure, cell))
    return json.dumps(document, indent=1) + "\n"


def bencher_v1(view: View) -> str:
    measures: dict[str, dict[str, dict[str, Any]]] = {}
    for workload, contender, measure, cell in _times(view.all_reports()):
        measures.setdefault(workload, {}).setdefault(contender, {}).update(_measures(measure, cell))
    document = {
        workload: [{"parameters": {"contender": name}, "measures": found[name]} for name in found]
        for workload, found in measures.items()
    }
    return json.dumps(document, indent=1) + "\n"


def github_action(view: View) -> str:
    """For `tool: customSmallerIsBetter`. It charts each name, so only one metric is given."""
    entries: list[dict[str, Any]] = []
    for workload, contender, measure, cell in _times(view.reports()):
        name, extra = f"{workload} [{contender}]", f"p10 {cell.p10_ns} ns, p90 {cell.p90_ns} ns"
        time = {
            "name": f"{name} {measure}",
            "unit": "ns",
            "value": cell.median_ns,
            "range": f"± {((cell.p90_ns or 0) - (cell.p10_ns or 0)) // 2}",
            "extra": ", ".join(filter(None, [extra, loss_phrase([cell.loss])])),
        }
        entries.append(time)
        for what, value in _loss(cell).items():
            entries.append({"name": f"{name} {what}", "unit": "relative L2", "value": value})
    return json.dumps(entries, indent=1) + "\n"
