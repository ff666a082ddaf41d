"""One kernel bound to buffers that the kit owns: the very callable that is checked and timed."""

import contextlib
import itertools
from collections.abc import Callable, Iterable, Iterator, MutableSequence, Sequence
from dataclasses import dataclass, replace
from typing import Any

from lanekit.authoring.kernel import Constants, Kernel, Training
from lanekit.authoring.phases import Phases
from lanekit.devices.base import Device
from lanekit.devices.numpy.device import HostMemory
from lanekit.devices.triton import last_interpreted_launch
from lanekit.devices.waiter import Waiter
from lanekit.host import memory
from lanekit.host.clock import Clock
from lanekit.host.float_mode import FloatMode
from lanekit.host.memo import Memo, Value
from lanekit.judge.derived.bounds import about
from lanekit.model.dtypes import STORAGE, decode, encode, is_float
from lanekit.model.errors import Unsupported, WrongResult
from lanekit.model.lazy import Array, np
from lanekit.model.specs import TensorSpec, WorkloadSpec
from lanekit.model.trees import by_name, leaves
from lanekit.verify.layout import Layout


def same_bits(a: Array, b: Array) -> bool:
    bits = f"u{a.itemsize}"
    return bool(np.array_equal(a.reshape(-1).view(bits), b.reshape(-1).view(bits)))


@dataclass(frozen=True)
class BoundTensor:
    tensor: TensorSpec
    layout: Layout
    owner: Device  # whose buffer it is

    def laid_out(self, values: Array) -> Array:
        return self.layout.apply(encode(values, self.tensor.dtype))

    def restored(self, stored: Array) -> Array:
        return self.layout.undo(decode(stored, self.tensor.dtype))

    def poison(self, turn: int = 0) -> Array:
        """NaN. Integers and booleans have none, so they get each end of their range in turn."""
        dtype = self.tensor.dtype
        if is_float(dtype):
            return np.full(self.layout.shape, encode(np.array(np.nan), dtype))
        if dtype == "bool":
            return np.full(self.layout.shape, bool(turn % 2))
        limits = np.iinfo(STORAGE[dtype])
        return np.full(self.layout.shape, limits.min if turn % 2 else limits.max, STORAGE[dtype])


