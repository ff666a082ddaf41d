"""Measuring a device's limits with a lane's own matmul and copy, which gives lower bounds."""

from collections.abc import Callable

from lanekit.devices.base import Device
from lanekit.devices.ceilings import CEILING_S, streaming_elements
from lanekit.kinds.registry import Registry
from lanekit.model.specs import WorkloadSpec
from lanekit.model.turn import LATENCY, TurnRequest
from lanekit.worker.measurement import Measurement

_LONG_CALL_NS = 50_000_000  # a larger matmul would add time, and no speed


def lower_bounds(
    device: Device, kinds: Registry, begin: Callable[[WorkloadSpec], Measurement]
) -> dict[str, object]:
    def best_ns(spec: WorkloadSpec) -> int:
        measurement = begin(spec)
        call_ns = measurement.prepare(seed=0).call_ns  # verified, like any other time
        count = max(3, min(1000, int(CEILING_S * 1e9 / call_ns)))
        return min(measurement.turn(TurnRequest(LATENCY, count)).samples_ns)

    flops_per_s = 0.0
    for size in (512, 1024, 2048, 4096):
        matmul = kinds.resolve(f"matmul_f32_{size}")
        call_ns = best_ns(matmul)
        flops_per_s = max(flops_per_s, matmul.flops / call_ns * 1e9)
        if call_ns > _LONG_CALL_NS:
            break
    copy = kinds.resolve(f"copy_f32_{streaming_elements(device)}")
    bytes_per_s = copy.moved_bytes / best_ns(copy) * 1e9
    return {"flops_per_s": flops_per_s, "bytes_per_s": bytes_per_s, "lower_bound": True}
