"""The backward pass of a torch or JAX function, as a function of its own."""

import contextlib
import sys
from collections.abc import Callable, Iterator, Mapping
from functools import cache, partial
from typing import Any

from lanekit.devices.arrays import as_result, is_tensor
from lanekit.devices.jax.arrays import is_jax, jax
from lanekit.devices.torch.tensors import torch
from lanekit.model.trees import Named, leaves


class BackwardPass:
    """Made by running the forward pass. `run` can then be called any number of times.

    `wanted` are the tensors to differentiate by, and `upstream` the gradients of the outputs.
    An argument that the forward pass has `updated` may be such an output too.
    """

    def __init__(
        self,
        forward: Callable[[], Any],
        wanted: Mapping[str, Any],
        upstream: Mapping[str, Any],
        updated: Mapping[str, Any],
    ) -> None:
        with torch.enable_grad():
            for tensor in wanted.values():
                tensor.requires_grad_()
            self._outputs = leaves(forward(), "out")
            found = {**updated, **self._outputs}
            ends = {name: as_result(found.get(name)) for name in upstream}
        ends = {
            name: end
            for name, end in ends.items()
            if is_tensor(end) and end.requires_grad and end.shape == upstream[name].shape
        }
        self._names = list(wanted)
        self.run: Callable[[], Any] = tuple  # an output that was detached has no gradients
        if ends:
            self.run = partial(
                torch.autograd.grad,
                list(ends.values()),
                list(wanted.values()),
                [upstream[name] for name in ends],
                retain_graph=True,
                allow_unused=True,
            )

    def wait(self) -> None:
        """For the forward pass, where synchronizing the device does not."""

    def results(self, gradients: Any) -> Named:
        """The forward outputs, and what `run` gave."""
        named = zip(map(gradient_name, self._names), gradients)
        return Named({**self._outputs, **dict(named)})


class JaxForwardPass:
    """`function` takes a list of all the arrays. `wanted` and `upstream` are positions in it."""

    def __init__(
        self,
        function: Callable[[list[Any]], Any],
        wanted: Mapping[str, int],
        upstream: Mapping[str, int],
        is_jitted: bool,
    ) -> None:
        self._function, self.wanted, self.upstream = function, wanted, upstream
        self.is_jitted = is_jitted
        # Traced anew, it would give a backward pass that has to be compiled anew.
        self.run = jax.jit(self._run) if is_jitted else self._run

    def _run(self, arrays: list[Any]) -> Any:
        """The outputs that have a gradient, the function that pulls it back, and all outputs."""
        from lanekit.devices.jax.precision import widening

        def ends_and_outputs(*changed: Any) -> tuple[Any, Any]:
            swaps = dict(zip(self.wanted.values(), changed))
            with widening():
                result = self._function([swaps.get(index, x) for index, x in enumerate(arrays)])
                outputs = leaves(result, "out")
            shapes = {name: arrays[index].shape for name, index in self.upstream.items()}
            ends = {
                n: end for n, end in outputs.items() if is_jax(end) and end.shape == shapes.get(n)
            }
            return ends, outputs

        return jax.vjp(ends_and_outputs, *(arrays[i] for i in self.wanted.values()), has_aux=True)


class JaxBackwardPass(BackwardPass):
    def __init__(self, forward: JaxForwardPass, arrays: list[Any]) -> None:
        ends, self._pull, self._outputs = forward.run(arrays)
        self._names = list(forward.wanted)
        gradients = {name: arrays[forward.upstream[name]].astype(ends[name].dtype) for name in ends}
        # Bare, it would transpose the function in Python on every call.
        pull = partial(_jitted_call(), self._pull) if forward.is_jitted else self._pull
        self.run = partial(pull, gradients)

    def wait(self) -> None:
        jax.block_until_ready((self._outputs, self._pull))


def writable(tensor: Any) -> tuple[Any, Any]:
    """A leaf to differentiate by, and `tensor`'s memory as its copy. No leaf may be written to."""
    leaf = tensor.detach().clone().requires_grad_()
    with torch.enable_grad():
        return leaf, tensor.detach().copy_(leaf)


@cache
def _jitted_call() -> Any:
    return jax.jit(lambda function, argument: function(argument))


def parameters_behind(result: Any) -> list[Any]:
    """The tensors that a backward pass from `result` would give a gradient."""
    waiting = [own.grad_fn for own in leaves(result, "").values() if is_tensor(own)]
    seen = {}
    while waiting:
        if (node := waiting.pop()) is not None and id(node) not in seen:
            seen[id(node)] = node
            waiting += [following for following, _ in node.next_functions]
    return [node.variable for node in seen.values() if hasattr(node, "variable")]


def gradient_name(name: str) -> str:
    return f"the gradient of {name}"


@contextlib.contextmanager
def graphs_retained() -> Iterator[None]:
    """A compiled backward pass would otherwise overwrite what the forward pass saved."""
    config = sys.modules.get("torch._functorch.config")
    if not hasattr(config, "donated_buffer"):
        yield
        return
    with config.patch(donated_buffer=False):  # type: ignore[union-attr]
        yield
