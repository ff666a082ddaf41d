"""The call of a problem's Model or a solution, rebuilt when weights that it repacks change."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from lanekit.authoring.phases import Phases
from lanekit.devices.base import Device
from lanekit.devices.torch.tensors import from_host
from lanekit.model.dtypes import encode
from lanekit.model.lazy import Array
from lanekit.workloads.function.call import FunctionCall
from lanekit.workloads.function.example import Example


class RebuildingCall(FunctionCall):
    """`rebuild` builds the module again with the weights that have changed."""

    def __init__(
        self,
        example: Example,
        module: Any,
        rebuild: Callable[[Mapping[str, Any]], Any],
        device: Device,
        phases: Phases,
    ) -> None:
        super().__init__(example, module, device, phases)
        self._rebuild = rebuild
        self.repacked: Collection[str] = ()  # changing these weights requires a rebuild
        self.always_rebuilds = False

    def bind(self, buffers: list[Any]) -> None:
        super().bind(buffers)
        self.function = self._timed = self.device.bind(self.function, self.arguments)

    def after_fill(self, inputs: Sequence[Array]) -> None:
        self.function = self._timed
        if not (self.repacked or self.always_rebuilds):
            return
        changed = self.example.changed_weights(inputs)
        if self.always_rebuilds or any(name in self.repacked for name in changed):
            self.phases.enter("set-up", "building the solution around other weights")
            weights = {}
            for name in changed:
                index = self.example.weights[name]
                dtype = self.spec.inputs[index].dtype
                weights[name] = from_host(encode(inputs[index], dtype), dtype)
            with self.float_mode:
                self.function = self._rebuild(weights)
