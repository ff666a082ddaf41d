"""Forwards what copies of the released asmlane import."""

from collections.abc import Sequence

from lanekit.authoring.kernel import Job, Kernel
from lanekit.devices.asm import shipped


class ShippedDevice(shipped.ShippedDevice):
    def kernel(self, job: Job, constants: Sequence[float] = ()) -> Kernel:
        routine = self.routine(job.kind, job.dtype, job.dims, constants)
        return Kernel(routine, name=routine.name, out=True)
