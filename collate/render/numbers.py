"""Ratios, intervals and rates as people read them."""

import math

from collate.analysis.compare import WIDEST_SHOWN
from collate.analysis.join import Cell
from collate.analysis.series import Series
from lanekit.model.specs import WorkloadSpec
from lanekit.model.text import size, three_figures

FLOPS = "FLOP/s"
_PREFIXES = ((1e13, 1e12, "T"), (1e9, 1e9, "G"), (1e6, 1e6, "M"), (1e3, 1e3, "k"), (0, 1, ""))


def metric_text(metric: str) -> str:
    name = metric.removesuffix("_ns")
    return f"{name} time" if name in ("kernel", "dispatch", "pipeline") else name


def time_text(metric: str) -> str:
    return "time" if metric == "latency_ns" else metric_text(metric)


def percent_text(share: float) -> str:
    return f"{share * 100:g}%"


def ratio_text(ratio: float | None) -> str:
    if ratio is None:
        return ""
    return f"{ratio:.3f}×" if 0.1 <= ratio < 2 else f"{three_figures(ratio)}×"


def peak_text(count: int | None) -> str:
    if count is None:
        return ""
    return f"{count} B" if count < 1000 else size(count)


def interval_text(low: float | None, high: float | None) -> str:
    if not (low and high):
        return ""
    factor = math.sqrt(high / low)
    if factor < 1.1:
        return f"±{max(factor - 1, 0.001):.1%}"
    if factor < 1.5:
        return f"±{factor - 1:.0%}"
    return f"{three_figures(low)}–{three_figures(high)}" if high < WIDEST_SHOWN * low else "wide"


def work_of(spec: WorkloadSpec | None, cell: Cell, metric: str) -> tuple[int, str]:
    """What its rate counts, and the rate's unit. Dispatch only queues work: no rate."""
    by_flops = spec.compute_bound if spec else cell.flops > 10 * cell.moved_bytes
    work, unit = (cell.flops, FLOPS) if by_flops else (cell.moved_bytes, "B/s")
    return (0 if metric == "dispatch_ns" else work), unit


def series_unit(series: Series, metric: str) -> str | None:
    """One unit for a whole curve, though a larger size may be bound by something else."""
    timed = [(line, cell) for _, line in series.points for cell in line.cells if cell.median_ns]
    works = [work_of(line._spec, cell, metric) for line, cell in timed]
    if not (works and all(work for work, _ in works)):
        return None
    return FLOPS if any(unit == FLOPS for _, unit in works) else works[0][1]


def rate_text(per_s: float, unit: str) -> str:
    """Giga is used up to 10,000, so that neighbours mostly share a unit."""
    _, scale, prefix = next(entry for entry in _PREFIXES if per_s >= 0.9995 * entry[0])
    return f"{three_figures(per_s / scale)} {prefix}{unit}"
