"""The interface between the kit and a framework."""

from __future__ import annotations

from abc import ABC, abstractmethod
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar

from lanekit.devices import dynamo, guards
from lanekit.devices.meter import Meter
from lanekit.host.cpu import CacheEvictor
from lanekit.model.errors import Unsupported
from lanekit.model.lazy import Array


@dataclass(frozen=True)
class DeviceInfo:
    """What the meta row says of an opened device."""

    name: str
    type: str  # cpu, cuda, metal, or the framework's own word
    threads: int | None = None  # host threads that kernels really use; None on an accelerator
    driver: str | None = None
    detail: str = ""
    versions: Mapping[str, str] = field(default_factory=dict)  # beyond those of `requires`
    settings: Mapping[str, object] = field(default_factory=dict)  # whatever changes the times
    simulated: bool = False  # results are checked, and never timed
    identity: str | None = None  # tells two devices of one name apart, as a UUID does
    warnings: Sequence[str] = ()  # each with its remedy; the lane and the report begin with them


@dataclass(frozen=True)
class Span:
    """Something that a profiler saw, on the clock of `time.perf_counter_ns`."""

    name: str
    category: str  # kernel, copy, graph or host
    track: str  # a device, or "host"
    start_ns: int
    duration_ns: int


class Device(ABC):
    """A subclass opens its device in `__init__`, or raises Unavailable, and sets `info`.

    Host arrays are in the form that `encode` gives. Only the worker process makes an instance.
    """

    requires: ClassVar[tuple[str, ...]] = ()  # modules to import, beside NumPy
    install: ClassVar[str] = "pip install numpy"
    venv: ClassVar[str] = ".venv"  # where a checkout keeps this framework

    info: DeviceInfo
    exclusive = False  # only one process at a time can open it
    immutable = False  # a kernel cannot write to a buffer
    asynchronous = False  # a call may return before its work is done
    threads_crowd = False  # its threads compete for cores, so waits don't imply another program
    has_timer = False  # `device_time_ns` is implemented
    priming_calls = 0  # calls that `bind`'s result takes to reach its final form
    is_callers = False  # in a caller's process, whose settings and counters it must not change
    is_cold = False  # its cache is evicted before each sample, so also before a timer's retry
    lossy = False  # buffers hold less than their dtype; see `quantised`
    profiling_lingers = False  # `profile` slows later calls, so that process is not timed again
    math = "f32"  # the tier of its f32 kernels, unless one declares its own

    @classmethod
    def add_options(cls, parser: ArgumentParser) -> None:
        """Add command-line options. Their values are recorded in the meta row."""

    @classmethod
    def for_options(cls, options: Namespace) -> type[Device]:
        """The class to open, where the options choose among several."""
        return cls

    @classmethod
    def instead_of_workloads(cls, options: Namespace) -> int | None:
        """Do what an option asks in place of measuring, and return the exit status."""
        return None

    @classmethod
    def default_timeout_s(cls, options: Namespace) -> float:
        return 60.0

    def __init__(self, options: Namespace | None = None) -> None:
        """`options` is the lane's command line."""

    @property
    def is_built_in(self) -> bool:
        return type(self).__module__.partition(".")[0] in ("lanekit", "versus")

    @property
    def needs_orderly_exit(self) -> bool:
        """Whether the worker ends as Python usually does, which is slower.

        Drivers in user space give their device back in exit handlers and destructors.
        """
        # A warning may be of an accelerator that opened only half way.
        return self.info.type != "cpu" or bool(self.info.warnings)

    @abstractmethod
    def upload(self, host: Array, dtype: str) -> Any:
        """Copy `host` into a new buffer."""

    @abstractmethod
    def refill(self, buffer: Any, host: Array) -> Any:
        """Overwrite `buffer` and return it, or return a new one where that is impossible."""

    @abstractmethod
    def download(self, buffer: Any) -> Array:
        """A copy of `buffer` in its own dtype. Raise TypeError for anything but a buffer."""

    def bind(self, function: Callable[..., Any], arguments: Sequence[Any]) -> Callable[..., Any]:
        """The callable to check and time. All of its work must be under way when it returns."""
        return function

    def synchronize(self) -> None:
        """Wait for all work on every queue. Called only if `asynchronous`."""

    def wait_for_result(self, result: Any) -> None:
        """Wait for what a kernel returned, or for its arguments if it returned nothing.

        For a framework that cannot wait for its queues. Called only if `asynchronous`.
        """

    def device_time_ns(self, call: Callable[[], object]) -> int | None:
        """Run `call` to its end under the device's timer.

        None if there is no such timer, or if the time would hold the host's launches.
        """
        return None

    def timer_misses_work(
        self, call: Callable[[], object], elapsed_ns: int, clock: Callable[[], int]
    ) -> bool:
        """Whether `call` keeps the device busy for longer than the timer's `elapsed_ns`."""
        return False

    def timer_floor_ns(self) -> int | None:
        """The timer's reading for a nearly empty call."""
        return None

    def profile(self, call: Callable[[], object]) -> list[Span] | None:
        """Run `call` under the framework's profiler. None if there is none."""
        return None

    def kernel_sources(self) -> dict[str, str]:
        """The source of the kernels that the last profiled call ran, by file name."""
        return {}

    def ceilings(self) -> dict[str, object] | None:
        """The meta row's `ceilings`. None leaves them to the lane's matmul and copy."""
        return None

    def held_as(self, dtype: str) -> str:
        """The dtype in which kernels get and give a tensor of `dtype`."""
        return dtype

    def container_of(self, dtype: str) -> str:
        """The dtype of a buffer of a quantised format: the same, if the framework has it.

        Otherwise it is of bytes, which take 4-bit codes in pairs. May raise Unsupported.
        """
        return "u8"

    def quantised(self, host: Array, dtype: str) -> Array:
        """What a `lossy` device gives back for `host`."""
        return host

    def stray_write(self, buffer: Any) -> str | None:
        """Where the guard regions around an uploaded buffer were written, if it has any."""
        return guards.stray_write(buffer)

    def peer(self) -> Any:
        """The framework's name for a second device. From then on `synchronize` waits for it too."""
        raise Unsupported(f"there is no second device beside {self.info.name}")

    def upload_to_peer(self, host: Array, dtype: str) -> Any:
        raise Unsupported("this device takes no `out` buffer on a second device")

    def is_on_peer(self, buffer: Any) -> bool:
        return False

    def address(self, buffer: Any) -> int | None:
        """Equal for two live buffers only if they are the same memory."""
        return None

    def is_taken_back(self, buffer: Any) -> bool:
        """Whether the framework has reclaimed this output for a later call, of any kernel."""
        return False

    def evict_cache(self) -> bool:
        """Empty the last-level cache, and return whether that is possible."""
        if self.info.type == "cpu":
            self._evictor.evict()
        return self.info.type == "cpu"

    def free_bytes(self) -> int | None:
        """Free bytes, on a device that has its own memory."""
        return None

    def meter(self) -> Meter | None:
        """None unless kernels get their memory from an allocator that counts it."""
        return None

    def throttling(self) -> list[str]:
        """Why the device's clocks are held down just now."""
        return []

    def clock_mhz(self) -> int | None:
        """The device's clock just now."""
        return None

    def compilations(self) -> int:
        """A count that changes when a kernel is compiled. It is read around every turn."""
        return dynamo.compilations()

    def process_settings(self) -> Mapping[str, object]:
        """Process-wide switches. After a workload that changes one, the worker is replaced."""
        return {}

    def release_spare_memory(self) -> bool:
        """Give back what is only cached, if another process could miss it, and say whether."""
        return False

    def release(self) -> None:
        """Give back cached memory. Called between workloads."""

    def close(self) -> None:
        """Called on every way out that leaves the worker able to run code."""

    @cached_property
    def _evictor(self) -> CacheEvictor:
        return CacheEvictor()
