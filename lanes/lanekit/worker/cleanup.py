"""Between workloads, in a worker that has its process to itself.

Process-wide settings that a workload changed are not put back, because the code that set them may
run only once, as an import does. The worker is replaced instead.
"""

import contextlib
import gc
from collections.abc import Iterator, Mapping

from lanekit.devices import dynamo
from lanekit.devices.base import Device
from lanekit.host import memory
from lanekit.host.heap import exercise_heap
from lanekit.model.dtypes import DTYPES
from lanekit.model.specs import WorkloadSpec


class Cleanup:
    def __init__(self, device: Device) -> None:
        self._device, self._reconfigured = device, False
        self._first_settings: Mapping[str, object] | None = None
        self._is_released = False
        self._output_sizes: list[int] = []  # of the last workload, in bytes

    @contextlib.contextmanager
    def setting_up(self, spec: WorkloadSpec) -> Iterator[None]:
        if not self._is_released:
            self.release()
        self._is_released = False
        self._output_sizes = [y.count * DTYPES[y.dtype].bytes for y in spec.outputs]
        if self._first_settings is None:
            self._first_settings = self._device.process_settings()
        before = dynamo.configuration()  # only here, for the compiler itself writes to it
        try:
            yield
        finally:
            self._reconfigured |= dynamo.configuration() != before

    def release(self) -> bool:
        """Free what the workload held, and return whether it has left the process changed."""
        dynamo.forget()
        gc.collect()
        if self._device.asynchronous:  # which is where a GPU reports a fault
            self._device.synchronize()
        self._device.release()
        exercise_heap(self._output_sizes)
        memory.release_freed_memory()
        self._is_released = True
        now, first = self._device.process_settings(), self._first_settings or {}
        return self._reconfigured or any(now.get(name) != first[name] for name in first)
