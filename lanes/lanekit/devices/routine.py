"""Machine code as a kernel, whichever device launches it."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lanekit.devices.base import Span
from lanekit.devices.instruments import Timer
from lanekit.host.programs import output_of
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


@dataclass(frozen=True)
class RoutineProfiler:
    """A routine is one kernel, so its profile is one span."""

    routine: Routine
    track: str
    launch: Callable[[], object]  # launches without waiting, for the timer
    timer: Timer | None = None  # None means the host's clock

    def profile(self, call: Callable[[], object]) -> list[Span]:
        began = time.perf_counter_ns()
        call()
        elapsed_ns = time.perf_counter_ns() - began
        if self.timer:
            elapsed_ns = self.timer.time_ns(self.launch) or elapsed_ns
        return [Span(self.routine.name, "kernel", self.track, began, elapsed_ns)]

    def sources(self) -> dict[str, str]:
        for program in ("objdump", "llvm-objdump"):
            if disassembly := output_of(program, "-d", str(self.routine.binary)):
                return {f"{self.routine.name}.dis": disassembly}
        if (source := self.routine.source) is None:
            raise Unsupported("a disassembly needs objdump; install binutils")
        return {source.name: source.read_text(errors="replace")}
