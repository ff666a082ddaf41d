"""The timed loops. Nothing else in the project reads a clock around a timed call.

They are compiled from templates, as timeit's is, because unpacking arguments or testing for a
synchronize inside the loop would add tens of nanoseconds to every sample.
"""

import gc
import itertools
import time
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from lanekit.devices.base import Device
from lanekit.model.turn import DISPATCH, KERNEL, LATENCY, PIPELINE, TurnRequest

_LOOP = """
def loop(samples, clock, synchronize, evict, batch, function, {arguments}):
    for index in range(len(samples)):
        {before}
        began = clock()
        {timed}
        {inside}
        ended = clock()
        samples[index] = ended - began
"""


@cache
def _loop(
    metric: str, arity: int, asynchronous: bool, cold: bool, prime: bool
) -> Callable[..., None]:
    arguments = ", ".join(f"a{index}" for index in range(arity))
    call, wait = f"function({arguments})", "synchronize()" if asynchronous else ""
    before = [call, wait] if prime else []
    before += [wait, "evict()"] if cold else []
    source = _LOOP.format(
        arguments=arguments,
        before="; ".join(filter(None, before)),
        timed=f"for _ in batch: {call}" if metric == PIPELINE else call,
        inside="" if metric == DISPATCH else wait,
    )
    scope: dict[str, Callable[..., None]] = {}
    exec(compile(source, f"<timing {metric}>", "exec"), scope)
    return scope["loop"]


def take_samples(
    request: TurnRequest,
    function: Callable[..., Any],
    arguments: Sequence[Any],
    device: Device,
    cold: bool = False,
    clock: Callable[[], int] = time.perf_counter_ns,
    wait: Callable[[], None] | None = None,
) -> tuple[list[int], list[int]]:
    """The times of the lead-in, and the samples. `wait` stands in for `device.synchronize`."""
    synchronize = wait or device.synchronize

    def run(metric: str, count: int, evicting: bool, prime: bool) -> list[int]:
        samples = [0] * count
        loop = _loop(metric, len(arguments), device.asynchronous, evicting, prime)
        batch = range(request.depth)
        loop(samples, clock, synchronize, device.evict_cache, batch, function, *arguments)
        return samples

    collecting = gc.isenabled()
    gc.disable()  # the harness's own garbage must not be collected inside a sample
    try:
        lead_in = run(LATENCY, request.lead_in, False, False)
        if request.metric == KERNEL:
            samples = _device_samples(
                request.count, lambda: function(*arguments), device, cold, clock
            )
        else:
            samples = run(request.metric, request.count, cold, request.prime)
        if request.metric in (DISPATCH, KERNEL) and device.asynchronous:
            synchronize()
        return lead_in, [sample // request.depth for sample in samples]
    finally:
        if collecting:
            gc.enable()


def _device_samples(
    count: int, call: Callable[[], object], device: Device, cold: bool, clock: Callable[[], int]
) -> list[int]:
    samples = []
    for _ in range(count):
        if cold:
            device.evict_cache()
        if not (elapsed_ns := device.device_time_ns(call)):
            return []
        samples.append(elapsed_ns)
    return [] if samples and device.timer_misses_work(call, max(samples), clock) else samples


def clock_floor_ns(clock: Callable[[], int] = time.perf_counter_ns) -> int:
    """The shortest time that the host clock can show."""
    readings = [clock() for _ in range(1000)]
    return min((b - a for a, b in itertools.pairwise(readings) if b > a), default=1000)
