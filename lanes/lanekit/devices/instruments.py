"""The interfaces of a device's timer, profiler and compiler cache."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import Protocol

from lanekit.devices.base import Device, Span
from lanekit.host.nvidia import NvidiaGpu

_FLOOR_READINGS = 10


class Timer(ABC):
    @abstractmethod
    def time_ns(self, call: Callable[[], object]) -> int | None:
        """Run `call` to its end. None if the device's clock could not time it."""

    def misses_work(
        self, call: Callable[[], object], elapsed_ns: int, clock: Callable[[], int]
    ) -> bool:
        """Whether `call` keeps the device busy for longer than this timer's `elapsed_ns`."""
        return False

    def floor_ns(self) -> int | None:
        """The timer's reading for a nearly empty call."""
        return self.time_ns(lambda: None)

    def reset(self) -> None:
        """Discard any state that was adapted to the last kernel."""


class Profiler(Protocol):
    def profile(self, call: Callable[[], object]) -> list[Span]:
        """Run `call`, and return what ran."""

    def sources(self) -> dict[str, str]:
        """The source of the kernels that the last profiled call ran, by file name."""


class CompilerCache(Protocol):
    """Carries what a framework compiled to a later process of the same build."""

    def begin(self, exported: str) -> None:
        """Load what an earlier process exported for the next workload, if anything."""

    def export(self) -> str:
        """Serialise what the workload has added to the cache."""


class Instrumented(Device):
    """A subclass sets the instruments that its device has."""

    timer: Timer | None = None
    profiler: Profiler | None = None
    compiler_cache: CompilerCache | None = None

    def throttling(self) -> list[str]:
        return self._gpu.throttling() if self._gpu else []

    def clock_mhz(self) -> int | None:
        return self._gpu.clock_mhz() if self._gpu else None

    @cached_property
    def _gpu(self) -> NvidiaGpu | None:
        return NvidiaGpu.find(self.info.identity) if self.info.type == "cuda" else None

    def device_time_ns(self, call: Callable[[], object]) -> int | None:
        return self.timer.time_ns(call) if self.timer else None

    def timer_misses_work(
        self, call: Callable[[], object], elapsed_ns: int, clock: Callable[[], int]
    ) -> bool:
        return self.timer.misses_work(call, elapsed_ns, clock) if self.timer else False

    def timer_floor_ns(self) -> int | None:
        if self.timer is None:
            return None
        readings = [self.timer.floor_ns() for _ in range(_FLOOR_READINGS)]
        self.timer.reset()
        return min(filter(None, readings), default=None)

    def profile(self, call: Callable[[], object]) -> list[Span] | None:
        return self.profiler.profile(call) if self.profiler else None

    def kernel_sources(self) -> dict[str, str]:
        return self.profiler.sources() if self.profiler else {}

    def release(self) -> None:
        if self.timer:
            self.timer.reset()
