"""Profiling a workload that has been timed, without slowing those that follow it."""

from collections.abc import Callable

from lanekit.host.console import say
from lanekit.model.errors import NotMeasured, Status
from lanekit.model.rows import Row
from lanekit.model.worker_messages import Hello, Prepare, Profile, Release, Resolve
from lanekit.runner.crashes import Crashed
from lanekit.runner.process import WorkerProcess
from lanekit.runner.spawning import CannotStart


def has_profile(hello: Hello) -> bool:
    return hello.device.has_profiler or _writes_files(hello)


def _writes_files(hello: Hello) -> bool:
    return bool(hello.settings.trace or hello.settings.dump_kernels)


class Profiling:
    """CUDA's profiler stays attached, and slows every later launch.

    So that the timed worker need not start anew for each workload, a second one is profiled.
    """

    def __init__(self, launch: Callable[[], WorkerProcess]) -> None:
        self._launch = launch
        self._second: WorkerProcess | None = None
        self._has_room = True  # the device takes two processes

    def needs_second(self, hello: Hello) -> bool:
        """A trace or a dump must be of the very process that was timed."""
        return hello.device.profiling_lingers and self._has_room and not _writes_files(hello)

    def in_place(self, worker: WorkerProcess) -> Row:
        try:
            return worker.perform(Profile()).fields
        except Crashed:  # a corrupt heap may show anywhere
            raise
        except NotMeasured as lost:
            say(f"{worker.hello.meta['system']} has no profile: {lost.note}")
            return {}

    def in_second(self, first: WorkerProcess, request: Prepare) -> Row:
        try:
            second = self._opened_beside(first)
            second.resume()
            second.perform(Resolve([request.spec.name]))
            second.perform(request)
            fields = second.perform(Profile()).fields
            if second.perform(Release()).retire or not self._has_room:
                second.close()
            second.pause()
            return fields
        except (NotMeasured, CannotStart) as error:
            self.close()
            if isinstance(error, NotMeasured) and error.status is Status.FAILED:
                raise  # a wrong result in any process outranks the times
            say(f"{first.hello.meta['system']} has no profile: {error}")
            return {}

    def close(self, grace_s: float = 5.0) -> None:
        if self._second:
            self._second.close(grace_s)

    def _opened_beside(self, first: WorkerProcess) -> WorkerProcess:
        try:
            return self._opened()
        except CannotStart:
            self._has_room = False
            first.close()
            return self._opened()

    def _opened(self) -> WorkerProcess:
        if self._second is None or not self._second.alive:
            self._second = self._launch()
            self._second.wait_until_open()
        return self._second
