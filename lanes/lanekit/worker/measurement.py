"""One workload's life in a worker: set up, verified, timed in turns, verified again."""

from __future__ import annotations

import os
import time
from argparse import Namespace
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from lanekit.authoring.lane import Lane
from lanekit.authoring.phases import Phases
from lanekit.devices.base import Device
from lanekit.host import memory
from lanekit.host.counters import counters, wait_until_idle
from lanekit.host.pipes import FILES_VARIABLE, Message
from lanekit.kinds.workload import Workload
from lanekit.model.errors import Unsupported, WrongResult
from lanekit.model.text import size
from lanekit.model.tiers import TIERS, tiers_for
from lanekit.model.turn import Turn, TurnRequest
from lanekit.timing.loops import take_samples
from lanekit.verify.binding import Binding
from lanekit.verify.training import MOST_STEPS, TrainingVerifier
from lanekit.verify.verifier import Verifier
from lanekit.worker.profile import explain

# While the driver still has a core, a waking worker can land on the core of its own spinning pool
# thread, and share it for milliseconds. After a short sleep it is placed on the idle one.
_PARTING_S = 0.0002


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
        self, lane: Lane, device: Device, options: Namespace, workload: Workload, phases: Phases
    ) -> None:
        self._device, self._options, self._phases = device, options, phases
        self._cold, phases.workload = options.cache == "cold", workload.name
        self._has_pool = False
        if lane._covers(workload):
            refuse_if_too_large(workload, device)
        phases.enter("set-up")
        if self._cold and not device.evict_cache():
            raise Unsupported(f"--cache cold cannot evict the caches of {device.info.name}")
        kernel = lane._kernel_for(workload, options, device, phases)
        self._tier = kernel.math or device.math
        if self._tier not in TIERS:
            raise ValueError(f"math is one of {', '.join(TIERS)}, not {self._tier!r}")
        if self._tier not in tiers_for(workload.dtype) or workload.kind.bitwise:
            self._tier = workload.dtype  # a narrow dtype is its own tier
        self._binding = Binding(workload, kernel, device, phases)
        laid_out = [name for name, layout in self._binding.layouts.items() if layout.moves]
        described = {"kernel": kernel.name, "note": kernel.note, "laid_out": laid_out}
        self._fields: dict[str, object] = {name: text for name, text in described.items() if text}

    def prepare(self, seed: int) -> Message:
        self._phases.enter("verify", "making inputs")
        checks = TrainingVerifier if self._binding.workload.kind.stateful else Verifier
        self._verifier = checks(self._binding, self._tier, seed)
        try:
            self._verifier.before_timing()
        except WrongResult as failure:
            raise self._with_fields(failure) from None
        if self._device.info.simulated:
            raise Unsupported("the result is right, but a simulated device is never timed")
        wait_until_idle()
        return {"call_ns": max(self._binding.last_call_ns, 1)}

    def turn(self, request: TurnRequest) -> Turn:
        binding, samples = self._binding, []
        growth: Counter[str] = Counter()
        for part in self._parts(request):
            self._phases.log("warm-up" if request.warming else "sample")
            if self._has_pool and self._options.protocol != "fixed":
                time.sleep(_PARTING_S)
            self._phases.timing, before = True, counters()
            samples += take_samples(
                part, binding.function, binding.arguments, self._device, self._cold
            )
            growth += Counter(counters()) - Counter(before)
            self._phases.timing = False
        self._has_pool |= growth["cpu_ns"] > 1.2 * growth["wall_ns"]
        return Turn(samples, dict(growth), self._device.throttling(), request.calls)

    def finish(self, median_ns: int, explaining: bool = False) -> Message:
        verifier = self._verifier
        try:
            verifier.after_timing(median_ns)
        except WrongResult as failure:
            raise self._with_fields(failure) from None
        fields = {**self._fields, **verifier.fields}
        if explaining and isinstance(verifier, TrainingVerifier) and FILES_VARIABLE in os.environ:
            fields["snapshots"] = verifier.snapshots()  # the agent turns these into distances
        return {"fields": fields}

    def explain(self) -> Message:
        binding = self._binding

        def call() -> None:
            binding.function(*binding.arguments)

        fields = explain(binding.workload.name, call, self._device, self._phases, self._options)
        return {"fields": fields, "retire": self._device.profiling_lingers}

    def _parts(self, request: TurnRequest) -> Iterator[TurnRequest]:
        """A long turn of training steps is cut up, so that training can restart in between."""
        if not isinstance(self._verifier, TrainingVerifier):
            yield request
            return
        most = (MOST_STEPS - request.lead_in) // (request.depth + request.prime)
        for done in range(0, request.count, most):
            part = replace(request, count=min(most, request.count - done))
            self._verifier.make_room(part.calls)
            yield part

    def _with_fields(self, failure: WrongResult) -> WrongResult:
        fields = {k: v for k, v in self._verifier.fields.items() if not k.endswith("_ns")}
        return WrongResult(str(failure), fields)  # no time is printed for a wrong result
