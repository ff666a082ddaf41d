"""What a driver needs of a worker, whether that is a process or an object in its own."""

from typing import Protocol

from lanekit.model.wire import Answer, Request
from lanekit.model.worker_messages import Hello


class Worker(Protocol):
    @property
    def hello(self) -> Hello: ...

    def perform(self, request: Request[Answer]) -> Answer:
        """Raise NotMeasured if the workload is to have no time."""

    def pause(self) -> None:
        """Stop every thread, also those that spin while they wait for work."""

    def resume(self) -> None: ...

    def close(self) -> None: ...
