"""Reports what a worker is doing to its driver, to `--event-log` and to a trace."""

import contextlib
import json
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from lanekit.devices.base import Span
from lanekit.host.memory import peak_resident_bytes
from lanekit.host.pipes import write_all
from lanekit.model.redaction import known_secrets
from lanekit.model.worker_messages import Phase

_UNLIMITED = ("verify",)  # the kit's own work, to which `--timeout` does not apply
_NOTHING = contextlib.nullcontext()


class Phases:
    def __init__(
        self, tell: Callable[[Phase], None] = lambda _: None, log: Path | None = None
    ) -> None:
        self._tell = tell
        self._log = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666) if log else None
        self._logged, self._is_held = "", False
        self.workload: str | None = None
        self.timing = False
        self.current = ""
        self.probes = 0  # of the present workload, so far
        self.spans: list[Span] | None = None  # a list while a trace is being taken

    def enter(self, phase: str, detail: str | None = None) -> None:
        if not self._is_held:
            self.current = phase
            self._tell(Phase(detail or phase, phase not in _UNLIMITED, self.probes))
            self.log(phase, detail)

    @contextlib.contextmanager
    def as_one(self, phase: str, detail: str) -> Iterator[None]:
        """Report the block as one phase, since reports take longer than a short kernel does."""
        self.enter(phase, detail)
        was_held, self._is_held = self._is_held, True
        try:
            yield
        finally:
            self._is_held = was_held

    def log(self, phase: str, detail: str | None = None) -> None:
        """Unbuffered, so that the last line says where a killed process was."""
        if self._log is not None and self._logged != (state := f"{self.workload} {phase} {detail}"):
            self._logged = state
            event = {
                "phase": phase,
                "detail": detail,
                "workload": self.workload,
                "pid": os.getpid(),
                "monotonic_ns": time.monotonic_ns(),
                "peak_rss_bytes": peak_resident_bytes(),
            }
            write_all(self._log, json.dumps(known_secrets().from_fields(event)).encode() + b"\n")

    def range(self, name: str) -> contextlib.AbstractContextManager[None]:
        unwatched = self._log is None and self.spans is None
        return _NOTHING if self.timing or unwatched else self._range(name)

    @contextlib.contextmanager
    def _range(self, name: str) -> Iterator[None]:
        self.log(name)
        began = time.perf_counter_ns()
        try:
            yield
        finally:
            if self.spans is not None:
                self.spans.append(Span(name, "host", "host", began, time.perf_counter_ns() - began))
