"""One workload's life in a worker: set up, verified, timed in turns, verified again."""

from __future__ import annotations

from argparse import Namespace

from lanekit.binding import Announce, Binding
from lanekit.channel import Message
from lanekit.devices.base import Device
from lanekit.errors import Unsupported, WrongResult
from lanekit.lane import Lane
from lanekit.measure.loops import take_samples
from lanekit.measure.turn import Turn, TurnRequest
from lanekit.precision import tiers_for
from lanekit.system import memory
from lanekit.system.counters import counters, wait_until_idle
from lanekit.terminal import size
from lanekit.verify import Verifier
from lanekit.workload import Workload


def refuse_if_too_large(workload: Workload, device: Device) -> None:
    for where, needed, free in (
        ("memory", workload.host_bytes, memory.available_bytes()),
        ("device memory", workload.moved_bytes, device.free_bytes()),
    ):
        if free is not None and needed > free:
            raise MemoryError(
                f"refused before allocating: it needs about {size(needed)} of {where}, "
                f"and {size(free)} is free. Choose a smaller size"
            )


class Session:
    def __init__(
        self, lane: Lane, device: Device, options: Namespace, workload: Workload, announce: Announce
    ) -> None:
        self._device, self._cold = device, options.cache == "cold"
        if lane._covers(workload):
            refuse_if_too_large(workload, device)
        if self._cold and not device.evict_cache():
            raise Unsupported(f"--cache cold cannot evict the caches of {device.info.name}")
        announce("set-up", True)
        kernel = lane._kernel_for(workload, options, device)
        tiers = tiers_for(workload.dtype)
        self._tier = kernel.math or device.math
        if self._tier not in tiers_for("f32"):
            raise ValueError(f"math is one of {', '.join(tiers_for('f32'))}, not {self._tier!r}")
        if self._tier not in tiers:  # a narrow dtype is its own tier
            self._tier = workload.dtype
        self._binding = Binding(workload, kernel, device, announce)
        laid_out = [name for name, layout in self._binding.layouts.items() if layout.moves]
        described = {"kernel": kernel.name, "note": kernel.note, "laid_out": laid_out}
        self._fields: dict[str, object] = {name: text for name, text in described.items() if text}

    def prepare(self, seed: int) -> Message:
        self._verifier = Verifier(self._binding, self._tier, seed)
        try:
            self._verifier.before_timing()
        except WrongResult as failure:
            raise self._with_fields(failure) from None
        if self._device.info.simulated:
            raise Unsupported("the result is right, but a simulated device is never timed")
        binding = self._binding
        binding.announce("counting launches", True)
        if launches := self._device.launches(lambda: binding.function(*binding.arguments)):
            self._fields["launches"] = launches
        if self._device.asynchronous:
            self._device.synchronize()
        wait_until_idle()
        return {"call_ns": binding.last_call_ns}

    def turn(self, request: TurnRequest) -> Turn:
        binding, before = self._binding, counters()
        samples = take_samples(
            request, binding.function, binding.arguments, self._device, self._cold
        )
        growth = {name: max(0, value - before[name]) for name, value in counters().items()}
        return Turn(samples, growth, self._device.throttling(), request.calls)

    def finish(self, median_ns: int) -> Message:
        try:
            self._verifier.after_timing(median_ns)
        except WrongResult as failure:
            raise self._with_fields(failure) from None
        return {"fields": {**self._fields, **self._verifier.fields}}

    def _with_fields(self, failure: WrongResult) -> WrongResult:
        fields = {k: v for k, v in self._verifier.fields.items() if k != "first_call_ns"}
        return WrongResult(str(failure), fields)  # no time is printed for a wrong result
