"""Machine code as a kernel, whichever device launches it."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lanekit.devices.base import Span
from lanekit.devices.instruments import Timer
from lanekit.host.toolchain import disassembly
from lanekit.model.errors import Unsupported


@dataclass(frozen=True)
class Routine:
    """Machine code. Its buffers never move, so their addresses are looked up once."""

    name: str
    binary: Path
    bind: Callable[[Sequence[Any]], Callable[[], object]]
    source: Path | None = None

    def __call__(self, *buffers: Any) -> None:
        self.bind(buffers)()

    def listing(self) -> dict[str, str]:
        if text := disassembly(self.binary):
            return {f"{self.name}.dis": text}
        if self.source is None:
            raise Unsupported("a disassembly needs objdump; install binutils")
        return {self.source.name: self.source.read_text(errors="replace")}


@dataclass
class RoutineProfiler:
    """A routine is one kernel, so its profile is one span."""

    track: str
    timer: Timer | None = None  # None means the host's clock
    routine: Routine | None = None
    launch: Callable[[], object] = lambda: None  # launches without waiting, for the timer

    def profile(self, call: Callable[[], object]) -> list[Span] | None:
        if self.routine is None:
            return None
        began = time.perf_counter_ns()
        call()
        elapsed_ns = time.perf_counter_ns() - began
        if self.timer:
            elapsed_ns = self.timer.time_ns(self.launch) or elapsed_ns
        return [Span(self.routine.name, "kernel", self.track, began, elapsed_ns)]

    def sources(self) -> dict[str, str]:
        return self.routine.listing() if self.routine else {}
