"""A caller's function as a worker, so that a match can take turns on it."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

from lanekit.authoring.definition import ConfiguredLane
from lanekit.authoring.phases import Phases
from lanekit.devices.base import Device
from lanekit.host.clock import Clock
from lanekit.model.rows import Row
from lanekit.model.specs import WorkloadSpec
from lanekit.model.turn import TurnRequest
from lanekit.model.wire import Answer, Request
from lanekit.worker.local import LocalWorker
from lanekit.worker.measurement import Measurement
from versus.functions.binding import CallBinding, CallVerifier
from versus.functions.sharing import SharedArguments
from versus.functions.task import Task


class CallWorker(LocalWorker):
    """Contenders may share a module, so each holds it only while it is awake."""

    def __init__(
        self,
        function: Callable[..., Any],
        task: Task,
        shared: SharedArguments,
        lane: ConfiguredLane,
        device: Device,
        meta: Row,
        clock: Clock,
    ) -> None:
        super().__init__(lane, device, meta, Phases(), clock)
        self._task, self._oracle = task, task.oracle_for(function, shared=True)
        self._binding = CallBinding(task, function, device, self._phases, clock)
        self._shared = shared

    def perform(self, request: Request[Answer]) -> Answer:
        with nullcontext() if isinstance(request, TurnRequest) else self._shared.lent():
            return super().perform(request)

    def pause(self) -> None:
        self._binding.give_back()

    def resume(self) -> None:
        self._binding.borrow()

    def close(self) -> None:
        self.pause()
        super().close()

    def _begin(self, spec: WorkloadSpec) -> Measurement:
        verifier = CallVerifier(self._oracle, self._binding, self._task)
        self._measurement = Measurement(
            self._binding, lambda _: verifier, self._lane.settings, self._phases, self._clock
        )
        return self._measurement
