"""A picture of a report: ratios with their intervals, or rate against size for a sweep.

Where a contender has a loss, speed against loss follows.
"""

import io
import math
import textwrap
import warnings
from collections.abc import Sequence
from typing import Any

from matplotlib import style
from matplotlib.figure import Figure, FigureBase

from collate.analysis.report import Line, Report
from collate.analysis.series import series_in
from collate.analysis.winner import NoWinner
from collate.render import notes
from collate.render.cells import cell_texts
from collate.render.chart.curves import draw_sweep
from collate.render.chart.losses import LossChart
from collate.render.chart.ratios import RatioChart
from collate.render.chart.styles import BAD, QUIET
from collate.render.first_lines import Tone, first_lines, settings
from collate.render.view import View
from lanekit.model.text import plain

_WIDTH_IN, _LINE_IN, _PANEL_IN = 9.0, 0.2, 3.0
_LETTERS = 94  # on a line of the title
_MOST_ROWS, _MOST_PANELS, _MOST_TITLE_LINES = 120, 12, 12
_MOST_LOSS_PANELS = 6
_STYLE: dict[str, Any] = {
    "text.parse_math": False,  # names may hold dollar signs
    "svg.fonttype": "none",
    "svg.hashsalt": "versus",  # so that the same rows give the same file
    "figure.constrained_layout.w_pad": 0.12,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "grid.color": "#e3e7eb",
}

Text = tuple[str, str]  # a line and its colour


def render(view: View, form: str) -> bytes:
    """It leaves the caller's pyplot and its settings alone."""
    out = io.BytesIO()
    with style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        _figure(view).savefig(out, format=form, dpi=150, metadata={"Date": None})
    return out.getvalue()


def _figure(view: View) -> Figure:
    reports = view.reports()
    series = series_in(reports[0].lines) if len(reports) == 1 else []
    in_series = sum(len(curve.points) for curve in series)
    is_sweep = 0 < len(series) <= _MOST_PANELS and in_series == len(reports[0].lines)
    is_sweep &= view.old is None and not any(map(_has_unlike_times, reports[0].lines))
    most_rows = _MOST_ROWS // len(reports)
    charts = [] if is_sweep else [RatioChart(report, most_rows) for report in reports]
    across = min(len(series), 2 if len(series) in (2, 4) else 3)
    body_in = sum(chart.height_in for chart in charts)
    if is_sweep:
        body_in = (_PANEL_IN if across > 1 else 4.2) * math.ceil(len(series) / across)
        body_in += _LINE_IN * (1 + len(reports[0].columns) // 2)
    lossy = [report for report in reports if report._has_loss]
    losses = [LossChart(report, max(_MOST_LOSS_PANELS // len(lossy), 1)) for report in lossy]
    top, bottom = _title(view), _caption(view, is_sweep, sum(c.left_out for c in charts))
    bottom[:0] = _loss_caption(lossy, sum(chart.left_out for chart in losses))
    bodies_in = [body_in, *(chart.height_in for chart in losses)]
    heights = [_LINE_IN * (len(top) + 1), *bodies_in, 0.16 * (len(bottom) + 1)]
    figure = Figure(figsize=(_WIDTH_IN, sum(heights)), layout="constrained")
    grid = figure.add_gridspec(len(heights), height_ratios=heights)
    head, body, *below, foot = (figure.add_subfigure(grid[place]) for place in range(len(heights)))
    _write(head, top, size=10, weight="bold")
    _write(foot, bottom, size=8, weight="normal")
    if is_sweep:
        draw_sweep(body, reports[0], series, across)
    else:
        ratios = [chart.height_in for chart in charts]
        panels = body.subplots(len(charts), squeeze=False, height_ratios=ratios)
        for chart, (axes,) in zip(charts, panels):
            chart.draw(axes)
    for loss_chart, part in zip(losses, below):
        loss_chart.draw(part)
    return figure


def _has_unlike_times(line: Line) -> bool:
    """They have no ratio, so they must not share an axis either."""
    return line.no_winner in (NoWinner.TIMERS_DIFFER, NoWinner.DEFINITIONS_DIFFER)


def _notes(report: Report) -> list[str]:
    """What the table says beside each contender's results."""
    shown = [cell_texts(report, line) for line in report.lines]
    found = [dict.fromkeys(note for cell in cells for note in cell.notes) for cells in zip(*shown)]
    return [f"{c.name}: {', '.join(words)}." for c, words in zip(report.columns, found) if words]


def _title(view: View) -> list[Text]:
    lines = list(first_lines(view))
    bad = _wrapped([text for text, tone in lines if tone is Tone.BAD], BAD, _LETTERS)
    if len(bad) > _MOST_TITLE_LINES:
        bad[_MOST_TITLE_LINES:] = [("The table lists the other failures.", BAD)]
    return bad + _wrapped([text for text, tone in lines if tone is not Tone.BAD], "black", _LETTERS)


def _caption(view: View, is_sweep: bool, left_out: int) -> list[Text]:
    report = view.reports()[0]
    texts = [
        f"{heading}: {'; '.join(f'for {name}, {setting}' for name, setting in best)}."
        for heading, best in settings(view).items()
        if len(best) <= _MOST_PANELS
    ]
    if left_out:
        texts.append(f"Workloads that are left out, being nearest to the baseline: {left_out}.")
    if is_sweep:
        bars = "Bars on the curves" if report._has_loss else "Bars"
        texts += [*_notes(report), f"{bars} span the 10th to the 90th percentile of the samples."]
    if report._has_loss or not is_sweep:
        texts.append(notes.method(report).replace("`", "").replace("±", "a bar"))
    columns = [column for report in view.reports() for column in report.columns]
    texts.append(f"{notes.environment(columns)} {notes.date(columns)}")
    return _wrapped(texts, QUIET, 145)


def _loss_caption(reports: list[Report], left_out: int) -> list[Text]:
    others = f"Workloads without a panel of loss, having the smallest: {left_out}." * bool(left_out)
    return _wrapped([notes.loss_note(reports), others], QUIET, 145)


def _wrapped(texts: Sequence[str], colour: str, letters: int) -> list[Text]:
    wrapped = (textwrap.wrap(plain(text), letters, max_lines=6, placeholder=" …") for text in texts)
    return [(line, colour) for lines in wrapped for line in lines]


def _write(part: FigureBase, lines: list[Text], size: int, weight: str) -> None:
    for number, (text, colour) in enumerate(lines):
        y = 1 - (number + 1) / (len(lines) + 1)
        part.text(0.015, y, text, color=colour, size=size, weight=weight, va="center")
