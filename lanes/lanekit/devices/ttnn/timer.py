"""Kernel times from ttnn's realtime profiler."""

import time
from collections.abc import Callable
from typing import Any

from lanekit.model.lazy import deferred

ttnn = deferred("ttnn")


def program_time_ns(call: Callable[[], object], synchronize: Callable[[], None]) -> int | None:
    """The sum of the programs' times. Their records arrive late, on another thread."""
    times_ns: list[float] = []
    dropped: list[int] = []

    def receive(batch: Any) -> None:
        dropped.append(batch.dropped)
        times_ns.extend((r.end_timestamp - r.start_timestamp) / r.frequency for r in batch.records)

    handle = ttnn.device.RegisterProgramRealtimeProfilerCallback(receive)
    try:
        _wait_for_silence(times_ns, patience=1)  # drain the records of earlier calls
        times_ns.clear()
        dropped.clear()
        call()
        synchronize()
        _wait_for_silence(times_ns, patience=50)
    finally:
        ttnn.device.UnregisterProgramRealtimeProfilerCallback(handle)
    return None if any(dropped) else round(sum(times_ns)) or None


def _wait_for_silence(records: list[float], patience: int) -> None:
    """Return after 10 ms with no new record, or `patience` times that if there is none yet."""
    for waits in range(1, 100):
        count = len(records)
        time.sleep(0.01)
        if len(records) == count and (count or waits >= patience):
            return
