"""A user's function, called on the kit's copies of its arguments."""

import contextlib
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from lanekit.authoring.kernel import Kernel
from lanekit.authoring.phases import Phases
from lanekit.devices import dynamo
from lanekit.devices.arrays import (
    ArgumentCopy,
    Arrays,
    UsersArrays,
    as_result,
    copy_of,
    dtype_of,
    framework_of,
    is_array,
)
from lanekit.devices.base import Device
from lanekit.devices.gradients import BackwardPass, gradient_name
from lanekit.devices.torch.borrowing import KernelWeights
from lanekit.host.clock import Clock
from lanekit.model.dtypes import DTYPES, is_float, is_stored_as_bits, same_bits
from lanekit.model.errors import WrongResult, one_line
from lanekit.model.holding import Holding
from lanekit.model.lazy import Array, np
from lanekit.model.specs import TensorSpec
from lanekit.model.tiers import TIERS
from lanekit.model.trees import Named
from lanekit.workloads.call import Call
from lanekit.workloads.function.example import Example
from lanekit.workloads.function.sharing import SharedArguments

_SEARCH_NS = 200_000_000  # for a write, which may not come on every call
_SAVED = "what the forward pass saved"
_SPOILS_UPSTREAM = (
    "the backward pass overwrites {}, though that has a second user. In y = f(x) + x, autograd "
    "hands one tensor to both terms, so the gradient of x would be wrong, with no error. Write to "
    "a new tensor, or clone the upstream gradient first"
)


