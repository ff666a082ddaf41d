"""A caller's function on copies of the caller's arguments."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from lanekit.authoring.kernel import Kernel
from lanekit.authoring.phases import Phases
from lanekit.devices.arrays import as_result, dtype_of, is_tensor
from lanekit.devices.base import Device
from lanekit.devices.buffers import Results, is_operand
from lanekit.devices.gradients import BackwardPass, gradient_name
from lanekit.devices.jax.arrays import WITHOUT_X64, is_jax, jax
from lanekit.devices.jax.callers import CallersJaxDevice
from lanekit.devices.torch.borrowing import holding, in_eval_mode
from lanekit.devices.torch.modules import (
    arrays_of,
    counterparts,
    is_same_code,
    may_hold_copies,
    module_of,
    views_of,
    weights_of,
)
from lanekit.devices.torch.tensors import TorchTensors, torch
from lanekit.host.clock import Clock
from lanekit.model.dtypes import LARGEST, STORAGE, encode, is_float
from lanekit.model.errors import WrongResult
from lanekit.model.lazy import Array, np
from lanekit.model.specs import TensorSpec
from lanekit.model.tiers import TIERS
from lanekit.model.trees import Named
from lanekit.verify.binding import Binding, BoundTensor
from lanekit.verify.layout import Layout
from lanekit.workloads.function.example import Example


class CallBinding(Binding):
    """Its module holds this binding's weights only between `borrow` and `give_back`."""

    how_to_update = "if it is meant to, list its position in `inplace`"

    def __init__(
        self,
        task: Example,
        function: Callable[..., Any],
        device: Device,
        phases: Phases,
        clock: Clock,
    ) -> None:
        self._task, self._module = task, module_of(function)
        self.is_reference = is_same_code(function, task.function)
        self._weights = counterparts(function, task.module)
        own = weights_of(self._module)
        self.unequal = [name for name in own if name in task.weights and name not in self._weights]
        shared = {id(tensor) for tensor in self._weights.values()}
        self._private = [(x, x.detach().clone()) for x in own.values() if id(x) not in shared]
        known = shared | set(map(id, own.values()))
        others = [x for x in arrays_of(function) if is_tensor(x) and is_operand(x)]
        others = [x for x in others if id(x) not in known]
        self._views = [
            (view, name, (view.data_ptr() - weight.data_ptr()) // weight.element_size())
            for name, weight in self._weights.items()
            for view in views_of(others, weight)
        ]
        self._arguments: Sequence[Any] = ()
        self._waits_for_jax = isinstance(device, CallersJaxDevice)
        self._borrowed = contextlib.ExitStack()
        with task.terms.float_mode:
            super().__init__(task.spec, Kernel(function), device, phases, clock, task.inplace)

    @property
    def arguments(self) -> Sequence[Any]:
        return self._arguments

    @property
    def uses_up_inputs(self) -> bool:
        return super().uses_up_inputs or self._task.terms.backward  # `fill` runs the forward pass

    def may_hold_copies(self) -> bool:
        views = (view for view, *_ in self._views)
        has_all = len(self._weights) == len(self._task.weights)
        return not has_all or may_hold_copies(
            self._kernel.function, [*self._weights.values(), *views]
        )

    def borrow(self) -> None:
        self.give_back()
        shared = self._weights.items() if self.buffers else ()
        swaps = [(tensor, self.buffers[self._task.weights[name]]) for name, tensor in shared]
        for view, name, offset in self._views if self.buffers else ():
            buffer = self.buffers[self._task.weights[name]].detach()
            place = view.shape, view.stride(), buffer.storage_offset() + offset
            swaps.append((view, buffer.as_strided(*place)))
        self._borrowed.enter_context(in_eval_mode(self._module or self._task.module))
        self._borrowed.enter_context(holding(swaps + self._private, self._task.terms.backward))

    def give_back(self) -> None:
        self._borrowed.close()

    def refill(self, inputs: Sequence[Array]) -> None:
        """Without running a forward pass."""
        super().fill(inputs)

    def fill(self, inputs: Sequence[Array]) -> None:
        self.refill(inputs)
        if self._task.terms.backward:
            self._run_forward()
        elif self._task.jax_arrays:  # which are new ones now
            self._arguments = self._task.arguments(self.buffers)

    def restore(self, outputs: Sequence[Any], values: Sequence[Array]) -> None:
        """Outputs that stayed poisoned may be arrays that the caller computed beforehand."""
        for own, buffer, before in zip(self._outputs, outputs, values):
            poison = own.restored(own.poison(self._poisonings))
            if np.array_equal(own.restored(own.owner.download(buffer)), poison, equal_nan=True):
                own.owner.refill(buffer, encode(before, own.tensor.dtype))

    def _bind(self) -> None:
        self.borrow()
        if self._task.terms.backward:
            self._run_forward()
        else:
            self._arguments = self._task.arguments(self.buffers)

    def forward_pass(self) -> BackwardPass:
        """Run it to its end. The backward pass that is checked and timed stays as it is."""
        arrays = list(self.buffers)
        for name, tensor in self._weights.items():
            arrays[self._task.weights[name]] = tensor
        backward = self._task.backward_pass(self._kernel.function, arrays)
        backward.wait()
        return backward

    def _run_forward(self) -> None:
        self.enter("call", "the forward pass")
        with self.float_mode:
            self._backward = self.forward_pass()
        self.function = self.waiter.watching(self._backward.run)
        self.synchronize()

    def _operand(self, tensor: TensorSpec) -> BoundTensor:
        owner = next((own.place for own in self._task.operands if own.tensor is tensor), Results())
        return BoundTensor(tensor, Layout(tensor.name, tensor.shape, None), owner)

    def _outputs_in(self, result: Any) -> list[Any]:
        if self._task.terms.backward:
            result = self._with_gradients(result)
        outputs = []
        for index, leaf in enumerate(super()._outputs_in(result)):
            expected = self.spec.outputs[index]
            outputs.append(self._as_array(expected, leaf))
            allowed = self._dtypes_for(expected)
            if is_jax(leaf) and expected.dtype in WITHOUT_X64:
                allowed.append(WITHOUT_X64[expected.dtype])
            if (dtype := dtype_of(outputs[-1])) not in allowed:
                needs_x64 = is_jax(leaf) and expected.dtype == "f64"
                raise WrongResult(
                    f"in {expected.name}, the dtype is {outputs[-1].dtype}, and the "
                    f"reference's is {STORAGE[expected.dtype].replace('uint16', 'bfloat16')}"
                    + ("; JAX has float64 only with jax_enable_x64" if needs_x64 else "")
                )
            self._outputs[index] = replace(
                self._outputs[index], tensor=replace(expected, dtype=dtype)
            )
        return outputs

    def _with_gradients(self, gradients: Any) -> Named:
        found = self._backward.results(gradients)
        names = [own.name for own in self.spec.outputs if own.name not in self.inplace]
        if missing := [name for name in names if found.get(name) is None]:
            raise WrongResult(f"the kernel does not give {missing[0]}, and the reference does")
        unused = {gradient_name(own.tensor.name) for own in self._task.operands} - set(names)
        return Named({name: value for name, value in found.items() if name not in unused})

    def _as_array(self, expected: TensorSpec, leaf: Any) -> Any:
        if type(leaf) is float and is_float(expected.dtype):  # it has no dtype of its own
            return np.array(
                leaf, np.float32 if expected.dtype == "bf16" else STORAGE[expected.dtype]
            )
        array = as_result(leaf)
        # A subclass could put off its work until it is read, outside the timing.
        if array is None or (
            is_tensor(leaf) and type(leaf) not in (torch.Tensor, torch.nn.Parameter)
        ):
            raise WrongResult(
                f"the kernel gives {type(leaf).__name__} as {expected.name}, "
                "not a plain NumPy array, torch tensor or JAX array"
            )
        if is_jax(leaf) and not self._waits_for_jax:  # on other arguments than JAX's
            unawaited, self._waits_for_jax = self.function, True
            self.function = lambda *arguments: jax.block_until_ready(unawaited(*arguments))
        if is_tensor(array) and not self._waits_for(array.device):
            raise WrongResult(
                f"{expected.name} is on {array.device}, where neither the arguments nor the "
                "reference's result are, so its work would not be awaited"
            )
        return array

    def _waits_for(self, place: Any) -> bool:
        if isinstance(self.device, TorchTensors):
            return self.device.waits_for(place)
        return bool(place.type == "cpu")

    def _dtypes_for(self, expected: TensorSpec) -> list[str]:
        """A reference may work, and so answer, in more than the arguments' precision."""
        if not is_float(expected.dtype):
            return [expected.dtype]
        narrower = [own for own in (self.spec.dtype, self._task.tier) if own in LARGEST]
        kept = [own for own in narrower if TIERS.index(own) > TIERS.index(expected.dtype)]
        # Python's floats and a reference's float64 stand for float32 as well.
        return [expected.dtype, *kept, *(["f32"] if expected.dtype == "f64" and kept else [])]


@contextlib.contextmanager
def borrowing(binding: CallBinding) -> Iterator[None]:
    try:
        binding.borrow()
        yield
    finally:
        binding.give_back()
