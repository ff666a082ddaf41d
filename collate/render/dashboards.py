"""Formats that Bencher and github-action-benchmark keep a history of. Only times go there."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

from collate.analysis.report import Report
from collate.render.view import View
from lanekit.model.text import plain


def _times(reports: Iterable[Report]) -> Iterator[tuple[str, str, str, dict[str, Any]]]:
    """Workload, contender, measure and its values. Bencher's built-in `latency` is in ns too."""
    for report in reports:
        measure = plain(report.metric.removesuffix("_ns"))
        for line in report.lines:
            for column, cell in zip(report.columns, line.cells):
                if cell.median_ns is not None:
                    bounds = {"lower_value": cell.p10_ns, "upper_value": cell.p90_ns}
                    values = {"value": cell.median_ns, **bounds}
                    yield plain(line.workload), column.label, measure, values


def bencher(view: View) -> str:
    """Bencher Metric Format v0, which has no parameters: the contender is part of the name."""
    document: dict[str, dict[str, Any]] = {}
    for workload, contender, measure, values in _times(view.all_reports()):
        document.setdefault(f"{workload} [{contender}]", {})[measure] = values
    return json.dumps(document, indent=1) + "\n"


def bencher_v1(view: View) -> str:
    measures: dict[str, dict[str, dict[str, Any]]] = {}
    for workload, contender, measure, values in _times(view.all_reports()):
        measures.setdefault(workload, {}).setdefault(contender, {})[measure] = values
    document = {
        workload: [{"parameters": {"contender": name}, "measures": found[name]} for name in found]
        for workload, found in measures.items()
    }
    return json.dumps(document, indent=1) + "\n"


def github_action(view: View) -> str:
    """For `tool: customSmallerIsBetter`. It charts each name, so only one metric is given."""
    entries = [
        {
            "name": f"{workload} [{contender}] {measure}",
            "unit": "ns",
            "value": values["value"],
            "range": f"± {(values['upper_value'] - values['lower_value']) // 2}",
            "extra": f"p10 {values['lower_value']} ns, p90 {values['upper_value']} ns",
        }
        for workload, contender, measure, values in _times(view.reports())
    ]
    return json.dumps(entries, indent=1) + "\n"
