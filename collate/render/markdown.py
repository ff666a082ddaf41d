"""GitHub-flavoured Markdown, for a pull request or a job summary."""

import re
from collections.abc import Iterable, Iterator

from collate.analysis.report import Report
from collate.render import wording
from collate.render.view import View
from lanekit.model.text import plain

# An underscore between letters or digits is no emphasis, and names are full of them.
_MARKUP = re.compile(
    r"[\\`*\[\]|~#!$]|(?<![^\W_])_|_(?![^\W_])|^[-+=]|(?<=^\d)\.|(?<=www)\.|:(?=//|\w+:)"
)
_ENTITIES = {"&": "&amp;", "<": "&lt;", ">": "&gt;", "@": "@&#8203;"}  # the last: no mentions


def text(value: str) -> str:
    escaped = _MARKUP.sub(lambda match: "\\" + match[0], plain(value).strip())
    return re.sub(r"[&<>]|(?<!\w)@", lambda match: _ENTITIES[match[0]], escaped)


def render(view: View) -> str:
    lines = []
    for caution in wording.cautions(view.reports()):
        lines += [f"**{text(caution)}**", ""]
    if gate := view.gate:
        lines += [f"**{text(gate.summary())}**", "", *_bullets(gate.reasons())]
    lines += _bullets(view.summary)
    for report in view.reports():
        lines += _report(view, report)
    if view.old:
        lines += ["**What changed**", "", *_bullets(view.changes or ["nothing"])]
    return "\n".join(lines).rstrip("\n") + "\n"


def _bullets(items: Iterable[str]) -> list[str]:
    lines = [f"- {text(item)}" for item in items]
    return [*lines, ""] if lines else []


def _row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _report(view: View, report: Report) -> Iterator[str]:
    yield from (f"### {text(wording.heading(report))}", "")
    yield _row(["Workload", *(text(column.label) for column in report.columns), "Winner"])
    yield _row(["---", *["---:"] * len(report.columns), "---"])
    used: set[str] = set()
    details = []
    for line in report.lines:
        cells = []
        for index, column in enumerate(report.columns):
            shown = wording.show(report, line, index)
            used.update(shown.notes)
            ratio = "" if column is report.baseline else f"{shown.ratio} {shown.interval}".strip()
            verdict = line.comparisons[index].verdict if shown.interval else None
            parts = [shown.time, shown.rate, shown.roof and f"roof {shown.roof}", ratio, verdict]
            if shown.error and line.no_winner == "math tiers differ":
                parts.append(f"error {shown.error}")
            notes = f" ({', '.join(shown.notes)})" if shown.notes else ""
            cells.append(text(", ".join(filter(None, parts)) + notes))
            found = wording.details(view, line, index, view.explain)
            details += [f"{column.label}, {line.workload}: {detail}" for detail in found]
        winner = f"**{text(line.winner.label)}**" if line.winner else f"none: {line.no_winner}"
        yield _row([text(line.workload), *cells, winner])
    if len(report.columns) > 1:
        standings = (", ".join(filter(None, pair)) for pair in wording.standings(report))
        yield _row([wording.geomean_heading(report), *standings, ""])
    yield ""
    if method := wording.method(report):
        yield from (text(method.replace("`", "")), "")
    if view.outlook:
        yield from (text(view.outlook.sentences()), "")
    yield from _bullets([*wording.failures(report), *details])
    yield from _bullets(f"{name}: {meaning}" for name, meaning in wording.legend(report, used))
    yield from _bullets(f"{column.label}: {wording.describe(column)}" for column in report.columns)
