"""A call whose quantised tensors are held as its device can hold them."""

from lanekit.devices.base import Device
from lanekit.devices.packing import holder_of
from lanekit.model.dtypes import DTYPES
from lanekit.model.lazy import np
from lanekit.model.specs import TensorSpec
from lanekit.workloads.call import Call


class PackingCall(Call):
    def __init__(self, call: Call) -> None:
        super().__init__(
            call.spec, call.kernel, call.device, call.phases, call.inplace, call.constants
        )
        self.float_mode = call.float_mode

    def owner_of(self, tensor: TensorSpec) -> Device:
        shape, arrange = tensor.shape, self.kernel.layout.get(tensor.name)
        if arrange and tensor.role == "output" and DTYPES[tensor.dtype].bits < 8:
            shape = np.shape(arrange(np.zeros(shape, np.int32)))
        return holder_of(self.device, tensor.dtype, shape)
