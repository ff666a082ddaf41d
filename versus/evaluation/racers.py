"""Kernels that are ready for their turns, and the baselines that are kept between solutions."""

import contextlib
import mmap
import random
from collections.abc import Callable, Generator
from dataclasses import replace
from typing import cast

from lanekit.host import memory
from lanekit.model.errors import NotMeasured, Status
from lanekit.model.isolation_messages import Place
from lanekit.model.rows import Row
from lanekit.model.turn import Turn, TurnRequest
from lanekit.model.wire import Answer, Request
from lanekit.model.worker_messages import ClockRead, Prepare, Prepared, ReadClock
from lanekit.runner.clocks import Reading, read_clock
from versus.evaluation.judges import Judge, Kernel
from versus.evaluation.workers import Limits, Workshop

_WARM_UP_BUDGET_S, _WARM_UP_BUDGET_ON_A_GPU_S = 0.02, 0.64  # whose clock must rise
_MOST_BASELINES, _BASELINES_SHARE = 16, 1 / 16  # of the free memory
_IDLE_BYTES, _COPIES = 64 << 20, 4  # what one takes: its own pages, and copies of its operands


class Racer:
    """A kernel as a match needs it. `fields` are those of its first process's verdict."""

    def __init__(self, kernel: Kernel, fields: Row, offset: int) -> None:
        self.kernel, self.offset, worker = kernel, offset, kernel.confined.worker
        self.pause, self.resume, hello = kernel.confined.pause, kernel.confined.resume, worker.hello
        budget_s = _WARM_UP_BUDGET_ON_A_GPU_S if hello.device.asynchronous else _WARM_UP_BUDGET_S
        settings = replace(hello.settings, budget_s=budget_s)
        self.hello = replace(hello, settings=settings)
        self.resume()
        self._prepared = kernel.ask(Place(offset, fields), Prepared)
        self.pause()

    def perform(self, request: Request[Answer]) -> Answer:
        if isinstance(request, Prepare):
            return cast(Answer, self._prepared)
        assert isinstance(request, TurnRequest)
        turn = self.kernel.ask(request, Turn, is_timed=True)
        times_ns = [*turn.samples_ns, *turn.lead_in_ns]
        if not (
            0 < len(turn.samples_ns) <= request.count
            and len(turn.lead_in_ns) <= request.lead_in
            and all(isinstance(ns, int) and ns >= 0 for ns in times_ns)
        ):
            note = "its process reported other calls than it was asked for. Leave the timing alone"
            raise NotMeasured(Status.ERROR, note)
        return cast(Answer, turn)

    def read_clock(self) -> Reading:
        self.resume()
        reading = read_clock(lambda: self.kernel.ask(ReadClock(), ClockRead, True).now_ns)
        self.pause()
        return reading


class Baselines:
    """Processes of the latest problem's Model, one for each round. Each solution renews one."""

    def __init__(self, workshop: Workshop, limits: Limits) -> None:
        self._workshop, self._limits = workshop, limits
        self._judge: Judge | None = None
        self._kept: list[tuple[Racer, Callable[[], None]]] = []  # each with what closes it

    def each(self, judge: Judge, pin: Callable[[Kernel], None]) -> Generator[Racer, None, None]:
        """Close the iterator afterwards."""
        if judge is not self._judge or not all(x.kernel.is_running for x, _ in self._kept):
            self.close()
        if judge.is_on_cpu and self._kept:  # or their luck would stay with all solutions
            self._kept.pop(0)[1]()
        self._judge, each_bytes = judge, _IDLE_BYTES + _COPIES * judge.studied.spec.moved_bytes
        most = min(_MOST_BASELINES, _BASELINES_SHARE * memory.available_bytes() / each_bytes)
        for racer, _ in random.sample(self._kept, len(self._kept)):
            pin(racer.kernel)
            yield racer
        while True:
            with contextlib.ExitStack() as stack:
                folder = stack.enter_context(self._workshop.own_folder())
                model = Kernel(self._workshop, self._limits, folder, None)
                stack.callback(model.close)
                pin(model)
                model.load(judge)
                racer = Racer(model, judge.model_fields, random.randrange(mmap.PAGESIZE))
                if len(self._kept) + 1 <= most and (judge.is_on_cpu or self._has_room(racer)):
                    self._kept.append((racer, stack.pop_all().close))
                yield racer

    def close(self) -> None:
        for racer, _ in self._kept:  # so that they end side by side
            racer.kernel.confined.kill()
        while self._kept:
            self._kept.pop()[1]()

    def _has_room(self, racer: Racer) -> bool:
        assert self._judge
        needed_bytes = _COPIES * self._judge.studied.spec.moved_bytes
        return needed_bytes < _BASELINES_SHARE * (racer.hello.device.free_bytes or 0)
