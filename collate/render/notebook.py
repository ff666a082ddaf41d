"""A small table for a notebook's cell, with no script and no style sheet."""

from collections.abc import Iterable
from html import escape

from collate.analysis.report import Report
from collate.render import wording
from lanekit.model.text import plain

_HEADER = ("", "time", "rate", "ratio", "95%", "", "")


def render(report: Report) -> str:
    rows, used = [_row("th", _HEADER)], set[str]()
    for line in report.lines:
        for index, column in enumerate(report.columns):
            cell = wording.show(report, line, index)
            used.update(cell.notes)
            figures = (cell.time, cell.rate, cell.ratio, cell.interval, cell.verdict)
            rows.append(_row("td", (column.label, *figures, " ".join(cell.notes))))
    caption = f"{', '.join(line.workload for line in report.lines)}: {wording.heading(report)}"
    legend = [f"{name}: {text}" for name, text in wording.legend(report, used)]
    notes = filter(None, [*wording.failures(report), wording.method(report), *legend])
    # The class keeps Jupyter from reading text between dollar signs as mathematics.
    return (
        f'<div class="tex2jax_ignore mathjax_ignore"><p><b>{_text(caption)}</b></p>'
        f"<table>{''.join(rows)}</table>{''.join(f'<p>{_text(note)}</p>' for note in notes)}</div>"
    )


def _row(tag: str, cells: Iterable[str]) -> str:
    return f"<tr>{''.join(f'<{tag}>{_text(cell)}</{tag}>' for cell in cells)}</tr>"


def _text(value: str) -> str:
    return escape(plain(value))
