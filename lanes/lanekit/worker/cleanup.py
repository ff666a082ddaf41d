"""Between workloads, in a worker that has its process to itself."""

import contextlib
import gc

from lanekit.devices import dynamo
from lanekit.devices.base import Device
from lanekit.host import memory
from lanekit.host.heap import exercise_heap
from lanekit.model.dtypes import DTYPES
from lanekit.model.specs import WorkloadSpec
from lanekit.worker.leftovers import Leftovers


class Cleanup:
    def __init__(self, device: Device) -> None:
        self._device, self._leftovers, self._is_clean = device, Leftovers(device), False
        self._output_sizes: list[int] = []  # of the last workload, in bytes

    def setting_up(self, spec: WorkloadSpec) -> contextlib.AbstractContextManager[None]:
        if not self._is_clean:
            self._free()
        self._is_clean = False
        self._output_sizes = [y.count * DTYPES[y.dtype].bytes for y in spec.outputs]
        return self._leftovers.watching_set_up()

    def release(self) -> bool:
        """Return whether the workload has left the process changed."""
        self._free()
        self._is_clean = True
        return self._leftovers.any()

    def _free(self) -> None:
        dynamo.forget()
        gc.collect()
        if self._device.asynchronous:  # which is where a GPU reports a fault
            self._device.synchronize()
        self._device.release()
        exercise_heap(self._output_sizes)
        memory.release_freed_memory()
