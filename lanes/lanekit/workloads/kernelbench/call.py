"""A problem's Model or a solution on the kit's buffers, built again for weights that it repacks."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from lanekit.authoring.phases import Phases
from lanekit.devices.base import Device
from lanekit.devices.torch.tensors import from_host
from lanekit.host.clock import Clock
from lanekit.model.dtypes import encode
from lanekit.model.lazy import Array
from lanekit.workloads.function.call import CallBinding
from lanekit.workloads.function.example import Example


class ProblemBinding(CallBinding):
    """`rebuild` gives another such module, around the weights that have changed."""

    how_to_update = "write to another tensor"

    def __init__(
        self,
        task: Example,
        module: Any,
        rebuild: Callable[[Mapping[str, Any]], Any],
        device: Device,
        phases: Phases,
        clock: Clock,
    ) -> None:
        super().__init__(task, module, device, phases, clock)
        self.module, self._rebuild = module, rebuild
        self.repacked: Collection[str] = ()  # a change of these weights takes another module
        self.always_rebuilds = False
        self._set_aside: Callable[..., Any] | None = None  # what is timed, while another stands in

    def fill(self, inputs: Sequence[Array]) -> None:
        super().fill(inputs)
        if self._set_aside:
            self.function, self._set_aside = self._set_aside, None
        if not (self.repacked or self.always_rebuilds):
            return
        changed = self._task.changed_weights(inputs)
        if self.always_rebuilds or any(name in self.repacked for name in changed):
            self.enter("set-up", "building the solution around other weights")
            indices = {name: self._task.weights[name] for name in changed}
            dtypes = [tensor.dtype for tensor in self.spec.inputs]
            weights = {n: from_host(encode(inputs[at], dtypes[at])) for n, at in indices.items()}
            with self.float_mode:
                rebuilt = self._rebuild(weights)
            self._set_aside, self.function = self.function, self.waiter.watching(rebuilt)

    def _bind(self) -> None:
        super()._bind()
        self.function = self.device.bind(self.function, self.arguments)
