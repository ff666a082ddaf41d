"""Rate against size, a panel for each shape."""

import math

from matplotlib.axes import Axes
from matplotlib.figure import FigureBase
from matplotlib.ticker import FuncFormatter, NullLocator

from collate.analysis.report import Report
from collate.analysis.series import Series
from collate.render.chart.styles import draw_legend, log_scale, series_style, short
from collate.render.numbers import FLOPS, metric_text, rate_text, series_unit
from lanekit.kinds.ranges import with_suffix
from lanekit.model.text import duration


def draw_sweep(part: FigureBase, report: Report, series: list[Series], across: int) -> None:
    panels = part.subplots(math.ceil(len(series) / across), across, squeeze=False).flatten()
    for axes, curve in zip(panels, series):
        _draw_series(axes, report, curve)
    for axes in panels[len(series) :]:
        axes.set_visible(False)
    draw_legend(part, report)


def _draw_series(axes: Axes, report: Report, series: Series) -> None:
    unit = series_unit(series, report.metric)
    for place in range(len(report.columns)):
        sizes, spans = [size for size, _ in series.points], []
        for _, line in series.points:  # a missing result leaves a gap in its curve
            cell = line.cells[place]
            times = [ns or math.nan for ns in (cell.p10_ns, cell.median_ns, cell.p90_ns)]
            work = cell.flops if unit == FLOPS else cell.moved_bytes
            spans.append([1e9 * work / ns for ns in times] if unit else times)
        ends, middles, other_ends = zip(*spans)
        axes.plot(sizes, middles, markersize=5, linewidth=1.5, **series_style(place))
        axes.vlines(
            sizes, ends, other_ends, color=series_style(place)["color"], linewidth=1, alpha=0.5
        )
    axes.set(title=short(series.title), xlabel="N", xscale="log")
    ticks = sizes[:: math.ceil(len(sizes) / 7)]
    axes.set_xticks(ticks, [with_suffix(size) if size > 9999 else str(size) for size in ticks])
    axes.xaxis.set_minor_locator(NullLocator())
    axes.grid()
    if unit:
        axes.set_ylim(bottom=0)
        axes.yaxis.set_major_formatter(FuncFormatter(lambda v, _: rate_text(v, unit) if v else "0"))
        axes.set_ylabel("rate; higher is faster")
    elif any(cell.median_ns for _, line in series.points for cell in line.cells):
        log_scale(axes, "y", duration)
        axes.set_ylabel(metric_text(report.metric))
