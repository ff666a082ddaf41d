"""Ratios with their intervals, a row for each."""

import math
from decimal import Decimal

from matplotlib.axes import Axes
from matplotlib.markers import CARETLEFT, CARETRIGHT

from collate.analysis.compare import WIDEST_SHOWN
from collate.analysis.report import Line, Report
from collate.render.cells import cell_texts
from collate.render.chart.styles import BAD, QUIET, log_scale, series_style, short
from collate.render.numbers import interval_text, metric_text, ratio_text
from lanekit.model.text import duration

_ROW_IN = 0.2


class RatioChart:
    """A row for each workload and contender. Without ratios, it has their times."""

    def __init__(self, report: Report, most: int) -> None:
        self._report = report
        self._has_ratios = any(c.verdict for line in report.lines for c in line.comparisons)
        self._places = [
            place
            for place, column in enumerate(report.columns)
            if not (self._has_ratios and column is report.baseline)
        ]
        by_change = sorted(report.lines, key=_largest_change, reverse=True)
        kept = {line.workload for line in by_change[: max(most // (len(self._places) + 1), 1)]}
        self._lines = [line for line in report.lines if line.workload in kept]
        self.left_out = len(report.lines) - len(self._lines)
        has_total = len(report.lines) > 1 and report._overall.anchor is report.baseline
        self._means = {mean.column: mean for mean in report._overall.means} if has_total else {}
        groups = len(self._lines) + bool(self._means)
        self.height_in = 0.9 + _ROW_IN * groups * (len(self._places) + 1)

    def draw(self, axes: Axes) -> None:
        report = self._report
        self._axes = axes
        self._labels: list[tuple[str, bool]] = []  # with whether it is a heading
        self._widest: list[tuple[int, int, float, float]] = []  # a row, its place, and two ends
        if self._means:
            self._draw_total()
        for line in self._lines:
            self._draw_line(line)
        axes.set_yticks(range(len(self._labels)), [text for text, _ in self._labels])
        for label, (_, is_heading) in zip(axes.get_yticklabels(), self._labels):
            label.set_fontweight("bold" if is_heading else "normal")
        axes.set_ylim(len(self._labels) - 0.4, -0.6)
        axes.tick_params(axis="y", length=0)
        axes.tick_params(axis="x", labeltop=len(self._labels) > 25)
        axes.grid(axis="x")
        what = metric_text(report.metric)
        if self._has_ratios:
            axes.axvline(1, color=QUIET, linewidth=1)
            log_scale(axes, "x", lambda value: f"{Decimal(f'{value:.6g}'):f}×")
            axes.set_xlabel(f"{what} over that of {short(report.baseline.name)}; left is faster")
        elif axes.has_data():
            log_scale(axes, "x", duration)
            axes.set_xlabel(f"{what}, from the 10th to the 90th percentile")
        else:
            axes.set_xticks([])
        self._draw_widest()

    def _draw_widest(self) -> None:
        """Very wide intervals would squeeze the others, so they end in an arrow at the edge."""
        left, right = self._axes.set_xlim(self._axes.get_xlim())
        for y, place, low, high in self._widest:
            colour = series_style(place)["color"]
            self._axes.plot([max(low, left), min(high, right)], [y, y], color=colour, linewidth=1.5)
            if low < left:
                self._axes.plot([left], [y], color=colour, marker=CARETLEFT)
            if high > right:
                self._axes.plot([right], [y], color=colour, marker=CARETRIGHT)

    def _draw_total(self) -> None:
        self._labels.append(("Overall", True))
        for place in self._places:
            if mean := self._means.get(self._report.columns[place]):
                low, high = mean.interval or (None, None)
                text = f"{ratio_text(mean.ratio)} {interval_text(low, high)}"
                self._draw_row(place, (low, mean.ratio, high), text)

    def _draw_line(self, line: Line) -> None:
        self._labels.append((short(line.workload), True))
        shown = cell_texts(self._report, line)
        for place in self._places:
            cell, comparison, words = line.cells[place], line.comparisons[place], shown[place]
            span: tuple[float | None, ...] = (cell.p10_ns, cell.median_ns, cell.p90_ns)
            text = words.time
            if self._has_ratios:
                span = (comparison.low, comparison.ratio, comparison.high)
                text = f"{ratio_text(comparison.ratio) or 'no ratio'} {words.interval}".strip()
            text = ", ".join(filter(None, [words.status or text, words.verdict, *words.notes]))
            self._draw_row(place, span, short(text, 48), words.is_fault)

    def _draw_row(
        self, place: int, span: tuple[float | None, ...], text: str, is_fault: bool = False
    ) -> None:
        axes, y, (low, value, high) = self._axes, len(self._labels), span
        self._labels.append((short(self._report.columns[place].name), False))
        if value:
            axes.plot([value], [y], markersize=5, **series_style(place))
        if low and high and high < WIDEST_SHOWN * low:
            axes.plot([low, high], [y, y], color=series_style(place)["color"], linewidth=1.5)
        elif low and high:
            self._widest.append((y, place, low, high))
        colour, beside = BAD if is_fault else "black", axes.get_yaxis_transform()
        axes.text(1.01, y, text, transform=beside, va="center", size=8, color=colour)


def _largest_change(line: Line) -> float:
    return max(abs(math.log(comparison.ratio or 1)) for comparison in line.comparisons)
