"""The one place where a solution is verified and timed, and what must give way meanwhile."""

import contextlib
import os
import threading
import time
from collections.abc import Callable, Iterator

from lanekit.host.cpu import allowed_cores
from lanekit.host.gpus import MACHINE, cuda_cards_under, hardware_of
from lanekit.host.lock import HELD_VARIABLE, HardwareLock
from lanekit.model.rows import Row
from versus.evaluation.judges import Kernel
from versus.evaluation.workers import Confined

_POLL_S = 0.02


class Bench:
    """Other solutions go on compiling on the cores that are not timing, or are stopped."""

    def __init__(self, threads: int, tick: Callable[[], None]) -> None:
        self._tick, cores = tick, allowed_cores() or []
        self._all, self._timing, self._spare = cores, cores[:threads], cores[threads:]
        self.turn = threading.Lock()  # whoever holds it may start workers, and use the bench
        self._loading: list[Confined] = []

    def admit(self, worker: Confined) -> None:
        """With `turn` held. From now on it may compile beside others."""
        self._loading.append(worker)

    def dismiss(self, worker: Confined) -> None:
        with contextlib.suppress(ValueError):
            self._loading.remove(worker)

    @contextlib.contextmanager
    def cleared_for(self, worker: Confined) -> Iterator[Callable[[Kernel], None]]:
        """With `turn` held. It yields a function that puts a worker on the timing cores."""
        self.dismiss(worker)
        meta, others = worker.worker.hello.meta, list(self._loading)
        is_cpu = meta["device_type"] == "cpu"
        with self._hardware(meta), contextlib.ExitStack() as stack:
            for other in others if is_cpu else ():  # a GPU's turns need little of the host
                if self._spare:
                    stack.callback(other.pin, self._all)
                    other.pin(self._spare)
                else:
                    stack.callback(other.go_on)
                    other.stop()
            yield lambda timed: timed.confined.pin(self._timing) if is_cpu and self._spare else None

    @contextlib.contextmanager
    def _hardware(self, meta: Row) -> Iterator[None]:
        """Another evaluator, or a run, may be measuring on the same device."""
        hardware = hardware_of(meta.get("device_identity"), lambda: cuda_cards_under(os.environ))
        lock, owner = HardwareLock(), f"versus.Evaluator in process {os.getpid()}"
        while not (HELD_VARIABLE in os.environ or lock.acquire(owner, hardware or MACHINE)):
            self._tick()
            time.sleep(_POLL_S)
        try:
            yield
        finally:
            lock.release()
