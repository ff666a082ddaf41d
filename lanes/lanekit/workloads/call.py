"""How a kernel is called on the kit's buffers."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from lanekit.authoring.kernel import Constants, Kernel
from lanekit.authoring.phases import Phases
from lanekit.devices.arrays import ArgumentCopy
from lanekit.devices.base import Device
from lanekit.devices.numpy.device import HostMemory
from lanekit.devices.packing import holder_of
from lanekit.host.float_mode import FloatMode
from lanekit.model.dtypes import DTYPES
from lanekit.model.holding import Holding
from lanekit.model.lazy import Array, np
from lanekit.model.rows import Row
from lanekit.model.specs import TensorSpec, WorkloadSpec


class Call:
    """`function(*arguments)` is what is checked and timed. A lane's kernel just gets the buffers.

    The kernel may write to the inputs named in `inplace`. An output that has the name of one is
    that input after the call, and comes after the outputs that are returned.
    """

    is_backward = False  # each fill is then followed by a forward pass, which a check uses up
    works_elsewhere = False  # than on its device's queue, where the device's timer would miss it
    was_called = False  # by its set-up, so the time of its first call is unknown

    def __init__(
        self,
        spec: WorkloadSpec,
        kernel: Kernel,
        device: Device,
        phases: Phases,
        inplace: Sequence[str] = (),
        constants: Constants | None = None,
    ) -> None:
        self.spec, self.kernel, self.device, self.phases = spec, kernel, device, phases
        self.inplace = inplace
        self.constants = Constants() if constants is None else constants
        self.float_mode = FloatMode()  # the kernel's; it may flush subnormals
        self.function: Callable[..., Any] = kernel.function
        self.as_bound = self.function  # what `bind` made of it, which may be tied to its buffers
        self.arguments: Sequence[Any] = ()

    @property
    def overwritten(self) -> Sequence[str]:
        """What a call may write over. If there is any, each timed call needs a fill first."""
        return self.inplace

    def to_be_intact(self, name: str, buffer: Any) -> Sequence[Any]:
        """What must still hold this input's values after a call that was given `buffer`."""
        return () if name in self.inplace else (buffer,)

    def on_writing(self, name: str) -> str | None:
        """What to say of a write to this input, if not just that `inplace` would allow it."""
        return None

    def other_buffers(self) -> Sequence[tuple[TensorSpec, Device, Any]]:
        """Guarded buffers that it made from the inputs for the last call, each with its holder."""
        return ()

    def changed_other(self) -> str | None:
        """The name of anything that it made from the inputs, and that a call has written to."""
        return None

    def owner_of(self, tensor: TensorSpec) -> Device:
        if tensor.place == "host":
            return HostMemory()
        shape, arrange = tensor.shape, self.kernel.layout.get(tensor.name)
        if arrange and tensor.role == "output" and DTYPES[tensor.dtype].bits < 8:
            shape = np.shape(arrange(np.zeros(shape, np.int32)))
        return holder_of(self.device, tensor.dtype, shape)

    def bind(self, buffers: list[Any]) -> None:
        """Called once. The list stays the same, though a fill may put new buffers into it."""
        self.arguments = buffers
        if all(tensor.place != "host" for tensor in self.spec.tensors):  # no compiler takes those
            self.function = self.device.bind(self.kernel.function, buffers)

    def after_bind(self) -> None:
        """For work that is no part of the first call's time."""

    def awaited(self) -> Callable[..., Any]:
        """`function`, waiting for any results that the device would not wait for."""
        return self.function

    def after_fill(self, inputs: Sequence[Array]) -> None:
        pass

    def stand_ins(self, holdings: Mapping[int, Holding]) -> dict[int, ArgumentCopy]:
        """By position, other holders of inputs. A lane's kernel may rely on its buffers."""
        return {}

    def taking(
        self, buffers: Mapping[int, Any], holdings: Mapping[int, Holding]
    ) -> contextlib.AbstractContextManager[None]:
        """Surrounds a call in which the inputs at these positions are the stand-ins' buffers."""
        return contextlib.nullcontext()

    def forward(self) -> object:
        """Run the forward pass of a call that `is_backward`."""

    def both_passes(self) -> object:
        """Run the forward pass and then the backward pass. Return the results of both."""

    def weight_buffers(self) -> Sequence[Any]:
        """The inputs that are a module's weights."""
        return ()

    def try_backward(self, fill: Callable[[], None]) -> None:
        """Find what a call that `is_backward` overwrites. Raise WrongResult if that is unsafe."""

    def outputs_in(self, result: Any) -> Any:
        """What a call gave, nested as the spec names its outputs."""
        return result

    def as_output(self, tensor: TensorSpec, output: Any) -> tuple[Any, str | None]:
        """One output as a buffer, and its dtype if that need not be the tensor's."""
        return output, None

    def fields_for(self, outputs: Sequence[Array]) -> Row:
        """For the rows, given the outputs that passed on the timed inputs."""
        return {}

    def checking(self) -> contextlib.AbstractContextManager[None]:
        """Surrounds checks that fill the buffers with probes."""
        return contextlib.nullcontext()

    def restore_shared(self) -> None:
        """Undo what probes, or a wrong kernel, did to buffers that its rivals share."""

    def pause(self) -> None:
        """Give back whatever it has borrowed from its process, for a rival's turn."""

    def resume(self) -> None:
        pass