class FunctionCall(Call):
    """Rivals may share a module, so it holds this call's weights only until `pause`."""

    def __init__(
        self,
        example: Example,
        function: Callable[..., Any],
        device: Device,
        phases: Phases,
        shared: SharedArguments | None = None,
    ) -> None:
        with example.options.float_mode:
            super().__init__(example.spec, Kernel(function), device, phases, example.inplace)
        self.example, self.shared, self.is_backward = example, shared, example.options.backward
        self.weights = KernelWeights(function, example.module, example.weights)
        if self.is_backward:
            self._differentiated = example.differentiated(
                lambda arrays: self._canonical(function(*example.arguments(arrays))), function
            )
        self._buffers: list[Any] = []
        self._in_arguments: list[Any] = []  # the buffers that `arguments` was made from
        self._awaited: list[Arrays] = []  # frameworks whose results the device does not wait for
        self._has_passed = self._has_stand_ins = False
        self._sole_user_of: list[str] = []  # outputs whose upstream gradients the kit hands over
        self._of_forward: dict[str, Any] = {}  # copies of its results, from before the backward

    @property
    def overwritten(self) -> Sequence[str]:
        is_used_up = self.shared and self.shared.is_saved_overwritten
        return [*self.inplace, _SAVED] if is_used_up else self.inplace

    def on_writing(self, name: str) -> str | None:
        index = [tensor.name for tensor in self.spec.inputs].index(name)
        if index in self.example.upstream.values():
            return _SPOILS_UPSTREAM.format(name)
        if index in self.example.weights.values():
            return f"the kernel changed {name}; write to another tensor"
        return None

    def owner_of(self, tensor: TensorSpec) -> Device:
        copies = (operand.copy for operand in self.example.operands if operand.tensor is tensor)
        return next(copies, UsersArrays())

    def bind(self, buffers: list[Any]) -> None:
        self._buffers = buffers
        self.resume()
        self._renew()

    def after_fill(self, inputs: Sequence[Array]) -> None:
        if self.is_backward or not all(map(operator.is_, self._buffers, self._in_arguments)):
            self._renew()

    def stand_ins(self, holdings: Mapping[int, Holding]) -> dict[int, ArgumentCopy]:
        found: dict[int, ArgumentCopy] = {}
        aliased: dict[object, ArgumentCopy] = {}
        for index, holding in holdings.items():
            operand = self.example.operands[index]
            shares_memory = holding in (Holding.BROADCAST, Holding.ALIASED)
            if shares_memory and operand.tensor.name in self.inplace:  # its writes would collide
                continue
            if index not in self.example.weights.values() and operand.copy.can_hold(holding):
                found[index] = operand.copy.stand_in(holding)
                if holding is Holding.ALIASED:
                    found[index] = aliased.setdefault(operand.copy.place, found[index])
        return found

    @contextlib.contextmanager
    def taking(self, buffers: Mapping[int, Any], holdings: Mapping[int, Holding]) -> Iterator[None]:
        if not buffers:
            yield
            return
        usual = list(self._buffers), self._in_arguments, self.arguments
        try:
            self._has_stand_ins = True
            upstream = self.example.upstream.items()
            self._sole_user_of = [name for name, at in upstream if holdings.get(at) is Holding.NEW]
            self._buffers[:] = [buffers.get(*pair) for pair in enumerate(self._buffers)]
            if not self.is_backward:
                self._renew()
            with dynamo.nothing_compiled():
                yield
        finally:
            self._buffers[:], self._in_arguments, self.arguments = usual
            self._has_stand_ins, self._sole_user_of = False, []

    def _renew(self) -> None:
        if self.is_backward:
            self.phases.enter("call", "the forward pass")
            with self.float_mode:
                self._backward = self.forward()
            self.function = self._backward.run
            if self._sole_user_of:  # a kernel that sees this may take another path
                self.function = partial(self._backward.run_as_sole_user, self._sole_user_of)
            self._copy_forward_results()
        else:
            self._in_arguments = list(self._buffers)
            self.arguments = self.example.arguments(self._buffers)

    def _copy_forward_results(self) -> None:
        """The forward pass may have saved them, and the backward pass then overwrite them."""
        inputs = zip(self.spec.inputs, self._buffers)
        results = {tensor.name: buffer for tensor, buffer in inputs} | dict(self._backward.outputs)
        arrays = {y.name: results.get(y.name) for y in self.spec.outputs}
        self._of_forward = {
            name: copy_of(as_result(array))
            for name, array in arrays.items()
            if is_array(array) and not framework_of(array).is_immutable
        }

    def try_backward(self, fill: Callable[[], None]) -> None:
        fill()
        self.phases.enter("call", "a backward pass beside a residual")
        with self.float_mode:
            output = self._backward.spoils_for_second_user()
        if output:
            name = self.spec.inputs[self.example.upstream[output]].name
            raise WrongResult(_SPOILS_UPSTREAM.format(name))
        if self.shared and not self.overwritten:
            fill()
            self.shared.is_saved_overwritten = not self._repeats_backward()

    def _repeats_backward(self) -> bool:
        """Whether a second run after one forward pass gives the same bits, so it can be timed."""

        def gradients() -> list[Array]:
            self.phases.enter("call", "repeating the backward pass")
            with self.float_mode:
                arrays = map(as_result, self.function())
            return [framework_of(x).download(x) for x in arrays if x is not None]

        first = gradients()
        try:
            return all(map(same_bits, first, gradients()))
        except Exception:  # torch or the kernel has noticed
            return False

    def forward(self) -> BackwardPass:
        """The backward pass that is checked and timed stays as it is."""
        backward = self._differentiated(self.weights.among(self._buffers))
        backward.wait()
        return backward

    def outputs_in(self, result: Any) -> Any:
        if not self.is_backward:
            return self._canonical(result)
        found = self._backward.results(result)
        names = [tensor.name for tensor in self.spec.outputs if tensor.name not in self.inplace]
        if missing := [name for name in names if found.get(name) is None]:
            raise WrongResult(f"the kernel does not give {missing[0]}, and the reference does")
        unused = {gradient_name(tensor.name) for tensor in self.spec.inputs} - set(names)
        return Named({name: value for name, value in found.items() if name not in unused})

    def _canonical(self, result: Any) -> Any:
        try:
            return self.example.options.in_canonical_form(result)
        except Exception as error:
            raise WrongResult(
                f"`canonical` takes the reference's result, but on the kernel's it raised "
                f"{one_line(error)}"
            ) from error

    def as_output(self, tensor: TensorSpec, output: Any) -> tuple[Any, str | None]:
        if type(output) is float and is_float(tensor.dtype):  # it has no dtype of its own
            held = "f32" if is_stored_as_bits(tensor.dtype) else tensor.dtype
            output = np.array(output, DTYPES[held].storage)
        may_defer = is_array(output) and framework_of(output).may_defer(output)
        if may_defer or (array := as_result(output)) is None:
            raise WrongResult(
                f"the kernel gives {type(output).__name__} as {tensor.name}, "
                "not a plain NumPy array, torch tensor or JAX array"
            )
        framework = framework_of(array)
        if framework not in self._awaited and not framework.is_awaited(array, self.device):
            if not framework.waits_by_result:
                raise WrongResult(
                    f"{tensor.name} is on {framework.location(array)}, where neither the arguments "
                    "nor the reference's result are, so its work would not be awaited"
                )
            self._awaited.append(framework)
        dtype, usual = dtype_of(array) or "", (tensor.dtype, framework.narrowed(tensor.dtype))
        if dtype not in usual and dtype not in self._dtypes_for(tensor):
            hint = framework.float64_hint if tensor.dtype == "f64" else ""
            raise WrongResult(
                f"in {tensor.name}, the dtype is {array.dtype}, and the "
                f"reference's is {DTYPES[tensor.dtype].full_name}{hint}"
            )
        if (before := self._of_forward.get(tensor.name)) is not None:
            is_intact = same_bits(framework.to_host(array), framework.to_host(before))
            array = array if is_intact else before
        return array, dtype

    def awaited(self) -> Callable[..., Any]:
        function = self.function
        if self._has_stand_ins and function is self.as_bound:  # a CUDA graph ignores its arguments
            function = self.kernel.function
        for framework in self._awaited:
            function = partial(_call_and_wait, function, framework.wait)
        return function

    def _dtypes_for(self, expected: TensorSpec) -> list[str]:
        """A reference may work, and so answer, in more than the arguments' precision."""
        if not is_float(expected.dtype):
            return [expected.dtype]
        narrower = filter(is_float, (self.spec.dtype, self.example.tier))
        kept = [dtype for dtype in narrower if TIERS.index(dtype) > TIERS.index(expected.dtype)]
        # Python's floats and a reference's float64 stand for float32 as well.
        return [expected.dtype, *kept, *(["f32"] if expected.dtype == "f64" and kept else [])]

    @contextlib.contextmanager
    def checking(self) -> Iterator[None]:
        if self.shared:
            self.shared.inspect()
        try:
            yield
        finally:
            self.restore_shared()
        self._has_passed = True

    def restore_shared(self) -> None:
        if self.shared:
            self.shared.restore()

    def find_write(self, clock: Clock) -> str | None:
        """If it was timed, call it alone, and name a shared argument that it writes to."""
        assert self.shared
        deadline_ns = clock.now_ns() + _SEARCH_NS
        try:
            self.resume()
            while self._has_passed and clock.now_ns() < deadline_ns:
                with contextlib.suppress(Exception), self.float_mode:  # it may write first
                    if self.is_backward:  # the last forward pass was on a probe
                        self._renew()
                    self.function(*self.arguments)
                    self.device.synchronize()
                if name := self.shared.inspect():
                    return name
        finally:
            self.pause()
        return None

    def pause(self) -> None:
        self.weights.give_back()

    def resume(self) -> None:
        self.weights.borrow(self._buffers, with_gradients=self.is_backward)


def _call_and_wait(function: Callable[..., Any], wait: Callable[[Any], Any], *args: Any) -> Any:
    return wait(function(*args))
