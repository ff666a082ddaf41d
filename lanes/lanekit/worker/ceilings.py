"""Measuring a device's limits with a lane's own matmul and copy, which gives lower bounds."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from lanekit.devices.base import Device
from lanekit.devices.ceilings import CEILING_S, streaming_elements
from lanekit.kinds.workload import Workload, parse_workload
from lanekit.model.turn import LATENCY, TurnRequest

if TYPE_CHECKING:
    from lanekit.worker.measurement import Session

_LONG_CALL_NS = 50_000_000  # a larger matmul would add time, and no speed


def lower_bounds(device: Device, open_session: Callable[[Workload], Session]) -> dict[str, object]:
    def best_ns(workload: Workload) -> int:
        session = open_session(workload)
        call_ns = session.prepare(seed=0)["call_ns"]  # verified, like any other time
        count = max(3, min(1000, int(CEILING_S * 1e9 / call_ns)))
        return min(session.turn(TurnRequest(LATENCY, count)).samples_ns)

    flops_per_s = 0.0
    for size in (512, 1024, 2048, 4096):
        matmul = parse_workload(f"matmul_f32_{size}")
        flops_per_s = max(flops_per_s, matmul.flops / (call_ns := best_ns(matmul)) * 1e9)
        if call_ns > _LONG_CALL_NS:
            break
    copy = parse_workload(f"copy_f32_{streaming_elements(device)}")
    bytes_per_s = copy.moved_bytes / best_ns(copy) * 1e9
    return {"flops_per_s": flops_per_s, "bytes_per_s": bytes_per_s, "lower_bound": True}
