"""The call of a problem's Model or a solution, rebuilt when weights that it repacks change."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from lanekit.devices.torch.tensors import from_host
from lanekit.model.dtypes import encode
from lanekit.model.lazy import Array
from lanekit.workloads.base import Context
from lanekit.workloads.function.call import FunctionCall
from lanekit.workloads.function.example import Example

Rebuild = Callable[[Mapping[str, Any]], Any]  # builds the module with the weights that changed


class RebuildingCall(FunctionCall):
    def __init__(self, example: Example, module: Any, rebuild: Rebuild, context: Context) -> None:
        super().__init__(example, module, context.device, context.phases)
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
