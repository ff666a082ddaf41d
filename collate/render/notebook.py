"""A small table for a notebook's cell, with no script and no style sheet."""

from collections.abc import Iterable
from html import escape

from collate.render import notes
from collate.render.cells import cell_texts
from collate.render.first_lines import first_lines
from collate.render.numbers import metric_text
from collate.render.view import View
from lanekit.model.text import plain


def render(view: View) -> str:
    (report,) = view.reports()
    (line,) = report.lines
    cells = cell_texts(report, line)
    has_peak = any(cell.peak for cell in cells)
    titles = (*["peak"] * has_peak, "rate", "ratio", "95%", "", "")
    rows = [_row("th", (line.workload, metric_text(report.metric), *titles))]
    for column, cell in zip(report.columns, cells):
        figures = (*[cell.peak] * has_peak, cell.rate, cell.ratio, cell.interval, cell.verdict)
        time = cell.status or cell.time_with_loss
        rows.append(_row("td", (column.name, time, *figures, cell.cause or ", ".join(cell.notes))))
    above = "".join(f"<p><b>{_text(said.text)}</b></p>" for said in first_lines(view))
    below = "".join(f"<p>{_text(note)}</p>" for note in notes.footnotes(report, [cells]))
    # The class keeps Jupyter from reading text between dollar signs as mathematics.
    body = f"{above}<table>{''.join(rows)}</table>{below}"
    return f'<div class="tex2jax_ignore mathjax_ignore">{body}</div>'


def _row(tag: str, cells: Iterable[str]) -> str:
    return f"<tr>{''.join(f'<{tag}>{_text(cell)}</{tag}>' for cell in cells)}</tr>"


def _text(value: str) -> str:
    return escape(plain(value))
