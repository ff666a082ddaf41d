"""Machine code as a kernel, whichever device launches it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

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
