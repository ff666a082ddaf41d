"""Speed against loss, a panel for each workload."""

import math
import textwrap

from matplotlib.axes import Axes
from matplotlib.figure import FigureBase
from matplotlib.ticker import MaxNLocator

from collate.analysis.report import Line, Report
from collate.render.chart.spans import Spans
from collate.render.chart.styles import QUIET, draw_legend, log_scale, ratio_tick, short
from collate.render.numbers import metric_text, percent_text
from lanekit.model.text import duration

_PANEL_IN, _LEGEND_LINE_IN = 2.8, 0.2
_LEAST_TOP, _TOP_WITHOUT_FIGURES = 1e-5, 0.01
_UNKNOWN_AT = 1.25  # of the highest tick


class LossChart:
    """It keeps the `most` workloads with the largest losses."""

    def __init__(self, report: Report, most: int) -> None:
        self._report = report
        lossy = [line for line in report.lines if any(c.loss is not None for c in line.cells)]
        by_loss = sorted(lossy, key=lambda line: -max(cell.loss or 0 for cell in line.cells))
        kept = {line.workload for line in by_loss[:most]}
        self._lines = [line for line in lossy if line.workload in kept]
        self.left_out = len(lossy) - len(kept)
        self._across = min(len(kept), 2 if len(kept) in (2, 4) else 3)
        self._down = math.ceil(len(kept) / self._across)
        self.height_in = _PANEL_IN * self._down + _LEGEND_LINE_IN * (2 + len(report.columns))

    def draw(self, part: FigureBase) -> None:
        panels = part.subplots(self._down, self._across, squeeze=False).flatten()
        for axes, line in zip(panels, self._lines):
            self._draw_line(axes, line)
        for axes in panels[len(self._lines) :]:
            axes.set_visible(False)
        title = "\nSpeed against loss: left is faster, and lower is more accurate"
        part.suptitle(title, x=0.015, ha="left", size=10, weight="bold")
        draw_legend(part, self._report)

    def _draw_line(self, axes: Axes, line: Line) -> None:
        spans, unknown_y = Spans(axes), _loss_axis(axes, line)
        timed = [cell._column for cell in line.cells if cell.median_ns]
        has_ratios = len(timed) > 1 and self._report.baseline in timed
        for place, (cell, against) in enumerate(zip(line.cells, line.comparisons)):
            ratios = against.low, against.ratio, against.high
            times = cell.p10_ns, cell.median_ns, cell.p90_ns
            y = unknown_y if cell.loss == math.inf else cell.loss or 0
            spans.draw(y, place, ratios if has_ratios else times, size=7)
        what, ticks = metric_text(self._report.metric), 6 if self._across < 3 else 4
        if has_ratios:
            axes.axvline(1, color=QUIET, linewidth=1, zorder=1.9)  # over the grid, under the marks
            baseline = short(self._report.baseline.name, 60 // self._across)
            axes.set_xlabel(textwrap.fill(f"{what} over that of {baseline}", 96 // self._across))
        else:
            axes.set_xlabel(f"{what}, p10 to p90")
        if axes.has_data():
            log_scale(axes, "x", ratio_tick if has_ratios else duration, ticks)
        axes.set_title(short(line.workload, 90 // self._across), size=9)
        axes.grid()
        spans.finish()


def _loss_axis(axes: Axes, line: Line) -> float:
    """Return where unknown losses go: above the others, apart from the scale."""
    known = [cell.loss for cell in line.cells if cell.loss and cell.loss < math.inf]
    top = max(*known, _LEAST_TOP) if known else _TOP_WITHOUT_FIGURES
    ticks = list(map(float, MaxNLocator(4, steps=[1, 2, 5, 10]).tick_values(0, top)))
    unknown_y, top = _UNKNOWN_AT * ticks[-1], ticks[-1]
    labels = {0.0: "none"} | {tick: percent_text(tick) for tick in ticks[1:] if known}
    if any(cell.loss == math.inf for cell in line.cells):
        axes.axhline((top + unknown_y) / 2, color=QUIET, linewidth=1, linestyle=":")
        labels[unknown_y], top = "unknown", unknown_y
    axes.set_yticks(list(labels), list(labels.values()))
    axes.set(ylim=(-0.08 * top, 1.08 * top), ylabel="loss")
    return unknown_y