class Binding:
    """Calls give a list of output buffers, one for each of the kind's outputs.

    The kernel may write to the inputs named in `inplace`. An output that has the name of one is
    that input after the call, and comes after the outputs that are returned.
    """

    how_to_update = "write to another buffer"

    def __init__(
        self,
        spec: WorkloadSpec,
        kernel: Kernel,
        device: Device,
        phases: Phases,
        clock: Clock,
        inplace: Sequence[str] = (),
        constants: Constants | None = None,
    ) -> None:
        self._constants = Constants() if constants is None else constants
        self.spec, self.device, self.enter, self.inplace = spec, device, phases.enter, inplace
        self._kernel, self.clock, self._poisonings = kernel, clock, 0
        self.waiter = Waiter(device)
        self.float_mode = FloatMode()  # the kernel's; it may flush subnormals
        names = [tensor.name for tensor in spec.tensors]
        if unknown := set(kernel.layout) - set(names):
            raise ValueError(f"layout names {sorted(unknown)}; the operands are {names}")
        if device.immutable and (kernel.out or inplace):
            raise Unsupported(
                "this device's arrays cannot be written, as out=True or inplace needs"
            )
        self._inputs = [self._operand(tensor) for tensor in spec.inputs]
        self._outputs = [self._operand(tensor) for tensor in spec.outputs]
        self.function: Callable[..., Any] = kernel.function
        self.buffers: list[Any] = []  # the inputs, then the outputs that the kit passes
        self.last_call_ns = 0
        self.last_call_was_cold = False  # its workspace had been given back to the system
        self.was_interpreted = False  # by Triton
        self.first_call: dict[str, object] = {}

    @property
    def arguments(self) -> Sequence[Any]:
        return self.buffers

    @property
    def uses_up_inputs(self) -> bool:
        """Whether a call that is to be checked needs `fill` first."""
        return bool(self.inplace)

    @property
    def fields(self) -> dict[str, object]:
        """What the rows say of the kernel."""
        moved = [own.tensor.name for own in self._inputs + self._outputs if own.layout.moves]
        fields = {"kernel": self._kernel.name, "note": self._kernel.note, "laid_out": moved}
        return {name: value for name, value in fields.items() if value}

    def start(self, inputs: Sequence[Array]) -> list[Any]:
        """Upload and compile. Return the outputs of the callable in its final form."""
        self.device.reset_peak_memory()
        with self.float_mode:  # a framework may start its threads here, and they inherit the mode
            self._upload(inputs)
        self.enter("compile", "the first call")
        began = self.clock.now_ns()
        if all(tensor.place != "host" for tensor in self.spec.tensors):  # no compiler takes those
            with self.float_mode:
                self._bind()
        self.function = self.waiter.watching(self.function)
        if self.inplace:  # binding may have called it
            self.fill(inputs)
        outputs = self.call("the first call", "compile")
        self.first_call["first_call_ns"] = self.clock.now_ns() - began
        for _ in range(self.device.priming_calls):
            outputs = self.call("compiling", "compile")
        if self.device.priming_calls:  # what earlier calls left there must not count
            self.poison(outputs)
            self.fill(inputs)
            outputs = self.call("compiling", "compile")
        self.enter("download")  # a crash from here on is not in the first call
        self.first_call["peak_memory_bytes"] = self.device.peak_memory_bytes()
        return outputs

    def call(self, detail: str, phase: str = "call") -> list[Any]:
        self.enter(phase, detail)
        self.last_call_was_cold = memory.release_holes_if_large()
        return self._call()

    def call_and_read(self) -> tuple[list[Any], list[Array]]:
        """With nothing in between, in which work that was not awaited could finish."""
        outputs = self._call()
        return outputs, self._values_of(outputs)

    def burst(self, most: int, duration_ns: int) -> tuple[list[Any], list[int]]:
        """Calls back to back. Return the last one's outputs, and the time of each."""
        function, arguments, now_ns = self.function, self.arguments, self.clock.now_ns
        with self.float_mode:
            readings_ns = [now_ns()]
            for _ in range(most):
                result = function(*arguments)
                self.synchronize()
                readings_ns.append(now_ns())
                if readings_ns[-1] - readings_ns[0] > duration_ns:
                    break
        return self._outputs_in(result), [b - a for a, b in itertools.pairwise(readings_ns)]

    @contextlib.contextmanager
    def as_one_phase(self, detail: str) -> Iterator[None]:
        """Telling the driver of each step would take longer than a short kernel does."""
        self.enter("call", detail)
        enter, self.enter = self.enter, lambda phase, detail=None: None
        try:
            yield
        finally:
            self.enter = enter

    def _call(self) -> list[Any]:
        arguments, launch = self.arguments, last_interpreted_launch()
        with self.float_mode:
            began = self.clock.now_ns()
            result = self.function(*arguments)
            self.synchronize()
            self.last_call_ns = self.clock.now_ns() - began
        self.was_interpreted |= last_interpreted_launch() is not launch
        return self._outputs_in(result)

    def fill(self, inputs: Sequence[Array]) -> None:
        self.enter("upload")
        for index, (own, values) in enumerate(zip(self._inputs, inputs)):
            self.buffers[index] = own.owner.refill(self.buffers[index], own.laid_out(values))
        self.synchronize()

    def as_stored(self, inputs: Sequence[Array]) -> tuple[Array, ...]:
        """What is left of `inputs` in a device format that is narrower than their dtype."""
        return tuple(
            own.restored(self.device.quantised(own.laid_out(values), own.tensor.dtype))
            for own, values in zip(self._inputs, inputs)
        )

    def read(self, outputs: Sequence[Any]) -> list[Array]:
        """Copies in the kind's layout, once their shapes and dtypes are right."""
        self.enter("download")
        values = self._values_of(outputs)
        self.check_guards()
        self.enter("verify")
        return values

    def download(self, outputs: Sequence[Any]) -> list[Array]:
        return [own.owner.download(buffer) for own, buffer in zip(self._outputs, outputs)]

    def overwritten(self, outputs: Sequence[Any]) -> list[Any]:
        """`outputs`, or buffers like them, holding values that no kernel made."""
        buffers = [own.owner.refill(old, own.poison()) for own, old in zip(self._outputs, outputs)]
        self.synchronize()
        return buffers

    def blank_outputs(self) -> list[Any]:
        buffers = [own.owner.upload(own.poison(), own.tensor.dtype) for own in self._outputs]
        self.synchronize()
        return buffers

    def _values_of(self, outputs: Sequence[Any]) -> list[Array]:
        stored = self.download(outputs)
        for own, buffer, values in zip(self._outputs, outputs, stored):
            if fault := self._wrong_form(own, buffer, values):
                raise WrongResult(about(own.tensor, self.spec, fault))
        return [own.restored(values) for own, values in zip(self._outputs, stored)]

    def check_guards(self) -> None:
        for own, buffer in zip(self._inputs + self._outputs, self.buffers):
            if stray := own.owner.stray_write(buffer):
                raise WrongResult(f"the kernel wrote outside {own.tensor.name!r}, {stray}")
        for buffer in list(self._constants.values()):
            if stray := self.device.stray_write(buffer):
                raise WrongResult(f"the kernel wrote outside a buffer from job.constant, {stray}")

    def check_inputs(self, inputs: Sequence[Array]) -> None:
        if name := self.changed_input(inputs):
            raise WrongResult(f"the kernel changed its input {name!r}; {self.how_to_update}")

    def changed_input(self, inputs: Sequence[Array]) -> str | None:
        self.enter("download")
        for own, values, buffer in zip(self._inputs, inputs, self.buffers):
            if own.tensor.name in self.inplace:
                continue
            host, now = own.laid_out(values), own.owner.download(buffer)
            if self.device.lossy:
                host = self.device.quantised(host, own.tensor.dtype)
            if now.shape != host.shape or now.dtype != host.dtype or not same_bits(now, host):
                return own.tensor.name
        return None

    def poison(self, outputs: Sequence[Any]) -> None:
        """Fill `outputs` with NaN. They may be views of inputs, so refill those afterwards."""
        self.enter("upload")
        self._poisonings += 1
        for index, (own, buffer) in enumerate(zip(self._outputs, outputs)):
            if own.tensor.name not in self.inplace:
                poisoned = own.owner.refill(buffer, own.poison(self._poisonings))
                if self._kernel.out:
                    self.buffers[len(self._inputs) + index] = poisoned

    def share_memory(self, outputs: Sequence[Any], earlier: Sequence[Any]) -> bool:
        for own, now, before in zip(self._outputs, outputs, earlier):
            address = own.owner.address(now)
            if now is before or (address is not None and address == own.owner.address(before)):
                return True
        return False

    def recall(self, key: Iterable[Any], compute: Callable[[], Value]) -> Value:
        """A reference's result, which a run's workers share."""
        return Memo(self.spec.name, self.spec.digest).recall(key, compute)

    def parameters(self) -> list[Array]:
        return [self.device.download(buffer) for buffer in self._training().parameters]

    def restart(self, parameters: Sequence[Array]) -> None:
        """Write a training step's parameters, and have its optimizers forget."""
        self.enter("upload", "restarting training")
        buffers = self._training().parameters
        for index, values in enumerate(parameters):
            filled = self.device.refill(buffers[index], values)
            if filled is buffers[index]:
                continue
            if not isinstance(buffers, MutableSequence):
                raise TypeError(
                    "this device's refill makes new buffers, so `parameters` must be "
                    "the list that the step reads them from"
                )
            buffers[index] = filled
        self._training().reset()
        self.synchronize()

    def _training(self) -> Training:
        if not isinstance(self._kernel, Training):
            raise TypeError("the set-up of a training step must return a Training")
        return self._kernel

    def _bind(self) -> None:
        self.function = self.device.bind(self._kernel.function, self.buffers)

    def _outputs_in(self, result: Any) -> list[Any]:
        inputs = {own.tensor.name: buffer for own, buffer in zip(self._inputs, self.buffers)}
        updated = [inputs[own.name] for own in self.spec.outputs if own.name in self.inplace]
        names = [own.name for own in self.spec.outputs if own.name not in self.inplace]
        if self._kernel.out or not names:
            return self.buffers[len(inputs) :] + updated
        if result is None and len(names) == len(self.inplace):  # it left them in its arguments
            return [inputs[name] for name in self.inplace] + updated
        if (returned := by_name(result, names)) is None:
            gave = ", ".join(leaves(result, "out")) or "nothing"
            nest = "a tuple of " if names[0].isidentifier() else ""
            raise WrongResult(
                f"the kernel must return {nest}its outputs: {', '.join(names)}. It gave {gave}"
            )
        return returned + updated

    def _operand(self, tensor: TensorSpec) -> BoundTensor:
        layout = Layout(tensor.name, tensor.shape, self._kernel.layout.get(tensor.name))
        owner = HostMemory() if tensor.place == "host" else self.device
        return BoundTensor(replace(tensor, dtype=owner.held_as(tensor.dtype)), layout, owner)

    def _upload(self, inputs: Sequence[Array]) -> None:
        self.enter("upload")
        for own, given, values in zip(self._inputs, self.spec.inputs, inputs):
            held = own.tensor.dtype
            if held != given.dtype and (encode(values, held) != values).any():
                raise Unsupported(f"this device holds {given.name} as {held}, which is too narrow")
        self.buffers = [
            own.owner.upload(own.laid_out(values), own.tensor.dtype)
            for own, values in zip(self._inputs, inputs)
        ]
        if self._kernel.out:
            for own in (own for own in self._outputs if own.tensor.name not in self.inplace):
                to_peer = own.tensor.place == "peer"
                upload = own.owner.upload_to_peer if to_peer else own.owner.upload
                self.buffers.append(upload(own.poison(), own.tensor.dtype))
        self.synchronize()

    def _wrong_form(self, own: BoundTensor, buffer: Any, stored: Array) -> str | None:
        dtype, shape = own.tensor.dtype, own.layout.shape
        if stored.dtype != STORAGE[dtype]:
            expected = "bf16 (in NumPy, uint16 bits)" if dtype == "bf16" else STORAGE[dtype]
            return f"the output's dtype is {stored.dtype}, expected {expected}"
        if stored.shape != shape and (stored.shape, shape) != ((1,), ()):
            return f"the output's shape is {stored.shape}, expected {shape}"
        if own.tensor.place == "peer" and not self.device.is_on_peer(buffer):
            return "the output is not on the second device"
        return None

    def synchronize(self) -> None:
        if self.device.asynchronous:
            self.waiter.wait()
