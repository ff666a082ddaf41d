"""Marks with a bar for their interval along a logarithmic x axis."""

from matplotlib.axes import Axes
from matplotlib.markers import CARETLEFT, CARETRIGHT

from collate.analysis.compare import WIDEST_SHOWN
from collate.render.chart.styles import series_style

Span = tuple[float | None, float | None, float | None]  # low, value and high


class Spans:
    def __init__(self, axes: Axes) -> None:
        self._axes = axes
        self._widest: list[tuple[float, int, float, float]] = []  # y, a place, and two ends

    def draw(self, y: float, place: int, span: Span, size: int = 5) -> None:
        axes, (low, value, high) = self._axes, span
        if value:
            axes.plot([value], [y], markersize=size, **series_style(place))
        if low and high and high < WIDEST_SHOWN * low:
            axes.plot([low, high], [y, y], color=series_style(place)["color"], linewidth=1.5)
        elif low and high:
            self._widest.append((y, place, low, high))

    def finish(self) -> None:
        """Very wide intervals would squeeze the others, so they end in an arrow at the edge."""
        left, right = self._axes.set_xlim(self._axes.get_xlim())
        for y, place, low, high in self._widest:
            colour = series_style(place)["color"]
            self._axes.plot([max(low, left), min(high, right)], [y, y], color=colour, linewidth=1.5)
            if low < left:
                self._axes.plot([left], [y], color=colour, marker=CARETLEFT)
            if high > right:
                self._axes.plot([right], [y], color=colour, marker=CARETRIGHT)
