"""A kernel's backward pass: the forward pass before it, and what it may overwrite."""

from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any

from lanekit.devices.arrays import (
    UsersArrays,
    as_result,
    copy_of,
    framework_of,
    is_array,
    stored_of,
)
from lanekit.devices.gradients import BackwardPass, gradient_name
from lanekit.devices.torch.tensors import torch
from lanekit.model.dtypes import same_bits
from lanekit.model.errors import WrongResult
from lanekit.model.fatal import is_fatal
from lanekit.model.lazy import Array
from lanekit.model.trees import Named
from lanekit.workloads.call import Call
from lanekit.workloads.function.example import Example

_SPOILS_UPSTREAM = (
    "the backward pass overwrites {}, though that has a second user. In y = f(x) + x, autograd "
    "hands one tensor to both terms, so the gradient of x would be wrong, with no error. Write to "
    "a new tensor, or clone the upstream gradient first"
)
_CHANGED = (
    "the kernel changed its input {!r}. Only the backward pass may, and only if its forward pass "
    "saved that input and it is no Parameter; if it is meant to, list its position in `inplace`"
)


class Backward:
    """`run` is the forward pass, and takes an array for each operand."""

    def __init__(self, call: Call, example: Example, run: Callable[[list[Any]], Any]) -> None:
        self._call, self._example = call, example
        self._differentiated = example.differentiated(run, call.kernel.function)
        self._names = [operand.tensor.name for operand in example.operands]
        self._upstream = {output: self._names[at] for output, at in example.upstream.items()}
        self.used_up: set[str] = set()  # the saved arguments that it was seen to overwrite
        # Of the last forward pass: the arguments that it saved, and copies of all that it left.
        self._saved: dict[str, Any] = {}
        self._copies: dict[str, Any] = {}

    def forward(self, arrays: list[Any]) -> BackwardPass:
        backward = self._differentiated(arrays)
        backward.wait()
        return backward

    def renew(self, arrays: list[Any], unshared: Collection[int]) -> Callable[[], Any]:
        """Run a forward pass, and return its backward pass, the sole user of `unshared` inputs."""
        self._saved, self._copies = {}, {}
        self._call.phases.enter("call", "the forward pass")
        with self._call.float_mode:
            self._pass = self.forward(arrays)
        self._keep(arrays)
        outputs = [name for name, at in self._example.upstream.items() if at in unshared]
        if outputs:  # a kernel that sees this may take another path
            return partial(self._pass.run_as_sole_user, outputs)
        return self._pass.run

    def _keep(self, arrays: list[Any]) -> None:
        """Saved or not, all are copied, so that rivals are timed after the same work."""
        left = dict(zip(self._names, arrays))
        given = {x.tensor.name: x.given for x in self._example.operands if x.position is not None}
        saved = self._pass.saved_among({name: left[name] for name in given})
        self._saved = {
            name: left[name] for name in saved if not isinstance(given[name], torch.nn.Parameter)
        }
        left |= self._pass.outputs
        self._copies = {
            name: copy_of(as_result(array))
            for name in {*given, *(y.name for y in self._call.spec.outputs)}
            if is_array(array := left.get(name)) and not framework_of(array).is_immutable
        }

    def to_be_intact(self, name: str, buffer: Any) -> Sequence[Any]:
        """An input between the passes, and after them unless it was saved."""
        between = [self._copies[name]] if name in self._copies else []
        return between if name in self._saved else [*between, buffer]

    def on_writing(self, name: str) -> str:
        return (_SPOILS_UPSTREAM if name in self._upstream.values() else _CHANGED).format(name)

    def as_forward_left(self, name: str, array: Any) -> Any:
        """`array`, or its copy if the backward pass has overwritten it."""
        return self._copies[name] if self._has_changed(name, array) else array

    def _has_changed(self, name: str, array: Any) -> bool:
        return name in self._copies and not same_bits(
            *(stored_of(x, may_stay=True) for x in (array, self._copies[name]))
        )

    def results(self, gradients: Any) -> Named:
        found, spec = self._pass.results(gradients), self._call.spec
        names = [tensor.name for tensor in spec.outputs if tensor.name not in self._call.inplace]
        if missing := [name for name in names if found.get(name) is None]:
            raise WrongResult(f"the kernel does not give {missing[0]}, and the reference does")
        unused = set(map(gradient_name, self._names)) - set(names)
        return Named({name: value for name, value in found.items() if name not in unused})

    def try_beside_residual(self) -> None:
        """Refuse a write to a shared upstream gradient, and find what is `used_up`."""
        self._call.phases.enter("call", "a backward pass beside a residual")
        with self._call.float_mode:
            output = self._pass.spoils_for_second_user()
        if output:
            raise WrongResult(self.on_writing(self._upstream[output]))
        self.used_up = {name for name, x in self._saved.items() if self._has_changed(name, x)}

    def repeats(self) -> bool:
        """Whether a second run after one forward pass gives the same bits, so it can be timed."""

        def gradients() -> list[Array]:
            self._call.phases.enter("call", "repeating the backward pass")
            with self._call.float_mode:
                arrays = map(as_result, self._pass.run())
            return [UsersArrays().snapshot(x) for x in arrays if x is not None]

        first = gradients()
        try:
            return all(map(same_bits, first, gradients()))
        except Exception as error:  # torch or the kernel has noticed
            if is_fatal(error):
                raise
            return False
