"""A caller's function as a worker, so that a match can take turns on it."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from lanekit.authoring.definition import ConfiguredLane
from lanekit.authoring.phases import Phases
from lanekit.devices.base import Device
from lanekit.host.clock import Clock
from lanekit.model.errors import NotMeasured, Status
from lanekit.model.rows import Row
from lanekit.model.specs import WorkloadSpec
from lanekit.model.turn import FORWARD, TurnRequest
from lanekit.model.wire import Answer, Request
from lanekit.worker.local import LocalWorker
from lanekit.worker.measurement import Measurement
from lanekit.workloads.function.call import CallBinding, borrowing
from lanekit.workloads.function.example import Example
from lanekit.workloads.function.sharing import SharedArguments
from lanekit.workloads.function.workload import CallVerifier

_SEARCH_NS = 200_000_000  # for a write, which may not come on every call


class _Verifier(CallVerifier):
    def parts(self, turn: TurnRequest) -> Iterator[TurnRequest]:
        for part in super().parts(turn):
            if turn.metric == FORWARD and self._binding.inplace:  # filling has run a forward pass
                self._call_binding.refill(self._timed.inputs)
            yield part


class CallWorker(LocalWorker):
    """Contenders may share a module, so each holds it only while it is awake."""

    def __init__(
        self,
        function: Callable[..., Any],
        task: Example,
        shared: SharedArguments,
        lane: ConfiguredLane,
        device: Device,
        meta: Row,
        clock: Clock,
    ) -> None:
        super().__init__(lane, device, meta, Phases(), clock)
        self._task = task
        self._binding = CallBinding(task, function, device, self._phases, clock)
        self._shared, self._was_timed = shared, False

    def perform(self, request: Request[Answer]) -> Answer:
        is_turn = isinstance(request, TurnRequest)
        self._was_timed |= is_turn
        if not is_turn:
            with self._shared.lent():
                return super().perform(request)
        try:
            return super().perform(request)
        except NotMeasured as lost:
            if lost.status is Status.FAILED:  # in its warm-up, when no other contender is sampling
                self._shared.restore()
            raise

    def find_write(self) -> str | None:
        """Call it alone, and name a shared argument that it writes to."""
        deadline_ns = self._clock.now_ns() + _SEARCH_NS
        with borrowing(self._binding):
            while self._was_timed and self._clock.now_ns() < deadline_ns:
                with suppress(Exception):  # it may write first
                    self._binding.call("looking for a write")
                if name := self._shared.inspect():
                    return name
        return None

    def pause(self) -> None:
        self._binding.give_back()

    def resume(self) -> None:
        self._binding.borrow()

    def close(self) -> None:
        self.pause()
        super().close()

    def _begin(self, spec: WorkloadSpec) -> Measurement:
        verifier = _Verifier(self._binding, self._task, shared=True)
        self._measurement = Measurement(
            self._binding,
            lambda _: verifier,
            self._lane.settings,
            self._phases,
            self._clock,
            forward=self._binding.forward_pass,
        )
        return self._measurement
