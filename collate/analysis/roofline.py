"""How near a result is to its device's limits, and what bounds it."""

from dataclasses import dataclass
from decimal import Decimal

from collate.analysis.columns import Column
from collate.analysis.join import Cell
from lanekit.model.specs import WorkloadSpec
from lanekit.model.text import duration, listed, three_figures

_SLACK = 1.3  # ceilings are measured too, and clocks move
_CALL_NS = 5000
_USUAL_RIDGE = 10.0  # flops a byte, within a few times on current CPUs and GPUs


@dataclass(frozen=True)
class Ceilings:
    flops_per_s: float
    bytes_per_s: float
    lower_bound: bool
    cache_bytes: int
    measured_by: str


@dataclass(frozen=True)
class Roof:
    share: float  # the least time that the ceilings allow, over the time taken
    impossible: bool
    cached: bool  # it beats the memory ceiling, as data in cache can


def ceilings_for(column: Column, columns: list[Column]) -> Ceilings | None:
    """The best that any lane measured on this device, with enough threads."""
    found = [
        (other.threads or 0, ceilings, other)
        for other in columns
        if other.device
        and column.device
        and other.host == column.host
        and not other._is_on_another_device(column)
        and (other.threads or 0) >= (column.threads or 0)
        for ceilings in other._ceilings
    ]
    if not found:
        return None
    # True ceilings for the fewest threads are the closest; failing those, any lower bound counts.
    fewest = min((n for n, limits, _ in found if not limits["lower_bound"]), default=None)
    used = [(limits, other) for threads, limits, other in found if fewest in (None, threads)]
    measured = [limits for limits, _ in used]
    best = (max(used, key=lambda pair: pair[0][rate])[1] for rate in ("flops_per_s", "bytes_per_s"))
    cache = found[0][2]._first.detail("machine", dict, {}).get("cache_bytes")
    return Ceilings(
        max(ceilings["flops_per_s"] for ceilings in measured),
        max(ceilings["bytes_per_s"] for ceilings in measured),
        all(ceilings["lower_bound"] for ceilings in measured),
        cache if isinstance(cache, int) else 0,
        listed([other.name for other in dict.fromkeys(best)]),
    )


def roof(
    spec: WorkloadSpec | None, cell: Cell, metric: str, ceilings: Ceilings | None
) -> Roof | None:
    if not (ceilings and cell.median_ns) or metric == "dispatch_ns" or (spec and spec.crosses_link):
        return None
    seconds = cell.median_ns / 1e9
    compute = cell.flops / ceilings.flops_per_s / seconds
    memory = cell.moved_bytes / ceilings.bytes_per_s / seconds
    # A cache keeps part of a working set of up to a few times its size.
    is_warm = cell._column._first.config.get("cache") != "cold"
    cached = is_warm and cell.moved_bytes <= 3 * ceilings.cache_bytes
    # Other kinds' flops are nominal, and narrow math has faster units than the float32 ceiling.
    counted = spec is not None and spec.compute_bound and cell.math == "f32"
    beyond = (counted and compute > _SLACK) or (not cached and memory > _SLACK)
    return Roof(max(compute, memory), beyond and not ceilings.lower_bound, cached and memory > 1)


def bound_by(cells: dict[str, Cell], ceilings: Ceilings | None) -> tuple[str, str] | None:
    """dispatch, compute or memory, and the numbers that say so. `cells` has one for each metric."""
    latency, kernel, dispatch = (cells[f"{name}_ns"] for name in ("latency", "kernel", "dispatch"))
    if not latency.median_ns:
        return None
    whole = duration(latency.median_ns)
    if kernel.timer == "device" and kernel.median_ns and kernel.median_ns < latency.median_ns / 2:
        because = f"the device is busy for {duration(kernel.median_ns)} of {whole}"
        if dispatch.median_ns:
            because += f", and dispatch takes {duration(dispatch.median_ns)}"
        return "dispatch", because
    if latency.median_ns < _CALL_NS:
        return "dispatch", f"{whole} is about what making a call costs"
    if not latency.moved_bytes:
        return None
    intensity = latency.flops / latency.moved_bytes
    ridge, against = _USUAL_RIDGE, f"a usual ridge of {_USUAL_RIDGE:g}"
    if ceilings:
        ridge = ceilings.flops_per_s / ceilings.bytes_per_s
        against = f"this device's ridge of {three_figures(ridge)}"
    bound = "compute" if intensity > ridge else "memory"
    return bound, f"{Decimal(f'{intensity:.3g}'):f} flops a byte, against {against}"
