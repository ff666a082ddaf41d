"""Device time on each of tinygrad's back ends. None of them counts the host's launches."""

import contextlib
import io
import re
import threading
from collections.abc import Callable
from functools import cached_property
from typing import Any

from lanekit.devices.gated_timer import GatedTimer
from lanekit.devices.instruments import Timer
from lanekit.devices.tinygrad.choice import backend_of, cause_of
from lanekit.devices.tinygrad.cuda_stream import CudaStream
from lanekit.devices.tinygrad.setup import helpers, tinygrad
from lanekit.host.console import say
from lanekit.model.text import plain

_PATIENCE_S = 1.0  # a call that has not returned by then is waiting for the device
# Matches DEBUG=2 lines that are timed on the host: copies, and graphs except on Metal.
_ON_THE_HOST = re.compile(r"\*\*\* (\S+ +\d+ (copy|xfer)|(?!METAL)\S+ +\d+ batched) ")


def timer_for(device: Any, synchronize: Callable[[], None]) -> Timer | None:
    if backend_of(device) == "CUDA":
        try:
            return GatedTimer(CudaStream(device))
        except (RuntimeError, AttributeError) as error:
            say(f"warning: kernel_ns is wall time, for CUDA's events failed ({cause_of(error)})")
            return None
    if backend_of(device) != "CPU" and getattr(device, "hw_compute_queue_t", None):
        return QueueTimer(device)
    return StampTimer(device, synchronize)


class QueueTimer(Timer):
    """For NV and AMD, whose graphs and copies tinygrad times on the host.

    The queue waits for a signal, which the host gives once the whole call is queued behind it.
    """

    def __init__(self, device: Any) -> None:
        self._device = device
        self._gate, self._start, self._end = (device.new_signal(value=0) for _ in range(3))

    def time_ns(self, call: Callable[[], object]) -> int | None:
        turn = self._gate.value + 1

        def open_gate() -> None:
            self._gate.value = turn

        rescue = threading.Timer(_PATIENCE_S, open_gate)
        rescue.start()
        try:
            self._stamp(self._queue().wait(self._gate, turn), self._start)
            call()
            self._stamp(self._queue(), self._end)
            held = self._gate.value < turn
        finally:  # a device must never be left waiting
            rescue.cancel()
            rescue.join()
            open_gate()
        self._device.synchronize()
        elapsed_ns: int = round((self._end.timestamp - self._start.timestamp) * 1000)
        return elapsed_ns if held and elapsed_ns > 0 else None

    def _queue(self) -> Any:
        """A queue that starts when all earlier work has ended."""
        device = self._device
        return device.hw_compute_queue_t().wait(device.timeline_signal, device.timeline_value - 1)

    def _stamp(self, queue: Any, signal: Any) -> None:
        device = self._device
        stamped = queue.timestamp(signal)
        stamped.signal(device.timeline_signal, device.next_timeline()).submit(device)


class StampTimer(Timer):
    """For runtimes that timestamp each kernel. Under DEBUG=2, tinygrad adds up those times."""

    def __init__(self, device: Any, synchronize: Callable[[], None]) -> None:
        self._device, self._synchronize = device, synchronize

    def time_ns(self, call: Callable[[], object]) -> int | None:
        counters, printed = tinygrad.GlobalCounters, io.StringIO()
        counters.reset()
        with helpers.Context(DEBUG=2), contextlib.redirect_stdout(printed):
            call()
        self._synchronize()
        if _ON_THE_HOST.search(plain(printed.getvalue())):
            return None
        return round(counters.time_sum_s * 1e9) or None

    def floor_ns(self) -> int | None:
        """An empty call has no timestamps, so time the smallest possible kernel."""
        return self.time_ns(self._smallest_kernel)

    @cached_property
    def _smallest_kernel(self) -> Callable[[], object]:
        x = tinygrad.Tensor.empty(1, device=self._device.device).realize()
        jit = tinygrad.TinyJit(lambda x: (x + 1).realize())
        with helpers.Context(BEAM=0):
            for _ in range(2):  # to compile and to capture
                jit(x)
        return lambda: jit(x)


class LaunchTimer(Timer):
    """A program launched with `wait` returns its time, which the launch stores in `seconds`."""

    def __init__(self, stamps: Timer | None) -> None:
        self.wait, self._stamps = False, stamps
        self.seconds: float | None = None

    def floor_ns(self) -> int | None:
        return self._stamps.floor_ns() if self._stamps else None

    def time_ns(self, call: Callable[[], object]) -> int | None:
        self.wait = True
        try:
            call()
        finally:
            self.wait = False
        return round((self.seconds or 0) * 1e9) or None
