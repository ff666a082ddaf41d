"""Whether a `versus.compare` on a GPU can fairly be ranked by the GPU's own time."""

from collections.abc import Callable, Sequence

from collate.analysis.columns import Column
from collate.analysis.join import Cell
from lanekit.model.text import duration
from lanekit.model.turn import DISPATCH, KERNEL, LATENCY

Cells = Callable[[str], dict[str, list[Cell]]]  # for a metric, by workload

_EMPTY = 1.2  # times the timer's reading for no work
# More than this on the host is work, or so many launches that they are what a caller waits for.
_LAUNCHING_NS, _LAUNCHING_SHARE = 1_000_000, 0.1


def is_compared_on_a_gpu(columns: Sequence[Column]) -> bool:
    return bool(columns) and all(
        column.meta.get("one_process") is True and _floor_ns(column) for column in columns
    )


def why_not_device_time(cells: Cells) -> str | None:
    """What one contender's device time would leave out, if anything."""
    for lines in zip(*(cells(metric).values() for metric in (KERNEL, LATENCY, DISPATCH))):
        for kernel, latency, dispatch in zip(*lines):
            if not kernel.median_ns:
                continue
            name = kernel._column.name
            if kernel.timer != "device":
                return f"{name} waits for the GPU, or works outside torch's current stream"
            if kernel.median_ns <= _EMPTY * _floor_ns(kernel._column):
                return f"the GPU's timer saw no work of {name}"
            host_ns = min(dispatch.median_ns or 0, (latency.median_ns or 0) - kernel.median_ns)
            if host_ns > max(_LAUNCHING_NS, _LAUNCHING_SHARE * kernel.median_ns):
                return f"{name} keeps the GPU waiting for the host for {duration(host_ns)}"
    return None


def _floor_ns(column: Column) -> int:
    return int(column._first.detail("timer_floor_ns", int, 0))
