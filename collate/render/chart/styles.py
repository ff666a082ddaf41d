"""Colours, labels and axes that all charts share."""

from collections.abc import Callable
from decimal import Decimal
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import FigureBase
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from collate.analysis.losses import with_loss
from collate.analysis.report import Report
from lanekit.model.text import plain

_COLOURS = ("#2f7fd1", "#e07b00", "#0f9d6f", "#c85fa0", "#8a6ee0", "#d1453b", "#8a8f1f")
_SHAPES = "os^DXPv<>*hp"  # so that no chart needs colour
BAD, QUIET = "#b3261e", "#57606a"


def short(name: str, most: int = 40) -> str:
    """Names often differ only at their ends."""
    name = plain(name)
    return name if len(name) <= most else f"{name[: most // 2 - 1]}…{name[-most // 2 :]}"


def series_style(index: int) -> dict[str, Any]:
    return {"color": _COLOURS[index % len(_COLOURS)], "marker": _SHAPES[index % len(_SHAPES)]}


def draw_legend(part: FigureBase, report: Report) -> None:
    handles = [Line2D([], [], **series_style(place)) for place, _ in enumerate(report.columns)]
    names = [with_loss(short(column.name, 60), report._losses[column]) for column in report.columns]
    columns = max(1, min(4, 110 // (max(map(len, names)) + 8)))
    part.legend(handles, names, loc="outside lower center", ncols=columns, frameon=False)


def ratio_tick(value: float) -> str:
    return f"{Decimal(f'{value:.6g}'):f}×"


def log_scale(axes: Axes, name: str, text: Callable[[float], str], ticks: int = 6) -> None:
    """With plain numbers at the ticks, however narrow or wide the range."""
    axes.set(**{f"{name}scale": "log"})
    axis = getattr(axes, f"{name}axis")
    low, high = sorted(axis.get_view_interval())
    steps = (1.0,) if high > 300 * low else (1.0, 2.0, 5.0)
    even = MaxNLocator(ticks, steps=[1, 2, 5, 10])  # so that 1× gets a tick
    axis.set_major_locator(even if high < 5 * low else LogLocator(subs=steps))
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter(FuncFormatter(lambda value, _: text(value) if value > 0 else ""))
